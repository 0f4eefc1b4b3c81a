"""The commands and their flags. Nothing heavy is imported, so `--help` answers at once."""

import argparse
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from phylojax import __doc__ as about
from phylojax import __version__
from phylojax._cli import date_flags

Parser = argparse.ArgumentParser
Add = Callable[..., None]

SAMPLE_ENDINGS = ".npz", ".log", ".trees", ".consensus.nexus", ".mcc.nexus", ".splits.tsv"
DATE_ENDINGS: tuple[str, ...] = ".npz", ".log", ".nexus", ".tree.pdf", ".history.pdf", ".trees"
DATE_ENDINGS += ".moves.tsv", ".moves.pdf"


_BAYES_MODEL = "(default for DNA: HKY+FO+G4)"
_FOREGROUND = "mark the branch above the common ancestor of a,b,... as #1; can be repeated"
_OWN_TREE = "(default: the tree in the alignment's file, or else a tree search)"


def _adder(container: argparse._ActionsContainer) -> Add:
    """A function that adds a flag, given as in a usage line: `--output -o FILE`, or `--json`."""

    def add(usage: str, text: str, **options: Any) -> None:
        names = usage.split()
        if names[-1].startswith("-"):
            options.setdefault("action", "store_true")
            container.add_argument(*names, help=text, **options)
        else:
            container.add_argument(*names[:-1], metavar=names[-1], help=text, **options)

    return add


def _data(parser: Parser, is_optional: bool = False) -> Add:
    add = _adder(parser)
    formats = "FASTA, PHYLIP, NEXUS, Clustal, Stockholm, MAPLE or VCF"
    add("alignment ALIGNMENT", f"alignment file: {formats}", nargs="?" if is_optional else None)
    add("--reference FILE", "reference genome in FASTA, for a VCF or MAPLE file")
    alphabets = "dna, protein, codon, binary, morphology, genotype, mixed"
    add("--alphabet NAME", f"type of data: {alphabets} (default: detected)")
    add("--genetic-code N", "NCBI number of the genetic code, for codons (default: 1)", type=int)
    add("--partitions FILE", "partition file, in RAxML or NEXUS format")
    add("--charsets NAMES", "NEXUS charsets to use as partitions, as a,b; or one charpartition")
    add("--codon-positions GROUPS", "partition the sites by codon position: 1,2,3 or 12,3")
    add("--prune", "drop the taxa that are missing from either the tree or the alignment")
    return add


def _model(add: Add, default: str = "(default for DNA: GTR+G4)") -> None:
    add("--model TEXT", f"model string, such as 'HKY{{2}}+FO+I+G4', LG+G4 or M8 {default}")
    add("--shared NAMES", "parameters that all partitions share, as kappa,shape (default: none)")


def _branch_lengths(add: Add) -> None:
    choices = "proportional, shared, separate (default: proportional)"
    add("--branch-lengths HOW", f"how branch lengths are linked across partitions: {choices}")


def _model_to_fit(add: Add) -> None:
    _model(add, "(default for DNA: GTR+G4); auto selects the best model")
    _branch_lengths(add)
    merge = "merge the partitions that evolve alike, and select a model for each"
    add("--merge", merge, default=argparse.SUPPRESS)
    choices = "AIC, AICc or BIC (default: BIC)"
    add("--criterion NAME", f"criterion of --model auto and --merge: {choices}", default="BIC")


def _proteins(parser: Parser) -> None:
    add = _adder(parser.add_argument_group("amino-acid mixtures"))
    absent: Any = {"default": argparse.SUPPRESS}  # so that checkpoints without them stay valid
    guide = "fit the profile mixture of --model on this tree, and go on with its PMSF profiles"
    add("--guide-tree FILE", f"{guide} (default model: LG+C20+F+G4)", **absent)
    add("--site-frequencies FILE", "use the frequencies of each site in a .sitefreq file", **absent)
    add("--output-site-frequencies FILE", "write the PMSF profiles to FILE, as a .sitefreq file")
    add("--output-matrix FILE", "write the fitted matrix to FILE, for use as --model FILE+G4")
    add("--output-profiles FILE", "write the fitted profiles to FILE, for use in LG+FMIX{FILE}")


def _paper(parser: Parser) -> None:
    add = _adder(parser.add_argument_group("further results"))
    add("--plot FILE", "draw the tree with its support, as PDF, PNG or SVG")
    add("--report FILE", "write the version, command, data, model, support method and warnings")
    add("--ancestral FILE", "write the ancestral sequences as FASTA, and their tree to FILE.nwk")
    add("--site-rates FILE", "write each site's rate and log-likelihood as CSV")
    add("--output-ranking FILE", "write the ranking of the models of --model auto as CSV")
    add("--output-partitions FILE", "write the scheme of --merge; as NEXUS if FILE ends in .nex")


def _engine(add: Add, choices: str = "auto, native or jax", default: str | None = "auto") -> None:
    add("--engine NAME", f"likelihood engine: {choices} (default: auto)", default=default)


def _seed(add: Add, default: int | None = 0) -> None:
    add("--seed N", "random seed (default: 0)", type=int, default=default)


def _printing(add: Add, what: str = "one JSON object instead of the summary") -> None:
    add("--json", f"print {what}")
    add("--quiet -q", "do not show progress")


def _restarting(add: Add) -> None:
    add("--overwrite", "start from scratch, and replace existing output files")
    add("--resume", "continue a stopped run from its checkpoint, or extend a finished run")
    add("--checkpoint-every SECONDS", "time between checkpoints (default: 10)", type=float)


def _fitted_output(add: Add) -> None:
    add("--output -o FILE", "write the tree to FILE, as Newick, or as NEXUS if it ends in .nex")
    add("--save FILE", "write the whole result as JSON, which FitResult.load reads")
    _restarting(add)
    _printing(add)


def _chains(parser: Parser, endings: tuple[str, ...], defaults: dict[str, str]) -> None:
    """The flags of MCMC. Their defaults are those of the function that runs the chains."""

    def number(usage: str, text: str, kind: type = int) -> None:
        add(usage, f"{text} (default: {defaults[usage.split()[0]]})", type=kind)

    add = _adder(parser.add_argument_group("the run"))
    number("--draws N", "number of draws kept from each chain")
    number("--target-ess N", "sample until the ESS reaches N and R-hat is below 1.01", float)
    number("--max-draws N", "stop at N draws per chain, even if the targets are not met")
    number("--chains N", "number of independent runs")
    number("--warmup N", "number of discarded draws that tune each chain")
    number("--target-accept P", "target acceptance rate of HMC; raise it if draws diverge", float)
    methods = "parallel or vectorized (default: parallel, but vectorized on one accelerator)"
    add("--chain-method NAME", f"how the chains are run: {methods}")
    _seed(add, default=None)
    _engine(add, default=None)
    add = _adder(parser.add_argument_group("if the topology is sampled"))
    number("--coupled N", "number of Metropolis-coupled chains per run, one cold and N-1 heated")
    number("--heating X", "heated chain k has the likelihood to the power (1+X)^-k", float)
    number("--moves N", "number of topology moves per draw")
    number(
        "--target-error X", "sample until all split frequencies have standard errors <= X", float
    )
    add = _adder(parser.add_argument_group("the output"))
    add("--output -o PREFIX", f"write the results to PREFIX{', '.join(endings)}")
    _restarting(add)
    _printing(add)


_SAMPLE_DEFAULTS = {
    "--draws": "1000, and more until converged",
    "--target-ess": "400, unless --draws is given",
    "--max-draws": "50000; with vi, 5000",
    "--chains": "2; with vi, 4",
    "--warmup": "150; with vi, 1000 steps of training",
    "--target-accept": "0.8",
    "--coupled": "4",
    "--heating": "chosen from the size of the tree",
    "--moves": "2 per branch",
    "--target-error": "0.015; with vi, 0.01",
}
_DATE_DEFAULTS = _SAMPLE_DEFAULTS | {
    "--max-draws": "8000",
    "--chains": "4",
    "--warmup": "250; for the topology of over 400 tips, 100",
    "--target-accept": "0.85; if the topology is sampled 0.8, or over 400 tips 0.7",
    "--coupled": "1",
    "--moves": "6 per branch",
    "--target-error": "0.03",
}


def _fit(parser: Parser) -> None:
    add = _data(parser)
    add("--tree FILE", f"Newick or NEXUS tree, with or without branch lengths {_OWN_TREE}")
    add("--foreground TAXA", _FOREGROUND, action="append")
    _model_to_fit(add)
    add("--fix-lengths", "keep the tree's branch lengths instead of estimating them")
    preferences = "table of the amino-acid preferences of each codon site, for --model ExpCM"
    add("--preferences FILE", preferences, default=argparse.SUPPRESS)
    add("--standard-errors", "compute standard errors of the parameters and branch lengths")
    _engine(add, "auto, native, jax or cuda")
    add("--dtype NAME", "precision: float64, or the faster float32 (default: float64)")
    _fitted_output(add)
    _paper(parser)
    _proteins(parser)


def _search(parser: Parser) -> None:
    add = _data(parser)
    add("more MORE", "further alignments, each of a locus; or give a folder of them", nargs="*")
    add("--concatenate", "find one tree for all the loci, each of which is a partition")
    _model_to_fit(add)
    add("--tree FILE", "starting tree, in Newick or NEXUS (default: by BIONJ or parsimony)")
    add("--constraint FILE", "tree whose splits the result must have; it may lack taxa")
    add("--outgroup TAXA", "root the tree between a,b,... and the other taxa")
    effort = "scales the length of the search; 0 is a single hill climb (default: 1)"
    add("--effort X", effort, type=float, default=1.0)
    _seed(add)
    add("--checkpoint FILE", "where to keep the checkpoint (default: OUTPUT.checkpoint)")
    _engine(add)
    add("--threads N", "most cores to use; the result is the same (default: all)", type=int)
    add("--distributed", "share loci and replicates among the processes of a SLURM or MPI job")
    _fitted_output(add)
    add = _adder(parser.add_argument_group("support, as labels in this order (default: none)"))
    add("--alrt N", "number of SH-aLRT replicates", type=int)
    add("--bootstrap N", "number of standard bootstrap replicates", type=int)
    add("--ufboot N", "number of ultrafast bootstrap replicates; try 1000", type=int)
    add("--bnni", "improve the tree of each ultrafast replicate by NNI")
    add("--transfer", "add the transfer bootstrap expectation of the replicates")
    add("--gcf FILE", "add the gene concordance factors of the trees in FILE")
    add("--scf N", "add site concordance factors, from N quartets a branch; try 100", type=int)
    add("--bootstrap-trees FILE", "write the tree of each bootstrap replicate to FILE")
    _paper(parser)
    _proteins(parser)


def _compare(parser: Parser) -> None:
    add = _data(parser)
    parser.set_defaults(tree=None)
    add("--trees FILE", "Newick or NEXUS files with at least two trees", required=True, nargs="+")
    _model(add)
    _branch_lengths(add)
    add("--replicates N", "number of RELL replicates (default: 10000)", type=int, default=10_000)
    _seed(add)
    _engine(add)
    _printing(add, "one JSON object instead of the table")


def _selection(parser: Parser) -> None:
    parser.set_defaults(alignment=None, alphabet="codon", model=None, partitions=None)
    add = _adder(parser)
    add("alignments ALIGNMENT", "codon alignment of a gene; give several to test each", nargs="+")
    tests = "FEL, MEME, BUSTED, aBSREL, RELAX, M1a-M2a, M7-M8, M8a-M8 or branch-site"
    add("--test NAME", f"the test: {tests}", required=True)
    trees = "tree of all genes, or repeated for each in order (default: that in the gene's file)"
    add("--tree FILE", trees, action="append")
    add("--foreground TAXA", _FOREGROUND, action="append")
    default = "any marked ones for BUSTED, aBSREL, RELAX, branch-site or --foreground; else all"
    add("--branches WHICH", f"branches to test: all or marked (default: {default})")
    add("--genetic-code N", "NCBI number of the genetic code (default: 1)", type=int)
    add("--prune", "drop the taxa that are missing from either the tree or the alignment")
    _engine(add)
    add("--output -o FILE", "write the table of sites, or under aBSREL of branches, as CSV")
    add("--output-genes FILE", "write the table of genes, with their q-values, as CSV")
    add("--save FILE", "write all that --json prints to FILE")
    add("--plot FILE", "plot the sites, as PDF, or for one gene as PNG or SVG too")
    _restarting(add)
    _printing(add)


def _sample(parser: Parser) -> None:
    add = _data(parser)
    add("--tree FILE", "starting tree of all runs (default: each run finds its own)")
    add = _adder(parser.add_argument_group("the model"))
    _model(add, _BAYES_MODEL)
    prior = "replace a prior, as in 'lengths=Exponential(10)'; can be repeated"
    add("--prior NAME=PRIOR", prior, action="append")
    add("--prior-only", "sample from the prior, ignoring the sequences")
    stones = "number of stepping stones for the marginal likelihood; try 48 (default: none)"
    add("--stones N", stones, type=int)
    add = _adder(parser.add_argument_group("variational inference"))
    method = "mcmc (the default), or vi, which is quick and also gives the marginal likelihood"
    add("--method NAME", method)
    add("--support FILE", "trees whose splits are the only ones allowed (default: short chains')")
    add("--pilot N", "number of draws of each short chain (default: 250)", type=int)
    _chains(parser, SAMPLE_ENDINGS, _SAMPLE_DEFAULTS)


def _date(parser: Parser) -> None:
    date_flags.add_times(_data(parser))
    add = _adder(parser.add_argument_group("the model"))
    _model(add, _BAYES_MODEL)
    date_flags.add_model(add)
    _chains(parser, DATE_ENDINGS, _DATE_DEFAULTS)


def _place(parser: Parser) -> None:
    add = _data(parser)
    add("--tree FILE", f"reference tree, in Newick or NEXUS {_OWN_TREE}")
    add("--queries FILE", "sequences to place: FASTA or FASTQ, of either strand", required=True)
    _model(add)
    add("--fix-lengths", "keep the tree's branch lengths instead of estimating them")
    add("--aligned", "the queries are already aligned to the reference alignment")
    add("--thorough", "optimise the placement on every branch, not only on the promising ones")
    add("--max-placements N", "most placements kept per query (default: 7)", type=int, default=7)
    _engine(add)
    add("--output -o FILE", "write the placements to FILE, in jplace format")
    add("--output-alignment FILE", "write the aligned queries to FILE")
    _restarting(add)
    _printing(add, "the jplace document instead of the table")


def _devices(parser: Parser) -> None:
    add = _data(parser, is_optional=True)
    add("--tree FILE", "Newick or NEXUS tree, with or without branch lengths")
    add("--model TEXT", "model string, such as HKY+G4 or LG+G4 (default for DNA: GTR+G4)")
    add("--dtype NAME", "precision: float64 or float32 (default: float64)")
    _printing(add, "one JSON object instead of the table")


class _Subcommand(NamedTuple):
    add_flags: Callable[[Parser], None]
    about: str
    example: str


COMMANDS = {
    "fit": _Subcommand(
        _fit,
        "Estimate branch lengths and model parameters on a given tree, by maximum likelihood.",
        "genes.fasta --tree genes.nwk --model GTR+G4 --output fitted.nwk",
    ),
    "search": _Subcommand(
        _search,
        "Search for the maximum-likelihood tree, of one alignment or of each of many.",
        "genes.fasta --model auto --ufboot 1000 --output best.nwk",
    ),
    "compare": _Subcommand(
        _compare,
        "Compare candidate trees with the KH, SH and AU topology tests.",
        "genes.fasta --trees best.nwk rivals.nwk --model GTR+G4",
    ),
    "selection": _Subcommand(
        _selection,
        "Test protein-coding genes for selection, as HyPhy or codeml does.",
        "env.fasta --tree env.nwk --test MEME --output sites.csv",
    ),
    "sample": _Subcommand(
        _sample,
        "Sample unrooted trees, with their branch lengths and the model's parameters, by MCMC.",
        "genes.fasta --model HKY+G4 --output posterior",
    ),
    "date": _Subcommand(
        _date,
        "Date a tree's nodes and infer the clock rate, from sampling dates or calibrations.",
        "flu.fasta --tree flu.nwk --dates flu.tsv --output flu",
    ),
    "place": _Subcommand(
        _place,
        "Align reads or other sequences to a reference alignment, and place them on its tree.",
        "genes.fasta --tree genes.nwk --queries reads.fastq -o reads.jplace",
    ),
    "devices": _Subcommand(
        _devices,
        "Time this machine's likelihood engines and devices, on your data or on an example.",
        "genes.fasta --tree genes.nwk",
    ),
}


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Examples stay as they are written, so that they can be copied."""
        return text if "\n" in text else super()._fill_text(text, width, indent)


_OF_IQ_TREE = {
    "-s": "give the alignment without a flag",
    "-m": "use --model, and --model auto for MFP",
    **dict.fromkeys(["-B", "-bb"], "use --ufboot"),
    "-b": "use --bootstrap",
    "-alrt": "use --alrt",
    **dict.fromkeys(["-p", "-spp"], "use --partitions"),
    "-g": "use --constraint",
    "-t": "use --tree",
    **dict.fromkeys(["-T", "-nt"], "use --threads"),
    "-te": "use `phylojax fit --tree`",
    **dict.fromkeys(["-pre", "--prefix"], "use --output"),
    **dict.fromkeys(["-redo", "--redo"], "use --overwrite"),
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options. A flag of IQ-TREE is answered with ours."""
    root, words = parser(), sys.argv[1:] if arguments is None else arguments
    if theirs := [word for word in itertools.takewhile("--".__ne__, words) if word in _OF_IQ_TREE]:
        advice = "".join(f"\n  for {flag}, {_OF_IQ_TREE[flag]}" for flag in theirs)
        example = f"phylojax search {COMMANDS['search'].example}"
        root.exit(
            2, f"phylojax: error: These are IQ-TREE's flags:{advice}\nFor example: {example}\n"
        )
    return root.parse_args(words)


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
