"""Tree search beside IQ-TREE, RAxML-NG and FastTree. docs/speed.md explains the method."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import problems
from common import PHYLOJAX, Run, heading, keep_to_cores, measured, shared, show

import phylojax as pj

CORES = sorted(os.sched_getaffinity(0))
CODING = "COI", "EF1a", "LWRh"  # the genes of cynmix that are split by codon position


def real(name: str) -> list[str]:
    pattern = "dna.fasta" if name == "cynmix" else "alignment.fasta*"
    return list(pj.read_alignment(next(shared(f"data/{name}").glob(pattern))).to_dict().values())


def write(rows: Iterable[str], path: Path) -> None:
    """With plain names, which every program takes."""
    path.write_text("".join(f">t{k}\n{row}\n" for k, row in enumerate(rows)))


def write_loci(folder: Path) -> None:
    """The first 20 genes of kobert128, each with 15 to 30 of the taxa that have most of it."""
    letters, rng = np.array(list(map(list, real("kobert128")))), np.random.default_rng(0)
    genes = pj.read_partitions(shared("data/kobert128/partitions.txt"), letters.shape[1])
    folder.mkdir(exist_ok=True)
    for k, gene in enumerate(list(genes.values())[:20]):
        own = letters[:, gene.sites]
        own = own[np.isin(own, list("ACGT")).mean(axis=1) > 0.5]
        chosen = rng.permutation(len(own))[: rng.integers(15, 31)]
        write(map("".join, own[chosen]), folder / f"g{k:02}.fasta")


def laid_out(name: str, within: Path) -> Path:
    """A folder with `data`. A number stands for so many simulated taxa."""
    (folder := within / name).mkdir(parents=True, exist_ok=True)
    if name == "loci":
        write_loci(folder / "data")
    elif name.isdigit():
        write(problems.simulate(int(name), 1000).sequences().values(), folder / "data")
    else:
        write(real(name), folder / "data")
    return folder


def ours(folder: Path, flags: str) -> tuple[Run, dict]:
    run = measured([*PHYLOJAX, "search", "data", "--json", "--quiet", *flags.split()], folder)
    return run, json.loads(run.printed)


def peer(folder: Path, label: str, command: str) -> Run:
    """A run that is already in the folder is not repeated."""
    if not (path := folder / f"{label}.json").exists():
        path.write_text(json.dumps(measured(command.split(), folder)))
    return Run(*json.loads(path.read_text()))


def iqtree(folder: Path, label: str, flags: str) -> tuple[float, float]:
    run = peer(folder, label, f"iqtree2 {flags} -nt 1 -seed 1 -redo -pre {label}")
    return run.seconds, float(re.findall(r"BEST SCORE FOUND : (\S+)", run.printed)[0])


def times(theirs: float, own: float) -> list[str]:
    return [f"{theirs:.0f}", f"{own:.1f}", f"{theirs / own:.1f}x"]


def loci(folder: Path) -> list[str]:
    paths = sorted((folder / "data").iterdir())
    seconds, values = np.array([iqtree(folder, x.stem, f"-s {x} -m GTR+G4") for x in paths]).T
    run, found = ours(folder, "--model GTR+G4")
    gain = np.mean([x["log_likelihood"] for x in found["loci"]] - values)
    return [*times(seconds.sum(), run.seconds), f"{gain:+.2f}"]


def raxml(folder: Path) -> list[str]:
    if not (program := os.environ.get("RAXML_NG")):
        sys.exit("Set RAXML_NG to the program raxml-ng.")
    flags = "--search1 --tree pars{1} --msa data --model GTR+FC+G4 --seed 1 --threads 1 --redo"
    theirs, (run, found) = (
        peer(folder, "raxml", f"{program} {flags}"),
        ours(folder, "--model GTR+G4"),
    )
    value = float(re.findall(r"Final LogLikelihood: (\S+)", theirs.printed)[0])
    return [*times(theirs.seconds, run.seconds), f"{found['log_likelihood'] - value:+.1f}"]


def fasttree(folder: Path) -> list[str]:
    theirs = peer(folder, "fasttree", "fasttree -quiet -nt -gtr -gamma -nosupport data")
    run, found = ours(folder, "--model GTR+G4 --effort 0")
    fitted = pj.fit(pj.read_alignment(folder / "data"), pj.parse_newick(theirs.printed), "GTR+G4")
    gain = f"{found['log_likelihood'] - fitted.log_likelihood:+.0f}"
    return [
        *times(theirs.seconds, run.seconds),
        gain,
        *(f"{x.megabytes:.0f}" for x in (theirs, run)),
    ]


def supports(tree: pj.Tree) -> dict[frozenset[str], tuple[float, float]]:
    """The support and the length of each split."""
    found, names = {}, frozenset(tree.names)
    for node in range(len(names), len(tree.parents)):
        if tree.labels[node]:
            clade = frozenset(tree.clade(node))
            key = names - clade if "t0" in clade else clade
            found[key] = float(tree.labels[node]), float(tree.lengths[node])
    return found


def ufboot(folder: Path) -> list[str]:
    parts = shared("data/cynmix/partitions.txt") if folder.name == "cynmix" else None
    flags = "-s data -m GTR+G4 -B 1000" + f" -p {parts}" * bool(parts)
    seconds, value = iqtree(folder, "ufboot", flags)
    run, found = ours(
        folder, "--model GTR+G4 --ufboot 1000" + f" --partitions {parts}" * bool(parts)
    )
    own = supports(pj.parse_newick(found["tree"]))
    theirs = supports(pj.read_tree(folder / "ufboot.treefile"))
    common = [x for x in own.keys() & theirs.keys() if min(own[x][1], theirs[x][1]) > 1e-4]
    apart = np.mean([abs(own[x][0] - theirs[x][0]) for x in common])
    return [*times(seconds, run.seconds), f"{found['log_likelihood'] - value:+.1f}", f"{apart:.1f}"]


def merge(folder: Path) -> list[str]:
    lines = []
    for line in shared(f"data/{folder.name}/partitions.txt").read_text().splitlines():
        name, first, last = re.findall(r", (\S+) = (\d+)-(\d+)", line)[0]
        by_position = [f"DNA, {name}_{k + 1} = {int(first) + k}-{last}\\3" for k in range(3)]
        lines += by_position if name in CODING else [line]
    (folder / "parts").write_text("\n".join(lines) + "\n")
    seconds, _ = iqtree(folder, "merge", "-s data -p parts -m MFP+MERGE")
    run, found = ours(folder, "--partitions parts --merge")
    theirs = re.findall(r"\(BIC\) score: (\S+)", (folder / "merge.iqtree").read_text())[0]
    return [*times(seconds, run.seconds), f"{float(theirs) - found['bic']:+.1f}"]


def scale(folder: Path) -> list[str]:
    run, _ = ours(folder, "--effort 0" + " --model GTR+G4" * folder.name.isdigit())
    return [f"{run.seconds:.0f}", f"{run.megabytes:.0f}"]


def cores(folder: Path) -> list[str]:
    flags = "--effort 0" if folder.name == "philippe2009" else ""
    one, found = ours(folder, flags)
    os.sched_setaffinity(0, CORES[:2])
    two, same = ours(folder, flags)
    keep_to_cores()
    return [*times(one.seconds, two.seconds), "yes" if found == same else "no"]


BESIDE = ["peer s", "phylojax s", "ratio"]
SECTIONS = {
    loci: (["loci"], [*BESIDE, "mean lnL above"]),
    raxml: (["kobert354", "dengue352", "rbcl1718"], [*BESIDE, "lnL above"]),
    fasttree: (["rbcl1718", "5000"], [*BESIDE, "lnL above", "peer MiB", "phylojax MiB"]),
    ufboot: (["kobert59", "kobert354", "cynmix"], [*BESIDE, "lnL above", "supports apart"]),
    merge: (["cynmix", "kobert59"], [*BESIDE, "BIC below"]),
    scale: (["500", "5000", "50000", "philippe2009"], ["s", "MiB"]),
    cores: (["loci", "dengue352", "philippe2009"], ["one core s", "two s", "ratio", "same result"]),
}


def main() -> None:
    named = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="?", choices=named, help="by default, all")
    parser.add_argument("problems", nargs="*", help="real sets, or numbers of simulated taxa")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' finished runs")
    options = parser.parse_args()
    keep_to_cores()
    with tempfile.TemporaryDirectory() as temporary:
        within = Path(options.keep or temporary).resolve()
        for section in [named[options.section]] if options.section else SECTIONS:
            names, headings = SECTIONS[section]
            heading(section.__name__, *headings)
            for name in options.problems or names:
                show(name, *section(laid_out(name, within)))


if __name__ == "__main__":
    main()
