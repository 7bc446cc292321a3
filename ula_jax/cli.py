"""The `ula` command: arguments in, exit status out."""

import argparse
import contextlib
import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import jax

from ula_jax import __version__
from ula_jax.config import load_config, settings_from
from ula_jax.config.loading import shipped_configs
from ula_jax.config.parsing import flatten
from ula_jax.errors import UserError

_OVERRIDE = "--config."
_TRAIN_USAGE = "%(prog)s --config=NAME_OR_FILE[:VARIANT] [--workdir=DIR] [--config.FIELD=VALUE ...]"
_TRAIN_EXAMPLES = """\
examples:
  %(prog)s --config=demo
  %(prog)s --config=cmnist --config.data.conflict_ratio=0.05
  %(prog)s --config=cmnist:paper --config.method=erm --config.seed=1"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """`ula COMMAND ...`"""
    parser = _Parser(
        prog="ula", description="Train classifiers that ignore shortcuts, without bias labels."
    )
    parser.add_argument("--version", action="version", version=f"ula-jax {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _describe_train(commands.add_parser("train", help="run a config, or continue it"))
    return _execute(parser, argv)


def train_main(argv: Sequence[str] | None = None) -> int:
    """`python -m ula_jax.main ...`, which is `ula train ...`"""
    parser = _Parser(prog="python -m ula_jax.main")
    _describe_train(parser)
    return _execute(parser, argv)


def _describe_train(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = _TRAIN_USAGE, _TRAIN_EXAMPLES
    parser.description = "Train, select an epoch and test. The same command continues a run."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.allow_abbrev = False
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME_OR_FILE",
        help=f"{', '.join(shipped_configs())}, or a Python file",
    )
    parser.add_argument("--workdir", metavar="DIR", help="the run's folder (default: under runs/)")
    parser.add_argument("--show-config", action="store_true", help="list every field, and stop")


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    try:
        with _stopping_on_ctrl_c(), _logging_to_stderr():
            others, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
            arguments, unknown = parser.parse_known_args(others)
            if unknown:
                raise UserError(
                    f"Unknown argument {unknown[0]}. Set a field as in --config.seed=1; "
                    "--show-config lists the fields."
                )
            _train(arguments, overrides)
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error}. Check the path, its permissions and the free space.")
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not (isinstance(error, MemoryError) or "out of memory" in str(error).lower()):
            raise
        return _fail("Out of memory. Lower the batch size, the widths or pretrain.queue_size.")
    return 0


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.FIELD=VALUE` and `--config.FIELD VALUE`, whose names are open-ended."""
    others, overrides, arguments = [], {}, iter(argv)
    for argument in arguments:
        if not argument.startswith(_OVERRIDE):
            others.append(argument)
            continue
        name, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(arguments, "--")).startswith("--"):
            raise UserError(f"{argument} needs a value, as in {argument}=VALUE.")
        overrides[name] = value
    return others, overrides


def _train(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = load_config(arguments.config, overrides)
    settings = settings_from(config)
    if arguments.show_config:
        for name, value in flatten(dataclasses.asdict(settings)).items():
            print(f"{name} = {value!r}")
        return

    # Flax and Orbax take seconds to load, which help and typing mistakes should not wait for.
    from ula_jax import pipeline
    from ula_jax.report.summary import render_summary
    from ula_jax.training.run_folder import default_workdir

    workdir = Path(arguments.workdir or default_workdir(settings))
    print(f"\n{render_summary(pipeline.run(config, workdir))}\nFiles: {workdir}")


@contextlib.contextmanager
def _stopping_on_ctrl_c() -> Iterator[None]:
    """Exits on the spot, which a run survives.

    A KeyboardInterrupt can get lost, by landing in JAX's garbage-collection callback.
    """

    def stop(*_: object) -> NoReturn:
        os.write(2, b"\nStopped. The same command continues the run.\n")
        os._exit(130)

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Shows our messages, and none of Orbax's, which logs through absl."""
    ours, theirs = logging.getLogger("ula_jax"), logging.getLogger("absl")
    before = ours.level, ours.propagate, theirs.level
    handler = logging.StreamHandler(sys.stderr)
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    ours.propagate = False
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(before[0])
        ours.propagate = before[1]
        theirs.setLevel(before[2])
