"""The data that ship with the package."""

from pathlib import Path

from phylojax._util.errors import one_of


def example_path(name: str) -> Path:
    """The path of an example file that ships with phylojax.

    Args:
        name: `"primates.fasta"`, `"primates.nwk"`, `"lysozyme.fasta"` or `"lysozyme.nwk"`.
    """
    folder = Path(__file__).with_name("examples")
    known = sorted(path.name for path in folder.iterdir() if path.suffix != ".md")
    one_of(name, known, "example file")
    return folder / name
