"""Writing files whole, or not at all."""

import contextlib
import io
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from phylojax._errors import InputError
from phylojax._text.reading import MissingFileError, Source, as_path, name_of

Destination = Source


class _ExistingFileError(InputError, FileExistsError):
    pass


def suffix_of(destination: Destination) -> str:
    """The end of its name, before any .gz, in lower case."""
    return os.path.splitext(name_of(destination).lower().removesuffix(".gz"))[1]


def check_destination(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    """That a file can be written there. It is cheap, so call it before the work."""
    path = as_path(destination)
    with _explained(path):
        is_folder, has_folder, exists = path.is_dir(), path.parent.is_dir(), path.exists()
    if is_folder:
        raise InputError(f"{path}: This is a folder. Give the name of a file.")
    if not has_folder:
        raise MissingFileError(f"{path}: There is no folder {str(path.parent)!r}.")
    if exists and not overwrite:
        raise _ExistingFileError(
            f"{path}: The file exists. Choose another, or replace it with overwrite=True "
            "(--overwrite in a shell)."
        )
    if path.is_file() or not exists:
        with _explained(path):  # only a trial tells: permissions are not all that can forbid it
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    return path


def temporary_beside(path: Path) -> Path:
    """A new hidden name, in the folder of the file that the path leads to."""
    target = Path(os.path.realpath(path))
    return target.with_name(f"{_prefix_of_temporaries(target)}{uuid.uuid4().hex}.tmp")


def remove_temporaries(path: Path) -> None:
    """Those that a process left beside this file when it was killed."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{_prefix_of_temporaries(target)}*.tmp"):
        with contextlib.suppress(OSError):
            leftover.unlink()


def _prefix_of_temporaries(target: Path) -> str:
    return f".phylojax-{zlib.crc32(os.fsencode(target.name)):08x}-"


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path!s:.300}: Cannot write it: {error.strerror or error}.") from None


def write(text: str | Iterable[str], destination: Destination, overwrite: bool) -> None:
    """Writes text, or its pieces, as UTF-8. A name that ends in .gz is compressed."""
    blocks = map(_encoded, [text] if isinstance(text, str) else text)
    if isinstance(destination, str | os.PathLike):
        is_packed = as_path(destination).suffix.lower() == ".gz"
        _write_blocks(_packed(blocks) if is_packed else blocks, destination, overwrite)
        return
    if not hasattr(destination, "write") or getattr(destination, "closed", False):
        raise InputError(f"Expected a path or an open file, not {destination!r:.60}.")
    stream: Any = destination
    binary = isinstance(stream, io.RawIOBase | io.BufferedIOBase)
    binary = binary or "b" in str(getattr(stream, "mode", ""))
    try:
        for block in blocks:
            stream.write(block if binary else block.decode())
    except (io.UnsupportedOperation, UnicodeError) as error:
        raise InputError(f"{name_of(destination)}: Cannot write it: {error}.") from None


def write_bytes(
    content: bytes | memoryview, destination: str | os.PathLike[str], overwrite: bool
) -> None:
    _write_blocks([content], destination, overwrite)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError as error:
        raise InputError(f"A name cannot be written as UTF-8: {error}.") from None


def _packed(blocks: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=31)
    yield from map(packer.compress, blocks)
    yield packer.flush()


def _write_blocks(
    blocks: Iterable[bytes | memoryview], destination: str | os.PathLike[str], overwrite: bool
) -> None:
    """Whenever the process or the machine stops, the file is whole: the old one, or the new."""
    path = check_destination(destination, overwrite)
    with _explained(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream:
                stream.writelines(blocks)
            return
        temporary = temporary_beside(path)
        try:
            with temporary.open("wb") as stream:
                stream.writelines(blocks)
                stream.flush()
                os.fsync(stream.fileno())
            if check_destination(path, overwrite).exists():  # it may have come meanwhile
                shutil.copymode(path, temporary)
            temporary.replace(os.path.realpath(path))
        finally:
            temporary.unlink(missing_ok=True)
