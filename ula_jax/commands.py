"""What each `ula` command does, once its arguments have been read."""

import json
import logging
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.data.mirror import as_url, own_copy
from ula_jax.data.own import describe, read_for_prediction
from ula_jax.data.wording import printable
from ula_jax.errors import UserError
from ula_jax.export import exported_files
from ula_jax.model import load
from ula_jax.report.spreadsheet import csv_text
from ula_jax.report.summary import render_evaluation, render_summary, render_verdict
from ula_jax.runs.evaluating import evaluated
from ula_jax.runs.folder import OWN_NAMES, RunFolder, default_workdir
from ula_jax.runs.reporting import add_evaluation, write_report
from ula_jax.search.repeats import repeat
from ula_jax.search.tables import render_ranking, render_repeats
from ula_jax.storage.places import Place, make_folder, place, readable, same_file
from ula_jax.training import hosts

_log = logging.getLogger(__name__)
_PREDICTION_COLUMNS = ("path", "prediction", "confidence")
_EXPORTED = ("config.json", "model.safetensors", "model.onnx")  # Not for every network.


def train(config: ConfigDict, workdir: str | None, seeds: Sequence[int] | None = None) -> None:
    folder = workdir or default_workdir(settings_from(config), lambda _: "-seeds" if seeds else "")
    if seeds:
        table = render_repeats(repeat(config, folder, seeds))
    else:
        table = render_summary(pipeline.run(config, folder))
    if hosts.is_first():
        print(f"\n{table}\nFiles: {place(folder)}")


def sweep(
    config: ConfigDict,
    workdir: str | None,
    trials: int,
    storage: str | None,
    sampler: str,
    seeds: Sequence[int] | None = None,
) -> None:
    from ula_jax.search import sweep as sweeps  # Only this command needs Optuna.

    folder = workdir or sweeps.default_folder(config, sampler)
    record = sweeps.sweep(config, folder, trials, storage=storage, sampler=sampler)
    winner = f"The winner's own run\n{render_summary(record['results'])}"
    print(f"\n{render_ranking(record)}\n\n{winner}", flush=True)
    if seeds:
        print(f"\n{render_repeats(sweeps.repeat_winner(config, folder, record, seeds))}")
    print(f"Files: {place(folder)}, and the winner's in {place(folder) / 'best'}")


def audit(config: ConfigDict, workdir: str | None, **questions: Any) -> None:
    folder = workdir or default_workdir(settings_from(pipeline.for_audit(config)))
    verdict = pipeline.audit(config, folder, **questions)
    if hosts.is_first():
        audit = RunFolder(folder).audit() or {"verdict": verdict}
        text = render_verdict(audit["verdict"], audit.get("findings", ()), audit.get("next", ()))
        print(f"\n{text}\n\nOpen {place(folder) / 'report.html'}")


def check(config: ConfigDict) -> None:
    settings = settings_from(config)
    print(describe(settings.data, settings.seed))


def predict(run: Place, images: list[Place], out: Place | None, skip_unreadable: bool) -> None:
    model = load(run)
    _check_out(out, run, _is_predictions)
    names, inputs = read_for_prediction(
        [own_copy(source) for source in images],
        model.wanted._replace(skip_unreadable=skip_unreadable),
    )
    rows = [
        (as_url(name), model.classes[chances.argmax()], f"{chances.max():.4f}")
        for name, chances in zip(names, model.probabilities(inputs), strict=True)
    ]
    _write(csv_text(_PREDICTION_COLUMNS, rows), out)


def evaluate(
    run: Place,
    data: Place,
    out: Place | None,
    skip_unreadable: bool,
    baseline: bool,
    column: list[str],
) -> None:
    folder, model = RunFolder(run), load(run)
    _check_out(out, run, _is_scores)
    erm = load(run, baseline=True) if baseline or "baseline" in model.results else None
    result = evaluated(folder, model, erm, data, "\n".join(column), skip_unreadable)
    _log.info("\n%s\n", render_evaluation(result))
    _write(json.dumps(result | (result["baseline"] if baseline else {}), indent=2) + "\n", out)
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
    for name, content in files.items():
        (out / name).write_bytes(content)
        print(f"Wrote {out / name}")


def _check_out(out: Place | None, run: Place, is_ours: Callable[[bytes], bool]) -> None:
    """Before the work: makes room for the result. Only an earlier result may be replaced."""
    if out is None:
        return
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out the name of a file.")
    is_the_runs = same_file(out.parent, run) and out.name in OWN_NAMES
    if is_the_runs or (out.is_file() and (start := _start_of(out)) and not is_ours(start)):
        raise UserError(
            f"--out={out} would overwrite a file that this command did not write. Choose another "
            "name, or delete that file."
        )
    make_folder(out.parent)


def _start_of(file: Place) -> bytes:
    with readable(file) as path, path.open("rb") as opened:
        return opened.read(200)


def _is_predictions(start: bytes) -> bool:
    return start.startswith(csv_text(_PREDICTION_COLUMNS, []).encode())


def _is_scores(start: bytes) -> bool:
    return bool(re.match(rb'{\n  "accuracy": .*\n  "iid_accuracy": ', start))


def _write(text: str, out: Place | None) -> None:
    if out is None:
        sys.stdout.write(text)
    else:
        out.write_bytes(text.encode())
        _log.info("Wrote %s", out)
