"""The files from which stopped runs go on.

A `Checkpoint` decides when a run is saved. Samplers save their posterior to it. Searches,
bootstraps and fits save a `TaskTree` as JSON: a search has hill climbs and fits, and a model
selection has fits. Each task records its progress in the task tree that is open, if there is one.
A resumed run makes the same calls in the same order, and each task takes up its record, so one
that had finished ends at once.
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from phylojax._io import archive
from phylojax._util import cluster, distributed, files, workers
from phylojax._util.errors import InputError, warn

FORMAT, VERSION = "phylojax search", 2
INTERVAL = 10.0  # seconds between saves
_KIND = "checkpoint of phylojax"

T = TypeVar("T")
FileName = archive.FileName


class OtherRunError(InputError):
    """The checkpoint belongs to another run."""


class Checkpoint:
    """A file that a run is saved to every `interval` seconds, or less often if saving is slow.

    It replaces only a file for which `is_checkpoint` holds, so a slip in its name costs no data.
    """

    def __init__(
        self,
        path: FileName,
        is_checkpoint: Callable[[Path], bool],
        overwrite: bool,
        interval: float = INTERVAL,
    ) -> None:
        self.path = path = files.check_destination(path, True)
        self.is_new = overwrite or not path.exists()
        if self.is_new and path.is_file() and path.stat().st_size and not is_checkpoint(path):
            raise InputError(
                f"{path}: The file exists and is no {_KIND}, so none replaces it. "
                "Choose another name."
            )
        self._interval, self._due = interval, time.monotonic() + interval

    def is_due(self, is_sharded: bool = False) -> bool:
        """Whether it is time to save. All processes of a sharded run get the same answer."""
        return bool(distributed.agreed(time.monotonic() >= self._due, is_sharded))

    @contextlib.contextmanager
    def saving(self) -> Iterator[Path]:
        """Give the path to write to, and set the time of the next save."""
        started = time.monotonic()
        yield self.path
        self._due = started + max(self._interval, 10 * (time.monotonic() - started))


class Task:
    """A resumable step of a run: its last saved progress, and the subtasks begun since then."""

    def __init__(self, tree: "TaskTree | None", stored: dict[str, Any]) -> None:
        self.tree, self._fingerprint = tree, stored.get("fingerprint")
        self._progress: Callable[[], Any] = lambda: stored.get("progress")
        self._tasks = {key: Task(tree, x) for key, x in stored.get("tasks", {}).items()}
        self._begun = 0

    def check(self, fingerprint: Callable[[], str]) -> None:
        """Refuse a record that was made with other data or settings."""
        if self.tree is None:
            return
        current = fingerprint()
        if self._fingerprint not in (None, current):
            raise OtherRunError(
                f"{self.tree.checkpoint.path}: It is of a run with other data, or another model, "
                "start, effort or seed, so this one cannot continue it. Go on with those, or start "
                "anew with overwrite=True (--overwrite in a shell)."
            )
        self._fingerprint = current

    def restore(self, decode: Callable[[Any], T]) -> T | None:
        """The task's last record, if it has one."""
        if self.tree is None or (stored := self._progress()) is None:
            return None
        with archive.explaining_damage(self.tree.checkpoint.path, _KIND):
            return decode(stored)

    def record(self, encode: Callable[[], Any]) -> None:
        """Record progress. `encode` gives it as JSON, and is called only when the file is saved."""
        if self.tree is not None:
            self._progress, self._tasks, self._begun = encode, {}, 0
            self.tree.has_changed = True
            if self.tree.checkpoint.is_due():
                self.tree.save()

    def map(self, function: Callable[[T], Any], items: Iterable[T]) -> Iterator[Any]:
        """Apply a function to each item, and record the results as JSON: tuples become lists."""
        results: list[Any] = self.restore(list) or []
        for number, item in enumerate(items):
            if number == len(results):
                results.append(function(item))
                self.record(results.copy)
            yield results[number]

    def run_all(
        self, jobs: Sequence[workers.Job], size: workers.JobSize, report: Callable[[int], Any]
    ) -> list[Any]:
        """Like `map`, for independent jobs on all the cores. It reports how many have finished."""
        results: dict[str, Any] = self.restore(dict) or {}
        pending = [k for k in range(len(jobs)) if str(k) not in results]

        def take(number: int, result: Any) -> None:
            results[str(pending[number])] = result
            self.record(results.copy)
            report(len(results))

        cluster.run_all([jobs[k] for k in pending], take, size)
        return [results[str(k)] for k in range(len(jobs))]

    def subtask(self, name: str, log_likelihood: float | None) -> "Task":
        if log_likelihood is not None:
            self._begun += 1
            name = f"{self._begun} {name} {log_likelihood:.9g}"
        subtask = self._tasks.setdefault(name, Task(self.tree, {}))
        subtask._begun = 0
        return subtask

    def encode(self) -> dict[str, Any]:
        tasks = {key: task.encode() for key, task in self._tasks.items()}
        return {"fingerprint": self._fingerprint, "progress": self._progress(), "tasks": tasks}


class TaskTree:
    """The tasks of a run. If their checkpoint exists they go on from it, unless `overwrite` is set.

    `has_ended` tells the command line that the run ended by itself, and was not stopped.
    """

    def __init__(self, path: FileName, overwrite: bool, interval: float = INTERVAL) -> None:
        self.checkpoint = Checkpoint(path, _is_task_tree, overwrite, interval)
        self.has_changed = self.has_ended = self._is_saved = False
        self._root = Task(self, {})
        if not self.checkpoint.is_new:
            archive.read(self.checkpoint.path, self._load, _KIND)

    def _load(self, stored: dict[str, Any]) -> None:
        archive.check_format(stored, FORMAT, VERSION)
        if stored["version"] == 1:  # it held one task, with the progress at the top level
            only = {"fingerprint": stored["fingerprint"], "progress": stored}
            name = "bootstrap" if "trees" in stored else "search"
            stored = {"has_ended": False, "tasks": {name: only}}
        self.has_ended, self._root = bool(stored["has_ended"]), Task(self, stored)

    def save(self) -> None:
        """Save the tasks. A failure, as on a full disk, only warns: the result can be printed."""
        stored = {"format": FORMAT, "version": VERSION, "has_ended": self.has_ended}
        with self.checkpoint.saving() as path:
            try:
                archive.write(stored | {"tasks": self._root.encode()["tasks"]}, path, True)
                self.has_changed, self._is_saved = False, True
            except InputError as error:
                warn(f"The checkpoint is not up to date. {error}", RuntimeWarning)

    def discard(self) -> None:
        """Delete what this run has saved, and drop what it has not saved yet."""
        self.has_changed = False
        if self._is_saved and self.checkpoint.path.is_file():
            self.checkpoint.path.resolve().unlink()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Record the tasks that run inside, and save them however they end."""
        try:
            with _inside(self._root):
                yield
        except OtherRunError:
            self.has_changed = False
            raise
        finally:
            if self.has_changed:
                self.save()


_current: ContextVar[Task | None] = ContextVar("task", default=None)


@contextlib.contextmanager
def _inside(task: Task) -> Iterator[Task]:
    token = _current.set(task)
    try:
        yield task
    finally:
        _current.reset(token)


def opened(path: FileName | None, overwrite: bool) -> contextlib.AbstractContextManager[None]:
    """Open the task tree in a file. Without a path, the caller's stays open."""
    return contextlib.nullcontext() if path is None else TaskTree(path, overwrite).opened()


def task(name: str, log_likelihood: float | None = None) -> contextlib.AbstractContextManager[Task]:
    """Begin a task. Those of one name are told apart by their order and first log-likelihood."""
    parent = _current.get()
    if parent is None:
        return contextlib.nullcontext(Task(None, {}))
    return _inside(parent.subtask(name, log_likelihood))


def suspended() -> contextlib.AbstractContextManager[Task]:
    """No task inside is recorded, for steps that must be repeated whole."""
    return _inside(Task(None, {}))


def save() -> None:
    """Save the task tree that is open, if any, whether or not that is due."""
    if (current := _current.get()) and current.tree and current.tree.has_changed:
        current.tree.save()


def digest(*values: Any) -> str:
    """A fingerprint of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _is_task_tree(path: Path) -> bool:
    with contextlib.suppress(InputError), files.opened(path) as content:
        return f'"{FORMAT}"' in content.head()[:100]
    return False
