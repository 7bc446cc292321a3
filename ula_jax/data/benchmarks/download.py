"""Fetches a file, and gives it its name only once it has passed a check."""

import http.client
import logging
import os
import urllib.request
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from ula_jax.errors import UserError

_log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 30


class DownloadError(UserError):
    """Says why the file could not be had. The reader adds how to get it by hand."""


def download(
    urls: Sequence[str], target: Path, is_intact: Callable[[Path], bool], max_bytes: int
) -> None:
    """Saves at `target` the first of `urls` that gives an intact file."""
    if os.environ.get("ULA_OFFLINE", "").lower() not in ("", "0", "false"):
        raise DownloadError("ULA_OFFLINE forbids downloads")
    # A name of its own, since several runs may start at once on one empty data folder.
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise DownloadError(f"{target.parent} cannot be written ({error.strerror})") from None

    failures = []
    try:
        for url in urls:
            _log.info("Downloading %s", url)
            try:
                with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                    partial.write_bytes(response.read(max_bytes))
            except (OSError, ValueError, http.client.HTTPException) as error:
                failures.append(f"{url}: {error}")
                continue
            if is_intact(partial):
                partial.replace(target)
                return
            failures.append(f"{url}: wrong checksum")
    finally:
        partial.unlink(missing_ok=True)
    raise DownloadError(f"the download failed ({'; '.join(failures)})")
