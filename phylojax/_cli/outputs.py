"""The files that a command writes. They are checked before the work, and written when ready."""

import argparse
import contextlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from phylojax._cli import signals
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Part
from phylojax._io import checkpoints
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, warn

Writer = Callable[..., None]  # it takes a path and `overwrite`

_FILE_FLAGS = "output", "save", "bootstrap_trees", "output_alignment", "output_genes", "plot"
PAPER_FLAGS = "ancestral", "site_rates", "output_ranking", "output_partitions", "report"
MODEL_FLAGS = "output_site_frequencies", "output_matrix", "output_profiles"
_NO_INPUTS = "command", "record", "checkpoint", *_FILE_FLAGS, *MODEL_FLAGS, *PAPER_FLAGS
_HOW = "checkpoint_every", "reference", "engine", "threads", "distributed"
_NO_EFFECT = *_NO_INPUTS, *_HOW, "resume", "overwrite", "quiet", "json"


class Outputs:
    """The files of a run, by the name of their flag or by their ending.

    Args:
        options: The command line.
        paths: All the files. There is a `"checkpoint"` unless all are pipes or devices.
        records: The files that `--resume` goes on from.
        cleared: The files that `--overwrite` clears at the start, so that the previous run cannot
            be resumed in place of this one. The others stay until the first result is written.
    """

    def __init__(
        self,
        options: argparse.Namespace,
        paths: dict[str, Path],
        records: Sequence[str],
        cleared: Sequence[str],
    ) -> None:
        self.paths, self._options = paths, options
        self._records = [paths[name] for name in records]
        self._results = [path for path in paths.values() if path not in self._records]
        self._cleared = [paths[name] for name in cleared if options.overwrite]
        self._aside: dict[Path, Path] = {}
        self._written: set[str] = set()
        self._early: dict[str, Writer] = {}
        self._is_resumed = options.resume and any(path.exists() for path in self._records)
        self._may_replace = options.overwrite or self._is_resumed
        self._tasks: checkpoints.TaskTree | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator["Outputs"]:
        """Check the files, and keep a checkpoint of the run inside."""
        self._check()
        if "checkpoint" not in self.paths:
            yield self
            return
        for path in self.paths.values():
            files.remove_temporaries(path)
        with (
            self._setting_aside_the_previous_run(),
            self._keeping_a_checkpoint(),
            _refusing_to_read(self._results),
        ):
            yield self

    def _check(self) -> None:
        options = self._options
        if options.resume and (options.overwrite or not self._records):
            raise InputError("--resume needs the --output of a run, and no --overwrite.")
        for path in self.paths.values():
            files.check_destination(path, overwrite=True)
        for source in _inputs(options):
            _check_distinct(source, self.paths.values())
        for first, second in itertools.combinations(self.paths.values(), 2):
            if _is_same_file(first, second):
                raise InputError(f"The outputs {first} and {second} name the same file.")
        if not self._may_replace:
            self._check_that_none_exists()
        if options.resume and not self._is_resumed:
            warn(f"There is no {self._records[0]} to go on from, so the run starts anew.")

    def _check_that_none_exists(self) -> None:
        """A checkpoint that the user did not name is no obstacle."""
        is_named = getattr(self._options, "checkpoint", None) is not None
        for name, path in self.paths.items():
            if path.exists() and (is_named or not name.endswith("checkpoint")):
                advice = "Choose another name, or replace it with --overwrite."
                if any(record.exists() for record in self._records):
                    advice = "Go on with --resume, or start anew with --overwrite."
                raise InputError(f"{path}: The file exists. {advice}")

    @contextlib.contextmanager
    def _setting_aside_the_previous_run(self) -> Iterator[None]:
        """Hide the previous run's files. They come back if this run is refused for bad input."""
        targets = [path.resolve() for path in self._cleared if not _is_stream(path)]
        for target in filter(Path.exists, targets):
            self._aside[target] = target.rename(files.temporary_beside(target))
        try:
            yield
        except InputError:
            if not self._has_results():
                for target in targets:
                    target.unlink(missing_ok=True)
                while self._aside:
                    target, hidden = self._aside.popitem()
                    hidden.rename(target)
            raise
        finally:
            self._discard_the_previous_run()

    def _has_results(self) -> bool:
        return bool(self._written) or (".npz" in self.paths and self.paths[".npz"].exists())

    def _discard_the_previous_run(self) -> None:
        while self._aside:
            self._aside.popitem()[1].unlink(missing_ok=True)

    @contextlib.contextmanager
    def _keeping_a_checkpoint(self) -> Iterator[None]:
        """A run that was stopped goes on even without --resume, as when a cluster requeues it."""
        path, interval = self.paths["checkpoint"], _interval(self._options)
        tasks = checkpoints.TaskTree(path, overwrite=False, interval=interval)
        if tasks.has_ended and not self._options.resume:
            tasks = checkpoints.TaskTree(path, overwrite=True, interval=interval)
        self._tasks, had_ended, tasks.has_ended = tasks, tasks.has_ended, False
        with tasks.opened():
            with checkpoints.task("command") as task:
                task.check(lambda: self._options.command)
            self._claim_files()
            if self._options.overwrite and any(x.is_file() for x in self.paths.values()):
                tasks.save()  # this lets --resume replace the files, however early this run stops
            try:
                yield
            except KeyboardInterrupt:
                raise KeyboardInterrupt("To go on, repeat the command with --resume.") from None
            except InputError:
                tasks.has_ended = had_ended
                if tasks.checkpoint.is_new and not self._written:
                    tasks.discard()  # or it would block the corrected command
                raise
            tasks.has_ended = tasks.has_changed = True

    def _claim_files(self) -> None:
        """Record the run's files, so that resuming it replaces no others."""
        folder = self.paths["checkpoint"].resolve().parent
        by_name = {os.path.relpath(path.resolve(), folder): path for path in self._results}
        with checkpoints.task("files") as task:
            claimed = task.restore(set)
            if self._is_resumed and not self._records[0].exists() and ".npz" not in self.paths:
                claimed = set()  # only a bootstrap's checkpoint is left, which names no files
            for name, path in by_name.items():
                if claimed is not None and name not in claimed and path.is_file():
                    raise InputError(
                        f"{path}: The file exists, and is no output of the run that is resumed. "
                        "Choose another name, or remove it."
                    )
            task.record(lambda: sorted({*(claimed or ()), *by_name}))

    def write(self, writers: Mapping[str, Writer], stage: float = math.inf) -> None:
        """Write those of these results that were asked for. A signal waits until that is done.

        A result that will be written again has a `stage`, which rises as it improves. A resumed
        run passes through the stages again, and must not put an earlier in place of a later one.
        """
        wanted = {
            name: write
            for name, write in (self._early | dict(writers)).items()
            if name in self.paths
        }
        if stage < math.inf:
            wanted = {name: x for name, x in wanted.items() if not _is_stream(self.paths[name])}
        with signals.deferred(), checkpoints.task("products") as task:
            reached = task.restore(float)
            if reached is not None and stage < reached:
                return
            if self._tasks and not self._tasks.checkpoint.path.exists():
                self._tasks.save()  # or the results would block --resume
            self._write_each(wanted)
            if reached is None and self._may_replace:
                self._remove_all_but(wanted)
            task.record(lambda: str(stage))
            checkpoints.save()

    def write_early(self, writers: Mapping[str, Writer]) -> None:
        """Write a result that is final before the main work, now and with all later ones."""
        self._early |= writers
        if writers.keys() & self.paths:
            self.write({}, stage=0)

    def _remove_all_but(self, wanted: Mapping[str, Writer]) -> None:
        """Delete the previous run's results, which would seem to belong to this one."""
        self._discard_the_previous_run()
        for name, path in self.paths.items():
            if name not in wanted and path not in self._records and path.is_file():
                path.resolve().unlink()

    def _write_each(self, writers: Mapping[str, Writer]) -> None:
        """Write each file, even if an earlier one fails."""
        errors = []
        for name, write in writers.items():
            try:
                write(self.paths[name], overwrite=self._may_replace or name in self._written)
                self._written.add(name)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def paths_by_flags(options: argparse.Namespace) -> dict[str, Path]:
    """The files that flags name. Without `--checkpoint`, the checkpoint is beside the first."""
    flags = "checkpoint", *_FILE_FLAGS, *MODEL_FLAGS, *PAPER_FLAGS
    given = {name: getattr(options, name, None) for name in flags}
    paths = {name: files.check_destination(x, True) for name, x in given.items() if x is not None}
    regular = [x.resolve() if x.is_symlink() else x for x in paths.values() if not _is_stream(x)]
    if regular:
        paths.setdefault("checkpoint", Path(f"{regular[0]}.checkpoint"))
    if regular and options.command == "search":
        paths["bootstrap_checkpoint"] = Path(f"{paths['checkpoint']}.bootstrap")
    if "ancestral" in paths:
        paths["ancestral_tree"] = Path(f"{paths['ancestral']}.nwk")
    return paths


def named_by_flags(options: argparse.Namespace) -> contextlib.AbstractContextManager[Outputs]:
    paths = paths_by_flags(options)
    records = [name for name in paths if name.endswith("checkpoint")]
    return Outputs(options, paths, records, cleared=records).opened()


def named_by_prefix(
    options: argparse.Namespace, endings: Sequence[str]
) -> contextlib.AbstractContextManager[Outputs]:
    """The files of a sampler: the chains go to `.npz`, the initial search to `.checkpoint`."""
    if options.output is None:
        return Outputs(options, {}, records=(), cleared=()).opened()
    if not options.output or options.output.endswith("/"):
        raise InputError("--output is the start of the files' names, such as results/flu.")
    paths = {ending: Path(options.output + ending) for ending in endings}
    paths["checkpoint"] = Path(f"{options.output}.checkpoint")
    return Outputs(options, paths, ["checkpoint", ".npz"], cleared=list(paths)).opened()


def check_same_run(
    options: argparse.Namespace,
    alignment: Alignment,
    tree: Tree | None,
    partitions: Mapping[str, Part] | None,
) -> None:
    """Refuse another run's checkpoint, for a command with no search or sampler that does so."""

    def fingerprint() -> str:
        contents = {"alignment": alignment.to_dict(), "tree": tree and tree.newick()}
        parts = [(x.sites.tolist(), x.model) for x in (partitions or {}).values()]
        return checkpoints.digest(settings_of(options) | contents, parts)

    with checkpoints.task("options") as task:
        task.check(fingerprint)


def settings_of(options: argparse.Namespace) -> dict[str, Any]:
    """The flags on which the result depends."""
    return {name: x for name, x in vars(options).items() if name not in _NO_EFFECT}


def show(*lines: Any) -> None:
    """Print a result on standard output."""
    try:
        print(*lines, sep="\n", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit tries again
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def _inputs(options: argparse.Namespace) -> list[Path]:
    """The existing files that any flag or argument names, apart from the outputs."""
    values = [value for name, value in vars(options).items() if name not in _NO_INPUTS]
    words = [x for value in values for x in (value if isinstance(value, list) else [value])]
    return [Path(word) for word in words if isinstance(word, str) and os.path.isfile(word)]


def _check_distinct(source: Path, outputs: Iterable[Path]) -> None:
    for path in outputs:
        if _is_same_file(source, path):
            raise InputError(
                f"{source} is an input, and no output may replace it. {path} exists and is that "
                "file, so choose another name."
            )


@contextlib.contextmanager
def _refusing_to_read(results: Sequence[Path]) -> Iterator[None]:
    """Guard the inputs that have no flag, such as a matrix file that a model string names."""
    token = files.check_source.set(lambda source: _check_distinct(source, results))
    try:
        yield
    finally:
        files.check_source.reset(token)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _is_same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, by any link, and even if it does not exist yet."""
    if first.exists() and second.exists():
        return first.is_file() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _interval(options: argparse.Namespace) -> float:
    seconds = options.checkpoint_every
    if seconds is not None and not 0 <= seconds < math.inf:
        raise InputError(f"--checkpoint-every must be a number of seconds from 0, not {seconds}.")
    return checkpoints.INTERVAL if seconds is None else seconds
