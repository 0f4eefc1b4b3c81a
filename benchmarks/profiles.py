"""Time whole fits of profile mixtures beside IQ-TREE. docs/speed.md explains the method."""

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import heading, keep_to_cores, measured, show
from workloads import real_paths

MODELS = {"hsp90": "LG+C20+F+G4", "philippe2009": "LG+C60+F+G4"}
TOO_LARGE_FOR_IQTREE = ["philippe2009"]


def compare(name: str, model: str, paths: Sequence[Path], repeats: int) -> None:
    """The programs take turns, so that noise hits both alike. The best run of each is shown."""
    data, tree = (str(path.resolve()) for path in paths)
    ours = [sys.executable, "-m", "phylojax", "fit", data, "--tree", tree, "--model", model]
    options = "-nt 1 -keep-ident -seed 1 -redo -pre out"
    commands = {"phylojax": [*ours, "--json", "--quiet"]}
    if name in TOO_LARGE_FOR_IQTREE:
        repeats = 1
    else:
        commands["IQ-TREE"] = ["iqtree2", "-s", data, "-te", tree, "-m", model, *options.split()]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[measured(x, folder) for x in commands.values()] for _ in range(repeats)]
    best = dict(zip(commands, map(min, zip(*rounds, strict=True)), strict=True))
    for program, (seconds, _, megabytes, printed) in best.items():
        if program == "phylojax":
            value = json.loads(printed)["log_likelihood"]
        else:
            value = float(re.findall(r"BEST SCORE FOUND : (\S+)", printed)[0])
        ratio = f"{seconds / best['phylojax'].cpu_seconds:.1f}x"
        show(
            f"{name} {model}", program, f"{seconds:.2f}", ratio, f"{megabytes:.0f}", f"{value:.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(MODELS)}; by default hsp90")
    parser.add_argument("--model", help="in place of each problem's own")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("iqtree2"):
        parser.error("the peer is missing: apt-get install iqtree")
    keep_to_cores()
    heading("problem", "program", "CPU s", "ratio", "peak MiB", "lnL")
    for name in options.problems or ["hsp90"]:
        if name not in MODELS or not (paths := real_paths(name)):
            parser.error(f"{name} is no set of proteins under PHYLOJAX_TEST_DATA")
        compare(name, options.model or MODELS[name], paths, options.repeats)


if __name__ == "__main__":
    main()
