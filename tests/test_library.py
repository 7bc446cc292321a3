"""The library as someone else's program meets it."""

import re

import pytest

from tests import support

SPLIT_OVER_DEVICES = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from tests.reference import unit_vectors
from ula_jax import *

rng = np.random.default_rng(0)
logits, labels = np.float32(rng.normal(size=(24, 3))), rng.integers(3, size=24)
batch = logits, labels, np.arange(24) < 17, unit_vectors(rng, 24, 5), unit_vectors(rng, 24, 5)
queue = unit_vectors(rng, 2500, 5)

def everything(logits, labels, mask, queries, keys, axis=None):
    joint = soft_confusion(logits, labels, 3, 0.5, mask=mask, axis_name=axis)
    bias = logits.argmax(1)
    cells = group_accuracy(logits.argmin(1), labels, bias, 3, 3, mask=mask, axis_name=axis)
    losses = logit_adjusted_loss(logits, labels, bias, log_conditional(joint))
    slopes = jax.grad(lambda q: info_nce(q, keys, queue, 0.2).sum())(queries)
    return (joint, cells), (losses, slopes)

def check(result):
    close = lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5)
    jax.tree.map(close, result, everything(*batch))

def shared(*batch):
    return everything(*batch, axis="devices")

assert jax.device_count() == 4
mesh = Mesh(jax.devices(), ("devices",))
split = P("devices")
check(jax.shard_map(shared, mesh=mesh, in_specs=split, out_specs=(P(), split))(*batch))
for transform in (jax.pmap, jax.vmap):
    shards = [array.reshape(4, 6, *array.shape[1:]) for array in batch]
    totals, rows = jax.device_get(transform(shared, axis_name="devices")(*shards))
    check((jax.tree.map(lambda x: x[3], totals), jax.tree.map(np.concatenate, rows)))
"""


def test_import_loads_nothing_beyond_jax():
    code = (
        "import sys, jax; before = set(sys.modules); import ula_jax;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - {'jax'})"
    )
    assert support.python("-c", code).stdout.split() == ["ula_jax"]


@pytest.mark.slow
def test_split_over_devices_gives_the_single_device_answer():
    support.python("-c", SPLIT_OVER_DEVICES, env=support.cpu_devices(4))


def test_the_documented_jit_and_pmap_steps_beat_the_shortcut_and_agree():
    page = (support.REPOSITORY / "docs" / "library.md").read_text(encoding="utf-8")
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL))
    check = """
assert jax.device_count() == 4
assert jnp.allclose(weights, replicas[0], atol=1e-4)
assert abs(weights[1, 1] - weights[1, 0]) < 0.25 * abs(weights[0, 1] - weights[0, 0])
assert score.worst > 0.75
assert finding.kind == classifier.finding_.kind == "shortcut"
"""
    support.python("-c", program + check, env=support.cpu_devices(4))
