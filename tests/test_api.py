"""The public boundary: what docs/api.md lists, and the layers behind it."""

import pkgutil
import re

import pytest

import ula_jax
from tests import support

PAGE = (support.REPOSITORY / "docs" / "api.md").read_text(encoding="utf-8")
FIRST_CELLS = " ".join(re.findall(r"^\| (`ula_jax.*?) \|", PAGE, flags=re.MULTILINE))
NAMES = re.findall(r"`(ula_jax[\w.]+)", FIRST_CELLS)


@pytest.mark.parametrize("name", NAMES)
def test_a_listed_name_can_be_imported(name):
    assert pkgutil.resolve_name(name) is not None


def test_the_page_lists_all_that_the_package_exports():
    assert {f"ula_jax.{name}" for name in (*ula_jax.__all__, *ula_jax._LOADED_ON_USE)} <= set(NAMES)


def test_loading_a_model_imports_no_method(finished_run):
    code = "import sys, ula_jax; ula_jax.load(sys.argv[1]); print('ula_jax.methods' in sys.modules)"
    assert support.python("-c", code, finished_run).stdout.strip() == "False"
