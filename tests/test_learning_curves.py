"""The arithmetic behind the manual's learning curves."""

import json
from types import SimpleNamespace

from benchmarks.running import training_curve


def test_a_curve_is_the_mean_return_in_each_part_of_the_run(tmp_path):
    returns = {1: 1, 24: 2, 25: 10, 75: -3, 100: -6}
    lines = [json.dumps({"step": step, "return": score}) for step, score in returns.items()]
    (tmp_path / "episodes.jsonl").write_text("\n".join(lines))
    run = SimpleNamespace(path=tmp_path, steps=100)
    assert training_curve(run, points=4) == [1.5, 10, None, -4.5]
