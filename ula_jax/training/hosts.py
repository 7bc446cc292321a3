"""Several hosts run one program in step. The first keeps the run's folder, and tells the rest.

Every host has to reach each function here in the same order. With one host, they cost nothing.
"""

import contextlib
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from ula_jax.config.settings import HostSettings
from ula_jax.errors import UserError
from ula_jax.training.hardware import stop_keeping_compiled_programs

_log = logging.getLogger(__name__)
Result = TypeVar("Result")
_BY_HAND = "hosts.coordinator, hosts.count and hosts.index"
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_SET_BY_SRUN = ("SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


class _SharedError(UserError):
    """One host's mistake, which every host is raising."""


def join(settings: HostSettings) -> None:
    """Meets the other hosts, if the settings name any. It has to come before JAX's first use."""
    arguments = _meeting(settings)
    if arguments and not jax.distributed.is_initialized():
        who = f", as host {settings.index} of {settings.count}, at {settings.coordinator}"
        _log.info(
            "Waiting up to five minutes for the other hosts%s", "" if settings.detect else who
        )
        # That service would swallow SIGTERM, even while nothing looks out for it.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                **arguments,
                heartbeat_timeout_seconds=settings.timeout,
                shutdown_timeout_seconds=settings.timeout,
            )
        except (ValueError, RuntimeError) as error:
            cure = (
                f"On Slurm, use srun. Anywhere but there and on Cloud TPU, set {_BY_HAND}."
                if settings.detect
                else f"Check that {settings.coordinator} is host 0, and that the port is free."
            )
            raise UserError(f"Cannot join the other hosts ({error}). {cure}") from None
    if jax.process_count() > 1:
        if not jax.distributed.is_initialized():
            raise UserError("This is one host of a TPU pod slice. Add --config.hosts.detect=true.")
        stop_keeping_compiled_programs()
    counts = Counter(sorted(device.process_index for device in jax.devices()))
    if len(set(counts.values())) > 1:
        each = ", ".join(f"host {host} has {count}" for host, count in counts.items())
        raise UserError(f"Every host needs the same number of devices, but {each}.")


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(action: Callable[[], Result]) -> Result:
    """Runs on the first host. Every host gets its result, through JSON, or hears of its mistake."""
    if jax.process_count() == 1:
        return action()
    outcome: dict[str, Any] = {}
    if is_first():
        try:
            outcome = {"result": action()}
        except (UserError, OSError) as error:
            _broadcast_text(json.dumps({"error": str(error)}))
            raise
    outcome = json.loads(_broadcast_text(json.dumps(outcome)))
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


def arrays_from_first(action: Callable[[], Result], like: Any) -> Result:
    """`on_first` for a pytree of arrays with the shapes and the types of `like`."""
    if jax.process_count() == 1:
        return action()
    found = [jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)]
    on_first(lambda: found.append(action()))
    return jax.tree.map(np.array, multihost_utils.broadcast_one_to_all(found[-1]))


def least(*numbers: int) -> list[int]:
    """The lowest that any host has, of each number."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).min(axis=0).tolist()


@contextlib.contextmanager
def sharing_mistakes() -> Iterator[None]:
    """For work that each host does alone. If any meets a mistake, all stop with its message."""
    if (count := jax.process_count()) == 1:
        yield
        return
    message, host = "", count
    try:
        yield
    except _SharedError:  # All have heard of it, in an inner block.
        raise
    except (UserError, OSError) as error:
        message, host = str(error), jax.process_index()
    if (host := least(host)[0]) < count:
        raise _SharedError(
            f"On host {host}: {json.loads(_broadcast_text(json.dumps(message), host))}"
        )


def check_agreement(ours: Mapping[str, Any]) -> None:
    """Hosts that differ would wait for each other for ever, or train on a mixture."""
    first = on_first(lambda: dict(ours))
    with sharing_mistakes():
        if differing := [name for name, value in ours.items() if first.get(name) != value]:
            raise UserError(
                f"The run differs from host 0 in {', '.join(differing)}. "
                "Every host needs the same command, data and release."
            )


def share_out(
    work: Callable[[range], Iterable[bytes | str]], count: int, outline: Callable[[], str]
) -> Iterable[bytes | str]:
    """Each host does its part of `count` rows, and all get every outcome, in order.

    `outline` has to be the same everywhere. A host that has met a mistake since it entered
    `sharing_mistakes` is heard at once.
    """
    if (hosts := jax.process_count()) == 1:
        return work(range(count))
    with sharing_mistakes():
        ours = outline()
    check_agreement({"its data": ours})
    starts, host = [count * host // hosts for host in range(hosts + 1)], jax.process_index()
    with sharing_mistakes():
        done = work(range(starts[host], starts[host + 1]))
        text = json.dumps([each if isinstance(each, str) else [each.hex()] for each in done])
    parts = [json.loads(_broadcast_text(text, source)) for source in range(hosts)]
    return (e if isinstance(e, str) else bytes.fromhex(e[0]) for part in parts for e in part)


def is_about_a_lost_host(error: Exception) -> bool:
    """JAX passes on what the library of collectives said, as a ValueError or a RuntimeError."""
    words = r"gloo|nccl|connection (closed|reset)|^(unavailable|deadline_exceeded|aborted)"
    return jax.distributed.is_initialized() and bool(re.search(words, str(error), re.IGNORECASE))


def _meeting(settings: HostSettings) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`. Only `detect` may ask the cloud anything."""
    by_hand = settings.coordinator or settings.count > 1 or settings.index
    if settings.detect and by_hand:
        raise UserError(f"Set either hosts.detect, or {_BY_HAND}.")
    if settings.detect:
        on_slurm = "SLURM_JOB_ID" in os.environ
        if on_slurm and (unset := [name for name in _SET_BY_SRUN if name not in os.environ]):
            raise UserError(
                f"This is a Slurm job, but srun did not start the command ({unset[0]} is not set). "
                "Put srun before it or, for one process, leave out hosts.detect."
            )
        return {"cluster_detection_method": "slurm" if on_slurm else None}
    if not by_hand:
        return None
    address = re.fullmatch(r"([^\s/]+):(\d{1,5})", settings.coordinator.strip())
    if not (address and 0 < int(address[2]) < 2**16):
        raise UserError(
            "hosts.coordinator must be the address of host 0 and a free port there, as in "
            f"10.0.0.2:8476, not {settings.coordinator!r}."
        )
    if settings.count == 1:
        raise UserError(
            f"Set hosts.count to the number of hosts. One host needs none of {_BY_HAND}."
        )
    if settings.index >= settings.count:
        raise UserError(
            f"hosts.index counts from 0, and must be below hosts.count, which is {settings.count}."
        )
    return {
        "coordinator_address": address[0],
        # JAX listens on every interface, which hosts on one machine do not need.
        "coordinator_bind_address": address[0] if address[1] in _LOOPBACK else None,
        "num_processes": settings.count,
        "process_id": settings.index,
        "cluster_detection_method": "deactivate",
    }


def _broadcast_text(text: str, source: int = 0) -> str:
    send = partial(multihost_utils.broadcast_one_to_all, is_source=jax.process_index() == source)
    size = int(send(np.int32(len(text))))
    # Each length is a program to compile, so there are only powers of two.
    padded = text[:size].ljust(2 ** max(8, size.bit_length())).encode("ascii")
    return send(np.frombuffer(padded, np.uint8)).tobytes().decode()
