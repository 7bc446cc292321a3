"""Which of several findings leads, and what is said of it."""

import numpy as np

from ula_jax.audit.case import Result
from ula_jax.audit.checks import places, properties
from ula_jax.audit.properties import difference
from ula_jax.audit.verdict import verdict_of
from ula_jax.data.properties import Property
from ula_jax.shortcuts.words import Contrast, ranked


def test_a_named_property_leads_before_the_background_but_not_before_a_mark():
    aspect = [{"name": "aspect", "gives_away": True, "share": 1.0}]

    def reason(**seen):
        section = {"region": None, "background": {"gives_away": True}} | seen
        judged = {"places": places.judge(section), "properties": properties.judge(aspect)}
        return verdict_of({key: Result({}, each, {}) for key, each in judged.items()})["reason"]

    assert reason() == "property"
    assert reason(region={"gives_away": True, "regions": [(0, 0, 0.2, 0.1)]}) == "region"


def test_wide_and_tall_images_among_squares_are_not_called_wider():
    aspects, inside = np.r_[[1.4] * 7, [0.7] * 3, [1.0] * 20], np.arange(30) < 10
    how, is_like = difference(Property("aspect", aspects, "taller", "wider"), inside)
    assert (how, is_like.tolist()) == ({"relation": "varied"}, inside.tolist())


def test_a_phrase_that_fits_neither_side_of_a_cue_is_left_out():
    likeness = np.random.default_rng(0).normal([0.08, 0.0, 0.0], 0.001, (40, 3))
    likeness[:20, :2] += 0.01
    sides = Contrast([(np.arange(20), np.arange(20, 40))])
    assert [phrase for phrase, _ in ranked(likeness, sides)] == [0]
