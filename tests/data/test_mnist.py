import gzip
import hashlib
import http.server
import threading
import types

import numpy as np
import pytest

from tests import support
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import mnist
from ula_jax.data.sources import data_root
from ula_jax.errors import UserError

FILES = support.mnist_files()
LABELS = "train-labels-idx1-ubyte"


@pytest.fixture(autouse=True)
def _checksums_of_the_small_files(monkeypatch):
    checksums = {name: hashlib.md5(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(mnist, "CHECKSUMS", checksums)


@pytest.fixture
def server(monkeypatch):
    """Serves the files on loopback under /good. Both mirrors point at it."""
    state = types.SimpleNamespace(requests=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            _, mirror, name = self.path.split("/")
            body = gzip.compress(FILES[name.removesuffix(".gz")])
            self.send_response(404 if mirror == "gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"cut": body[:40], "portal": b"<html>Log in"}.get(mirror, body))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        state.use = lambda *names: monkeypatch.setattr(
            mnist, "MIRRORS", [f"{state.url}/{name}" for name in names]
        )
        state.use("good")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("ULA_OFFLINE")
        yield state
        httpd.shutdown()


def assert_reads_the_files(root):
    train, test = mnist.read_mnist(root)
    assert [support.idx_bytes(array) for array in (*train, *test)] == list(FILES.values())


@pytest.mark.parametrize(
    ("place", "packed"),
    [
        (lambda name: f"mnist/{name}.gz", True),
        (lambda name: f"mnist/{name}", False),
        (lambda name: f"mnist/{name}.gz", False),
        (lambda name: f"MNIST/raw/{name}", False),
        (lambda name: f"mnist/{name.replace('-idx', '.idx')}", False),
        (lambda name: f"mnist/{name}/{name}", False),
        (lambda name: f"Mnist/{name.upper()}.GZ", True),
        (lambda name: f"{name}.gz", True),
    ],
    ids=["plain", "unpacked", "browser", "torchvision", "dotted", "kaggle", "case", "root"],
)
def test_the_usual_layouts_read_alike(tmp_path, place, packed):
    for name, content in FILES.items():
        path = tmp_path / "my [data]" / place(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if packed else content)
    assert_reads_the_files(tmp_path / "my [data]")


def test_a_linked_folder_is_followed(tmp_path):
    (tmp_path / "mnist").symlink_to(support.write_mnist(tmp_path / "elsewhere") / "mnist")
    assert_reads_the_files(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(FILES[LABELS])[:-20], "does not unpack"),
        (b"", "not an IDX file"),
        (b"<html>", "not an IDX file"),
        (FILES["train-images-idx3-ubyte"], "not an IDX file of the kind"),
        (FILES[LABELS][:-1], "length does not match"),
        (FILES[LABELS][:-1] + b"\x0b", "not digits"),
        (FILES[LABELS][:-10] + bytes(10), "checksum is wrong"),
    ],
    ids=["cut", "empty", "html", "swapped", "short", "label", "altered"],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, server, content, cause):
    (support.write_mnist(tmp_path) / "mnist" / f"{LABELS}.gz").write_bytes(content)
    before = support.snapshot(tmp_path)
    with pytest.raises(UserError, match=f"{LABELS}.gz is damaged.*{cause}"):
        mnist.read_mnist(tmp_path)
    assert support.snapshot(tmp_path) == before
    assert server.requests == []


def test_unchecked_files_still_have_to_match_each_other(tmp_path):
    path = support.write_mnist(tmp_path) / "mnist" / f"{LABELS}.gz"
    path.write_bytes(support.idx_bytes(np.zeros(5)))
    with pytest.raises(UserError, match=r"600 images, but .* 5 labels"):
        mnist.read_mnist(tmp_path, verify_checksums=False)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="more than the limit"):
        mnist.read_mnist(support.write_mnist(tmp_path))


def test_missing_files_are_downloaded_once(tmp_path, server):
    assert_reads_the_files(tmp_path)
    assert_reads_the_files(tmp_path)
    assert len(server.requests) == 4
    (tmp_path / "mnist" / f"{LABELS}.gz").unlink()
    assert_reads_the_files(tmp_path)
    assert server.requests[4:] == [f"/good/{LABELS}.gz"]


@pytest.mark.parametrize("bad", ["gone", "cut", "portal"])
def test_a_bad_mirror_leaves_no_file_and_the_next_is_tried(tmp_path, server, bad):
    server.use(bad)
    with pytest.raises(UserError, match=r"(?s)download failed.*make demo"):
        mnist.read_mnist(tmp_path, verify_checksums=False)
    assert support.snapshot(tmp_path) == {}
    server.use(bad, "good")
    assert_reads_the_files(tmp_path)


def test_the_users_mirror_replaces_ours(tmp_path, server, monkeypatch):
    monkeypatch.setenv("ULA_MNIST_URL", f"{server.url}/theirs/")
    assert_reads_the_files(tmp_path)
    assert {path.split("/")[1] for path in server.requests} == {"theirs"}


def test_offline_says_where_the_files_go(tmp_path, server, monkeypatch):
    monkeypatch.setenv("ULA_OFFLINE", "1")
    with pytest.raises(UserError) as raised:
        mnist.read_mnist(tmp_path)
    for hint in (str(tmp_path / "mnist"), "ULA_OFFLINE", "make demo", *FILES):
        assert hint in str(raised.value)
    assert server.requests == []


def test_a_root_that_cannot_be_written(tmp_path, server):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written"):
        mnist.read_mnist(tmp_path / "file")


def test_the_root_comes_from_the_field_then_the_variable_then_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ULA_DATA_DIR", str(tmp_path / "variable"))
    assert data_root(DataSettings(root=str(tmp_path))) == tmp_path
    assert data_root(DataSettings()) == tmp_path / "variable"
    monkeypatch.delenv("ULA_DATA_DIR")
    assert "ula-jax" in data_root(DataSettings()).parts
