import pytest

from ula_jax.config import load_config, settings_from
from ula_jax.runs.resolving import resolved

DINOV2, RESNET = ("dinov2_small", "facebook/dinov2-small"), ("resnet18", "timm/resnet18.a1_in1k")


@pytest.mark.parametrize(
    ("fields", "side", "model", "largest"),
    [
        ({}, 182, DINOV2, 182),
        ({}, 128, RESNET, 182),
        ({"method": "jtt"}, 182, DINOV2, 182),
        ({"finetune.freeze_backbone": False}, 224, RESNET, 224),
        ({"pretrain.method": "moco"}, 224, RESNET, 224),
        ({"model.weights": "mine.safetensors"}, 224, ("resnet18", "mine.safetensors"), 224),
        ({"model.backbone": "dinov2_small"}, 224, DINOV2, 224),
    ],
)
def test_only_a_frozen_default_on_photographs_is_dinov2(fields, side, model, largest):
    before_the_data = resolved(settings_from(load_config("own", fields)), {})
    settings = resolved(before_the_data, {}, side)
    assert (settings.model.backbone, settings.model.weights) == model
    assert before_the_data.data.largest_side == settings.data.largest_side == largest


def test_a_folders_own_choices_come_first_and_a_given_value_before_those():
    earlier = {"model.backbone": "resnet50", "finetune.learning_rate": 0.5}
    asked = settings_from(load_config("own", {"finetune.learning_rate": 0.25}))
    settings = resolved(asked, earlier, 182)
    assert (settings.model.backbone, settings.finetune.learning_rate) == ("resnet50", 0.25)
