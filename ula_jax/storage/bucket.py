"""A path in Google Cloud Storage. An object appears whole or not at all, and that is all we use.

This is Google's client and not `etils.epath`, which gives neither an object's checksum nor errors
that tell missing rights from a missing network.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ula_jax.errors import UserError

_TRANSFERS_AT_ONCE = 10  # The client keeps this many connections.
_SECONDS_FOR_FIRST_ANSWER = 5.0


@dataclasses.dataclass(frozen=True)
class BucketPath:
    """`gs://bucket/key`. Its methods that `Path` has too mean the same.

    `guard` runs before each change to it, or to any path below it, and may refuse.
    """

    bucket: str
    key: str = ""
    guard: Callable[[], None] = dataclasses.field(default=lambda: None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "BucketPath":
        return dataclasses.replace(self, key=self._prefix + name)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "BucketPath":
        return dataclasses.replace(self, key=self.key.rpartition("/")[0])

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        with self._reaching():
            return bool(self.key) and self._blob().exists()

    def is_dir(self) -> bool:
        with self._reaching():
            return any(_client().list_blobs(self.bucket, prefix=self._prefix, max_results=1))

    def read_bytes(self) -> bytes:
        with self._reaching():
            return self._blob().download_as_bytes()

    def write_bytes(self, content: bytes) -> None:
        self.guard()
        # The type lets a browser show the report straight from the bucket.
        kind = "text/html" if self.key.endswith(".html") else "application/octet-stream"
        with self._reaching():
            self._blob().upload_from_string(content, kind)

    def children(self) -> list[str]:
        """The names of the objects and the folders directly below."""
        with self._reaching():
            listing = _client().list_blobs(self.bucket, prefix=self._prefix, delimiter="/")
            keys = {blob.name for blob in listing} | listing.prefixes
        return sorted({key.removeprefix(self._prefix).strip("/") for key in keys} - {""})

    def versions(self) -> dict[str, str]:
        """This object ("") and all below it, by relative name, each with a mark of its content."""
        with self._reaching():
            itself = self.key and _client().bucket(self.bucket).get_blob(self.key)
            below = _client().list_blobs(self.bucket, prefix=self._prefix)
            blobs = {blob.name.removeprefix(self._prefix): blob for blob in below}
        # The console makes an empty object for each folder.
        files = {name: blob for name, blob in blobs.items() if not blob.name.endswith("/")}
        found = files or ({"": itself} if itself else {})
        return {name: f"{blob.crc32c}-{blob.size}" for name, blob in found.items()}

    def download(self, target: Path, names: Iterable[str]) -> Iterator[str]:
        """Copies the objects of those relative names, and gives each name once it is done."""

        def fetch(name: str) -> None:
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise UserError(f"{self / name} has a name that no file can have. Rename it.")
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            self._blob(name).download_to_filename(target / name)

        return self._each(fetch, names)

    def upload(self, source: Path, names: Iterable[str]) -> None:
        self.guard()
        list(self._each(lambda name: self._blob(name).upload_from_filename(source / name), names))

    def delete(self, names: Iterable[str]) -> None:
        from google.api_core.exceptions import NotFound

        def delete(name: str) -> None:
            with contextlib.suppress(NotFound):  # The client repeats a request whose reply is lost.
                self._blob(name).delete()

        self.guard()
        list(self._each(delete, names))

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    def _blob(self, name: str = "") -> Any:
        return _client().bucket(self.bucket).blob(self._prefix + name if name else self.key)

    def _each(self, transfer: Callable[[str], None], names: Iterable[str]) -> Iterator[str]:
        names = list(names)
        with self._reaching(), ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            for name, _ in zip(names, pool.map(transfer, names), strict=True):
                yield name

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
        from requests import RequestException

        try:
            _await_first_answer(self.bucket)
            yield
        except (TransportError, RequestException, exceptions.RetryError) as error:
            cause = getattr(error, "cause", None) or error
            raise UserError(
                f"Cannot reach {self} ({type(cause).__name__}). Check the network and any proxy, "
                "and repeat the command."
            ) from None
        except DataCorruption:
            raise UserError(f"A transfer of {self} was corrupted. Repeat the command.") from None
        except GoogleAuthError:
            raise UserError(
                f"There are no valid Google Cloud credentials for {self}. Run `gcloud auth "
                "application-default login`, or give the machine a service account."
            ) from None
        except exceptions.NotFound:
            raise UserError(
                f"{self} was not found. Check that the bucket exists, as gs://{self.bucket}."
            ) from None
        except (exceptions.Forbidden, exceptions.Unauthorized):
            raise UserError(
                f"Access to {self} was refused. The account needs the role Storage Object User on "
                "the bucket, and a VM needs an access scope that lets it write."
            ) from None
        except (exceptions.GoogleAPIError, InvalidResponse) as error:
            raise UserError(f"Cannot use {self}: {error}. Check the name and retry.") from None


@functools.cache
def _await_first_answer(bucket: str) -> None:
    """The client retries for two minutes. That saves a run in progress, but stalls a new one."""
    from google.api_core.exceptions import GoogleAPICallError
    from google.cloud.storage.retry import DEFAULT_RETRY

    seconds, any_object = _SECONDS_FOR_FIRST_ANSWER, _client().bucket(bucket).blob("any")
    with contextlib.suppress(GoogleAPICallError):  # A refusal is an answer too.
        any_object.exists(timeout=seconds, retry=DEFAULT_RETRY.with_timeout(seconds))


@functools.cache
def _client() -> Any:
    from google.cloud import storage

    return storage.Client(project=None)  # Objects belong to their bucket's project.
