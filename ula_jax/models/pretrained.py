"""Reads a ResNet's weights from a safetensors file with timm's and torchvision's names."""

import re
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.flax import load_file

from ula_jax.errors import UserError
from ula_jax.models.forward import Weights, initialize
from ula_jax.models.resnet import ResNet

_FILE_NAME = "model.safetensors"
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_NOT_OF_THE_BACKBONE = re.compile(r"fc\..*|.*\.num_batches_tracked")


def find_weights(name_or_path: str) -> Path:
    """A local file, the one in a local folder, or that of a Hugging Face model."""
    path = Path(name_or_path).expanduser()
    path = path / _FILE_NAME if path.is_dir() else path
    if path.is_file():
        return path
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name_or_path)
    if not is_name or path.suffix in (".safetensors", ".pt", ".pth", ".bin"):
        raise UserError(
            f"model.weights: there is no file {path.absolute()}. Give a safetensors file, "
            "or a Hugging Face name such as timm/resnet18.a1_in1k."
        )
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name_or_path, _FILE_NAME))
    except Exception as error:  # The client, its HTTP library and the disk share no error type.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot get {name_or_path} from Hugging Face ({type(error).__name__}: {cause})\n"
            f"Check the name and the connection. Or download "
            f"https://huggingface.co/{name_or_path}/resolve/main/{_FILE_NAME} elsewhere, "
            "and pass --config.model.weights=FILE."
        ) from None


def read_weights(path: Path, network: ResNet) -> Weights:
    """Every tensor that `network` needs. A file for another network is refused."""
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short, or is not a safetensors file ({error}). Download it again. "
            "PyTorch's .pth and .bin files are pickles, which are never loaded."
        ) from None
    unused = {name for name in tensors if not _NOT_OF_THE_BACKBONE.fullmatch(name)}

    def mismatch(cause: str) -> UserError:
        return UserError(
            f"{path} does not fit the backbone: {cause}. Set model.backbone, model.width and "
            "model.stem to match it. ImageNet's ResNets have width 64 and the stem 'imagenet'."
        )

    def read(place: tuple[str, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name = torch_name(place)
        if name not in tensors:
            raise mismatch(f"it has no {name}")
        unused.remove(name)
        tensor = np.asarray(tensors[name], np.float32)
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if tensor.shape != expected.shape:
            raise mismatch(f"{name} has the shape {list(tensors[name].shape)}")
        return np.ascontiguousarray(tensor)

    blank = np.zeros((1, 32, 32, 3), np.float32)
    _, shapes = jax.eval_shape(lambda images: initialize(network, jax.random.key(0), images), blank)
    params, stats = (
        unflatten_dict({place: read(place, leaf) for place, leaf in flatten_dict(tree).items()})
        for tree in shapes
    )
    if unused:
        raise mismatch(f"it also has {min(unused)}")
    return Weights(params, stats)


def torch_name(place: tuple[str, ...]) -> str:
    """What PyTorch calls one of our ResNet's arrays.

    >>> torch_name(("layer2_0", "downsample_1", "var"))
    'layer2.0.downsample.1.running_var'
    """
    *modules, leaf = place
    return ".".join([*(module.replace("_", ".") for module in modules), _TORCH_NAMES[leaf]])
