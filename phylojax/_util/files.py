"""Reading text in pieces and within limits, and writing files whole or not at all."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import math
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, Literal

from xopen import xopen

from phylojax._util.errors import InputError, located

Source = str | os.PathLike[str] | IO[str] | IO[bytes]
Destination = Source

MOST_BYTES = 8 * 2**30
_FREE_BYTES = 64 * 2**20  # below this, data may expand by any ratio and a pipe is held in memory
# xz and zstd look far enough back to shrink an outbreak's genomes a thousand times.
_MOST_GZIP_RATIO, _MOST_OTHER_RATIO = 250, 2500
_BLOCK = 2**18
_COMPRESSIONS = ".gz", ".xz", ".zst", ".bz2"
_DECOMPRESSORS: dict[type, Any] = {
    lzma.LZMAFile: lzma.LZMADecompressor,
    bz2.BZ2File: bz2.BZ2Decompressor,
}
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # the first that fits is taken
_NOT_TEXT = {
    b"PK\3\4": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as plain text or CSV",
    b"{\\rtf": "RTF. Save it as plain text",
    b"\x1f\x8b": "compressed twice. Unpack it",
}

# A command sets this to see each path that is opened for reading, and perhaps refuse it.
check_source: ContextVar[Callable[[Path], None]] = ContextVar("check", default=lambda _: None)


class MissingFileError(InputError, FileNotFoundError):
    pass


class _ExistingFileError(InputError, FileExistsError):
    pass


class Text:
    """A file's text. Each iteration gives it from the start, in pieces, with LF as line end."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.size = stream, size

    def __iter__(self) -> Iterator[str]:
        self.stream.seek(0)
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        for piece in _decoded(_blocks(self.stream)):
            if "\0" in piece:
                raise UnicodeError
            yield newlines.decode(piece).removeprefix("\ufeff").rstrip("\x1a")
        yield newlines.decode("", final=True)

    def limited(self) -> "Text":
        """The same text, if it is small enough for a reader to keep all of it."""
        _check_size(self.size)
        return self

    def whole(self) -> str:
        return "".join(self.limited())

    def head(self) -> str:
        """Enough text to tell the format by, from the first character that is not blank."""
        head = ""
        for piece in self:
            if len(head := (head + piece).lstrip()) > _BLOCK // 2:
                break
        return head


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream's bytes, in blocks that do not end inside a character of UTF-8."""
    while block := stream.read(_BLOCK):
        while block[-1] > 127 and len(block) < 2 * _BLOCK and (more := stream.read(64)):
            block += more
        yield block


def _decoded(blocks: Iterator[bytes]) -> Iterator[str]:
    """The text of the blocks. The first that is not ASCII decides the encoding."""
    for block in blocks:
        if block.isascii():
            yield block.decode()
        else:
            yield from codecs.iterdecode(itertools.chain([block], blocks), _encoding(block))


def _encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # Sequences do not look like prose, so no encoding may lose for looking messy. Nor does a
    # `charset` in NEXUS declare an encoding.
    matches = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


class _Rewindable(io.RawIOBase):
    """A pipe or an open file, copied as it is read so that it can be read again."""

    def __init__(self, source: IO[Any], copy: Any) -> None:
        self.source, self.copy, self.has_ended = source, copy, False

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.copy.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        position = self.copy.tell()
        self.copy.seek(0, os.SEEK_END)
        while not self.has_ended and self.copy.tell() < position + len(buffer):
            block = self.source.read(_BLOCK)
            self.has_ended = not block
            self.copy.write(block.encode() if isinstance(block, str) else block or b"")
            _check_size(self.copy.tell())
        self.copy.seek(position)
        return self.copy.readinto(buffer)


class _Streams:
    """The data of all the streams in an xz or bzip2 file, which may be padded with zeros.

    The standard library's readers end without an error at padding, or at a damaged later stream.
    """

    def __init__(self, file: IO[bytes], decompressor: Callable[[], Any]) -> None:
        self.file, self.decompressor = file, decompressor
        self.seek(0)

    def seek(self, start: Literal[0]) -> None:
        self.file.seek(start)
        self.pieces, self.held = self._pieces(), bytearray()

    def read(self, size: int) -> bytes:
        while len(self.held) < size and (piece := next(self.pieces, None)) is not None:
            self.held += piece
        data = bytes(self.held[:size])
        del self.held[:size]
        return data

    def _pieces(self) -> Iterator[bytes]:
        stream = self.decompressor()
        while packed := self.file.read(io.DEFAULT_BUFFER_SIZE):
            while not stream.eof or (packed := packed.lstrip(b"\0")):
                stream = self.decompressor() if stream.eof else stream
                yield stream.decompress(packed, _BLOCK)
                packed = stream.unused_data
                if stream.needs_input and not stream.eof:
                    break
        if not stream.eof:
            raise EOFError


def name_of(source: Source) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return f"{source if is_path else getattr(source, 'name', 'the input')!s:.300}"


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected a path, not {path!r:.60}.")
    return Path(path)


@contextlib.contextmanager
def opened(source: Source) -> Iterator[Text]:
    """The text of a path or an open file. Its name is put before any error raised inside."""
    path = as_path(source) if isinstance(source, str | os.PathLike) else None
    if path:
        check_source.get()(path)
    elif not hasattr(source, "read") or getattr(source, "closed", False):
        raise InputError(f"Expected a path or an open file, not {source!r:.60}.")
    with _explained(source), contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb")) if path else source
        # Neither kind of stream has a name, so xopen goes by the content and not by the ending.
        if is_regular := bool(path and path.is_file()):
            file = stack.enter_context(open(file.fileno(), "rb", closefd=False))
        else:
            copy = stack.enter_context(tempfile.SpooledTemporaryFile(_FREE_BYTES))
            file = io.BufferedReader(_Rewindable(file, copy))
        stream: Any = stack.enter_context(xopen(file, "rb", threads=0))
        if decompressor := _DECOMPRESSORS.get(type(stream)):
            stream = _Streams(file, decompressor)
        is_measured = is_regular and stream is file
        size = os.fstat(file.fileno()).st_size if is_measured else _measured(stream, file)
        stream.seek(0)
        start = stream.read(8)
        for signature, kind in _NOT_TEXT.items():
            if start.startswith(signature):
                raise InputError(f"This is not text, but {kind}.")
        yield Text(stream, size)


def _measured(stream: IO[bytes], file: IO[bytes]) -> int:
    """The size of the stream that is decompressed from the file, by a pass that keeps nothing."""
    ratio = _MOST_GZIP_RATIO if isinstance(stream, gzip.GzipFile) else _MOST_OTHER_RATIO
    size = 0
    try:
        while size <= max(_FREE_BYTES, ratio * file.tell()):
            if not (block := stream.read(_BLOCK)):
                return size
            size += len(block)
    except Exception as error:  # each decompressor has errors of its own
        if stream is file or isinstance(error, InputError):
            raise
        raise InputError("The compressed data is damaged or cut short.") from None
    raise InputError(
        f"The compressed data expands more than {ratio} times, which is over the limit. "
        "If it is really that large, unpack it first."
    )


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"It is too large: the limit is {MOST_BYTES / 2**30:g} GiB. Split it.")


def read(source: Source) -> str:
    with opened(source) as text:
        return text.whole()


def read_bytes(path: str | os.PathLike[str], most: int = -1) -> bytes:
    with _explained(path), as_path(path).open("rb") as stream:
        return stream.read(most)


@contextlib.contextmanager
def _explained(source: Source) -> Iterator[None]:
    name = name_of(source)
    try:
        with located(name):
            yield
    except UnicodeError:
        raise InputError(f"{name}: This is not text. Save it as plain text in UTF-8.") from None
    except FileNotFoundError:
        raise MissingFileError(f"{name}: There is no such file.") from None
    except OSError as error:
        raise InputError(f"{name}: Cannot read it: {error.strerror or error}.") from None


def suffix_of(destination: Destination) -> str:
    """The ending of the file's name, in lower case, before any such as `.gz`."""
    stem, suffix = os.path.splitext(name_of(destination).lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSIONS else suffix


def check_destination(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse a path that cannot be written. The check is cheap, so make it before the work."""
    path = as_path(destination)
    with _explained_write(path):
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
        with _explained_write(path):  # permissions do not tell all, so try
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    return path


def temporary_beside(path: Path) -> Path:
    """A new hidden name, in the folder of the file that the path leads to."""
    target = Path(os.path.realpath(path))
    return target.with_name(f"{_prefix_of_temporaries(target)}{uuid.uuid4().hex}.tmp")


def remove_temporaries(path: Path) -> None:
    """Remove the temporary files that a killed process left beside this file."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{_prefix_of_temporaries(target)}*.tmp"):
        with contextlib.suppress(OSError):
            leftover.unlink()


def _prefix_of_temporaries(target: Path) -> str:
    return f".phylojax-{zlib.crc32(os.fsencode(target.name)):08x}-"


@contextlib.contextmanager
def _explained_write(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path!s:.300}: Cannot write it: {error.strerror or error}.") from None


def write(text: str | Iterable[str], destination: Destination, overwrite: bool) -> None:
    """Write text, or its pieces, as UTF-8. A path with an ending such as `.gz` is compressed."""
    blocks = map(_encoded, [text] if isinstance(text, str) else text)
    if isinstance(destination, str | os.PathLike):
        suffix = as_path(destination).suffix.lower()
        with _replacing(destination, overwrite) as file:
            if suffix in _COMPRESSIONS:
                with xopen(file, "wb", compresslevel=6, threads=0, format=suffix[1:]) as packer:
                    packer.writelines(blocks)
            else:
                file.writelines(blocks)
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
    with _replacing(destination, overwrite) as file:
        file.write(content)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError as error:
        raise InputError(f"A name cannot be written as UTF-8: {error}.") from None


@contextlib.contextmanager
def _replacing(destination: str | os.PathLike[str], overwrite: bool) -> Iterator[IO[bytes]]:
    """A file to write to. Whenever the machine stops, the path has the old file or the new one."""
    path = check_destination(destination, overwrite)
    with _explained_write(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream:
                yield stream
            return
        temporary = temporary_beside(path)
        try:
            with temporary.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if check_destination(path, overwrite).exists():  # it may have come meanwhile
                shutil.copymode(path, temporary)
            temporary.replace(os.path.realpath(path))
        finally:
            temporary.unlink(missing_ok=True)
