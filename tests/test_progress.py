import sys

import numpy as np

from phylojax._util import progress


def test_a_log_gets_a_few_plain_lines_at_growing_intervals(capsys, monkeypatch):
    day = 24 * 60
    with progress.counter(True, "Sampling", day) as bar:
        start = int(progress.monotonic()) + 1
        monkeypatch.setattr(progress, "monotonic", lambda: start + 60 * bar.n)
        for _ in range(day):
            bar.update()
            bar.refresh()
    log = capsys.readouterr().err
    assert all(line.isprintable() for line in log.split("\n"))
    minutes = [int(line.split()[2].split("/")[0]) for line in log.splitlines()]
    assert (minutes[0], minutes[-1]) == (0, day)
    intervals = np.diff(minutes)[:-1].tolist()
    assert intervals == sorted(intervals)
    assert intervals[:6] == [1, 1, 1, 2, 3, 6]
    assert max(intervals) == 60
    assert len(intervals) < 35


def test_nested_bars_move_no_cursor_in_a_log(capsys):
    for _ in progress.tracker(True, "Outer")([1]):
        with progress.convergence(True, "Inner", 1e-4) as report:
            report(-12.5, 1.0)
    lines = capsys.readouterr().err.split("\n")
    assert [line.split("%")[0].split() for line in lines] == [
        ["Outer:", "0"], ["Inner:", "0"], ["Inner:", "100"], ["Outer:", "100"], []
    ]  # fmt: skip
    assert all(line.isprintable() and "|" not in line for line in lines)


def test_by_default_only_a_terminal_gets_progress(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    list(progress.tracker(None, "Fitting")([1]))
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(progress.tracker(False, "Fitting")([1]))
    assert not capsys.readouterr().err
    list(progress.tracker(None, "Fitting")([1]))
    assert "\rFitting: 100%|" in capsys.readouterr().err
