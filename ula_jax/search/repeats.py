"""One config over several seeds."""

import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from ula_jax import pipeline
from ula_jax.config.parsing import changed, config_of, settings_from
from ula_jax.errors import UserError
from ula_jax.report.summary import describe_selection, tested_models
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.resolving import filled
from ula_jax.runs.start import earlier_choices
from ula_jax.storage.places import make_folder, place
from ula_jax.training import hosts


def repeat(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    seeds: Sequence[int],
    finished: Mapping[int, dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """Runs or continues `workdir`/seed-N for each seed, and returns the content of seeds.json.

    `finished` has the results of seeds that were run elsewhere.
    """
    settings, folder = settings_from(config), RunFolder(workdir)
    hosts.join(settings.hosts)
    if hosts.on_first((folder.path / "config.json").exists):
        raise UserError(f"{folder.path} holds a single run. Give --seeds another --workdir.")
    hosts.on_first(
        lambda: folder.read_json("seeds.json", ("seeds", "models"))
    )  # Or it is not ours.
    for seed in seeds:  # A new seed has to be like those that an earlier release ran.
        settings = filled(settings, earlier_choices(RunFolder(folder.path / f"seed-{seed}")))
    runs = []
    for seed in seeds:
        own, path = config_of(changed(settings, {"seed": seed})), place(workdir) / f"seed-{seed}"
        runs.append((finished or {}).get(seed) or pipeline.run(own, str(path)))
    models = [_summary(each) for each in zip(*map(tested_models, runs), strict=True)]
    content = {"dataset": runs[0]["dataset"], "seeds": list(seeds), "models": models}

    def write() -> dict[str, Any]:
        make_folder(folder.path)
        return folder.write_json("seeds.json", content)

    return hosts.on_first(write)


def _summary(over_seeds: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    title, first = over_seeds[0]
    selected_by, bias_labels = describe_selection(first["selection"])
    figures = {
        name: _spread([model["test"].get(name) for _, model in over_seeds])
        for name in first["test"]
        if not isinstance(first["test"][name], list) and name != "worst_group"
    }
    held_out = [model.get("held_out", {}).get("accuracy") for _, model in over_seeds]
    figures["held_out_accuracy"] = _spread(held_out)  # None for another rule's epoch.
    return {"method": title, "selected_by": selected_by, "bias_labels": bias_labels, **figures}


def _spread(values: list[Any]) -> dict[str, Any] | None:
    if None in values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "standard_deviation": deviation, "values": values}
