"""The file from which searches, bootstraps and fits go on: one JSON object.

A run is a tree of tasks: a search has climbs and fits, and a choice of model has fits. Each task
records its progress in the checkpoint that is open, if there is one. A resumed run makes the same
calls in the same order, and each task takes up its record, so one that had finished ends at once.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from phylojax._io import archive
from phylojax._util import files
from phylojax._util.errors import InputError, warn

FORMAT, VERSION = "phylojax search", 2
INTERVAL = 10.0  # seconds between saves
_KIND = "checkpoint of phylojax"

T = TypeVar("T")
FileName = str | os.PathLike[str]


class OtherRunError(InputError):
    """The checkpoint is not that of this run."""


class Schedule:
    """When to save. A run that takes long to save is saved less often."""

    def __init__(self, interval: float) -> None:
        self._interval, self._due = interval, time.monotonic() + interval

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._due = started + max(self._interval, 10 * (time.monotonic() - started))


class Task:
    """A piece of work: its last record, and the tasks that it has begun since."""

    def __init__(self, file: "Checkpoint | None", stored: dict[str, Any]) -> None:
        self._file, self._fingerprint = file, stored.get("fingerprint")
        self._progress: Callable[[], Any] = lambda: stored.get("progress")
        self._tasks = {key: Task(file, x) for key, x in stored.get("tasks", {}).items()}
        self._begun = 0

    def check(self, fingerprint: Callable[[], str]) -> None:
        """Refuse a record that was made with other data or settings."""
        if self._file is None:
            return
        own = fingerprint()
        if self._fingerprint not in (None, own):
            raise OtherRunError(
                f"{self._file.path}: It is of a run with other data, or another model, start, "
                "effort or seed, so this one cannot continue it. Go on with those, or start anew "
                "with overwrite=True (--overwrite in a shell)."
            )
        self._fingerprint = own

    def restore(self, decode: Callable[[Any], T]) -> T | None:
        """Its last record, if it has one."""
        if self._file is None or (stored := self._progress()) is None:
            return None
        with archive.explaining_damage(self._file.path, _KIND):
            return decode(stored)

    def record(self, encode: Callable[[], Any]) -> None:
        """`encode` gives the progress as JSON. It is called only when the file is saved."""
        if self._file is not None:
            self._progress, self._tasks, self._begun = encode, {}, 0
            self._file.has_changed = True
            if self._file.schedule.is_due:
                self._file.save()

    def map(self, function: Callable[[T], Any], items: Iterable[T]) -> Iterator[Any]:
        """Each result is recorded, so it must be fit for JSON, and its tuples may become lists."""
        results: list[Any] = self.restore(list) or []
        for number, item in enumerate(items):
            if number == len(results):
                results.append(function(item))
                self.record(results.copy)
            yield results[number]

    def subtask(self, name: str, log_likelihood: float | None) -> "Task":
        if log_likelihood is not None:
            self._begun += 1
            name = f"{self._begun} {name} {log_likelihood:.9g}"
        found = self._tasks.setdefault(name, Task(self._file, {}))
        found._begun = 0
        return found

    def encode(self) -> dict[str, Any]:
        tasks = {key: task.encode() for key, task in self._tasks.items()}
        return {"fingerprint": self._fingerprint, "progress": self._progress(), "tasks": tasks}


class Checkpoint:
    """If the file exists the run goes on from it, unless it is to `overwrite` it.

    `has_ended` is for the command line: the run ended by itself, and was not stopped.
    """

    def __init__(self, path: FileName, overwrite: bool, interval: float = INTERVAL) -> None:
        self.path, self.schedule = files.check_destination(path, True), Schedule(interval)
        self.has_changed = self.has_ended = self._is_saved = False
        self._root = Task(self, {})
        self.is_new = overwrite or not self.path.exists()
        if self.is_new:
            check_replaceable(self.path, _is_checkpoint)
        else:
            archive.read(self.path, self._load, _KIND)

    def _load(self, stored: dict[str, Any]) -> None:
        archive.check_format(stored, FORMAT, VERSION)
        if stored["version"] == 1:  # it held one task, with the progress at the top level
            only = {"fingerprint": stored["fingerprint"], "progress": stored}
            name = "bootstrap" if "trees" in stored else "search"
            stored = {"has_ended": False, "tasks": {name: only}}
        self.has_ended, self._root = bool(stored["has_ended"]), Task(self, stored)

    def save(self) -> None:
        """If it cannot, as on a full disk, the run goes on: its result may yet be printed."""
        stored = {"format": FORMAT, "version": VERSION, "has_ended": self.has_ended}
        with self.schedule.saving():
            try:
                archive.write(stored | {"tasks": self._root.encode()["tasks"]}, self.path, True)
                self.has_changed, self._is_saved = False, True
            except InputError as error:
                warn(f"The checkpoint is not up to date. {error}", RuntimeWarning)

    def discard(self) -> None:
        """What this run has saved, or would save."""
        self.has_changed = False
        if self._is_saved and self.path.is_file():
            self.path.resolve().unlink()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Tasks inside are recorded here. However they end, it is saved."""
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
    """Without a path, the checkpoint of the caller stays open."""
    return contextlib.nullcontext() if path is None else Checkpoint(path, overwrite).opened()


def task(name: str, log_likelihood: float | None = None) -> contextlib.AbstractContextManager[Task]:
    """Tasks of one name are told apart by their order, and the log-likelihood at their start."""
    parent = _current.get()
    if parent is None:
        return contextlib.nullcontext(Task(None, {}))
    return _inside(parent.subtask(name, log_likelihood))


def save() -> None:
    """The checkpoint that is open, if any, whether or not it is due."""
    if (current := _current.get()) and current._file and current._file.has_changed:
        current._file.save()


def digest(*values: Any) -> str:
    """A fingerprint of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def check_replaceable(path: Path, is_checkpoint: Callable[[Path], bool]) -> None:
    """A checkpoint replaces only another, so that a slip in its name cannot cost any data."""
    if path.is_file() and path.stat().st_size and not is_checkpoint(path):
        raise InputError(
            f"{path}: The file exists and is no {_KIND}, so none replaces it. Choose another name."
        )


def _is_checkpoint(path: Path) -> bool:
    with contextlib.suppress(InputError), files.opened(path) as content:
        return f'"{FORMAT}"' in content.head()[:100]
    return False
