"""Every shipped config's steps lower for TPUs and for CUDA, with neither at hand.

Images, batches, widths and queues have their real sizes. To save time, a ResNet is cut to two
blocks, the second of which has a stride. experiments/tpu_fit.py compiles the whole networks.
"""

import re

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

from experiments import paper_steps, tpu_fit
from ula_jax.config import load_config, settings_from
from ula_jax.config.loading import shipped_configs
from ula_jax.errors import UserError
from ula_jax.models.backbones import build_network
from ula_jax.models.resnet import ResNet
from ula_jax.runs.resolving import resolved

FOUR_CHIPS = AbstractMesh((4,), ("batch",), (AxisType.Auto,))


def distinct_configs():
    """A variant that only gives the default another name is left out."""
    specs = {}
    for name in shipped_configs():
        for spec in (name, f"{name}:small", f"{name}:paper"):
            try:
                specs.setdefault(settings_from(load_config(spec)), spec)
            except UserError:
                assert spec != name
    return list(specs.values())


def operations(text, name):
    return [line for line in text.splitlines() if f"stablehlo.{name}" in line]


@pytest.mark.parametrize("spec", distinct_configs())
def test_a_config_lowers_to_programs_that_suit_an_accelerator(spec):
    settings = resolved(settings_from(load_config(spec)), {}, side=64)
    network = build_network(settings.model)
    if is_resnet := isinstance(network, ResNet):
        network = network.clone(blocks=(1, 1))
    data = paper_steps.made_up_data(settings, tpu_fit.MEMORY["v5e"])
    steps = paper_steps.training_steps(settings, data, network)
    # The finder fits the head of `own`, so that config has no step of training.
    assert ("features" if spec == "own" else "finetune") in [step.name for step in steps]

    for step in steps:
        # One module serves both, and fails if either lacks a rule for any operation.
        lowered = step.lower(FOUR_CHIPS, "tpu", "cuda")
        text = lowered.as_text()
        assert not operations(text, "custom_call"), f"{step.name} may call back to the host"
        assert re.search(r'sharding_constraint.*\[\{"batch"\}', text), f"{step.name} is not split"
        for leaf in jax.tree.leaves(lowered.out_info):
            assert leaf.dtype in ("float32", "int32", "uint8"), step.name
        if step.name not in ("features", "gather"):
            state = lowered.args_info[0][1]
            assert all(leaf.donated for leaf in jax.tree.leaves(state)), step.name

        if runs_the_backbone(step.name, steps, settings):
            products = operations(text, "convolution" if is_resnet else "dot_general")
            in_bfloat16 = [line for line in products if line.endswith("xbf16>")]
            assert in_bfloat16, step.name
            if is_resnet:
                assert in_bfloat16 == products, step.name


def runs_the_backbone(name, steps, settings):
    if name in ("probe", "finetune") and any(step.name == "features" for step in steps):
        return name == "finetune" and not settings.finetune.freeze_backbone
    return name != "gather"


def test_collectives_are_counted_once_each_with_their_bytes():
    program = """
      %a = (f32[64]{0}, /*index=1*/bf16[2,3]{1,0:T(8,128)(2,1)}) all-reduce(%x, %y), channel_id=1
      %b = f32[] all-reduce(%z), channel_id=2
      %c = (u8[2,5]{1,0}, u8[8,5]{1,0}) all-gather-start(%w), dimensions={0}
      %d = u8[8,5]{1,0} all-gather-done(%c)
      %e = f32[64]{0} get-tuple-element(%all-reduce.1), index=0
    """
    assert tpu_fit.collectives(program) == {
        "all-reduce": {"count": 2, "bytes": 256 + 12 + 4},
        "all-gather": {"count": 1, "bytes": 40},
    }
