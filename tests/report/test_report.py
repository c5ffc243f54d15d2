import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import qcade
from qcade.report import charts, pictures
from qcade.report.comparison import Comparison, Effect, compare
from qcade.report.logged import find_runs, read_run
from qcade.runs.curves import Panel
from tests.builders import QUICK
from tests.report.logs import RETURN, lines, logged_run, report_table, scored_run

EVALUATION = Panel("", "eval_mean")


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


def compared(*folders):
    return compare(find_runs([Path(x) for x in folders or ["all"]])[0])[0]


def test_seeds_become_one_line_with_students_interval():
    for seed, returns in enumerate([[1, 10], [2, 20], [3, 30]]):
        logged_run(f"all/slow/{seed}", lines(returns), seed=seed, lr=0.1)
    logged_run("all/fast", lines([99]), lr=0.5)
    logged_run("all/other", lines([5]), env="Other")
    game, other = compared("all", "all/fast")
    assert (game.differing, other.env) == (["lr"], "Other")
    assert [(line.label, len(line.runs)) for line in game.lines] == [("lr=0.5", 1), ("lr=0.1", 3)]
    x, mean, margin, _ = game.lines[1].band(RETURN)
    assert (x.tolist(), mean.tolist()) == ([100, 200], [2, 20])
    assert margin == pytest.approx([2.484, 24.84], rel=1e-3)
    assert np.isnan(game.lines[0].band(RETURN).margin).all()


def test_one_seed_twice_is_not_two_samples():
    logged_run("a", lines([1]))
    logged_run("b", lines([1]))
    assert [line.label for line in compared("a", "b")[0].lines] == ["a", "b"]


def test_a_killed_seed_is_marked_and_does_not_change_the_leader(cli):
    for seed in range(3):
        scored_run(f"all/a{seed}", [1, 90, 100][: 1 if seed == 0 else 3], steps=300, seed=seed)
        scored_run(f"all/b{seed}", [1, 70, 80], algo="dqn", seed=seed)
    table = report_table(cli, "a.html")
    assert [(x["settings"], x["status"], x["seeds"], x["value"]) for x in table] == [
        ("algo=auto", "finished", 2, 100),
        ("algo=dqn", "finished", 3, 80),
        ("algo=auto, seed 0 (unfinished)", "unfinished", 1, 1),
    ]
    texts = Page("a.html").texts
    assert {"100.00 ± 0.00", "algo=auto (2 seeds)", "algo=auto (unfinished)"} <= set(texts)
    assert any(text.startswith("Unfinished: 1 of 6 runs") for text in texts)


@pytest.mark.parametrize(
    ("settings", "last", "finished"),
    [
        (dict(steps=200), dict(eval_mean=0), True),
        (dict(steps=200), {}, False),  # killed during its last evaluation
        (dict(steps=201), dict(eval_mean=0), False),
        (dict(steps=900, stop_at=0), dict(eval_mean=0), True),
        (dict(steps=900, stop_at=5), dict(eval_mean=4, return_mean=9), False),
        (dict(steps=900, stop_at=5, stop_on="train_min"), dict(eval_mean=4, return_mean=9), True),
        (dict(episodes=7), dict(eval_mean=0, episodes=7), True),
        (dict(episodes=7), dict(eval_mean=0, episodes=6), False),
        (dict(minutes=2), dict(eval_mean=0, seconds=120), True),
        (dict(minutes=2), dict(eval_mean=0, seconds=119), False),
    ],
)
def test_every_stop_rule_is_told_from_a_kill(settings, last, finished):
    rows = {"step": 100, "eval_mean": -1}, {"step": 200, **last}
    logged_run("run", "".join(json.dumps(row) + "\n" for row in rows), **settings)
    assert (read_run(Path("run"), "").status == "finished") == finished


def test_a_real_run_that_was_stopped_is_unfinished_whatever_its_returns():
    settings = QUICK | dict(stop_at=1, stop_on="train_mean", stop_window=1_000)
    qcade.train("CartPole-v1", **settings, out="run", on_metrics=lambda row: row["step"] < 200)
    assert read_run(Path("run"), "").status == "unfinished"


def test_a_score_says_when_it_lacks_seeds(cli):
    for seed, returns in enumerate([[1], [3], [None]]):
        logged_run(f"all/{seed}", lines(returns), seed=seed)
    assert report_table(cli, "a.html")[0]["seeds"] == 2
    assert "2.00 ± 12.71 (2 of 3)" in Page("a.html").texts


def test_seeds_that_reached_the_goal_stay_in_the_mean():
    for seed, scores in enumerate([[10, 500], [10, 200, 500], [10, 20, 50, 80]]):
        scored_run(f"all/{seed}", scores, steps=400, stop_at=500, seed=seed)
    (line,) = compared()[0].lines
    _, mean, margin, ends = line.band(EVALUATION)
    assert (mean.tolist(), ends.tolist()) == ([10, 240, 350, 360], [200, 300])
    assert margin[-1] == pytest.approx(4.3027 * 140)


def test_one_evaluation_for_each_seed_has_an_interval_in_sight():
    for seed, step in enumerate([150, 400, 900]):
        logged_run(f"all/{seed}", json.dumps({"step": step, "eval_mean": seed}) + "\n", seed=seed)
    (plot,), axes = charts.curve_plots(compared()[0]), Figure().add_subplot()
    plot.draw(axes)
    (bar,) = axes.collections[0].get_segments()
    assert bar.tolist() == [[900, pytest.approx(1 + side * 2.484, abs=1e-3)] for side in (-1, 1)]
    assert axes.get_ylim()[0] < bar[0, 1] and bar[1, 1] < axes.get_ylim()[1]


@pytest.mark.parametrize("values", [[2e-4, 5e-3], [1e-6, 1e-1]])
def test_a_log_axis_has_plain_numbers(values):
    comparison = Comparison("", [], [], "", [], effects=[Effect("lr", values, [1, 2], True)])
    drawing = pictures.svg(charts.effect_plots(comparison)[0])
    assert "$" not in drawing and re.search(r">0\.0+1</text>", drawing)


def test_atari_plots_mark_random_and_human_scores(cli):
    logged_run("all/a", lines([-20, 5]), env="ALE/Pong-v5")
    logged_run("all/b", lines([9, 9], **{"Seaquest/return_mean": 90}), env="Breakout+Seaquest")
    table = report_table(cli, "a.html")
    marks = [x for x in Page("a.html").texts if x.startswith(("random ", "human "))]
    assert marks == ["random -20.7", "human 14.6", "random 68.4", "human 42,054.7 (above)"]
    assert [x["human_normalised"] for x in table] == [pytest.approx(25.7 / 35.3), None]


def test_the_csv_holds_numbers_and_no_formula(cli):
    for seed in range(2):
        scored_run(f"all/{seed}", [-seed], env="=1+1", seed=seed)
    report_table(cli)
    with Path("a.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["environment"], row["measure"]) == ("'=1+1", "mean last evaluation")
    found = [float(row[key]) for key in ("seeds", "value", "ci95_low", "ci95_high", "mean_steps")]
    assert found == pytest.approx([2, -0.5, -0.5 - 6.3531, -0.5 + 6.3531, 100])


@pytest.mark.parametrize("metrics", [lines([1]), None])
@pytest.mark.parametrize("config", ["", "format = ", "format = 1\nlr = 'x'"])
def test_a_damaged_run_is_named_and_the_rest_reported(cli, config, metrics):
    scored_run("all/sound", [1])
    logged_run("all/damaged", metrics)
    Path("all/damaged/config.toml").write_text(config)
    status, output, said = cli("report", "all/damaged", "all/sound", "--out", "a.csv")
    assert (status, output) == (0, "Wrote a.csv: 1 run\n") and "Left out: all/damaged" in said
    assert cli("report", "all/damaged", "--out", "a.csv")[0] == 2


def test_every_plot_has_a_legend_and_names_its_environment(cli):
    for folder in "ab":
        scored_run(f"all/{folder}", [1, 2], env=f"/{folder}/game.py:Game")
    report_table(cli, "a.html")
    figures = re.findall("<figure.*?</figure>", Path("a.html").read_text("utf-8"), re.DOTALL)
    for figure, folder in zip(figures, "aabb", strict=True):
        assert f"<small>/{folder}/game.py:Game</small>" in figure and f"</i>{folder}</li>" in figure


@pytest.mark.slow
def test_long_names_leave_the_numbers_in_sight_on_a_phone_and_on_a4(cli):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (found := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    for game, seed, algo in np.ndindex(2, 2, 2):
        name = f"all/{'long_name_' * 9}{game}{seed}{algo}"
        settings = dict(env=f"/{'deep/' * 30}g.py:G{game}", env_args={"x": "y" * 90 * algo})
        scored_run(name, [1e6 * (seed + algo)], seed=seed, **settings)
    report_table(cli, "a.html")
    with playwright.sync_playwright() as tools:
        browser = tools.chromium.launch(
            executable_path=found, args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.goto(Path("a.html").absolute().as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
        for width, media in ((360, "screen"), (740, "screen"), (703, "print")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            edges = page.locator("td, th, li, dd, h1").evaluate_all(
                "cells => cells.map(x => x.getBoundingClientRect().right)"
            )
            assert max(edges) <= width == page.evaluate("document.documentElement.scrollWidth")


def test_a_real_run_gets_every_plot_in_one_file(cli):
    qcade.train("CartPole-v1", **QUICK, out="run")
    assert read_run(Path("run"), "").status == "finished"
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
