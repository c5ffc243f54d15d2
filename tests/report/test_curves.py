import json
from pathlib import Path

import numpy as np

from qcade.runs import curves
from qcade.runs.curves import Curve, History, Panel, thinned
from tests.report.logs import RETURN, lines


def test_a_history_follows_a_file_that_grows_breaks_and_is_cut_back(monkeypatch):
    monkeypatch.setattr(curves, "CHUNK_BYTES", 50)
    path = Path("metrics.jsonl")
    history = History(path)
    for text, expected in [
        (lines([1, 2]) + '{"step": 300, "ret', [1, 2]),
        (lines([1, 2, 3, None, "x", 6]), [1, 2, 3, 6]),
        (lines([1, 2, 3, 4, 5, 7, 8]), [1, 2, 3, 4, 5, 7, 8]),
        ("\0\0\n[]\n" + lines([9]), [9]),
    ]:
        path.write_text(text)
        assert (history.refresh(), history.refresh()) == (True, False)
        assert history.curve(RETURN).y.tolist() == expected
    assert history.damaged == 2


def test_a_huge_file_is_sampled_but_keeps_its_ends_and_evaluations(monkeypatch):
    monkeypatch.setattr(curves, "PARSED_BYTES", 4000)
    rows = [{"step": n, "return_mean": n} for n in range(1000)]
    for step in (123, 457):
        rows[step]["eval_mean"] = -step
    Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    history = History(Path("metrics.jsonl"))
    history.refresh()
    x, y = history.curve(RETURN)
    assert (x[0], x[-1], x.tolist()) == (0, 999, y.tolist())
    assert 50 < len(x) < 200
    assert history.curve(Panel("", "eval_mean")).y.tolist() == [-123, -457]


def test_thinning_averages_and_keeps_the_ends():
    x, y = thinned(Curve(np.arange(8.0), np.array([5, 1, 2, 3, 10, 20, 30, 7.0])), 4)
    assert (x.tolist(), y.tolist()) == ([0, 2, 5, 7], [5, 2, 20, 7])
