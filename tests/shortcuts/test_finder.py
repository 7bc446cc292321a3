"""The finder, on embeddings where the truth is known. With no cue, each group would have 93%."""

import jax
import numpy as np
import pytest

import ula_jax
from tests import support
from tests.planted import planted
from ula_jax.errors import UserError
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import Known, find
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.rules import RULES


def found_in(data, **options):
    return ula_jax.find_shortcut(data.features, data.labels, **options)


@pytest.mark.parametrize("agreement", [0.9, 0.98])
def test_a_cue_is_found_and_ignored(agreement):
    finding = found_in(data := planted(agreement=agreement))
    assert (finding.kind, finding.reason, finding.strength) == ("shortcut", "both_sides", 1)
    assert np.mean(finding.bias == data.cue) > 0.99
    assert data.accuracies(finding.head).min() > data.accuracies(finding.plain).min() + 0.1
    assert data.accuracies(finding.head).min() > 0.85
    assert finding.noise.rate < 0.005
    features, _, cue = data.test
    assert np.mean(finding.cues[0].read(Features([features])) == cue) > 0.99


def test_its_bias_and_prior_go_straight_into_the_loss():
    finding = found_in(data := planted())

    @jax.jit
    def step(kernel):
        def loss(kernel):
            logits = (data.features - data.features.mean(0)) @ kernel
            return ula_jax.logit_adjusted_loss(
                logits, data.labels, finding.bias, finding.log_prior
            ).mean()

        return kernel - 0.3 * jax.grad(loss)(kernel)

    kernel = np.zeros((data.features.shape[1], 2), np.float32)
    for _ in range(200):
        kernel = step(kernel)
    head = finding.head._replace(kernel=kernel, bias=-data.features.mean(0) @ kernel)
    assert data.accuracies(head).min() > 0.85


@pytest.mark.parametrize("wrong", [0.05, 0.1])
def test_wrong_labels_are_told_from_contradictions(wrong):
    finding = found_in(data := planted(wrong=wrong))
    flagged, is_wrong = finding.noise.likelier != data.labels, data.labels != data.true
    assert finding.noise.rate == pytest.approx(wrong, abs=0.012)
    assert min(is_wrong[flagged].mean(), flagged[is_wrong].mean()) > 0.8
    assert flagged[(data.cue != data.true) & ~is_wrong].mean() < 0.15
    assert data.accuracies(finding.head).min() > 0.8


@pytest.mark.parametrize(("wrong", "seed"), [(0, 0), (0, 1), (0.05, 2), (0.1, 3)])
def test_without_a_cue_nothing_is_lost(wrong, seed):
    finding = found_in(data := planted(cue=0, wrong=wrong, seed=seed))
    assert (finding.kind != "shortcut", finding.strength) == (True, 0)
    assert data.accuracies(finding.head).mean() > data.accuracies(finding.plain).mean() - 0.01
    np.testing.assert_allclose(finding.log_prior, np.log(0.5), rtol=1e-6)


def test_a_stray_class_hides_no_cue():
    (data := planted()).labels[5] = 2
    assert data.accuracies(found_in(data).head).min() > 0.85


def test_a_long_tail_hides_no_cue():
    finding = found_in(data := planted(classes=10, signal=5, cue=9, tail=0.7))
    assert finding.kind == "shortcut"
    # The five rarest classes have under ten contradicting examples between them to learn from.
    assert data.accuracies(finding.head).mean() > data.accuracies(finding.plain).mean() + 0.07


def test_a_mark_on_one_class_is_found():
    finding = found_in(data := planted(classes=10, signal=4, cue=8, agreement=0.98, marked=True))
    # Its gain, averaged over ten classes, is about its price. So the verdict may be `too_dear`.
    assert finding.cues[0].grounds.standing == "sure"
    assert data.accuracies(finding.head).mean() > 0.78 > 0.7 > data.accuracies(finding.plain).mean()


@pytest.mark.parametrize(("has_layer", "reason"), [(True, "view"), (False, "too_dear")])
def test_only_a_cue_that_may_be_clusters_has_to_gain_more_than_it_costs(has_layer, reason):
    data, always_dear = planted(), RULES._replace(least_return=1e6, cheap_price=-1)
    early = np.random.default_rng(0).normal(size=(len(data.cue), 8)) + 3 * data.cue[:, None]
    features = Features([np.float32(early)] * has_layer + [data.features])
    finding = find(features, np.int32(data.labels), 2, rules=always_dear)
    assert (finding.reason, finding.strength) == (reason, has_layer)


def test_a_strength_picks_a_point_of_the_trade_off():
    data = planted()
    findings = [found_in(data, correct=strength) for strength in (0, 0.5, 1)]
    assert [each.strength for each in findings] == [0, 0.5, 1]
    worst = [data.accuracies(each.head).min() for each in findings]
    assert worst[0] + 0.03 < worst[1] < worst[2] - 0.03
    *steps, chosen = findings[1].trade_off
    assert chosen == steps[5]
    assert steps[0].explained > steps[-1].explained
    assert steps[0].contradicting < steps[-1].contradicting


def test_it_can_be_overruled():
    data = planted(agreement=0.998)
    assert (found_in(data).strength < 1, found_in(data, correct="always").strength) == (True, 1)
    never = found_in(planted(wrong=0.05), correct="never")
    assert (never.kind, never.strength) == ("shortcut", 0)
    np.testing.assert_array_equal(never.head.kernel, never.plain.kernel)


def test_two_cues_in_earlier_views_are_corrected_together():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 2
    cues = labels ^ (rng.random((2, 6000)) > np.where(np.arange(6000) < 3000, 0.93, 0.5))
    *earlier, last = rng.normal(size=(3, 6000, 16)).astype(np.float32)
    for view, cue in zip(earlier, cues, strict=True):
        view[:, 0] += 7 * cue
    last[:, :3] += np.c_[3 * labels, 5 * cues.T]
    finding = find(Features([view[:3000] for view in (*earlier, last)]), labels[:3000], 2)
    assert sorted(cue.proxy.view for cue in finding.cues) == [0, 1]
    against_both = np.flatnonzero((cues != labels).all(axis=0) & (np.arange(6000) >= 3000))
    erm, ours = (
        np.mean(
            (last @ head.kernel + head.bias).argmax(axis=1)[against_both] == labels[against_both]
        )
        for head in (finding.plain, finding.head)
    )
    assert erm + 0.25 < ours


def test_a_few_tags_name_a_cue_that_is_too_faint_to_find():
    data = planted(cue=3)
    tags, known = (
        np.full(len(data.cue), -1),
        np.r_[:36, np.flatnonzero(data.cue != data.true)[-24:]],
    )
    tags[known] = data.cue[known]
    tagged = find(Features([data.features]), data.labels, 2, known=Known(tags=tags))
    assert (found_in(data).strength, tagged.strength, tagged.figures["tags"]["count"]) == (0, 1, 60)
    assert data.accuracies(tagged.head).min() > data.accuracies(tagged.plain).min() + 0.05


@pytest.mark.parametrize(("jitter", "is_grouped"), [(0, False), (0.02, False), (0.7, True)])
def test_copies_of_noise_are_at_chance(jitter, is_grouped):
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(250), 8)
    features = rng.normal(size=(250, 200))[rows] + jitter * rng.normal(size=(2000, 200))
    labels = rng.integers(2, size=250)[rows]
    finding = ula_jax.find_shortcut(
        features, labels, group=rows.astype(str) if is_grouped else None
    )
    assert np.mean(finding.head.predictions == labels) < 0.6
    # Of 7,000 pairs within a group, luck brings a few as close as copies.
    assert finding.counted.sum() == (pytest.approx(2000, abs=5) if is_grouped else 250)
    assert (finding.kind, finding.reason) == ("unlearnable", "at_chance")


def test_an_outlying_row_is_named_and_changes_nothing():
    data = planted(count=2001)
    data.features[7, 3] = -9999
    finding, rest = found_in(data), np.arange(2001) != 7
    assert finding.figures["outliers"] == [7]
    without = ula_jax.find_shortcut(data.features[rest], data.labels[rest])
    np.testing.assert_array_equal(finding.head.kernel, without.head.kernel)


def test_a_finding_is_stored_whole():
    finding = found_in(planted(wrong=0.05))
    again = Finding.from_bytes(finding.to_bytes())
    np.testing.assert_equal(vars(again), vars(finding))


@pytest.mark.parametrize(
    ("features", "labels", "options", "cause"),
    [
        (np.zeros(4), [0, 1, 0, 1], {}, r"features \[N, D\]"),
        (np.eye(2), ["a", "b"], {}, "whole numbers"),
        (np.eye(2), [1, 1], {}, "two classes"),
        ([[0], [np.nan]], [0, 1], {}, "Row 1"),
        (np.eye(2), [0, 1], {"group": [1]}, "a group for each"),
        (np.eye(2), [0, 1], {"correct": "yes"}, "auto, always, never"),
    ],
)
def test_a_mistake_is_named(features, labels, options, cause):
    with pytest.raises(UserError, match=cause):
        ula_jax.find_shortcut(features, labels, **options)


def test_it_imports_nothing_of_training_runs_or_config():
    code = (
        "import sys, ula_jax; ula_jax.find_shortcut;"
        "print(*{m.split('.')[1] for m in sys.modules if m.startswith('ula_jax.')})"
    )
    assert set(support.python("-c", code).stdout.split()) <= {
        "shortcuts",
        "errors",
        "losses",
        "groups",
        "_arrays",
        "_partition",
    }
