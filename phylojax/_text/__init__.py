"""Files, and their text whatever its compression, encoding and line ends."""

from phylojax._text.reading import (
    Source,
    Text,
    name_of,
    opened,
    read,
    read_bytes,
    without_collection,
)
from phylojax._text.writing import Destination, check_destination, suffix_of, write, write_bytes

__all__ = [
    "Destination",
    "Source",
    "Text",
    "check_destination",
    "name_of",
    "opened",
    "read",
    "read_bytes",
    "suffix_of",
    "without_collection",
    "write",
    "write_bytes",
]
