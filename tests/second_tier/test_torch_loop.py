"""The library page's PyTorch loop, as it stands there."""

import re

import numpy as np
import pytest

from tests import support
from tests.planted import planted
from ula_jax.cli import main

pytestmark = pytest.mark.second_tier


def test_it_trains_past_the_cue(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    data, names = planted(), [f"{row}.jpg" for row in range(2000)]
    np.savez("features.npz", features=data.features, labels=data.labels, names=names)
    assert main(["train", "features.npz", "--workdir=RUN"]) == 0
    page = (support.REPOSITORY / "docs" / "library.md").read_text(encoding="utf-8")
    torch.manual_seed(0)
    exec(re.search(r"```py\n(.*?)```", page, flags=re.DOTALL)[1], scope := {})
    features, labels, cue = data.test
    hits = scope["network"](torch.tensor(features)).argmax(1).numpy() == labels
    assert hits[cue != labels].mean() > 0.85  # Plain training gets about 0.7.
