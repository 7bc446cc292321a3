"""Fine-tuning that trains the head alone."""

import numpy as np
import pytest

from tests import support
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.errors import UserError
from ula_jax.models import MLP

FROZEN = {"finetune.freeze_backbone": True, "finetune.learning_rate": 0.1, "model.depth": 1}


@pytest.mark.parametrize("feed", ["resident", "stream"])
def test_the_result_is_the_selected_head_on_the_pretrained_backbone(tmp_path, feed):
    config = support.tiny_config(support.write_mnist(tmp_path), FROZEN | {"data.feed": feed})
    results = pipeline.run(config, tmp_path / "run")

    backbone = support.saved_state(tmp_path / "run", "pretrain", 3)["params"]["backbone"]
    trained = support.saved_state(tmp_path / "run", "finetune", results["selection"]["epoch"])
    assert set(trained["params"]) == {"head"}
    head, test = trained["params"]["head"], load_dataset(settings_from(config).data, 0).test
    features = MLP(16, 1).apply({"params": backbone}, test.examples.images / 255)
    predicted = np.argmax(features @ head["kernel"] + head["bias"], axis=1)
    assert len(set(predicted.tolist())) > 1
    assert results["test"]["accuracy"] == pytest.approx(np.mean(predicted == test.examples.labels))


@pytest.mark.parametrize("erm", [{"method": "erm"}, {"baseline.enabled": True}])
def test_a_random_backbone_is_never_frozen(tmp_path, erm):
    with pytest.raises(UserError, match="would keep a random backbone"):
        pipeline.run(support.tiny_config(tmp_path, FROZEN | erm), tmp_path / "run")
