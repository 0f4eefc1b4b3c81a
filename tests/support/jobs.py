"""Jobs for tests/search/test_cores.py, which a worker must be able to import."""

import os
import time
import warnings


def once_a_worker_has_begun(first, marker, job):
    if os.getpid() != first:
        marker.touch()
    for _ in range(600):
        time.sleep(0 if marker.exists() else 0.1)
    return os.getpid() == first, job()


def warn_of_the_process():
    warnings.warn(str(os.getpid()), RuntimeWarning, 1)


def die_unless(first):
    return os.getpid() == first or os._exit(1)
