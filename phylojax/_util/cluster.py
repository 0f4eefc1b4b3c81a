"""Independent jobs, shared among the machines of `jax.distributed` and the cores of each.

The first process leads: it alone runs the analysis and writes files. The others wait for its jobs.
"""

import functools
import pickle
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from phylojax._util import threads, workers
from phylojax._util.errors import InputError

_JOBS_PER_CORE = 4  # between two exchanges of results

T = TypeVar("T")
Take = Callable[[int, Any], None]

_is_leading: ContextVar[bool] = ContextVar("is_leading", default=False)


class _Work(NamedTuple):
    jobs: Sequence[workers.Job]
    size: workers.JobSize


def run_all(jobs: Sequence[workers.Job], take: Take, size: workers.JobSize) -> None:
    """Do the jobs, and call `take` with the number and the result of each as it finishes."""
    if not _is_leading.get():
        with workers.Pool(len(jobs), size) as pool:
            for number, result in pool.each(jobs):
                take(number, result)
        return
    _is_leading.set(False)  # a job's own jobs stay on its machine
    _do_share(_from_all(_Work(jobs, size))[0], take)
    _is_leading.set(True)


def led(analysis: Callable[[], T]) -> T:
    """Run an analysis in the first process, while all do its jobs. All get its result."""
    if jax.process_count() == 1:
        return analysis()
    _from_all(None)  # to connect, which cannot wait as long as later exchanges
    if jax.process_index() == 0:
        token = _is_leading.set(True)
        try:
            last: Any = analysis()
        except InputError as error:
            if not _is_leading.get():  # the others are at their jobs, and end when this one does
                raise
            last = error
        finally:
            _is_leading.reset(token)
        _from_all(last)
    else:
        while isinstance(last := _from_all(None)[0], _Work):
            _do_share(last, lambda *_: None)
    if isinstance(last, InputError):
        raise last
    return last


def _do_share(work: _Work, take: Take) -> None:
    """The jobs are dealt out in rounds, to each process in proportion to its cores."""
    owners = np.repeat(np.arange(jax.process_count()), _from_all(threads.allowed()))
    count, rank = _JOBS_PER_CORE * len(owners), jax.process_index()
    with workers.Pool(len(work.jobs), work.size) as pool:
        for first in range(0, len(work.jobs), count):
            numbers = range(first, min(first + count, len(work.jobs)))
            own = [k for k in numbers if owners[k % len(owners)] == rank]
            jobs = [functools.partial(workers.outcome_of, work.jobs[k]) for k in own]
            for outcomes in _from_all({own[k]: x for k, x in pool.each(jobs)}):
                for number, outcome in outcomes.items() if rank == 0 else ():
                    take(number, workers.result_of(outcome))


def _from_all(value: Any) -> list[Any]:
    """What each process has given to this call."""
    own = np.frombuffer(pickle.dumps(value), np.uint8)
    room = 1 << int(process_allgather(np.array(len(own))).max()).bit_length()
    rows = process_allgather(np.pad(own, (0, room - len(own))))
    return [pickle.loads(row.tobytes()) for row in rows]
