"""Pretraining objectives, one to a file."""

from ula_jax.pretrain.barlow_twins import barlow_twins_stage
from ula_jax.pretrain.byol import byol_stage
from ula_jax.pretrain.moco import moco_stage
from ula_jax.pretrain.supervised import supervised_stage

PRETRAINING = {
    "moco": moco_stage,
    "byol": byol_stage,
    "barlow_twins": barlow_twins_stage,
    "supervised": supervised_stage,
}
