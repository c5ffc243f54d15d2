import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from qcade.config.settings import Settings
from qcade.report.comparison import compare, find_runs
from qcade.runs import curves
from qcade.runs.curves import Curve, History, Panel, thinned
from qcade.runs.folder import Folder

RETURN = Panel("", "return_mean")


def lines(returns, **more):
    rows = [{"step": 100 * n, "return_mean": x, **more} for n, x in enumerate(returns, 1)]
    return "".join(json.dumps(row) + "\n" for row in rows)


def logged_run(name, text, **settings):
    folder = Folder(Path(name))
    folder.path.mkdir(parents=True)
    folder.write_settings(Settings(**{"env": "Game", **settings}))
    if text is not None:
        folder.metrics.write_text(text)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if re.search("src|href", name)]

    def handle_data(self, text):
        self.texts.append(text)


def test_seeds_become_one_line_with_students_interval():
    for seed, returns in enumerate([[1, 10], [2, 20], [3, 30, 7]]):
        logged_run(f"all/slow/{seed}", lines(returns), seed=seed, lr=0.1)
    logged_run("all/fast", lines([99]), lr=0.5)
    logged_run("all/other", lines([5]), env="Other")
    game, other = compare(find_runs([Path("all"), Path("all/fast")]))
    assert (game.differing, other.env) == (["lr"], "Other")
    assert [(line.label, len(line.runs)) for line in game.lines] == [("lr=0.5", 1), ("lr=0.1", 3)]
    x, mean, margin = game.lines[1].band(RETURN)
    assert (x.tolist(), mean.tolist()) == ([100, 200, 300], [2, 20, 7])
    assert margin == pytest.approx([2.484, 24.84, np.nan], rel=1e-3, nan_ok=True)


def test_one_seed_twice_is_not_two_samples():
    logged_run("a", lines([1]))
    logged_run("b", lines([1]))
    assert [line.label for line in compare([Path("a"), Path("b")])[0].lines] == ["a", "b"]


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


def test_a_real_run_gets_every_plot_in_one_file(train, cli):
    train()
    assert cli("report", "run", "--out", "a.html")[0] == 0
    page = Page("a.html")
    titles = {"Training return", "Training return by time", "Evaluation return", "Loss"}
    assert titles | {"Mean Q-value", "Epsilon", "Steps per second"} <= set(page.texts)
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_names_stay_text_and_unfinished_runs_are_reported(cli):
    markup = "<script>$\\oops$"
    pair = lines([1, 2], **{f"{markup}/return_mean": 3})
    logged_run("all/_a&lt;$^$", pair + '{"st', env=markup, env_args={"x": markup * 5})
    logged_run("all/empty", None, env=markup)
    assert cli("report", "all", "--out", "a.html")[0] == 0
    page = Page("a.html")
    assert "script" not in page.tags
    assert {markup, "_a&lt;$^$", "empty", f"{markup}: training return"} <= set(page.texts)
    assert cli("report", "all", "--out", "a.png")[0] == 0
    with Image.open("a.png") as picture:
        assert (0x3B, 0x82, 0xF6) in {own for _, own in picture.convert("RGB").getcolors(2**20)}


@pytest.mark.parametrize("out", ["a.html", "a.png"])
def test_a_run_with_no_metrics_yet(cli, out):
    logged_run("new", None)
    assert cli("report", "new", "--out", out)[0] == 0
    assert Path(out).stat().st_size


@pytest.mark.parametrize(("run", "out"), [("none", "a.html"), (".", "a.html"), (".", "a.pdf")])
def test_bad_input_is_one_line(cli, run, out):
    status, _, messages = cli("report", run, "--out", out)
    assert (status, messages.count("\n"), list(Path().iterdir())) == (2, 1, [])
