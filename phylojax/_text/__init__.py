"""Files, and their text whatever its compression, encoding and line ends."""

from phylojax._text.reading import (
    Source,
    Text,
    check_source,
    name_of,
    opened,
    read,
    read_bytes,
    without_collection,
)
from phylojax._text.writing import (
    Destination,
    check_destination,
    remove_temporaries,
    suffix_of,
    temporary_beside,
    write,
    write_bytes,
)

__all__ = [
    "Destination",
    "Source",
    "Text",
    "check_destination",
    "check_source",
    "name_of",
    "opened",
    "read",
    "read_bytes",
    "remove_temporaries",
    "suffix_of",
    "temporary_beside",
    "without_collection",
    "write",
    "write_bytes",
]
