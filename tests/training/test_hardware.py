"""Precision, compilation and what a run says about its devices."""

import platform
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import support
from ula_jax import pipeline
from ula_jax.models import MLP, DINOv2, Projector, resnet18
from ula_jax.models.backbones import computing_in
from ula_jax.models.forward import Weights, apply_training, initialize
from ula_jax.training import hardware
from ula_jax.training.progress import Progress


@pytest.mark.parametrize("backbone", [MLP(32, 2), resnet18(4), DINOv2(16, 2, 2, grid=2)])
def test_bfloat16_is_for_the_products_and_nothing_that_is_kept(backbone):
    exact, fast = (Projector(computing_in(backbone, p), 32, 8) for p in ("float32", "bfloat16"))
    images = np.random.default_rng(0).random((8, 28, 28, 3), np.float32)
    weights = jax.jit(lambda: initialize(fast, jax.random.key(0), images)[1])()

    def step(network):
        def loss(params):
            outputs, stats = apply_training(network, Weights(params, weights.stats), images, None)
            return outputs[1][:, 0].sum(), (outputs, stats)

        return jax.jit(jax.grad(loss, has_aux=True))

    kept = weights, jax.eval_shape(step(fast), weights.params)
    assert {leaf.dtype for leaf in jax.tree.leaves(kept)} == {jnp.dtype("float32")}
    program = step(fast).trace(weights.params).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*x(\w+)>$", program, re.M)
    assert products.count("bf16") > 0.8 * len(products)
    ours, wanted = (
        jax.jit(apply_training, static_argnums=0)(network, weights, images, None)[0][0]
        for network in (fast, exact)
    )
    assert 0 < np.linalg.norm(ours - wanted) < 0.2 * np.linalg.norm(wanted)


def test_a_run_in_bfloat16_learns_as_one_in_float32(data_root, tmp_path):
    losses = {}
    for precision in ("float32", "bfloat16"):
        # So short a run's proxy is near chance, and rounding would give uLA other groups.
        # At a higher rate, so small a network amplifies rounding, to either side.
        changes = {"precision": precision, "method": "sla", "finetune.learning_rate": 0.001}
        config = support.tiny_config(data_root, changes)
        assert pipeline.run(config, tmp_path / precision)["precision"] == precision
        losses[precision] = [line["loss"] for line in support.metrics(tmp_path / precision)]
    assert losses["bfloat16"] != losses["float32"]
    assert losses["bfloat16"] == pytest.approx(losses["float32"], rel=0.1)
    first, *_, last = losses["bfloat16"][-config.finetune.epochs :]
    assert last < 0.95 * first
    states = support.saved_states(tmp_path / "bfloat16")
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(states)} == {"float32", "int32"}


@pytest.mark.parametrize(("backend", "precision"), [("cpu", "float32"), ("tpu", "bfloat16")])
def test_accelerators_default_to_bfloat16(monkeypatch, backend, precision):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert hardware.resolve_precision("auto") == precision


@pytest.mark.parametrize("feed", ["resident", "stream"])
@pytest.mark.slow
def test_only_a_stages_first_epoch_compiles(data_root, tmp_path, monkeypatch, feed):
    compiled, by_epoch = [], {}

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    def note(_, record):
        by_epoch[record["stage"], record["epoch"]] = len(compiled)
        compiled.clear()

    monkeypatch.setattr(Progress, "end_epoch", note)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        # A width of its own, so that no other test has compiled these steps.
        changes = {"data.feed": feed, "model.width": 3 + len(feed)}
        pipeline.run(support.tiny_config(data_root, changes), tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert [stage for stage, count in by_epoch.items() if count] == [
        (stage, 1) for stage in ("pretrain", "probe", "finetune")
    ]


@pytest.mark.slow
def test_a_second_process_finds_the_compiled_programs(data_root, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    env = {"ULA_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    kept = []
    for run in ("first", "second"):
        arguments = support.tiny_arguments(data_root, tmp_path / run, {"method": "erm"})
        done = support.python("-m", "ula_jax.main", *arguments, env=env)
        kept.append(sorted(path.name for path in (tmp_path / "compiled").iterdir()))
    assert any("run_steps" in name for name in kept[0])
    assert kept[0] == kept[1]
    assert all(
        re.match("Warning: .* no effect|ERM|Running|finetune", line)
        for line in done.stderr.splitlines()
    )
    support.assert_same_training(tmp_path / "first", tmp_path / "second")


COMPILING = """
import jax
from ula_jax.training import hardware

hardware.keep_compiled_programs()
jax.jit(jax.numpy.tanh)(1.0)
"""


def test_a_kill_within_a_write_does_not_spoil_the_compiled_programs(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (cache := tmp_path / "compiled").mkdir()
    for name in ("whole-cache", "whole-atime", "cut-cache"):
        (cache / name).write_bytes(b"1")
    env = {"ULA_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    support.python("-c", COMPILING, env=env)
    assert {path.name.split("-")[0] for path in cache.glob("*-cache")} == {"whole", "jit_tanh"}


@pytest.mark.parametrize(("files", "warns"), [(["nvidia0"], True), (["nvidiactl", "null"], False)])
def test_a_gpu_that_jax_cannot_see_gets_a_warning(tmp_path, monkeypatch, caplog, files, warns):
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(hardware, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    hardware.warn_of_an_unseen_gpu()
    assert ("JAX cannot see it" in caplog.text) is warns


FREEING = """
from ula_jax.training import hardware
import numpy as np

hardware._MOST_CORES_FOR_ONE_ARENA, hardware._has_gpu = 4096, bool
hardware.keep_freed_memory()

def resident_mib():
    return int(open("/proc/self/statm").read().split()[1]) // 256

for mib in (600, 100):
    before, block, after_it = resident_mib(), np.ones(mib << 20, "u1"), np.ones(1 << 20, "u1")
    del block
    print(resident_mib() - before)
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or platform.libc_ver()[1] < "2.35", reason="needs glibc 2.35"
)
def test_freed_memory_is_kept_unless_the_block_is_huge():
    done = subprocess.run([sys.executable, "-c", FREEING], capture_output=True, check=True)
    huge, large = map(int, done.stdout.split())
    assert huge < 20
    assert large > 90
