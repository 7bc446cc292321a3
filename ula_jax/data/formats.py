"""Which files count as images, and what to say about one that cannot be read."""

import os
import struct

from PIL import Image, UnidentifiedImageError

# Pillow's decoders report damage in all these ways.
UNREADABLE = (
    OSError,
    EOFError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    struct.error,
    Image.DecompressionBombError,
)
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")


def _suffixes(words: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in words.split())


_READABLE = _suffixes(
    "jpg jpeg jpe jfif mpo png apng webp bmp dib tif tiff gif avif jp2 j2k jpx "
    "pbm pgm ppm pnm pfm tga pcx qoi psd ico dds sgi"
)
# Most of these open as a TIFF, which yields their thumbnail.
_CAMERA_RAW = _suffixes("dng cr2 cr3 nef arw orf raf rw2 pef srw")
_FOREIGN = _CAMERA_RAW | _suffixes("heic heif hif jxl svg eps exr hdr dcm dicom nii svs xcf")
_NOTES = _suffixes("txt md json jsonl xml yaml yml csv tsv parquet xmp aae ini db html log")


def suffix_of(name: str) -> str:
    # Not through a Path, which interns its parts, and Python 3.12 never frees those.
    return os.path.splitext(name.rstrip())[1].lower()  # noqa: PTH122


def is_image(path: str) -> bool:
    """Goes by the suffix, so that a damaged image counts. A file without one has to open."""
    if suffix_of(path):
        return has_image_suffix(path)
    try:
        with Image.open(path, formats=pillow_formats()):
            return True
    except UNREADABLE as error:
        return isinstance(error, Image.DecompressionBombError)


def has_image_suffix(name: str) -> bool:
    return (suffix := suffix_of(name)) in _READABLE or suffix in _FOREIGN


def is_foreign(name: str) -> bool:
    """Whether it is an image of a type that cannot be read."""
    return suffix_of(name) in _FOREIGN


def is_camera_raw(name: str) -> bool:
    return suffix_of(name) in _CAMERA_RAW


def is_note(name: str) -> bool:
    """Whether it is the kind of file that lies beside images, and that nobody takes for one."""
    return suffix_of(name) in _NOTES or not suffix_of(name)


def pillow_formats() -> list[str]:
    """All that Pillow has, with any plug-in, less PostScript, for which it runs another program."""
    Image.init()
    return sorted(set(Image.ID) - {"EPS"}, key=lambda name: (name not in ("JPEG", "PNG"), name))


def fault_in_words(error: BaseException, name: str) -> str:
    """Continues a sentence that starts with the file's name."""
    if isinstance(error, FileNotFoundError):
        return "is missing"
    if isinstance(error, Image.DecompressionBombError):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        if (suffix := suffix_of(name)) in _FOREIGN:
            return f"is {suffix[1:].upper()}, a type that cannot be read: convert it to JPEG or PNG"
        if suffix in (".tif", ".tiff"):
            return (
                "is empty, truncated, or a TIFF with samples that cannot be read: use 8 or 16 bits"
            )
        return "is empty, truncated or not an image"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return f"is truncated or damaged ({error})"
