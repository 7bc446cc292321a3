"""`ula predict`"""

from ula_jax.commands.output import check_out, write_out
from ula_jax.data.mirror import as_url, own_copy
from ula_jax.data.own import read_for_prediction
from ula_jax.model import load
from ula_jax.report.spreadsheet import csv_text
from ula_jax.storage.places import Place

_PREDICTION_COLUMNS = ("path", "prediction", "confidence")


def predict(
    run: Place, images: list[Place], out: Place | None, skip_unreadable: bool, baseline: bool
) -> None:
    model = load(run, baseline=baseline)
    check_out(out, run, _is_predictions)
    names, inputs = read_for_prediction(
        [own_copy(source) for source in images],
        model.wanted._replace(skip_unreadable=skip_unreadable),
    )
    rows = [
        (as_url(name), model.classes[chances.argmax()], f"{chances.max():.4f}")
        for name, chances in zip(names, model.probabilities(inputs), strict=True)
    ]
    write_out(csv_text(_PREDICTION_COLUMNS, rows), out)


def _is_predictions(start: bytes) -> bool:
    return start.startswith(csv_text(_PREDICTION_COLUMNS, []).encode())
