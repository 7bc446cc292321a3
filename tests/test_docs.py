"""Links in the manual, and the pages that the source names, lead somewhere."""

import re

import pytest

from tests.support import REPOSITORY

PAGES = [
    path
    for pattern in (
        "README.md",
        "CHANGELOG.md",
        "docs/*.md",
        "experiments/README.md",
        "experiments/results/*.md",
    )
    for path in sorted(REPOSITORY.glob(pattern))
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_every_relative_link_resolves(page):
    found = re.findall(r"\]\(([^)\s]+)\)|^\[[^\]]+\]: (\S+)", prose(page), flags=re.MULTILINE)
    links = [inline or defined for inline, defined in found]
    assert [link for link in links if "://" not in link and not resolves(link, page)] == []


def test_every_page_that_the_source_names_exists():
    missing = [
        f"{path.relative_to(REPOSITORY)}: {name}"
        for folder in ("ula_jax", "configs", "experiments", "tests")
        for path in sorted((REPOSITORY / folder).rglob("*.py"))
        for name in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))
        if not (REPOSITORY / name).exists()
    ]
    assert missing == []
