import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ula_jax.shortcuts.clusters import cluster, probe_logits


def purity(groups, cue):
    return sum(np.bincount(cue[groups == group]).max() for group in set(groups)) / len(cue)


def test_clusters_find_a_cue_that_the_guesses_do_not_name():
    # Each of five cues comes with two classes, and the rest of the features tells those apart.
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=2000).astype(np.int32)
    cue = (labels + rng.integers(2, size=2000)) % 5
    features = np.hstack([8 * np.eye(5)[cue], 2 * np.eye(5)[labels]]) + rng.normal(size=(2000, 10))
    logits = probe_logits(features.astype(np.float32), labels[:1500], 5, rng)
    assert np.mean(logits[1500:].argmax(axis=1) == labels[1500:]) > 0.85
    assert purity(logits[1500:].argmax(axis=1), cue[1500:]) < 0.6
    assert purity(cluster(logits, 1500, 3, rng)[1500:], cue[1500:]) > 0.9


def test_only_the_taught_examples_place_the_centres():
    logits = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    other = np.vstack([logits[:200], np.full((100, 4), [9, 0, 0, 0], np.float32)])
    one, another = (cluster(each, 200, 2, np.random.default_rng(1)) for each in (logits, other))
    assert_array_equal(one[:200], another[:200])
    assert set(one) == set(range(8))


@pytest.mark.parametrize(("classes", "per_class"), [(2, 3), (5, 0)])
def test_where_the_clusters_are_the_guesses(classes, per_class):
    logits = np.random.default_rng(0).normal(size=(50, classes))
    assert_array_equal(cluster(logits, 40, per_class, np.random.default_rng(0)), logits.argmax(1))


@given(st.integers(1, 12), st.integers(3, 6), st.integers(1, 4), st.integers(0, 99))
def test_few_or_equal_examples_still_get_legal_clusters(count, classes, per_class, seed):
    rng = np.random.default_rng(seed)
    logits = rng.integers(2, size=(count + 1, classes)).astype(np.float32)
    found = cluster(np.vstack([logits, logits]), count, per_class, rng)
    assert 0 <= found.min() <= found.max() < classes * per_class
    assert_array_equal(*np.split(found, 2))
