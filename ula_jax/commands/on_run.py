"""The other commands that take a run."""

import json
import logging

from ula_jax.commands.output import check_out, write_out
from ula_jax.errors import UserError
from ula_jax.export import exported_files
from ula_jax.model import ERM, load, load_all
from ula_jax.report.summary import render_evaluation
from ula_jax.runs.evaluating import evaluated
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.reporting import add_evaluation, write_report
from ula_jax.storage.places import Place, make_folder, write_together
from ula_jax.wording import printable

_log = logging.getLogger(__name__)
_EXPORTED = (
    "config.json",
    "model.safetensors",
    "model.onnx",
    "calibration.json",
)  # Not for every network.


def evaluate(
    run: Place, data: Place, out: Place | None, baseline: bool, column: list[str], **skipping: bool
) -> None:
    models = load_all(folder := RunFolder(run))
    check_out(out, run, "evaluate", b'{\n  "accuracy": ')
    if baseline and ERM not in models:
        load(run, baseline=True)  # It says why not.
    result = evaluated(folder, models, data, "\n".join(column), **skipping)
    _log.info("\n%s\n", render_evaluation(result))
    text = json.dumps(result | (result[ERM] if baseline else {}), indent=2)
    write_out(text + "\n", out, "evaluate")
    try:
        _log.info("Added to %s", add_evaluation(folder, printable(str(data)), result))
    except OSError as error:  # Someone else's run can still be tested.
        _log.warning("The report was left as it is: %s.", error)


def report(run: Place) -> None:
    folder = RunFolder(run)
    is_audit = (run / "evidence.json").exists() and not folder.results()
    print(f"Open {write_report(folder, None if is_audit else folder.finished_results())}")


def export(run: Place, out: Place | None) -> None:
    model, out = load(run), out or run / "export"
    files = exported_files(model)
    # Only an earlier export may be replaced, and only if nothing of it would be left over.
    present = {name for name in {*files, *_EXPORTED} if (out / name).exists()}
    if present and not {"model.jax", "classes.json"} <= present <= files.keys():
        raise UserError(
            f"{out} holds a run, another model or your own {min(present)}. Choose another --out."
        )
    make_folder(out)
    write_together({out / name: content for name, content in files.items()})
    for name in files:
        print(f"Wrote {out / name}")
