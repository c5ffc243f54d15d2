import io
import json
from pathlib import Path

import pytest

import qcade
from qcade.cli.main import main
from qcade.sweeps.file import Range, parse
from tests.sweeps.setups import write_sweep


def test_a_grid_crosses_variants_axes_and_keys_of_tables():
    file = parse(
        {
            "env": "Snake", "env_args": {"view": "grid"}, "n_step": 3, "seeds": [3, 3, 4],
            "Grid": {"TD-Lambda": ["0.5", 0.5, 0.9], "env_args": {"size": [5, 6]}},
            "variant": [{"name": "a"}, {"name": "b", "hidden": "4,4"}],
        }
    )  # fmt: skip
    grid = list(file.grid())
    assert (len(grid), file.seeds) == (8, [3, 4])
    assert grid[-1] == {"variant": "b", "td_lambda": 0.9, "env_args.size": 6}
    given = file.given(grid[-1])
    assert given["env_args"] == {"view": "grid", "size": 6}
    assert (given["hidden"], given["n_step"], given["td_lambda"]) == ((4, 4), 1, 0.9)


def test_ranges_take_their_settings_type():
    search = {
        "trials": 2, "gamma": {"low": 0, "high": 1}, "steps": {"low": "1k", "high": 1e4},
        "env_args": {"size": {"low": 5, "high": 9, "log": True}},
    }  # fmt: skip
    assert parse({"env": "Snake", "search": search}).axes == {
        "gamma": Range(0.0, 1.0, False, False),
        "steps": Range(1_000, 10_000, False, True),
        "env_args.size": Range(5, 9, True, True),
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(grid={"gama": [0.9]}), "Did you mean gamma?"),
        (dict(gird={"gamma": [0.9]}), "Did you mean grid?"),
        (dict(variant=[{"name": "a", "duelling": True}]), "Did you mean dueling?"),
        (dict(grid={"gamma": []}), "gamma is an empty list"),
        (dict(grid={"gamma": 0.9}), "needs a list"),
        (dict(grid={"gamma": [0.9, 2]}), "gamma must be at most 1"),
        (dict(grid={"gamma.x": [0.9]}), "is no table"),
        (dict(grid={"n_step": [1], "n-step": [2]}), "varied twice"),
        (dict(grid={"env": ["CartPole-v1", "CartPoel-v1"]}), "Did you mean CartPole"),
        (dict(grid={"device": ["cpu", "abacus"]}), "device must be"),
        (dict(grid={"burn_in": [1, 2]}), "No combination can run"),
        (dict(grid=[1]), "must be a table"),
        (dict(seeds=[]), "not empty"),
        (dict(seeds=3), "must be a list"),
        (dict(seeds=[0], grid={"seed": [1]}), "given twice"),
        (dict(grid={"gamma": [1]}, search={"trials": 1}), "not both"),
        (dict(search={"gamma": [0.9]}), "needs a number of trials"),
        (dict(search={"trials": 3}), "varies nothing"),
        (dict(search={"trials": 3, "gamma": {"min": 0, "max": 1}}), "low = "),
        (dict(search={"trials": 3, "gamma": {"low": 1, "high": 0}}), "low below high"),
        (dict(search={"trials": 3, "gamma": {"low": 0, "high": 1, "log": True}}), "log scale"),
        (dict(search={"trials": 3, "loss": {"low": "huber", "high": "squared"}}), "no number"),
        (dict(search={"trials": 3, "env": ["Snake", "Taxi-v4"]}), "takes one env"),
        (dict(variant=[{"gamma": 0.9}]), "needs a name"),
        (dict(variant=[{"name": "a"}, {"name": "a"}]), "name of its own"),
        (dict(variant=[{"name": "a", "gamma": 1}], grid={"gamma": [0.9]}), "cannot set it too"),
        (
            dict(grid={name: [*range(1, 101)] for name in ("n_step", "window", "atoms", "steps")}),
            "100,000,000 trials, and the limit is 10,000",
        ),
    ],
)
def test_mistakes_are_reported_before_anything_is_written(cli, keys, message):
    status, output, said = cli("sweep", write_sweep(**keys), "--out", "out", "--trust")
    assert (status, output) == (2, "")
    assert message in said
    assert not Path("out").exists()


def test_a_file_needs_trust_to_name_code(cli):
    status, _, said = cli("sweep", write_sweep(), "--dry-run")
    assert status == 2 and "--trust" in said


def test_a_dry_run_lists_trials_memory_and_skips_and_writes_nothing(cli):
    write_sweep(seeds=[0, 1], steps=10**7, grid={"replay_size": [1, 10**3, 10**7]})
    status, output, said = cli("sweep", "sweep.toml", "--dry-run", "--trust", "--workers", 2)
    assert status == 0
    assert "Skipped replay_size=1: replay_size 1 cannot hold one window" in said
    assert "4 of 4 to run. Memory with 2 at a time: up to 1.2 GB" in output
    small, _, large, _ = json.loads(cli("sweep", "sweep.toml", "--dry-run", "--json")[1])["trials"]
    # An observation, an action, a reward, an age and three flags.
    assert large["memory_bytes"] - small["memory_bytes"] == (10**7 - 10**3) * (4 + 2 + 4 + 4 + 3)
    assert not Path("runs").exists()


def test_a_slow_dry_run_says_how_far_it_is(cli, monkeypatch):
    monkeypatch.setattr("qcade.sweeps.schedule.SILENT_SECONDS", -1)
    monkeypatch.setattr("qcade.sweeps.display.LISTED_TRIALS", 2)
    write_sweep(grid={"gamma": [0.1, 0.2, 0.3]})
    _, output, said = cli("sweep", "sweep.toml", "--dry-run", "--trust")
    assert "Checked 2 of 3 sets of settings." in said and "and 1 more" in output


def test_a_folder_that_holds_something_else_is_refused():
    Path("out/trials").mkdir(parents=True)
    with pytest.raises(qcade.UsageError, match="holds trials, but no sweep"):
        qcade.sweep(write_sweep(), "out", trust=True)


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr("sys.stdout", terminal)
    assert main(["sweep", write_sweep(variant=[{"name": "é"}]), "--dry-run", "--trust"]) == 0
    assert b"\\xe9" in terminal.buffer.getvalue()
