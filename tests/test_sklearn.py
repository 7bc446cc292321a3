import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tests.planted import planted
from ula_jax.sklearn import ULAClassifier


@pytest.mark.slow  # Each of its many shapes of data is a program to compile.
def test_it_passes_scikit_learns_checks():
    outcomes = check_estimator(ULAClassifier(), on_skip=None)
    assert sum(each["status"] == "passed" for each in outcomes) > 40


@pytest.mark.parametrize("names", [[3, 7], ["cat", "dog"], [False, True]])
def test_labels_come_back_as_they_were_given(names):
    data, names = planted(), np.array(names)
    frame, test = (pd.DataFrame(each).add_prefix("x") for each in (data.features, data.test[0]))
    model = ULAClassifier().fit(frame, pd.Series(names[data.labels]))
    assert (model.finding_.kind, model.classes_.tolist()) == ("shortcut", names.tolist())
    assert np.mean(model.predict(test) == names[data.test[1]]) > 0.88
    assert model.predict(test).tolist() == names[model.predict_proba(test).argmax(axis=1)].tolist()


@pytest.mark.parametrize(("correct", "is_fair"), [("auto", True), ("never", False)])
def test_in_a_pipeline_under_cross_validation_with_groups(correct, is_fair):
    data, model = planted(count=4000), make_pipeline(StandardScaler(), ULAClassifier(correct))
    groups, (features, labels, cue) = {"ulaclassifier__groups": np.arange(4000) // 4}, data.test

    def against_the_cue(fitted, *_):
        return fitted.score(features[cue != labels], labels[cue != labels])

    options = {"cv": 2, "params": groups, "scoring": against_the_cue}
    assert (cross_val_score(model, data.features, data.labels, **options).min() > 0.85) == is_fair


def test_without_scikit_learn_the_message_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "ula_jax.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match="`sklearn` extra"):
        import ula_jax.sklearn  # noqa: F401
