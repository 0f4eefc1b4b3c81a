"""Files, and their text whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import os
import shutil
import uuid
import zlib
from pathlib import Path
from typing import IO, Any

from phylojax._errors import InputError

Source = str | os.PathLike[str] | IO[str] | IO[bytes]
Destination = Source


class _MissingFileError(InputError, FileNotFoundError):
    pass


class _ExistingFileError(InputError, FileExistsError):
    pass


def name_of(source: Source) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return str(source if is_path else getattr(source, "name", "the input"))


def read(source: Source) -> str:
    """The text of a path or an open file, with every line ending in a line feed."""
    name = name_of(source)
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        raise InputError(f"Expected a path or an open file, not {type(source).__name__}.")
    try:
        content = read_bytes(source) if isinstance(source, str | os.PathLike) else source.read()
        text = content if isinstance(content, str) else _decode(content)
    except InputError:
        raise
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{name}: The gzip data is damaged or cut short.") from None
    except OSError as error:
        raise InputError(f"{name:.200}: Cannot read it: {error.strerror or error}.") from None
    except UnicodeError:
        raise InputError(f"{name}: This is not text. Save it as plain text in UTF-8.") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return _as_path(path).read_bytes()
    except FileNotFoundError:
        raise _MissingFileError(f"{path!s:.200}: There is no such file.") from None
    except OSError as error:
        raise InputError(f"{path!s:.200}: Cannot read it: {error.strerror or error}.") from None


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, not {path!r:.60}.")
    return Path(path)


def _decode(content: bytes) -> str:
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content:
        raise UnicodeError
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def check_destination(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    path = _as_path(destination)
    try:
        is_folder, has_folder, exists = path.is_dir(), path.parent.is_dir(), path.exists()
    except OSError as error:
        raise InputError(f"{path!s:.200}: Cannot write it: {error.strerror}.") from None
    if is_folder:
        raise InputError(f"{path}: This is a folder. Give the name of a file.")
    if not has_folder:
        raise _MissingFileError(f"{path}: There is no folder {str(path.parent)!r}.")
    if exists and not overwrite:
        raise _ExistingFileError(
            f"{path}: The file exists. Choose another, or replace it with overwrite=True "
            "(--overwrite in a shell)."
        )
    return path


def write(text: str, destination: Destination, overwrite: bool) -> None:
    """Writes all of the text or nothing, as UTF-8. A name that ends in .gz is compressed."""
    if not isinstance(destination, str | os.PathLike):
        if not hasattr(destination, "write"):
            raise InputError(f"Expected a path or an open file, not {type(destination).__name__}.")
        stream: Any = destination
        binary = isinstance(stream, io.RawIOBase | io.BufferedIOBase)
        stream.write(text.encode() if binary or "b" in str(getattr(stream, "mode", "")) else text)
        return
    is_packed, content = Path(destination).suffix == ".gz", text.encode()
    write_bytes(gzip.compress(content, mtime=0) if is_packed else content, destination, overwrite)


def write_bytes(
    content: bytes | memoryview, destination: str | os.PathLike[str], overwrite: bool
) -> None:
    """Whenever the process or the machine stops, the file is whole: the old one, or the new."""
    path = check_destination(destination, overwrite)
    temporary = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(content)
        else:
            with temporary.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path.resolve())
    except OSError as error:
        raise InputError(f"{path}: Cannot write it: {error.strerror or error}.") from None
    finally:
        if temporary.exists():
            temporary.unlink()
