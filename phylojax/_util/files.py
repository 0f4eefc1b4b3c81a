"""Reading text, in pieces and within limits."""

import codecs
import contextlib
import io
import itertools
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from phylojax._util.errors import InputError, located

Source = str | os.PathLike[str] | IO[str] | IO[bytes]

MOST_BYTES = 8 * 2**30
MOST_EXPANSION, FREE_EXPANSION = 250, 64 * 2**20  # a ratio, and the bytes up to which any will do
_BLOCK = 2**18
_GZIP = b"\x1f\x8b"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTAINERS = {
    b"PK\3\4": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as plain text or CSV",
    b"{\\rtf": "RTF. Save it as plain text",
    b"BZh9": "compressed with bzip2. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    _GZIP: "gzipped twice. Unpack it",
}


# While a command runs, it sees each path that is opened as text, and may refuse it.
check_source: ContextVar[Callable[[Path], None]] = ContextVar("check", default=lambda _: None)


class MissingFileError(InputError, FileNotFoundError):
    pass


class Text:
    """Each iteration gives the text from its start, in pieces. Lines end in a line feed."""

    def __init__(self, stream: IO[bytes], size: int, encoding: str | None) -> None:
        """The size is in bytes, unpacked. The encoding of a plain file can wait till it matters."""
        self.stream, self.size, self.encoding = stream, size, encoding

    def __iter__(self) -> Iterator[str]:
        lines, mark = io.IncrementalNewlineDecoder(None, translate=True), "\ufeff"
        for piece in self._decoded():
            if mark or lines.getstate()[1] & 1 or "\r" in piece:  # the flag is a carriage return
                piece, mark = lines.decode(piece).removeprefix(mark), ""
            yield piece.rstrip("\x1a")
        yield lines.decode("", final=True)

    def _decoded(self) -> Iterator[str]:
        self.stream.seek(0)
        blocks = _unpacked(_blocks(self.stream))
        for block in blocks if self.encoding is None else ():
            if block.isascii() and b"\0" not in block:
                yield block.decode()
                continue
            position = self.stream.tell()
            self.stream.seek(0)
            self.encoding = _survey(_blocks(self.stream))[1]
            self.stream.seek(position)
            blocks = itertools.chain([block], blocks)
            break
        yield from codecs.iterdecode(blocks, self.encoding or "ascii")

    def limited(self) -> "Text":
        """For a reader that keeps all of it."""
        _check_size(self.size)
        return self

    def whole(self) -> str:
        return "".join(self.limited())

    def head(self) -> str:
        """Enough to tell the format by, from the first character that is not blank."""
        head = ""
        for piece in self:
            if len(head := (head + piece).lstrip()) > _BLOCK // 2:
                break
        return head


def name_of(source: Source) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return f"{source if is_path else getattr(source, 'name', 'the input')!s:.300}"


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected a path, not {path!r:.60}.")
    return Path(path)


@contextlib.contextmanager
def opened(source: Source) -> Iterator[Text]:
    """The text of a path or an open file. Errors that are raised inside get its name."""
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and (not hasattr(source, "read") or getattr(source, "closed", False)):
        raise InputError(f"Expected a path or an open file, not {source!r:.60}.")
    if isinstance(source, str | os.PathLike):
        check_source.get()(as_path(source))
    with _explained(source), contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(as_path(source).open("rb")) if is_path else source
        blocks = _blocks(stream)
        if not is_path or not as_path(source).is_file():  # it can be read only once
            stream = stack.enter_context(tempfile.SpooledTemporaryFile(FREE_EXPANSION))
            blocks = _copied(blocks, stream)
        elif not stream.peek().startswith(tuple(_CONTAINERS)):
            yield Text(stream, os.fstat(stream.fileno()).st_size, None)
            return
        yield Text(stream, *_survey(_unpacked(blocks)))


def read(source: Source) -> str:
    with opened(source) as text:
        return text.whole()


def read_bytes(path: str | os.PathLike[str], most: int = -1) -> bytes:
    with _explained(path), as_path(path).open("rb") as stream:
        return stream.read(most)


@contextlib.contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        with located(name_of(source)):
            try:
                yield
            except (EOFError, zlib.error):
                raise InputError("The gzip data is damaged or cut short.") from None
            except UnicodeError:
                raise InputError("This is not text. Save it as plain text in UTF-8.") from None
    except FileNotFoundError:
        raise MissingFileError(f"{name_of(source)}: There is no such file.") from None
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{name_of(source)}: Cannot read it: {reason}.") from None


def _blocks(stream: IO[Any]) -> Iterator[bytes]:
    while block := stream.read(_BLOCK):
        while len(block) < _BLOCK and (more := stream.read(_BLOCK)):  # a pipe may give few bytes
            block += more
        yield block.encode() if isinstance(block, str) else block


def _copied(blocks: Iterable[bytes], copy: IO[bytes]) -> Iterator[bytes]:
    for block in blocks:
        copy.write(block)
        _check_size(copy.tell())
        yield block


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"It is too large: the limit is {MOST_BYTES / 2**30:g} GiB. Split it.")


def _unpacked(blocks: Iterator[bytes]) -> Iterator[bytes]:
    block = next(blocks, b"")
    if not block.startswith(_GZIP):
        yield block
        yield from blocks
        return
    member, packed, size = zlib.decompressobj(31), len(block), 0
    while block:
        if member.eof:  # bgzip and cat join several
            member = zlib.decompressobj(31)
        yield (piece := member.decompress(block, _BLOCK))
        size += len(piece)
        if size > max(FREE_EXPANSION, MOST_EXPANSION * packed):
            raise InputError(
                f"The gzip data expands more than {MOST_EXPANSION} times, which is over the limit. "
                "If it is really that large, unpack it first."
            )
        block = member.unused_data.lstrip(b"\0") if member.eof else member.unconsumed_tail
        if not block:
            packed += len(block := next(blocks, b""))
            block = block if block.strip(b"\0") or not member.eof else b""  # padding
    if not member.eof:
        raise EOFError


def _survey(blocks: Iterable[bytes]) -> tuple[int, str]:
    """The size and the encoding, from a pass that keeps nothing."""
    encoding, size, decoder = "utf-8", 0, codecs.getincrementaldecoder("utf-8")()
    for block in blocks:
        if not size:
            encoding = next((x for mark, x in _MARKS.items() if block.startswith(mark)), encoding)
            for start, kind in _CONTAINERS.items():
                if block.startswith(start):
                    raise InputError(f"This is not text, but {kind}.")
        size += len(block)
        if encoding in ("utf-8", "cp1252") and b"\0" in block:
            raise UnicodeError
        if encoding == "utf-8" and (not block.isascii() or decoder.getstate()[0]):
            try:
                decoder.decode(block)
            except UnicodeDecodeError:
                encoding = "cp1252"
    return size, "cp1252" if encoding == "utf-8" and decoder.getstate()[0] else encoding


Destination = Source


class _ExistingFileError(InputError, FileExistsError):
    pass


def suffix_of(destination: Destination) -> str:
    """The end of its name, before any .gz, in lower case."""
    return os.path.splitext(name_of(destination).lower().removesuffix(".gz"))[1]


def check_destination(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    """That a file can be written there. It is cheap, so call it before the work."""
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
        with _explained_write(
            path
        ):  # only a trial tells: permissions are not all that can forbid it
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
def _explained_write(path: Path) -> Iterator[None]:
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
    with _explained_write(path):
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
