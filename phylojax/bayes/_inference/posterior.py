"""The result of a sampler: its draws, their summaries and convergence checks, and its file."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from phylojax._io import archive
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.tree import Tree, with_notes
from phylojax._util import files
from phylojax._util.errors import InputError, checked_seed, suggestion, whole_number
from phylojax._util.tables import Tabular, aligned, as_text, optional
from phylojax.bayes._inference import diagnostics
from phylojax.bayes._inference.target import predict

FORMAT, VERSION = "phylojax posterior", 2
MOST_R_HAT = 1.01
LEAST_ESS = 200
MOST_DIVERGENT = 0.01
MOST_SPLIT_DEVIATION = 0.05
MOST_PARETO_K = 0.7
_MOST_SHOWN = 12  # numbers of one site


class Estimate(NamedTuple):
    """A summary of the posterior of one number, or of each number in an array.

    Attributes:
        mean: The mean of the draws.
        sd: The standard deviation of the draws.
        low: The lower end of the shortest interval that holds 95% of the draws.
        high: The upper end of that interval.
        ess: The bulk effective sample size. It is NaN for a constant, and after SVI.
        r_hat: The rank-normalised split R-hat. It is NaN for a constant, and after SVI.
    """

    mean: Any
    sd: Any
    low: Any
    high: Any
    ess: Any
    r_hat: Any


def estimate(draws: np.ndarray, is_chain: bool) -> Estimate:
    shape, each = draws.shape[2:], draws.reshape(*draws.shape[:2], -1).astype(float)
    flat = each.reshape(len(each) * each.shape[1], -1)
    checks = diagnostics.diagnose(each) if is_chain else np.full((2, flat.shape[1]), np.nan)
    shifts = flat - flat[:1]  # so that a constant is its own mean
    fields = flat[0] + shifts.mean(0), shifts.std(0), *diagnostics.shortest_interval(flat, 0.95)
    return Estimate(*(x.reshape(shape) if shape else x.item() for x in (*fields, *checks)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Posterior(Tabular):
    """The result of `nuts` or `svi`. `posterior["kappa"]` is the `Estimate` of that site.

    Attributes:
        method: `"nuts"`, `"svi"`, or if topologies were sampled, `"mcmc"` or `"vi"`.
        draws: For each sampled or deterministic site, an array whose first axes are chain and draw.
        statistics: Arrays by chain and draw of `log_prior` and `log_likelihood`, and after NUTS
            and MCMC, of `diverging`, `n_steps`, `acceptance_rate` and `energy`. After `vi`,
            `log_weights` has those of each draw's candidates.
    """

    method: str
    draws: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    _run: dict[str, Any]  # the sampler's settings and progress, as JSON
    _arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # the sampler's state
    _notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    _model: Callable[[], Any] | None = None  # with its arguments; it is not saved

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self.method, self.draws, self.statistics, self._run, self._arrays, self._notes
        return type(self), saved

    @property
    def notes(self) -> dict[str, Any]:
        """What `date` or `sample` saves with the draws, as JSON. It may change between versions."""
        return self._notes

    def with_model(self, model: Callable[[], Any], notes: dict[str, Any] | None = None) -> Self:
        """A copy with another model for `predict`, which a loaded run lacks.

        Args:
            model: A function without arguments that calls numpyro, and has the same latent sites.
            notes: The notes of the copy. By default they stay the same.
        """
        return dataclasses.replace(self, _model=model, _notes=notes or self._notes)

    def _check_draws(self) -> None:
        if not self.n_draws:
            raise InputError("This run stopped in its warm-up, and has no draws. Resume it.")

    @property
    def n_draws(self) -> int:
        """The number of draws in each chain. A checkpoint from the warm-up has none."""
        return self.statistics["log_prior"].shape[1] if self.statistics else 0

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """The draws of all chains along one axis, as numpyro's `Predictive` takes them."""
        return {name: np.concatenate(chains) for name, chains in self.draws.items()}

    @functools.cached_property
    def _estimates(self) -> dict[str, Estimate]:
        self._check_draws()
        return {name: estimate(self.draws[name], self.method != "svi") for name in self}

    def __getitem__(self, name: str) -> Estimate:
        if name in self._run.get("by_node", ()):
            raise InputError(f"Nodes differ among topologies, so {name!r} has only its draws.")
        if name not in self._estimates:
            raise InputError(f"There is no site {name!r}. {suggestion(name, self.draws)}")
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.draws if name not in self._run.get("by_node", ()))

    def _worst(self, field: str, sign: int) -> tuple[float, str]:
        extremes = [
            (float(np.nanmax(values)), name)
            for name, summary in self._estimates.items()
            if not np.isnan(values := sign * np.ravel(getattr(summary, field))).all()
        ]
        if "by_node" in self._run:  # it may have nothing else that every topology has
            sizes = self.draws[self._run["by_node"][1]]
            sums = {
                "the log-density": self.statistics["log_prior"] + self.statistics["log_likelihood"],
                "the tree's size": sizes.reshape(*sizes.shape[:2], -1).sum(axis=2),
            }
            checks = {name: getattr(estimate(x, is_chain=True), field) for name, x in sums.items()}
            extremes += [(sign * x, name) for name, x in checks.items() if not np.isnan(x)]
        value, name = max(extremes, key=lambda pair: pair[0], default=(math.nan, "every site"))
        return sign * value, name

    @property
    def min_ess(self) -> float:
        """The least effective sample size of any number. After SVI, NaN."""
        return self._worst("ess", -1)[0]

    @property
    def max_r_hat(self) -> float:
        """The greatest R-hat of any number. After SVI, NaN."""
        return self._worst("r_hat", 1)[0]

    @property
    def divergences(self) -> int:
        """The number of kept draws whose trajectory diverged."""
        return int(np.sum(self.statistics.get("diverging", 0)))

    @property
    def split_deviation(self) -> float:
        """The average standard deviation of split frequencies. NaN for one chain or topology."""
        return float(np.array(self._run.get("split_deviation"), float))

    @functools.cached_property
    def pareto_k(self) -> float:
        """After `vi`, the shape of the importance weights' tail, which should be under 0.7."""
        logs = self.statistics.get("log_weights")
        return math.nan if logs is None else diagnostics.pareto_k(logs)

    @property
    def problems(self) -> tuple[str, ...]:
        """Why the draws cannot be trusted, and what to do, in a sentence or two each."""
        if self.method == "svi":
            advice = "SVI has not converged: its means still move. Allow more steps, or use NUTS."
            return () if self._run["settled"] else (advice,)
        (r_hat, worst), (ess, least) = self._worst("r_hat", 1), self._worst("ess", -1)
        faults, problems = [], []
        if not r_hat < MOST_R_HAT:
            faults.append(f"R-hat is {r_hat:.3f} for {worst}, where under {MOST_R_HAT} is wanted")
        if not ess >= LEAST_ESS:
            faults.append(f"the ESS is only {ess:.0f} for {least}")
        if (deviation := self.split_deviation) > MOST_SPLIT_DEVIATION:
            faults.append(f"their split frequencies deviate by {deviation:.3f}")
        if faults:
            problems.append(f"The chains have not converged: {', and '.join(faults)}. Draw more.")
        if self.pareto_k > MOST_PARETO_K:
            problems.append(
                f"The importance weights are too uneven to trust: Pareto k is {self.pareto_k:.2f}, "
                f"where under {MOST_PARETO_K} is wanted. Train for longer, or use MCMC."
            )
        if (coverage := self._run.get("coverage")) and not coverage["is_enough"]:
            problems.append(
                f"The support holds only about {coverage['share']:.0%} of the posterior. Give it "
                "more trees or a longer pilot, or use MCMC."
            )
        if (share := np.mean(self.statistics.get("diverging", 0))) >= MOST_DIVERGENT:
            problems.append(
                f"{share:.1%} of the draws diverged, so the results may be biased. Raise the "
                "target acceptance rate, or narrow the priors."
            )
        return tuple(problems)

    @property
    def converged(self) -> bool:
        """Whether R-hat is under 1.01, the ESS at least 200, and there are no other `problems`."""
        return not self.problems

    def predict(self, replicates: int = 100, *, seed: int = 0) -> dict[str, Any]:
        """Draw the data anew from evenly spaced draws, for a posterior predictive check.

        Args:
            replicates: The number of data sets to draw.
            seed: The random seed. The same seed gives the same data.

        Returns:
            For each site with `obs`, a list of alignments, or else an array with a row for each
            replicate. In `date` and `sample` the sites are `"sequences"` and `"trait"`. Alignments
            have no gaps, and partitioned data come as a dict by partition.
        """
        count, seed = whole_number(replicates, "replicates", 1, 100_000), checked_seed(seed)
        if self._model is None:
            raise InputError(
                "A saved run does not hold its model. Repeat the call that made it, with its "
                "checkpoint or else this run as resume; after SVI, with neither."
            )
        return predict(self._model, self.samples, count, seed)

    def _numbers(self, sites: Iterable[str] | None) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """The label, site and index of each number."""
        labels = self._notes.get("labels", {})
        for name in (
            self._estimates if sites is None else [sites] if isinstance(sites, str) else sites
        ):
            for index in np.ndindex(np.shape(self[name].mean)):
                axes = (labels.get(f"{name}:{k}" if k else name) for k in range(len(index)))
                inside = ",".join(str(x[k] if x else k) for x, k in zip(axes, index, strict=True))
                yield f"{name}[{inside}]" if index else name, name, index

    def summary(self, sites: Iterable[str] | None = None) -> dict[str, Estimate]:
        """An estimate of each single number, such as `frequencies[0]`, of these sites or all."""
        return {
            label: Estimate(*(float(np.asarray(x)[index]) for x in self[name]))
            for label, name, index in self._numbers(sites)
        }

    def _columns(self) -> dict[str, Any]:
        rows = self.summary()
        columns = {name: [getattr(x, name) for x in rows.values()] for name in Estimate._fields}
        return {"parameter": list(rows), **columns}

    def write_log(
        self,
        destination: files.Destination,
        sites: Iterable[str] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write a table for Tracer, with these sites or all. The chains follow one another."""
        self._check_draws()
        prior, likelihood = self.statistics["log_prior"], self.statistics["log_likelihood"]
        columns = {"posterior": prior + likelihood, "prior": prior, "likelihood": likelihood}
        for label, name, index in self._numbers(sites):
            columns["_".join(label.split())] = self.draws[name][np.s_[:, :] + index]
        rows = np.stack([x.ravel() for x in columns.values()], axis=1).tolist()
        lines = [f"# phylojax {self.method}: {self._size}, without warm-up"]
        lines.append("\t".join(["state", *map(as_text, columns)]))
        lines += ["\t".join([str(k), *(f"{x:.12g}" for x in row)]) for k, row in enumerate(rows)]
        files.write("\n".join(lines) + "\n", destination, overwrite)

    def to_arviz(self, **groups: dict[str, Any]) -> Any:
        """The draws for ArviZ. More `groups`, such as `log_likelihood`, have a row per sample."""
        self._check_draws()
        arviz = optional("arviz", "ArviZ")
        shape = self.statistics["log_prior"].shape
        statistics = {name: x for name, x in self.statistics.items() if x.ndim == 2}
        statistics["lp"] = statistics.pop("log_prior") + statistics.pop("log_likelihood")
        data: dict[str, Any] = {"posterior": self.draws, "sample_stats": statistics}
        for group, arrays in groups.items():
            data[group] = {k: np.reshape(x, (*shape, *np.shape(x)[1:])) for k, x in arrays.items()}
        labels = {
            name: items
            for name, items in self._notes.get("labels", {}).items()
            if name in self.draws and self.draws[name].ndim == 3
        }
        axes = {
            "coords": {f"{name}_dim_0": items for name, items in labels.items()},
            "dims": {name: [f"{name}_dim_0"] for name in labels},
        }
        if arviz.__version__[:2] == "0.":
            return arviz.from_dict(**data, **axes)
        return arviz.from_dict(data, **axes)

    def save(self, destination: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole result, with the sampler's state, to one file."""
        header = {"format": FORMAT, "version": VERSION, "method": self.method}
        header |= {"run": self._run, "notes": self._notes}
        arrays = {"draws": self.draws, "statistics": self.statistics, "sampler": self._arrays}
        archive.write_arrays(header, arrays, destination, overwrite)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Posterior":
        """Read a saved result, or a checkpoint."""

        def decode(header: archive.Header, arrays: archive.Arrays) -> "Posterior":
            archive.check_format(header, FORMAT, VERSION)
            if header["version"] == 1:
                _migrate_version_1(header, arrays)
            head = header["method"], arrays["draws"], arrays["statistics"]
            return cls(*head, header["run"], arrays["sampler"], header["notes"])

        return archive.read_arrays(source, decode, "run saved by phylojax")

    @property
    def _size(self) -> str:
        chains = f"{self._run['chains']} x " if self.method != "svi" else ""
        return f"{chains}{self.n_draws} draws"

    def _table(self, sites: Iterable[str]) -> str:
        rows = [("", "mean", "sd", "95% low", "95% high", "ESS", "R-hat")]
        for label, row in self.summary(sites).items():
            checks = ("", "") if np.isnan(row.ess) else (f"{row.ess:.0f}", f"{row.r_hat:.3f}")
            mean, low, high = (_rounded(x, row.sd) for x in (row.mean, row.low, row.high))
            rows.append((label, mean, f"{row.sd:.2g}", low, high, *checks))
        lines = aligned([row[:5] if self.method == "svi" else row for row in rows])
        verdict = f"SVI: {self._size} from an approximation, whose intervals may be too narrow."
        if self.method != "svi":
            is_weighted = self.method == "vi"
            last = (
                f"Pareto k {self.pareto_k:.2f}"
                if is_weighted
                else f"{self.divergences} divergences"
            )
            verdict = (
                f"{self.method.upper()}: {self._size}, least ESS {self.min_ess:.0f}, greatest "
                f"R-hat {self.max_r_hat:.3f}, {last}."
            )
        return "\n".join([*lines, "", verdict, *self.problems])

    def __str__(self) -> str:
        if not self.n_draws:
            return repr(self)
        return self._table(name for name in self if self.draws[name][0, 0].size <= _MOST_SHOWN)

    def __repr__(self) -> str:
        return f"Posterior({self.method}, {self._size}, sites={list(self.draws)})"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AbstractResult(Tabular):
    """The base of the results of `date` and `sample`, which are views of a posterior."""

    posterior: Posterior

    @property
    def converged(self) -> bool:
        """Whether the convergence checks pass. If not, `posterior.problems` says why."""
        return self.posterior.converged

    def predict(self, replicates: int = 100, *, seed: int = 0) -> dict[str, Any]:
        """Draw so many `replicates` of the data from the posterior, by site name."""
        return self.posterior.predict(replicates, seed=seed)

    def save(self, destination: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole result to one file, which also serves as a checkpoint."""
        self.posterior.save(destination, overwrite=overwrite)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Read a saved result, or a checkpoint."""
        return cls(Posterior.load(source))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def _rounded(value: float, sd: float) -> str:
    """A value with enough digits to show its uncertainty, which in a year is relatively small."""
    more = math.log10(abs(value) / sd) if 0 < sd < abs(value) < math.inf else 4 * (sd == 0)
    return f"{value:.{min(3 + round(more), 9)}g}"


# Version 1 named the arrays of a topology sampler by their place in numpyro's state of HMC.
_NAMES_OF_VERSION_1 = {
    r"\.(z|values)\['(.*)'\]": r"\1.\2",
    r"\.(\w+)": r"\1",
    r"\.hmc_state\.rng_key": "trajectory_keys",
    r"\.hmc_state\.accept_prob": "trajectories.acceptance_rate",
    r"\.hmc_state\.num_steps": "trajectories.n_steps",
    r"\.hmc_state\.(diverging|energy)": r"trajectories.\1",
    r"\.hmc_state\.i": "tuning.draws",
    r".*\.step_size": "tuning.step_size",
    r".*\.ss_state\[1\]": "tuning.mean_log_step_size",
    r".*\.ss_state\[2\]": "tuning.mean_error",
    r".*\.ss_state\[4\]": "tuning.prior_log_step_size",
    r".*\.inverse_mass_matrix\[\('(\w+)',\)\]": r"tuning.covariances.\1",
    r".*\.mm_state\[\('(\w+)',\)\]\[0\]": r"tuning.means.\1",
    r".*\.mm_state\[\('(\w+)',\)\]\[1\]": r"tuning.squares.\1",
}


def _migrate_version_1(header: archive.Header, arrays: archive.Arrays) -> None:
    for key in {"tree", "fitted"} & set(header["notes"]):  # date's trees had their own codec
        old = header["notes"][key]
        tree = Tree(old["names"], old["parents"], old["lengths"], rooted=True)
        labels = enumerate(old["labels"], len(tree.names))
        notes = Notes(nodes=tuple((node, Note(label)) for node, label in labels if label))
        tree = with_notes(tree, notes).with_marks(old["marks"])
        header["notes"][key] = archive.encode_tree(tree)
    if header["method"] == "mcmc":
        arrays["sampler"] = {
            match.expand(new_name): array
            for name, array in arrays["sampler"].items()
            for pattern, new_name in _NAMES_OF_VERSION_1.items()
            if (match := re.fullmatch(pattern, name))
        }
        header["run"]["done"] = int(arrays["sampler"]["tuning.draws"][0, 0])
        if statistics := arrays["statistics"]:  # early files lack the energies
            statistics.setdefault("energy", np.nan * statistics["log_prior"])
