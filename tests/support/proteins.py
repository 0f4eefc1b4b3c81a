"""A small protein alignment, and what IQ-TREE finds on it. data/README.md has the commands."""

import json
from pathlib import Path

import phylojax as pj

FOLDER = Path(__file__).parent / "data" / "proteins"
ALIGNMENT, TREE = pj.read_alignment(FOLDER / "hsp90.fasta"), pj.read_tree(FOLDER / "hsp90.nwk")
IQTREE = json.loads((FOLDER / "iqtree.json").read_text())
