"""Finds a file of weights, on this disk or at Hugging Face."""

import contextlib
import re
from pathlib import Path

from ula_jax.errors import UserError

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
# New weights upstream would stop every run that was begun with these.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
_REFUSED = "Check the name. For a private or gated model, get access, and run `hf auth login`."
_CURES = {401: _REFUSED, 403: _REFUSED, 404: f"Check the name, and that it has a {WEIGHTS_FILE}."}


def find_weights(name_or_path: str, *, with_config: bool = True) -> Path:
    """A local file, the one in a local folder, or that of a Hugging Face model."""
    path = Path(name_or_path).expanduser()
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if path.is_file():
        return path
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name_or_path)
    if not is_name or path.suffix in (".safetensors", ".pt", ".pth", ".bin"):
        raise UserError(
            f"model.weights: there is no file {path.absolute()}. Give a safetensors file, "
            "a Hugging Face name such as timm/resnet18.a1_in1k, or auto for the backbone's usual "
            "weights."
        )
    path = download(name_or_path, WEIGHTS_FILE)
    if with_config and not path.with_name(CONFIG_FILE).exists():
        with contextlib.suppress(UserError):  # A model may have none, and so may a cache offline.
            download(name_or_path, CONFIG_FILE)
    return path


def download(model: str, file: str, otherwise: str = "") -> Path:
    """One of a Hugging Face model's files, in its cache. `otherwise` says how to do without."""
    from huggingface_hub import errors, hf_hub_download

    revision = REVISIONS.get(model)
    try:
        with contextlib.suppress(errors.LocalEntryNotFoundError):
            return Path(hf_hub_download(model, file, revision=revision, local_files_only=True))
        return Path(hf_hub_download(model, file, revision=revision))
    except Exception as error:  # The client, its HTTP library and the disk share no error type.
        # The client blames the connection for whatever kept a file out of its cache.
        cause = (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error
        if isinstance(cause, errors.OfflineModeIsEnabled):
            reason, cure = "it is not in the cache, and HF_HUB_OFFLINE is set", "Unset that."
        elif isinstance(cause, errors.HfHubHTTPError):
            status = cause.response.status_code
            reason, cure = f"it answered with status {status}", _CURES.get(status, "Try later.")
        else:
            reason = f"{type(cause).__name__}: {cause}".partition("\n")[0]
            cure = "Check the name and the connection."
        otherwise = otherwise or (
            f"Or download https://huggingface.co/{model}/resolve/{revision or 'main'}/"
            f"{file} elsewhere, and pass --config.model.weights=FILE."
        )
        raise UserError(
            f"Cannot get {model} from Hugging Face ({reason}). {cure}\n{otherwise}"
        ) from None
