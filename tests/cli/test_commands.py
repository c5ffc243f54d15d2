import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests import toys
from tests.builders import QUICK, as_flags, contents, results

FLAGS = as_flags(QUICK)


def test_train_then_eval(cli):
    status, output, messages = cli(
        "train", "cartpole-v1", *FLAGS, "--json", "--N_step", "3", "--no-dueling"
    )
    done = json.loads(output)
    assert (status, done["stopped_by"], done["resumed_from"]) == (0, "steps", 0)
    assert 400 <= done["steps"] < 404
    assert done["updates"] > 0
    assert 0 < done["train_seconds"] < done["seconds"]
    assert all(word in messages for word in ("steps/s", "left", "epsilon", "loss", "return"))
    run = Path(done["run"])
    assert run.parent == Path("runs")
    assert {"n_step = 3", "dueling = false"} <= set((run / "config.toml").read_text().splitlines())
    scored = json.loads(cli("eval", run / "best.safetensors", "--episodes", "3", "--json")[1])
    assert set(scored) == {"episodes", "mean", "std", "ci95", "returns", "lengths", "capped"}
    assert scored["returns"] == scored["lengths"]
    assert "95% confidence interval" in cli("eval", run, "--weights", "best")[1]


def test_a_runs_config_repeats_it_somewhere_new(cli):
    cli("train", "CartPole-v1", *FLAGS, "--out", "first", "--seed", "3")
    again = json.loads(cli("train", "--config", "first/config.toml", "--json")[1])["run"]
    assert results(again) == results("first")
    cli("train", "--config", "first/config.toml", "--seed", "4", "--out", "other")
    assert results("other")[0] != results("first")[0]


def test_baselines(cli):
    def score(policy):
        words = (
            "eval",
            f"{toys.FILE}:Counter",
            "--env-arg",
            "length=4",
            "--json",
            "--policy",
            policy,
        )
        return json.loads(cli(*words, "--episodes", "50")[1])

    assert score("constant:7")["returns"] == [8] * 50
    assert score("random")["mean"] == pytest.approx(4, abs=0.8)
    single = cli("eval", "CartPole-v1", "--policy", "constant:LEFT", "--episodes", "1", "--json")[1]
    assert json.loads(single)["ci95"] == [None, None]


def test_an_environments_prints_stay_out_of_the_result(cli):
    Path("loud.py").write_text(
        "import os, gymnasium\n"
        "def game():\n"
        "    print('hello'); os.write(1, b'hi'); return gymnasium.make('CartPole-v1')\n"
    )
    status, output, messages = cli("train", "loud.py:game", *FLAGS, "--json")
    assert (status, json.loads(output)["stopped_by"]) == (0, "steps")
    assert "hello" in messages


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train CartPol-v1", "Did you mean CartPole-v1"),
        ("train Pnog+Breakout", "Did you mean Pong"),
        ("train Pendulum-v1", "continuous"),
        ("train CartPole-v1 --gamma 2", "at most 1"),
        ("train CartPole-v1 --gama 1", "Did you mean --gamma"),
        ("train CartPole-v1 --steps -1e3", "at least 1"),
        ("train CartPole-v1 --env-arg colour=red", "colour"),
        ("train CartPole-v1 --eval-env-arg colour=red", "colour"),
        ("train CartPole-v1 --device cuda:99", "--device cpu"),
        ("train CartPole-v1 --replay-size 1e12", "Use --replay-size"),
        ("train CartPole-v1 --hidden 65536 65536 65536 65536 65536 65536", "Lower hidden"),
        ("train CartPole-v1 --hide 4", "Use 0 to 3"),
        ("train CartPole-v1 --init-from nowhere", "no run at"),
        ("train Pong --env-arg crop=[5,1,0,9]", "crop must be"),
        ("train missing.py:Game", "no file"),
        (f"train {toys.FILE}:Wak", "Did you mean Walk"),
        ("train no_such_module:Game-v0", "no module"),
        ("train --config nowhere.toml", "Cannot read"),
        ("train", "No environment"),
        ("trian", "Did you mean train"),
        ("eval CartPole-v1", "--policy random"),
        ("eval CartPole-v1 --policy constant:2", "Use 0 to 1"),
        ("resume nowhere", "not a run"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, words, message):
    status, output, messages = cli(*words.split())
    assert (status, output) == (2, "")
    assert message in messages
    assert len(messages.splitlines()) <= 2
    assert not list(Path().iterdir())


def test_a_missing_extra_gets_its_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_super_mario_bros", None)
    status, _, messages = cli("train", "Mario")
    assert status == 2
    assert 'pip install ".[mario]"' in messages


def test_other_peoples_files_are_never_replaced(cli):
    Path("out").mkdir()
    Path("out/config.toml").write_text("lr = 0.1")
    for option in ([], ["--overwrite"], ["--resume"]):
        assert cli("train", "CartPole-v1", *FLAGS, "--out", "out", *option)[0] == 2
    assert contents("out") == {Path("out/config.toml"): b"lr = 0.1"}


def test_overwrite_replaces_only_a_runs_own_files(cli):
    command = ("train", "CartPole-v1", *FLAGS, "--out", "out")
    cli(*command, "--snapshot-every", "200")
    Path("out/snapshots/notes.txt").write_text("mine")
    before = contents("out")
    assert cli(*command)[0] == cli(*command, "--overwrite", "--hide", "9")[0] == 2
    assert contents("out") == before
    assert cli(*command, "--overwrite")[0] == 0
    assert [path.name for path in Path("out/snapshots").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["eval", "--help"], ["algos"]])
def test_help_imports_no_torch(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "qcade", *words], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "qcade" in done.stdout or "rainbow" in done.stdout
    assert "torch" not in done.stderr


def test_a_terminal_gets_a_live_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "qcade", "train", "CartPole-v1", *FLAGS]
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"eval" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode(errors="ignore")


@pytest.mark.parametrize(("more", "applies"), [([], True), (["--flicker", "0.1"], False)])
def test_a_recipe_for_the_environment_applies_and_is_announced(cli, more, applies):
    messages = cli("train", "Snake", *FLAGS, "--eval-episodes=0", "--out=run", *more)[2]
    assert ("recipe for Snake" in messages) == applies
    assert ("epsilon_end = 0.002" in Path("run/config.toml").read_text()) == applies


def test_a_small_task_imports_no_emulator():
    words = ["train", "CartPole-v1", "--steps=16", "--eval-episodes=0"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "qcade", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert imported & {"torch", "ale_py", "cv2", "torch._dynamo", "optuna"} == {"torch"}
