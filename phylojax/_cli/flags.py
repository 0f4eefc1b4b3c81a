"""The commands and their flags. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from phylojax import __doc__ as about
from phylojax import __version__
from phylojax._cli import date_flags

Parser = argparse.ArgumentParser

SAMPLE_ENDINGS = ".npz", ".log", ".trees", ".consensus.nexus", ".mcc.nexus", ".splits.tsv"
DATE_ENDINGS = ".npz", ".log", ".nexus", ".tree.pdf", ".history.pdf", ".trees"


def _data(parser: Parser, is_optional: bool = False) -> None:
    add = parser.add_argument
    add(
        "alignment",
        metavar="ALIGNMENT",
        nargs="?" if is_optional else None,
        help="FASTA, PHYLIP, NEXUS, Clustal or Stockholm",
    )
    alphabets = "dna, protein, codon, binary, morphology, mixed"
    add("--alphabet", metavar="NAME", help=f"{alphabets}; by default, detected")
    add("--genetic-code", metavar="N", type=int, help="an NCBI table, for codons")
    add("--partitions", metavar="FILE", help="a RAxML or NEXUS partition file")
    add("--charsets", metavar="NAMES", help="which of its sets are the parts, or which partition")
    add("--codon-positions", metavar="GROUPS", help="split the sites, or each part: 1,2,3 or 12,3")
    add("--prune", action="store_true", help="keep the taxa that the tree and the data both have")


def _model(add: Callable[..., Any], about: str, links: bool = False) -> None:
    add("--model", metavar="TEXT", help=about)
    add("--shared", metavar="NAMES", help="parameters with one value in all parts: kappa,shape")
    if links:
        add("--branch-lengths", metavar="HOW", help="across parts: proportional, shared, separate")


def _model_to_fit(parser: Parser) -> None:
    add = parser.add_argument
    _model(add, "such as 'HKY{2}+FO+I+G4', LG+G4 or M8; or auto", links=True)
    add("--criterion", metavar="NAME", default="BIC", help="for --model auto: AIC, AICc or BIC")


def _printing(add: Callable[..., Any], what: str = "one JSON object, and not the summary") -> None:
    add("--json", action="store_true", help=f"print {what}")
    add("--quiet", "-q", action="store_true", help="show no progress")


def _restarting(add: Callable[..., Any]) -> None:
    add("--overwrite", action="store_true", help="start anew, and replace files that exist")
    add("--resume", action="store_true", help="go on from the run's checkpoint, or extend that run")
    add("--checkpoint-every", metavar="SECONDS", type=float, help="by default 10")


def _fitted_output(parser: Parser) -> None:
    add = parser.add_argument
    add("--output", "-o", metavar="FILE", help="write the fitted tree too; as NEXUS for .nex")
    add("--save", metavar="FILE", help="write the whole result, for FitResult.load")
    _restarting(add)
    _printing(add)


def _chains(parser: Parser, endings: tuple[str, ...]) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--draws", metavar="N", type=int, help="for each chain; by default, enough to converge")
    add("--target-ess", metavar="N", type=float, help="go on to this ESS, and an R-hat under 1.01")
    add("--max-draws", metavar="N", type=int, help="give up on that after so many")
    add("--chains", metavar="N", type=int, help="independent runs")
    add("--warmup", metavar="N", type=int, help="draws that tune each chain")
    add("--target-accept", metavar="P", type=float, help="the acceptance rate of trajectories")
    add("--chain-method", metavar="NAME", help="parallel or vectorized")
    add("--seed", metavar="N", type=int, help="by default 0")
    add("--engine", metavar="NAME", help="auto, native or jax")
    add = parser.add_argument_group("if the topology is sampled").add_argument
    add("--coupled", metavar="N", type=int, help="chains in each run, all but one of them heated")
    add("--heating", metavar="X", type=float, help="how much hotter each is than the last")
    add("--moves", metavar="N", type=int, help="tree moves in each draw")
    add("--target-error", metavar="X", type=float, help="go on to this error of split frequencies")
    add = parser.add_argument_group("the output").add_argument
    add("--output", "-o", metavar="PREFIX", help=f"write PREFIX{', '.join(endings)}")
    _restarting(add)
    _printing(add)


def _fit(parser: Parser) -> None:
    _data(parser)
    add = parser.add_argument
    add(
        "--tree",
        metavar="FILE",
        help="Newick or NEXUS, lengths optional; by default the alignment's own, or a search",
    )
    add("--foreground", metavar="TAXA", action="append", help="mark the branch to a,b,... as #1")
    _model_to_fit(parser)
    add("--fix-lengths", action="store_true", help="keep the tree's branch lengths")
    add("--standard-errors", action="store_true", help="compute them too")
    add("--engine", metavar="NAME", default="auto", help="auto, native, jax or cuda")
    add("--dtype", metavar="NAME", help="float64, or float32 for speed")
    _fitted_output(parser)


def _search(parser: Parser) -> None:
    _data(parser)
    _model_to_fit(parser)
    add = parser.add_argument
    add("--tree", metavar="FILE", help="the first start; by default, that of BIONJ")
    add("--effort", metavar="X", type=float, default=1.0, help="0 for one climb; by default 1")
    add("--seed", metavar="N", type=int, default=0, help="by default 0")
    add("--alrt", metavar="N", type=int, help="add SH-aLRT support, from so many replicates")
    add("--bootstrap", metavar="N", type=int, help="add bootstrap support, from so many")
    add("--bootstrap-trees", metavar="FILE", help="write the tree of each replicate")
    add("--checkpoint", metavar="FILE", help="keep the run so far there, not beside the output")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    _fitted_output(parser)


def _compare(parser: Parser) -> None:
    _data(parser)
    parser.set_defaults(tree=None)
    add = parser.add_argument
    add(
        "--trees",
        metavar="FILE",
        required=True,
        nargs="+",
        help="Newick or NEXUS, with two or more in all",
    )
    _model(add, "as for fit", links=True)
    add("--replicates", metavar="N", type=int, default=10_000, help="by default 10,000")
    add("--seed", metavar="N", type=int, default=0, help="by default 0")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    _printing(add, "one JSON object, and not the table")


def _sample(parser: Parser) -> None:
    _data(parser)
    parser.add_argument("--tree", metavar="FILE", help="a start; by default each run has its own")
    add = parser.add_argument_group("the model").add_argument
    _model(add, "as for fit; for DNA the default is HKY+FO+G4")
    add("--prior", metavar="NAME=PRIOR", action="append", help="such as 'lengths=Exponential(10)'")
    add("--prior-only", action="store_true", help="leave the data out of the posterior")
    add("--stones", metavar="N", type=int, help="estimate the marginal likelihood; try 48")
    _chains(parser, SAMPLE_ENDINGS)


def _date(parser: Parser) -> None:
    _data(parser)
    date_flags.add_times(parser)
    add = parser.add_argument_group("the model").add_argument
    _model(add, "as for fit; for DNA the default is HKY+FO+G4")
    date_flags.add_model(add)
    _chains(parser, DATE_ENDINGS)


def _place(parser: Parser) -> None:
    _data(parser)
    add = parser.add_argument
    add(
        "--tree",
        metavar="FILE",
        help="the reference's, in Newick or NEXUS; by default the alignment's own, or a search",
    )
    add("--queries", metavar="FILE", required=True, help="FASTA or FASTQ, of either strand")
    _model(add, "as for fit")
    add("--fix-lengths", action="store_true", help="keep the tree's branch lengths")
    add("--aligned", action="store_true", help="the queries are in the reference's columns already")
    add("--thorough", action="store_true", help="optimise the attachment on every branch")
    add("--max-placements", metavar="N", type=int, default=7, help="for each query; by default 7")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    add("--output", "-o", metavar="FILE", help="write the placements, as jplace")
    add("--output-alignment", metavar="FILE", help="write the queries in the reference's columns")
    _restarting(add)
    _printing(add, "the jplace document, and not the table")


def _devices(parser: Parser) -> None:
    _data(parser, is_optional=True)
    add = parser.add_argument
    add("--tree", metavar="FILE", help="Newick or NEXUS; it need not have branch lengths")
    add("--model", metavar="TEXT", help="as for fit")
    add("--dtype", metavar="NAME", help="float64 or float32")
    _printing(add, "one JSON object, and not the table")


class Command(NamedTuple):
    add_flags: Callable[[Parser], None]
    about: str
    example: str


COMMANDS = {
    "fit": Command(
        _fit,
        "Estimate branch lengths and model parameters on a given tree, or search for one.",
        "genes.fasta --tree genes.nwk --model GTR+G4 --output fitted.nwk",
    ),
    "search": Command(
        _search,
        "Search for the most likely tree, and add support values.",
        "genes.fasta --model auto --bootstrap 100 --output best.nwk",
    ),
    "compare": Command(
        _compare,
        "Test which of some trees the data reject, by the KH, SH and AU tests.",
        "genes.fasta --trees best.nwk rivals.nwk --model GTR+G4",
    ),
    "sample": Command(
        _sample,
        "Sample unrooted trees, with their branch lengths and the model's parameters, by MCMC.",
        "genes.fasta --model HKY+G4 --output posterior",
    ),
    "date": Command(
        _date,
        "Date a tree's nodes and infer the clock rate, from sampling dates or calibrations.",
        "flu.fasta --tree flu.nwk --dates flu.tsv --output flu",
    ),
    "place": Command(
        _place,
        "Align reads or other sequences to a reference alignment, and place them on its tree.",
        "genes.fasta --tree genes.nwk --queries reads.fastq -o reads.jplace",
    ),
    "devices": Command(
        _devices,
        "Rank the engines and devices of this machine, on your data or on an example.",
        "genes.fasta --tree genes.nwk",
    ),
}


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Examples stay as they are written, so that they can be copied."""
        return text if "\n" in text else super()._fill_text(text, width, indent)


def parser() -> Parser:
    options: dict[str, Any] = {"allow_abbrev": False, "formatter_class": _Formatter}
    examples = {name: f"\n  phylojax {name} {x.example}" for name, x in COMMANDS.items()}
    epilog = f"examples:{''.join(examples.values())}\n\n`phylojax COMMAND --help` lists its flags."
    root = Parser(prog="phylojax", description=about, epilog=epilog, **options)
    root.add_argument("--version", action="version", version=f"phylojax {__version__}")
    commands = root.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True
    )
    for name, (add_flags, text, _) in COMMANDS.items():
        epilog = f"example:{examples[name]}"
        add_flags(commands.add_parser(name, help=text, description=text, epilog=epilog, **options))
    return root
