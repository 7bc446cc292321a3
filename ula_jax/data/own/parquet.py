"""Reads Parquet files, which may hold the images themselves, as Hugging Face's do.

Such an image is named FILE.parquet/COLUMN/ROW, and is read from a copy in the cache.
"""

import functools
import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ula_jax.data.cache import cached_folder
from ula_jax.data.files import reading
from ula_jax.data.own.names import as_text
from ula_jax.errors import UserError

PACKED = re.compile(r"(.*\.parquet)/(.+)/(\d{7,})", re.IGNORECASE)
_BATCH = 64
_log = logging.getLogger(__name__)


def read_text(path: Path) -> dict[str, list[str]]:
    """The columns by heading, with names in place of images and of numbered classes."""
    with _opened(path) as file:
        features, columns = _features(file.schema_arrow), {}
        for field in file.schema_arrow:
            if _holds_images(file, field):
                rows = range(file.metadata.num_rows)
                columns[field.name] = [f"{path.name}/{field.name}/{row:07}" for row in rows]
                continue
            values = file.read([field.name]).column(0)
            if "path" in _members(field):  # An image that lies elsewhere.
                values = values.combine_chunks().field("path")
            name_of = _class_names(features.get(field.name))
            columns[field.name] = [_text(value, name_of) for value in values.to_pylist()]
    return columns


def _text(value: Any, name_of: dict[str, str]) -> str:
    if isinstance(value, list):
        return as_text([_text(each, name_of) for each in value])
    return name_of.setdefault(cell := as_text(value), cell.strip())


def unpacker(root: Path) -> Callable[[str], str]:
    """From an image's name, which starts from `root`, to a file that can be opened."""
    copies = functools.cache(_unpacked)

    def file_of(name: str) -> str:
        path = os.path.join(root, name)  # noqa: PTH118
        if ".parquet/" in name.lower() and (packed := PACKED.fullmatch(path)):
            folder = copies(Path(packed[1]), packed[2])
            return f"{folder}/{packed[3]}" if folder else path
        return path

    return file_of


def _unpacked(path: Path, column: str) -> Path | None:
    def fill(folder: Path) -> None:
        _log.info("Copying the images of %s to %s, once", path, folder.parent)
        for row, content in enumerate(_images(path, column)):
            (folder / f"{row:07}").write_bytes(content or b"")

    if not path.is_file():
        return None
    recipe = {"file": str(path.resolve()), "column": column}
    stat = path.stat()
    return cached_folder("parquet", recipe | {"state": (stat.st_size, stat.st_mtime_ns)}, fill)


def _images(path: Path, column: str) -> Iterator[bytes | None]:
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH, columns=[column]):
            for value in batch.column(0).to_pylist():
                yield value["bytes"] if isinstance(value, dict) else value


def _holds_images(file: Any, field: Any) -> bool:
    """Bytes may also be text, which unlike an image has no zeros."""
    if "bytes" not in _members(field) and "binary" not in str(field.type):
        return False
    first = next(file.iter_batches(_BATCH, columns=[field.name]), None)
    values = first.column(0).to_pylist() if first else []
    contents = (value.get("bytes") if isinstance(value, dict) else value for value in values)
    return any(isinstance(content, bytes) and b"\0" in content for content in contents)


def _members(field: Any) -> list[str]:
    return getattr(field.type, "names", [])


def _features(schema: Any) -> dict[str, Any]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return described.get("info", {}).get("features", {})


def _class_names(feature: Any) -> dict[str, str]:
    """Hugging Face stores a class as its number, and a hidden one as -1."""
    if isinstance(feature, list) and feature:  # Its two ways to describe a list of them.
        return _class_names(feature[0])
    if isinstance(feature, dict) and "feature" in feature:
        return _class_names(feature["feature"])
    names = feature.get("names") if isinstance(feature, dict) else None
    return {"-1": "", **{str(at): name for at, name in enumerate(names)}} if names else {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow  # type: ignore[import, unused-ignore]
        from pyarrow.parquet import ParquetFile  # type: ignore[import, unused-ignore]
    except ImportError:
        raise UserError(
            f"Reading {path} needs the extra `parquet`. In a clone of ula-jax, install it with "
            "`pip install '.[parquet]'`."
        ) from None
    with reading(path), path.open("rb") as stream:
        try:
            # Buffered, so that looking at the first rows does not read all the images.
            yield ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UserError(
                f"{path} is cut off, damaged or not Parquet ({error}). Download or save it again."
            ) from None
