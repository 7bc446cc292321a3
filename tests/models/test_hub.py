"""Hugging Face's own client, against a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from tests.layouts.weights import write_weights
from ula_jax.config.settings import ModelSettings
from ula_jax.errors import UserError
from ula_jax.features.meanings import MODEL
from ula_jax.models import resnet18
from ula_jax.models.backbones import BACKBONES, load_backbone
from ula_jax.models.hub import REVISIONS, download


@pytest.fixture
def served(tmp_path, monkeypatch):
    """By file name, the content or the status with which the server answers. It notes `asked`."""
    answers = {"asked": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            *_, revision, file = self.path.split("/")
            answers["asked"].append(revision)
            answer = answers.get(file, 404)
            status, content = (answer, b"") if isinstance(answer, int) else (200, answer)
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40 if revision == "main" else revision)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        download = partial(
            huggingface_hub.hf_hub_download, endpoint=endpoint, cache_dir=tmp_path, token=False
        )
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield answers
        server.shutdown()


def load():
    return load_backbone(ModelSettings(backbone="resnet18", width=2, weights="timm/tiny.in1k"))


@pytest.mark.parametrize(
    ("status", "cure"), [(401, "hf auth login"), (403, "hf auth login"), (404, "Check the name")]
)
def test_a_refusal_is_not_blamed_on_the_connection(served, status, cure):
    served["model.safetensors"] = status
    with pytest.raises(UserError, match=f"status {status}.*{cure}") as caught:
        load()
    assert "connection" not in str(caught.value)


def test_offline_the_cache_serves_even_without_a_config(served, tmp_path, monkeypatch):
    served["model.safetensors"] = write_weights(tmp_path / "w", resnet18(2)).read_bytes()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        load()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    online = load()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load().fingerprint == online.fingerprint


def test_a_look_alikes_config_is_fetched_with_it(served, tmp_path):
    served["model.safetensors"] = write_weights(tmp_path / "w", resnet18(2)).read_bytes()
    served["config.json"] = b'{"architecture": "resnetblur18"}'
    with pytest.raises(UserError, match="architecture=resnetblur18"):
        load()


@pytest.mark.parametrize("model", ["timm/tiny.in1k", "facebook/dinov2-small"])
def test_a_cached_file_is_not_asked_for_again(served, model):
    served["model.safetensors"] = b"first"
    download(model, "model.safetensors")
    assert set(served["asked"]) == {REVISIONS.get(model, "main")}
    served.update({"model.safetensors": b"second", "asked": []})
    assert (download(model, "model.safetensors").read_bytes(), served["asked"]) == (b"first", [])


def test_the_built_in_weights_are_pinned():
    usual = {spec.usual_weights for spec in BACKBONES.values() if spec.usual_weights}
    assert {*usual, MODEL} <= REVISIONS.keys()
