"""The `ula` command: arguments in, exit status out."""

import argparse
import contextlib
import importlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, get_args

import jax

from ula_jax import __version__
from ula_jax.config import load_config, settings_from
from ula_jax.config.identity import fields_of
from ula_jax.config.loading import shipped_configs
from ula_jax.config.parsing import SEARCH, pinned
from ula_jax.config.ranges import parse_seeds
from ula_jax.errors import Preempted, UserError
from ula_jax.shortcuts.kinds import Kind
from ula_jax.storage.places import place
from ula_jax.training.hardware import keep_compiled_programs, keep_freed_memory
from ula_jax.training.hosts import is_about_a_lost_host

_OVERRIDE = "--config."
_FIELDS_OF_FLAGS = {
    "skip_unreadable": "data.skip_unreadable",
    "skip_unlabelled": "data.skip_unlabelled",
    "column": "data.columns",
    "mask": "data.mask",
    "correct": "plus.correct",
    "use_tags": "plus.use_tags",
    "ignore": "plus.ignore",
}
_OPTIONS = (
    "workdir", "trials", "storage", "sampler", "explain", "words", "field", "predictions",
    "fail_on", "out",
)  # fmt: skip
_MODULES = {"predict": "predict", "clean": "rewrite", "embed": "rewrite"}
_HOST_LOST = 75  # By convention, a failure that is worth another try.
_RUN_USAGE = "%(prog)s [DATA] [--workdir=DIR] [--config=NAME_OR_FILE] [--config.FIELD=VALUE ...]"
_DATA = "class folders, a table of images, or .npz embeddings"
_TRAIN_EXAMPLES = """\
examples:
  %(prog)s photos --workdir=runs/photos
  %(prog)s --config=demo
  %(prog)s --config=cmnist:paper --config.method=erm --config.seed=1"""
_SWEEP_EXAMPLES = """\
examples:
  %(prog)s --config=cmnist --trials=64 --workdir=runs/sweep --seeds=5
  %(prog)s --config=cmnist --trials=16 --config.search.finetune.eta="1 to 2"
  %(prog)s --config=cmnist --trials=8 --config.method=lff --config.selection.rule=true_groups"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """`ula COMMAND ...`"""
    parser = _Parser(
        prog="ula", description="Train classifiers that ignore shortcuts, without bias labels."
    )
    parser.add_argument("--version", action="version", version=f"ula-jax {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        return commands.add_parser(name, help=purpose, description=sentence, allow_abbrev=False)

    def command_on_run(name: str, purpose: str) -> argparse.ArgumentParser:
        added = command(name, purpose)
        added.add_argument("run", metavar="RUN", type=place, help="the --workdir of `ula train`")
        return added

    check = command("check", "show how your data is understood, in seconds and with no model")
    check.add_argument("data", metavar="DATA", help=_DATA)
    _describe_data(check)
    _describe_audit(command("audit", "find and show the shortcut, without a final model"))
    _describe_train(command("train", "train a model on your data, or run a config"))
    _describe_sweep(command("sweep", "search a config's hyperparameters, and test the winner"))
    predict = command_on_run("predict", "classify images with a trained model")
    predict.add_argument("images", metavar="IMAGES", nargs="+", type=place, help="files or folders")
    _describe_reading(predict, "FILE.csv")
    predict.add_argument("--baseline", action="store_true", help="use the run's plain ERM instead")
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")
    predict.add_argument("--maps", metavar="DIR", type=place, help="draw where each model looks")
    evaluate = command_on_run("evaluate", "test a trained model on labelled data")
    evaluate.add_argument("data", metavar="DATA", type=place, help=_DATA)
    _describe_reading(evaluate, "FILE.json")
    _describe_columns(evaluate)
    evaluate.add_argument(
        "--baseline", action="store_true", help="give the run's plain ERM the JSON's main keys"
    )
    command_on_run("report", "write a run's report.html again")
    export = command_on_run("export", "write a trained model for ONNX, timm and jax.export")
    export.add_argument("--out", metavar="DIR", type=place, help="default: RUN/export")
    clean = command_on_run("clean", "write the data anew, with your decisions and without leaks")
    clean.add_argument("--decisions", metavar="FILE.csv", type=place, help="from the report")
    clean.add_argument(
        "--out", metavar="TABLE.csv", type=place, required=True, help="the new table"
    )
    embed = command("embed", "write the images' features, for `ula train` or your own code")
    embed.add_argument("data", metavar="DATA", help="class folders, or a table of images")
    embed.add_argument("--out", metavar="FILE.npz", type=place, required=True, help="the new file")
    _describe_data(embed)
    _describe_mask(embed)
    return _execute(parser, argv)


def train_main(argv: Sequence[str] | None = None) -> int:
    """`python -m ula_jax.main ...`, which is `ula train ...`"""
    parser = _Parser(prog="python -m ula_jax.main", allow_abbrev=False)
    parser.set_defaults(command="train")
    _describe_train(parser)
    return _execute(parser, argv)


def _describe_train(parser: argparse.ArgumentParser) -> None:
    _describe_run(parser)
    parser.description = "Train, select an epoch and test. The same command continues a run."
    parser.epilog, parser.formatter_class = _TRAIN_EXAMPLES, argparse.RawDescriptionHelpFormatter
    _describe_seeds(parser, "the run")
    parser.add_argument(
        "--correct", metavar="WHEN", help="auto (by the evidence), always, never, or 0 to 1"
    )
    parser.add_argument(
        "--use-tags", action="store_true", help="train past the cue that a few `bias` values tag"
    )
    parser.add_argument(
        "--ignore",
        metavar="CUE",
        help='train past background, a property, or "land, water"',
    )


def _describe_audit(parser: argparse.ArgumentParser) -> None:
    _describe_run(parser)
    parser.add_argument(
        "--explain", action="store_true", help="find words for the cue (an 813 MB download)"
    )
    parser.add_argument(
        "--words", metavar="FILE", help="your own phrases for --explain, one a line"
    )
    parser.add_argument(
        "--field", metavar="DATA", help="data from where the model is used, labelled or not"
    )
    parser.add_argument(
        "--predictions", metavar="FILE.csv", help="audit your own model: `path` and `prediction`"
    )
    parser.add_argument(
        "--fail-on",
        metavar="KIND,KIND",
        type=_kinds,
        action="extend",
        default=[],
        help="exit with status 3 on these verdicts, such as shortcut,field_drop,giveaway",
    )


def _kinds(text: str) -> list[str]:
    kinds = text.lower().replace("-", "_").replace(",", " ").split()
    if not kinds or set(kinds) - set(get_args(Kind)):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(get_args(Kind))}, not {text!r}")
    return kinds


def _describe_sweep(parser: argparse.ArgumentParser) -> None:
    _describe_run(parser)
    parser.usage = _RUN_USAGE.replace("[DATA]", "[DATA] --trials=N")
    parser.epilog, parser.formatter_class = _SWEEP_EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.add_argument("--trials", metavar="N", type=int, default=64, help="in all (default: 64)")
    parser.add_argument(
        "--storage", metavar="URL", help="a database that workers on several machines share"
    )
    parser.add_argument(
        "--sampler", type=str.lower, default="random", help="random (default) or tpe"
    )
    _describe_seeds(parser, "the winner")


def _describe_seeds(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--seeds", help=f"repeat {what}, for a spread: a count, 1,2,3 or 1-3")


def _describe_run(parser: argparse.ArgumentParser) -> None:
    parser.usage = _RUN_USAGE
    parser.add_argument("data", metavar="DATA", nargs="?", help=_DATA)
    parser.add_argument("--workdir", metavar="DIR", help="the run's folder (default: under runs/)")
    parser.add_argument(
        "--config",
        metavar="NAME",
        help=f"{', '.join(shipped_configs())}, a Python file, or a run; `own` goes with DATA",
    )
    parser.add_argument("--show-config", action="store_true", help="list every field, and stop")
    _describe_data(parser)
    _describe_mask(parser)


def _describe_mask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mask",
        metavar="REGION",
        action="append",
        default=[],
        help="blank LEFT,TOP,RIGHT,BOTTOM (0 to 1) of every image",
    )


def _describe_data(parser: argparse.ArgumentParser) -> None:
    _describe_columns(parser)
    _describe_skipping(parser)


def _describe_columns(parser: argparse.ArgumentParser) -> None:
    roles = "path, label, split, bias or group"
    parser.add_argument("--column", metavar="ROLE=NAME", action="append", default=[], help=roles)
    parser.add_argument(
        "--skip-unlabelled", action="store_true", help="go on without examples that lack a label"
    )


def _describe_reading(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("--out", metavar=out, type=place, help="default: standard output")
    _describe_skipping(parser)


def _describe_skipping(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="go on without images that cannot be read"
    )


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    try:
        with _stopping_on_ctrl_c(), _logging_to_stderr():
            if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
                sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a letter.
            others, overrides = split_overrides(sys.argv[1:] if argv is None else argv)
            others = _one_value_each(others)
            arguments, unknown = parser.parse_known_args(others)
            keep_compiled_programs()
            keep_freed_memory()
            if arguments.command in ("check", "train", "audit", "sweep", "embed"):
                return _run_config(arguments, overrides, unknown) or 0
            _use_run(arguments, overrides, unknown)
    except UserError as error:
        return _fail(str(error))
    except Preempted:
        print("Stopped by SIGTERM, and saved. The same command continues the run.", file=sys.stderr)
        return Preempted.STATUS
    except OSError as error:
        return _fail(f"{error}. Check the path, its permissions and the free space.")
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        if is_about_a_lost_host(error):
            _leave_the_other_hosts(error)
        if not (isinstance(error, MemoryError) or "out of memory" in str(error).lower()):
            raise
        return _fail("Out of memory. Lower the batch size, the widths or pretrain.queue_size.")
    return 0


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2


def _leave_the_other_hosts(error: Exception) -> NoReturn:
    _fail(
        f"Another host was lost ({str(error).splitlines()[0][:200]}). "
        "The same command, on every host, continues the run."
    )
    sys.stderr.flush()
    os._exit(_HOST_LOST)  # An orderly exit would wait for that host.


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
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


def _one_value_each(argv: Sequence[str]) -> list[str]:
    """Lets `--column` and `--mask` take several, and leaves a DATA that follows them alone."""
    spelt: list[str] = []
    for argument in argv:
        for flag, form in (("--column", r"\w+=.*"), ("--mask", r"[\d.]+(,[\d.]+){3}")):
            follows_one = spelt[-2:-1] == [flag] or "".join(spelt[-1:]).startswith(f"{flag}=")
            spelt += [flag] * bool(follows_one and re.fullmatch(form, argument, re.DOTALL))
        spelt.append(argument)
    return spelt


def _run_config(
    arguments: argparse.Namespace, overrides: dict[str, str], unknown: list[str]
) -> int | None:
    if unknown and not unknown[0].startswith("-"):
        raise UserError(f"Give one DATA, not also {unknown[0]}. Quote a path that has spaces.")
    if unknown:
        raise UserError(
            f"Unknown argument {unknown[0]}. Set a field as in --config.seed=1; "
            "--show-config lists the fields."
        )
    flags = vars(arguments)
    if not (arguments.data or flags.get("config")):
        raise UserError("One of these is required: --config=NAME, or your DATA. See --help.")
    own = {"data.name": "own", "data.root": arguments.data} if arguments.data else {}
    if empty := [
        name
        for name in ("ignore", "correct", "mask", "words", "field", "predictions")
        if flags.get(name) in ("", [""])
    ]:
        raise UserError(f"--{empty[0]} needs a value after the `=`.")
    flags |= {name: "\n".join(flags.get(name, ())) for name in ("column", "mask")}
    overrides = overrides | {
        field: flags[flag] for flag, field in _FIELDS_OF_FLAGS.items() if flags.get(flag)
    }
    ranges = _ranges(arguments.command, overrides)
    config = load_config(flags.get("config") or "own", ranges | overrides | own)
    settings = settings_from(config)
    options = {name: value for name, value in flags.items() if name in _OPTIONS}
    if getattr(arguments, "seeds", None) is not None:
        options["seeds"] = parse_seeds(arguments.seeds, settings.seed)
    if flags.get("show_config"):
        for name, value in fields_of(settings).items():
            print(f"{name} = {value!r}")
        if arguments.command == "sweep":
            from ula_jax.search.space import space_as_text, space_of

            for name, text in space_as_text(space_of(config)).items():
                print(f"{SEARCH}{name} = {text!r}")
        return None

    # These take seconds to load, which help does not wait for.
    from ula_jax.runs.preflight import warn_of_idle_fields

    warn_of_idle_fields(settings, overrides)
    return _function_of(arguments.command, "on_data")(config, **options)


def _function_of(command: str, usual_module: str) -> Callable[..., int | None]:
    module = importlib.import_module(f"ula_jax.commands.{_MODULES.get(command, usual_module)}")
    return getattr(module, command)


def _ranges(command: str, overrides: dict[str, str]) -> dict[str, str]:
    if command == "sweep":
        return pinned(overrides)
    if ranged := [name for name in overrides if name.startswith(SEARCH)]:
        raise UserError(f"{_OVERRIDE}{ranged[0]} is for `ula sweep`.")
    return {}


def _use_run(arguments: argparse.Namespace, overrides: dict[str, str], unknown: list[str]) -> None:
    if strays := [*unknown, *(_OVERRIDE + name for name in overrides)]:
        raise UserError(f"Unknown argument {strays[0]}. See `ula {arguments.command} --help`.")

    options = vars(arguments)
    _function_of(options.pop("command"), "on_run")(**options)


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
