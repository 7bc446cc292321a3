import pytest

from tests.audit import photos
from tests.layouts.weights import write_weights
from ula_jax.models.resnet import resnet18


@pytest.fixture(scope="package")
def flags(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    write_weights(weights, resnet18(4, "imagenet"))
    fields = {"model.width": 4, "model.weights": weights, "data.image_size": photos.SIDE}
    return [f"--config.{name}={value}" for name, value in fields.items()]


@pytest.fixture
def colour_reader(monkeypatch):
    for module in ("audit.questions", "runs.ignoring"):
        monkeypatch.setattr(f"ula_jax.{module}.find_describer", lambda _: photos.ColourReader())
