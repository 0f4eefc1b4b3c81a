"""Independent jobs, shared between this process and workers on its other cores.

A search spends much of its time in Python, so threads would wait for each other. This process
works too, and a worker gets jobs only once it has started, so short work never waits for one.
Classes travel by name, since cloudpickle's copy of an equinox module loses its leaves.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from phylojax._util import hardware, threads
from phylojax._util.errors import warn

_DELAY = 0.5  # seconds of work, before workers are started
IDLE_BYTES = 2**29  # of a process that has compiled a search

Job = Callable[[], Any]
Outcome = tuple[Any, list[tuple[str, type[Warning]]]]  # a result, and its warnings


class JobSize(NamedTuple):
    """What the largest job needs, and how many threads it can keep busy by itself."""

    memory: float
    threads: int = 1


def outcome_of(job: Job) -> Outcome:
    with warnings.catch_warnings(record=True) as caught:
        return job(), [(str(x.message), x.category) for x in caught]


def result_of(outcome: Outcome) -> Any:
    for message, category in outcome[1]:
        warn(message, category)
    return outcome[0]


class _Worker:
    """Another Python process, which ends with this one."""

    def __init__(self, cores: int) -> None:
        variables = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
        variables |= {"PJRT_NPROC": str(cores), "OMP_NUM_THREADS": "1"}
        if cache := jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
            variables["JAX_COMPILATION_CACHE_DIR"] = cache
        program = f"from {__name__} import serve; serve({cores}, {os.getpid()})"
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
        )

    def do(self, job: Job) -> Outcome:
        pickle.dump(job, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def stop(self) -> None:
        with contextlib.suppress(OSError), self.process:
            self.process.kill()


def serve(cores: int, parent: int) -> None:
    """The whole life of a worker."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with threads.limited(cores):
        while True:
            pickle.dump(outcome_of(pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


class Pool:
    """As many processes as there are cores, jobs, and memory for."""

    def __init__(self, jobs: int, each: JobSize) -> None:
        room = hardware.memory() / 2 / (each.memory + IDLE_BYTES)
        size = max(1, int(min(threads.allowed() // each.threads, jobs, room)))
        self._size = size if hardware.platform() == "cpu" else 1
        self._cores = threads.allowed() // self._size
        self._waiting = deque[tuple[int, Job]]()
        self._finished = queue.SimpleQueue[tuple[int, Outcome | None]]()
        self._workers, self._has_work, self._is_closed = (
            list[_Worker](),
            threading.Condition(),
            False,
        )

    def __enter__(self) -> "Pool":
        for _ in range(self._size - 1):
            threading.Thread(target=self._feed, daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        with self._has_work:
            self._is_closed = True
            self._has_work.notify_all()
        for worker in self._workers:
            worker.stop()

    def each(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        """The number and the result of each job, as they finish.

        One that fails in a worker is done again here, where its error has a proper traceback.
        """
        with self._has_work:
            self._waiting.extend(enumerate(jobs))
            self._has_work.notify_all()
        for _ in jobs:
            with self._has_work:
                own = self._finished.empty() and self._waiting and self._waiting.popleft()
            number, outcome = (own[0], None) if own else self._finished.get()
            with threads.limited(self._cores):
                result = jobs[number]() if outcome is None else result_of(outcome)
            yield number, result

    def _feed(self) -> None:
        """Start a worker, and hand it jobs until one fails or the pool closes."""
        number = None
        try:
            time.sleep(_DELAY)
            with self._has_work:
                if not self._wait_for_work():
                    return
                self._workers.append(worker := _Worker(self._cores))
            worker.do(hardware.platform)
            while True:
                with self._has_work:
                    if not self._wait_for_work():
                        return
                    number, job = self._waiting.popleft()
                self._finished.put((number, worker.do(job)))
        except Exception:  # the job may not pickle, or the worker may have been killed
            if number is not None:
                self._finished.put((number, None))

    def _wait_for_work(self) -> bool:
        self._has_work.wait_for(lambda: self._waiting or self._is_closed)
        return not self._is_closed
