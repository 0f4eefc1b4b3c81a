"""Dating with fossils beside MrBayes, on a part of its hymfossil.nex. See docs/speed.md."""

import argparse
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from common import PHYLOJAX, heading, keep_to_cores, measured, show

import phylojax as pj
from phylojax.bayes._dating.root_to_tip import root_distances
from phylojax.bayes._inference.posterior import Estimate, estimate

SOURCE = Path("/usr/share/doc/mrbayes/examples/hymfossil.nex")
OUTGROUP = "Raphidioptera"
LIVING = (
    f"{OUTGROUP} Xyela Macroxyela Runaria Tenthredo Athalia Arge Pamphilius Cephalcia Cephus "
    "Syntexis Sirex Xiphydria Orussus Vespidae"
).split()
FOSSILS = [
    *["Spathoxyela", "Angaridyela", "Xyelotoma", "Undatoma", "Mesolyda", "Protosirex"],
    *["Syntexyela", "Cleistogaster", "Trematothorax", "Mesorussus"],
]
PAIRS = [
    (OUTGROUP, "Xyela"),
    ("Xyela", "Vespidae"),
    ("Xyela", "Macroxyela"),
    ("Runaria", "Tenthredo"),
    ("Tenthredo", "Arge"),
    ("Pamphilius", "Cephalcia"),
    ("Syntexis", "Sirex"),
    ("Orussus", "Vespidae"),
]
MRBAYES = """begin mrbayes;
set autoclose=yes nowarn=yes seed=1 swapseed=1;
charset bones=1-{characters}; charset dna={first}-.;
partition both=2: bones, dna; set partition=both;
lset applyto=(1) coding=variable; lset applyto=(2) nst=2 rates=gamma;
prset applyto=(all) ratepr=variable; constraint ingroup=2-.; calibrate {ages};
prset brlenspr=clock:fossilization nodeagepr=calibrated topologypr=constraints(ingroup);
prset speciationpr=exp(20) extinctionpr=beta(1,1) fossilizationpr=beta(1,1) sampleprob=0.0005;
prset samplestrat=random treeagepr=uniform(300,400) clockratepr=lognorm(-7.1,0.5);
mcmc ngen={generations} nchains={chains} samplefreq=200 printfreq=1000000 checkpoint=no;
end;
"""
PRIORS = {
    "diversification_rate": "Exponential(20)",
    "fossil_proportion": "Uniform(1e-6,1)",  # MrBayes's moves go no lower
    "present_sampling": "0.0005",
    "clock_rate": "LogNormal(-7.1,0.5)",
    "shape": "Exponential(1)",
}


def lay_out(folder: Path, generations: int, chains: int) -> None:
    """The binary characters that vary among these taxa, and the gene 28S."""
    names, text = LIVING + FOSSILS, SOURCE.read_text()
    ages = dict(re.findall(r"(\w+)=unif\((\d+,\d+)\)", text))
    whole = pj.read_alignment(SOURCE).select(names).to_dict()
    cells = np.array([re.findall(r"\{.*?\}|.", row) for row in whole.values()])
    bones = [x for x in cells.T[:353] if set(x) - set("?-") == set("01")]
    rows = ["".join(row) for row in np.concatenate([bones, cells.T[1669:2221]]).T]
    count, matrix = len(bones), "\n".join(map(" ".join, zip(names, rows, strict=True)))
    data = (
        f"#NEXUS\nbegin data; dimensions ntax={len(names)} nchar={len(rows[0])};\nformat datatype="
        f"mixed(standard:1-{count},dna:{count + 1}-{len(rows[0])}) gap=- missing=?;\n"
        f"matrix\n{matrix}\n;\nend;\n"
    )
    ranges = " ".join(f"{name}=uniform({ages[name]})" for name in FOSSILS)
    commands = MRBAYES.format(
        characters=count, first=count + 1, ages=ranges, generations=generations, chains=chains
    )
    (folder / "data.nex").write_text(data)
    (folder / "run.nex").write_text(data + commands)
    parts = f"MK+ASC, bones = 1-{count}\nHKY+FO+G4, dna = {count + 1}-{len(rows[0])}\n"
    (folder / "parts.txt").write_text(parts)
    lines = [f"{name},{ages.get(name, '0').replace(',', '-')}\n" for name in names]
    (folder / "ages.csv").write_text("".join(["taxon,age\n", *lines]))


def of_mrbayes(path: Path) -> list[pj.Tree]:
    """The trees of a run in time, without its first quarter."""
    rates = map(float, re.findall(r"clockrate=([^]]+)", path.read_text()))
    trees = [
        x.with_lengths(np.asarray(x.lengths) / y)
        for x, y in zip(pj.read_trees(path), rates, strict=True)
    ]
    return trees[len(trees) // 4 :]


def ages_of(runs: Iterable[Iterable[pj.Tree]]) -> Estimate:
    """Of the common ancestor of each pair, and the number of sampled ancestors."""

    def of_tree(tree: pj.Tree) -> list[float]:
        depths = root_distances(tree)
        ancestors = float((np.asarray(tree.lengths) == 0).sum())
        return [*(depths.max() - depths[tree.common_ancestor(x)] for x in PAIRS), ancestors]

    return estimate(np.array([list(map(of_tree, run)) for run in runs]), is_chain=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=1_000_000, help="of MrBayes")
    parser.add_argument("--coupled", type=int, default=4, help="MrBayes's chains in each run")
    parser.add_argument("--keep", type=Path, help="a folder that keeps MrBayes's finished run")
    options = parser.parse_args()
    if not shutil.which("mb") or not SOURCE.exists():
        parser.error("the peer is missing: apt-get install mrbayes mrbayes-doc")
    keep_to_cores()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        lay_out(folder, options.generations, options.coupled)
        if not (record := folder / "seconds").exists():
            record.write_text(str(measured(["mb", "run.nex"], folder).cpu_seconds))
        theirs, their_seconds = (
            ages_of(map(of_mrbayes, sorted(folder.glob("*.t")))),
            float(record.read_text()),
        )
        flags = "--partitions parts.txt --dates ages.csv --tree-prior fossilised-birth-death -q"
        flags += " --clade-age root=300:400 -o ours --overwrite"
        flags += f" --monophyletic {','.join(LIVING[1:] + FOSSILS)}"
        flags += "".join(f" --prior {name}={prior}" for name, prior in PRIORS.items())
        run = measured([*PHYLOJAX, "date", "data.nex", *flags.split()], folder)
        dating = pj.bayes.Dating.load(folder / "ours.npz")
        trees, count = pj.read_trees(folder / "ours.trees"), dating.posterior.n_draws
        ours = ages_of(trees[k : k + count] for k in range(0, len(trees), count))
    heading("age", "MrBayes", "its ESS", "phylojax", "its ESS", "errors apart")
    apart = (ours.mean - theirs.mean) / np.sqrt(ours.sd**2 / ours.ess + theirs.sd**2 / theirs.ess)
    for k, name in enumerate([*map(", ".join, PAIRS), "sampled ancestors"]):
        figures = theirs.mean[k], theirs.ess[k], ours.mean[k], ours.ess[k], apart[k]
        show(name, *(f"{x:.4g}" for x in figures))
    ratio = ours.ess.min() / run.cpu_seconds / (theirs.ess.min() / their_seconds)
    print(f"\nMrBayes took {their_seconds:.0f} s, and phylojax {run.cpu_seconds:.0f} s.")
    print(f"Its least ESS per second is {ratio:.1f} times MrBayes's.")


if __name__ == "__main__":
    main()
