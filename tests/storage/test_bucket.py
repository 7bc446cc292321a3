"""Runs and data at gs://, against gcp-storage-emulator on loopback and Google's own client."""

import csv
import json
import socket
import time
import uuid
from http.server import HTTPServer

import pytest
from gcp_storage_emulator.server import create_server
from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, TransportError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

import ula_jax
from tests import cluster, support
from tests.layouts import own
from tests.layouts.weights import write_weights
from ula_jax import pipeline
from ula_jax.cli import main
from ula_jax.data.mirror import own_copy
from ula_jax.errors import UserError
from ula_jax.storage import bucket as bucket_module
from ula_jax.storage.bucket import BucketPath
from ula_jax.storage.places import place
from ula_jax.training.progress import Progress


@pytest.fixture(scope="module")
def emulator():
    server = create_server("127.0.0.1", port := cluster.free_port(), in_memory=True)
    with pytest.MonkeyPatch.context() as patch:
        # Beyond the usual five, each waiting connection is dropped and tried a second later.
        patch.setattr(HTTPServer, "request_queue_size", 64)
        server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture
def bucket(emulator, monkeypatch):
    def only_loopback(host, *arguments, look_up=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    bucket_module._client.cache_clear()
    storage.Client(project="tests").create_bucket(name := f"b-{uuid.uuid4().hex}")
    yield BucketPath(name)
    bucket_module._client.cache_clear()


def put(folder, target):
    target.upload(folder, [str(path.relative_to(folder)) for path in support.snapshot(folder)])
    return target


def get(source, folder):
    list(source.download(folder, source.versions()))
    return folder


@pytest.mark.parametrize("typed", ["gs://ab/c/d", "gs://ab/c/d/", "gs:/ab/c//d", "GS://ab/c/d"])
def test_ways_to_type_one_place(typed):
    assert str(place(typed)) == "gs://ab/c/d"


@pytest.mark.parametrize(
    "typed", ["gs://", "gs:///runs/a", "gs://Capitals/run", "https://example.org/run"]
)
def test_what_is_no_bucket_is_refused(typed):
    with pytest.raises(UserError, match="gs://bucket/folder"):
        place(typed)


def test_a_run_that_dies_amid_uploads_and_deletions_ends_the_same(
    bucket, data_root, finished_run, tmp_path, monkeypatch
):
    config = support.tiny_config(str(put(data_root, bucket / "data")))
    each, transfers = BucketPath._each, iter(range(1, 1000))

    def dying(self, transfer, names):
        names = sorted(names)
        if "checkpoints" in self.key and transfer.__name__ != "fetch" and next(transfers) % 9 == 0:
            list(each(self, transfer, names[: len(names) // 2]))
            raise KeyboardInterrupt
        return each(self, transfer, names)

    monkeypatch.setattr(BucketPath, "_each", dying)
    deaths = 0
    while deaths < 20:
        try:
            results = pipeline.run(config, f"{bucket}/run")
            break
        except KeyboardInterrupt:
            deaths += 1
    assert 3 <= deaths < 20
    support.assert_same_training(get(bucket / "run", tmp_path), finished_run)
    assert pipeline.run(config, f"{bucket}/run") == results
    assert ula_jax.load(f"{bucket}/run").results == results


@pytest.mark.slow
def test_a_local_run_continues_in_a_bucket_and_lends_its_pretraining(
    bucket, data_root, finished_run, tmp_path, monkeypatch
):
    put(finished_run, bucket / "copied")
    config = support.tiny_config(data_root)
    pipeline.run(config, f"{bucket}/new", pretraining_from=f"{bucket}/copied")
    support.assert_same_training(get(bucket / "new", tmp_path), finished_run)
    (bucket / "copied").delete(["results.json"])
    monkeypatch.setattr(Progress, "end_epoch", lambda *_: pytest.fail("It trained again."))
    assert pipeline.run(config, f"{bucket}/copied")["test"] == support.results(finished_run)["test"]


def test_the_later_of_two_runs_takes_over_unless_it_is_a_mistake(bucket, data_root, monkeypatch):
    config, later = support.tiny_config(data_root, {"method": "erm"}), []

    def start_two_more(_, record):
        monkeypatch.setattr(Progress, "end_epoch", lambda *_: None)
        lock = (bucket / "run" / ".lock").read_bytes()
        with pytest.raises(UserError, match="other settings"):
            pipeline.run(support.tiny_config(data_root), f"{bucket}/run")
        assert (bucket / "run" / ".lock").read_bytes() == lock
        pipeline.run(config, f"{bucket}/run")
        later.append((bucket / "run").versions())

    monkeypatch.setattr(Progress, "end_epoch", start_two_more)
    with pytest.raises(UserError, match="later run has taken over"):
        pipeline.run(config, f"{bucket}/run")
    assert later == [(bucket / "run").versions()]


def test_every_command_on_own_images(bucket, tmp_path, capsys):
    table = own.write_table(tmp_path / "photos", ("é t+", "b"), (12, 4, 4))
    photos, run = put(table.parent, bucket / "photos"), bucket / "run"
    weights = write_weights(tmp_path / "tiny.safetensors", cluster.SHORT_RESNET)
    fields = {
        "model.backbone": "tests.cluster:SHORT_RESNET",
        "model.weights": weights,
        "data.image_size": 16,
    }
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    assert main(["train", f"{photos}/{table.name}", f"--workdir={run}", *flags]) == 0
    assert f"Files: {run}" in capsys.readouterr().out
    assert main(["evaluate", str(run), f"{photos}/{table.name}", f"--out={bucket}/e.json"]) == 0
    results, evaluated = (
        json.loads(p.read_bytes()) for p in (run / "results.json", bucket / "e.json")
    )
    assert evaluated["accuracy"] == results["test"]["accuracy"]
    assert main(["predict", str(run), str(photos), str(photos)]) == 0
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))[1:]
    assert all(place(path).is_file() for path, *_ in rows[:3])
    assert main(["report", str(run)]) == main(["export", str(run)]) == 0
    assert "model.jax" in (run / "export").children()


def test_the_copy_of_data_follows_the_bucket_and_fetches_only_changes(bucket, caplog):
    caplog.set_level("INFO", "ula_jax")
    photos = bucket / "photos"
    for name in ("a/1", "a/2", "b/3", "empty/"):
        (photos / name).write_bytes(b"" if name.endswith("/") else b"old")
    (bucket / "photos-2" / "a").write_bytes(b"not ours")
    own_copy(photos)
    (photos / "a/1").write_bytes(b"new")
    photos.delete(["b/3"])
    copy = own_copy(photos)
    assert support.snapshot(copy) == {copy / "a/1": b"new", copy / "a/2": b"old"}
    assert [path.name for path in copy.iterdir()] == ["a"]
    assert caplog.messages[-1] == f"Copied 1 of 1 files from {photos}"


def test_mistakes_name_the_bucket(bucket, tmp_path, capsys):
    (bucket / "photos" / "only" / "1.png").write_bytes(b"")
    for arguments, message in [
        ([f"{bucket}/typo"], f"{bucket}/typo does not exist"),
        ([f"{bucket}/photos"], f"{bucket}/photos"),
        (["--config=celeba", f"--config.data.root={bucket}"], "has no folder for celeba"),
        (["--config=demo", "--workdir=gs://missing/run"], "that the bucket exists"),
    ]:
        assert main(["train", f"--workdir={tmp_path}", *arguments]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (DefaultCredentialsError(), "gcloud auth"),
        (exceptions.Forbidden(""), "Storage Object User"),
        (TransportError(), "Cannot reach gs://ab/run .*network"),
        (DataCorruption(None), "corrupted. Repeat"),
        (InvalidResponse(None, "odd reply"), "Cannot use gs://ab/run: odd reply"),
    ],
)
def test_each_failure_gets_its_cure(monkeypatch, error, cure):
    def refuse():
        raise error

    monkeypatch.setattr(bucket_module, "_client", refuse)
    with pytest.raises(UserError, match=cure):
        BucketPath("ab", "run").exists()


def test_deleting_what_is_gone_is_no_failure(bucket):
    (bucket / "run" / "a").write_bytes(b"1")
    (bucket / "run").delete(["gone", "a"])
    assert not (bucket / "run").exists()


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_bucket_is_reported_at_once(bucket, monkeypatch, listens):
    monkeypatch.setattr(bucket_module, "_SECONDS_FOR_FIRST_ANSWER", 0.1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.getsockname()[1]}")
        began = time.monotonic()
        with pytest.raises(UserError, match=f"Cannot reach {bucket}/run .*network"):
            (bucket / "run").exists()
    assert time.monotonic() - began < 10
