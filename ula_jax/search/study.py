"""A sweep's record, in a file or a database, and which trial a worker takes next."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import optuna
import sqlalchemy
from optuna.trial import FrozenTrial

from ula_jax.errors import UserError
from ula_jax.search.folder import SweepFolder

_RETRIES = 3
_SECONDS_PER_LOOK = 1.0


def storage_url(given: str | None, folder: Path) -> sqlalchemy.URL:
    if not given:
        return sqlalchemy.URL.create("sqlite", database=str((folder / "sweep.db").absolute()))
    try:
        url = sqlalchemy.make_url(given)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise UserError(
            "--storage must be a database URL, such as postgresql://user:password@host/database."
        ) from None
    is_postgres = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if is_postgres else url


@contextlib.contextmanager
def opened(url: sqlalchemy.URL, name: str) -> Iterator[optuna.Study]:
    """The study, which is made if it is not there. A database's errors become the user's."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        storage = _connect(url)
        try:
            yield optuna.create_study(
                storage=storage, study_name=name, direction="maximize", load_if_exists=True
            )
        finally:
            storage.engine.dispose()
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise UserError(
            f"Cannot use the sweep's database {url} ({_first_cause(error)}). "
            "Check the URL and the server; the same command then continues the sweep."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)


def _first_cause(error: BaseException) -> str:
    """What the driver said. The errors that follow it are about cleaning up."""
    while error.__context__ and not isinstance(error, sqlalchemy.exc.DBAPIError):
        error = error.__context__
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _connect(url: sqlalchemy.URL) -> optuna.storages.RDBStorage:
    # A trial can outlast an idle connection.
    options = {"pool_pre_ping": True}
    text = url.render_as_string(hide_password=False)
    try:
        # Workers that start together all try to make the tables, and one wins.
        for _ in range(_RETRIES):
            with contextlib.suppress(sqlalchemy.exc.DBAPIError, AssertionError):
                return optuna.storages.RDBStorage(text, options)
            time.sleep(_SECONDS_PER_LOOK)
        return optuna.storages.RDBStorage(text, options)
    except ImportError:
        raise UserError(
            f"There is no driver for {url.drivername}. "
            'For PostgreSQL, run `pip install "ula-jax[postgres]"`.'
        ) from None


def open_trials(study: optuna.Study, count: int, folder: SweepFolder) -> Iterator[optuna.Trial]:
    """Trials for this worker, each held until the next is asked for, until `count` have ended.

    Interrupted ones come first, then new ones. Last come those that are under way on other disks,
    since nothing tells a slow worker there from a lost one. The first result counts.
    """

    def is_open(trial: FrozenTrial) -> bool:
        return trial.number < count and not trial.state.is_finished()

    while True:
        trials = study.get_trials(deepcopy=False)
        numbers = [trial.number for trial in trials if is_open(trial)]
        if len(trials) < count:
            numbers = [number for number in numbers if folder.trial(number).exists()]
        elif not numbers:
            return
        with contextlib.ExitStack() as holding:
            number = next((n for n in numbers if _take(folder, n, holding)), None)
            if number is None and len(trials) < count:
                asked = study.ask().number
                number = asked if _take(folder, asked, holding) else None
            if number is None:
                time.sleep(_SECONDS_PER_LOOK)
            elif is_open(latest := study.get_trials(deepcopy=False)[number]):
                yield optuna.Trial(study, latest._trial_id)


def _take(folder: SweepFolder, number: int, holding: contextlib.ExitStack) -> bool:
    try:
        holding.enter_context(folder.trial_lock(number).acquire(blocking=False))
    except filelock.Timeout:
        return False
    return True
