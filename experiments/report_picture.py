"""Saves the top of a run's report as docs/images/report.png. Needs Chromium and the `peers` extra.

python -m experiments.report_picture RUN
"""

import argparse
import contextlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

TARGET = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH, MAX_BYTES = 1000, 400_000
# Left alone, Chromium calls home at every start.
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """The system's Chromium, headless."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise FileNotFoundError("There is no chromium on PATH. On Debian: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def top_of(report: Path, browser: Browser) -> bytes:
    """A PNG file of the page's first screen, and of the first maps of two classes."""
    with browser.new_page(viewport={"width": WIDTH, "height": 400}) as page:
        page.goto(report.resolve().as_uri())
        hidden = (
            "nav, pre, button, .path, section:not(#maps), #maps ul + ul, article:nth-of-type(n + 3)"
        )
        page.add_style_tag(
            content=f"{hidden} {{ display: none !important }} body {{ padding: 1rem }}"
        )
        shot = page.screenshot(full_page=True)
    return _shrunk(Image.open(io.BytesIO(shot)).convert("RGB"))


def _shrunk(image: Image.Image) -> bytes:
    for colours in (256, 128, 64, 32):
        file = io.BytesIO()
        palette = image.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=2000)
        palette.save(file, "png", optimize=True)
        if file.tell() < MAX_BYTES:
            return file.getvalue()
    raise ValueError(f"The picture takes {file.tell():,} bytes even in {colours} colours.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of a run or an audit")
    parser.add_argument("--out", type=Path, default=TARGET)
    arguments = parser.parse_args()
    if not (report := arguments.run / "report.html").exists():
        parser.error(f"{report} does not exist.")
    with chromium() as browser:
        size = arguments.out.write_bytes(top_of(report, browser))
    print(f"Wrote {arguments.out}, {size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
