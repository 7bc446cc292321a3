import os
import tempfile

import pytest
from hypothesis import settings

from tests import support
from ula_jax.config import settings_from

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Workers and subprocesses share a GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # The references are float32, which an accelerator's products fall short of by default.
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    # With this, the storage client asks no metadata server for credentials, and stays on loopback.
    os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
    # The first tier's networks are tiny, so optimising them takes longer than running them.
    if config.option.markexpr != "second_tier":
        flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        os.environ.setdefault("XLA_FLAGS", flags)
    # Workers and subprocesses compile the same programs. A size limit makes JAX lock the folder.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        compiled = tempfile.TemporaryDirectory()
        config.add_cleanup(compiled.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = compiled.name
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**30)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"


@pytest.fixture(autouse=True)
def _no_real_data(request, monkeypatch, tmp_path_factory):
    """The first tier may neither download nor find the user's own data."""
    monkeypatch.setenv("ULA_CACHE_DIR", os.fspath(tmp_path_factory.getbasetemp() / "cache"))
    if not request.node.get_closest_marker("second_tier"):
        monkeypatch.setenv("ULA_OFFLINE", "1")
        monkeypatch.setenv("ULA_DATA_DIR", os.fspath(tmp_path_factory.getbasetemp() / "no-data"))
        monkeypatch.delenv("ULA_MNIST_URL", raising=False)


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """A small made-up data set in MNIST's layout."""
    return support.write_mnist(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def finished_run(data_root, tmp_path_factory):
    """The folder of an unbroken run of `support.tiny_config`. Tests must not change it."""
    from ula_jax import pipeline

    workdir = tmp_path_factory.mktemp("finished")
    pipeline.run(support.tiny_config(data_root), workdir)
    return workdir


@pytest.fixture(scope="session")
def dataset(data_root):
    """That of `support.tiny_config`."""
    from ula_jax.data.sources import load_dataset

    return load_dataset(settings_from(support.tiny_config(data_root)).data, seed=0)


@pytest.fixture
def stages(monkeypatch):
    """The stages that a run hands to the loop, by name."""
    from ula_jax.training.loop import Trainer

    seen, run_stage = {}, Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, s: run_stage(self, seen.setdefault(s.name, s)))
    return seen


@pytest.fixture
def refusal(capsys):
    """Runs a command, which has to end with status 2, and returns its one message."""
    from ula_jax import cli

    def run(*arguments, command="train"):
        capsys.readouterr()
        assert cli.main([command, *arguments]) == 2
        out, err = capsys.readouterr()
        assert (out, err.count("error: ")) == ("", 1)
        return err.partition("error: ")[2]

    return run
