"""Keeps the hardware busy over batches that do not depend on each other."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import Any

import jax
import numpy as np

# Within one program, XLA leaves a CPU's cores idle for a third of the time.
_AT_ONCE_ON_A_CPU = 2


def overlapped(compute: Callable[[Any], jax.Array], batches: Iterator[Any]) -> Iterator[np.ndarray]:
    """Each batch's result, in order. Later ones are under way while the caller uses one."""
    # Devices that exchange results have to start their programs in one order.
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        for result, _ in pairwise(chain(map(compute, batches), [None])):
            yield np.asarray(result)
        return

    def finish(batch: Any) -> np.ndarray:
        return np.asarray(compute(batch))

    pending: deque[Future[np.ndarray]] = deque()
    with ThreadPoolExecutor(_AT_ONCE_ON_A_CPU) as pool:
        # The first starts here, so that only one thread compiles.
        pending.extend(pool.submit(np.asarray, compute(batch)) for batch in islice(batches, 1))
        for batch in batches:
            pending.append(pool.submit(finish, batch))
            if len(pending) > _AT_ONCE_ON_A_CPU:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
