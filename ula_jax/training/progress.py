"""Shows a stage's progress: a bar on a terminal, and a line per epoch anywhere else."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from tqdm import tqdm

from ula_jax.training import hosts
from ula_jax.training.stage import Stage

_log = logging.getLogger(__name__)
_BAR = "{desc:<8} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
_SECONDS_PER_LINE = 30


class Progress:
    """Silent unless the `ula_jax` logger shows INFO messages, and on all hosts but the first."""

    def __init__(self, stage: Stage, epochs_done: int) -> None:
        self._stage = stage
        self._epochs_done = epochs_done
        self._bar = tqdm(
            desc=stage.name,
            total=stage.epochs,
            initial=epochs_done,
            bar_format=_BAR,
            dynamic_ncols=True,
            miniters=0,
            smoothing=0.1,
            disable=not _draws_bars(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def within_epoch(self, fraction: float) -> None:
        self._bar.update(self._epochs_done + fraction - self._bar.n)

    def end_epoch(self, record: Mapping[str, Any]) -> None:
        self._epochs_done = record["epoch"]
        metric = self._stage.select_by or "validation_accuracy"
        score = f"{metric.replace('_', ' ')} {record[metric]:.1%}"
        epoch = f"epoch {record['epoch']}/{self._stage.epochs}"
        figures = f"loss {record['loss']:.4f}, {score}"
        if not hosts.is_first():
            return
        if self._bar.disable:
            _log.info("%s %s: %s, %.1f s", self._stage.name, epoch, figures, record["seconds"])
        else:
            self._bar.set_postfix_str(f"{epoch}, {score.replace('validation', 'val.')}")


@contextlib.contextmanager
def counting(name: str, images: int, noun: str = "images") -> Iterator[Callable[[int], None]]:
    """Follows one pass over `images`. Call what it gives with the size of each finished batch."""
    done, began = 0, time.perf_counter()
    shown = began

    def advance(count: int) -> None:
        nonlocal done, shown
        done, now = done + count, time.perf_counter()
        bar.update(count)
        if bar.disable and hosts.is_first() and now - shown > _SECONDS_PER_LINE:
            shown, left = now, tqdm.format_interval((now - began) * (images - done) / done)
            _log.info("%s: %s of %s %s, %s left", name, f"{done:,}", f"{images:,}", noun, left)

    with tqdm(
        desc=name, total=images, bar_format=_BAR, dynamic_ncols=True, disable=not _draws_bars()
    ) as bar:
        yield advance


def _draws_bars() -> bool:
    return hosts.is_first() and sys.stderr.isatty() and _log.isEnabledFor(logging.INFO)
