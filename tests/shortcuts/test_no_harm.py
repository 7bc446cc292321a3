"""The finder on data with no shortcut, and where a cue never fails."""

import numpy as np
import pytest

import ula_jax
from experiments.ordinary import tabular
from experiments.scoring import measured
from tests.planted import planted
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import Wishes, find

_SEED = 1000
_HARD = [
    "digits",
    "digits, odd or even",
    "five grades",
    "heavy tails",
    "a rare kind",
    "look-alikes",
    "2% positives",
    "columns of unlike scale",
    "5% wrong labels",
]


@pytest.mark.parametrize("name", _HARD)
def test_ordinary_data_loses_nothing(name):
    row = measured(tabular.DESIGNED_ON[name](np.random.default_rng(_SEED)), _SEED)
    assert row["verdict"] in ("none_found", "too_thin")
    assert row["ours"]["balanced"] > row["erm"]["balanced"] - 0.02
    assert row["rare"][1] <= 0.15 * row["rare"][0]
    assert row["labels"][1] <= (200 if "wrong labels" in name else 30)  # Suspects, of 3,000.


def test_false_alarms_keep_to_their_stated_rate():
    """At a rate of 5%, more than 4 of 40 would happen less than one time in twenty."""
    alarms = 0
    for seed in range(_SEED, _SEED + 40):
        rng = np.random.default_rng(seed)
        labels, spread = rng.integers(2, size=600), np.sqrt(rng.chisquare(4 + seed % 20, (600, 1)))
        rows = rng.normal(size=(600, 8)) * spread.mean() / spread
        rows[:, 0] += (1 + seed % 4) * labels
        alarms += bool(ula_jax.find_shortcut(rows, labels, seed=seed).cues)
    assert alarms <= 4


def test_a_cue_that_never_fails_is_not_made_worse():
    finding = ula_jax.find_shortcut(*(data := planted(agreement=1.0, cue=4))[:2])
    assert data.accuracies(finding.head).min() > data.accuracies(finding.plain).min() - 0.02


def test_the_bound_can_fail():
    case = tabular.DESIGNED_ON["five grades"](np.random.default_rng(_SEED))
    row = measured(case, _SEED, wishes=Wishes("always"))
    assert row["ours"]["balanced"] < row["erm"]["balanced"] - 0.02


@pytest.mark.parametrize(("kind", "corrected"), [("shortcut", 1), ("too_thin", 0)])
def test_ignoring_the_background_vouches_for_no_other_cue(monkeypatch, kind, corrected):
    monkeypatch.setattr("ula_jax.shortcuts.finder._verdict", lambda *_: (kind, "some reason"))
    rows, labels = planted()[:2]
    features = Features([rows], [rows, np.roll(rows, 1, axis=0)])
    finding = find(features, labels.astype(np.int32), 2, wishes=Wishes(ignores_background=True))
    assert len(finding.cues) == corrected
