"""A resumed run is the run that was stopped."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import qcade
from qcade.config.presets import ABOUT
from qcade.envs.source import Source
from qcade.episodes import Evaluator
from qcade.runs import checkpoint
from qcade.training.recorder import Recorder
from tests import toys
from tests.builders import QUICK, as_flags, contents, results, rows


def stop_after(step):
    return lambda row: row["step"] < step


def assert_resumes_exactly(env, **given):
    settings = QUICK | given
    straight = qcade.train(env, out="straight", **settings)
    stopped = qcade.train(
        env, out="stopped", on_metrics=stop_after(settings["steps"] * 0.7), **settings
    )
    assert 0 < stopped.updates < straight.updates
    assert qcade.resume("stopped").resumed_from == stopped.steps
    assert results("stopped") == results("straight")


@pytest.mark.parametrize("algo", ABOUT)
def test_every_preset(algo):
    small = {"window": 4, "steps_per_update": 8} if algo in ("drqn", "r2d2", "pqn") else {}
    assert_resumes_exactly("CartPole-v1", algo=algo, replay_size=160, frame_stack=2, **small)


@pytest.mark.parametrize(
    ("env", "given"),
    [
        ("LunarLander-v3", {"eval_max_steps": 20, "memory": "gru", "next_value": "clipped"}),
        (toys.Masked, {"prioritized": True, "lr_steps": 300, "epsilon_hold": 9}),
        (toys.Walk, {"algo": "drqn", "window_start": "episode", "window": 6}),
        pytest.param(
            "ALE/Breakout-v5", {"num_envs": 2, "eval_episodes": 0}, marks=pytest.mark.slow
        ),
        pytest.param(
            "Pong+Boxing",
            {
                "algo": "rainbow",
                "num_envs": 1,
                "replay_size": 200,
                "eval_episodes": 0,
                "env_args": {"screen": 36},
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_environments_in_mid_episode(env, given):
    assert_resumes_exactly(env, **given)


def test_extending_a_finished_run_equals_a_longer_one():
    qcade.train("CartPole-v1", out="long", **QUICK | {"steps": 700})
    qcade.train("CartPole-v1", out="short", **QUICK | {"steps": 450})
    qcade.resume("short", steps=700)
    assert results("short") == results("long")
    assert "steps = 700" in Path("short/config.toml").read_text()


def test_a_new_budget_replaces_the_rule_that_ended_the_run():
    first = qcade.train("CartPole-v1", out="run", stop_at=1, **QUICK)
    assert (first.stopped_by, qcade.resume("run").steps) == ("score", first.steps)
    assert qcade.resume("run", steps=500).stopped_by == "steps"


def test_the_same_command_starts_continues_and_reports_done(cli):
    command = ("train", "CartPole-v1", *as_flags(QUICK), "--out", "run", "--resume", "--json")
    first = json.loads(cli(*command)[1])
    before = contents("run")
    assert json.loads(cli(*command)[1]) == first | {"resumed_from": first["steps"]}
    status, _, messages = cli(*command, "--lr", "0.5")
    assert status == 2
    assert "this command has 0.5" in messages
    assert contents("run") == before


def test_the_python_call_saves_then_reraises():
    def interrupt(row):
        if row["step"] >= 200:
            signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        qcade.train("CartPole-v1", out="stopped", on_metrics=interrupt, **QUICK)
    assert signal.getsignal(signal.SIGINT) == handler
    assert qcade.resume("stopped").resumed_from >= 200
    assert results("stopped") == results(qcade.train("CartPole-v1", **QUICK).path)


def test_an_error_in_the_callback_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        qcade.train(
            "CartPole-v1", out="run", on_metrics=lambda row: 1 / (row["step"] < 200), **QUICK
        )
    assert qcade.resume("run").resumed_from >= 200


def test_an_inexact_environment_is_reported_once_and_learning_goes_on(caplog):
    stopped = qcade.train(toys.UnseededWalk, out="run", on_metrics=stop_after(200), **QUICK)
    assert qcade.resume("run").updates > stopped.updates
    assert caplog.text.count("cannot be restored exactly") == 1


def test_without_its_replay_a_run_refills_before_it_learns():
    settings = QUICK | {"checkpoint_replay": False, "frame_stack": 3, "prioritized": True}
    first = qcade.train("CartPole-v1", out="run", **settings)
    assert not list(Path("run/checkpoint").glob("rows-*"))
    assert qcade.resume("run", steps=480).updates == first.updates
    assert qcade.resume("run", steps=800).updates > first.updates


def test_a_changed_environment_file_is_pointed_out(caplog):
    shutil.copy(toys.FILE, "game.py")
    qcade.train("game.py:Walk", out="run", **QUICK)
    Path("game.py").rename("moved.py")
    with pytest.raises(qcade.UsageError, match="--env"):
        qcade.resume("run", steps=450)
    qcade.resume("run", steps=450, env="moved.py:Walk")
    assert "has changed" not in caplog.text
    Path("moved.py").write_text(toys.FILE.read_text() + "# edited")
    qcade.resume("run", steps=500)
    assert "moved.py has changed" in caplog.text


def test_a_run_from_a_gpu_moves_to_the_cpu(caplog):
    qcade.train("CartPole-v1", out="run", **QUICK)
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('device = "cpu"', 'device = "cuda:99"'))
    assert qcade.resume("run", steps=500).steps >= 500
    assert "no cuda:99 here" in caplog.text


def test_a_checkpoint_writes_only_new_rows_and_the_folder_stops_growing():
    seen = []

    def look(_row):
        seen.append(
            {path.name: path.stat().st_size for path in Path("run/checkpoint").glob("rows-*")}
        )

    settings = QUICK | {
        "steps": 3000,
        "replay_size": 800,
        "checkpoint_every": 100,
        "steps_per_update": 99,
    }
    qcade.train("CartPole-v1", out="run", on_metrics=look, **settings)
    sizes = [sum(files.values()) for files in seen]
    assert max(sizes[20:]) <= max(sizes[10:20]) * 1.1
    assert sum(size for name, size in seen[-2].items() if name not in seen[-3]) < sizes[-1] / 4


@pytest.mark.parametrize(
    "pattern",
    ["checkpoint/state-*", "checkpoint/rows-*", "checkpoint/manifest.json", "metrics.jsonl"],
)
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_is_named_and_nothing_is_touched(cli, pattern, damage):
    qcade.train("CartPole-v1", out="run", **QUICK)
    file = next(Path("run").glob(pattern))
    content = file.read_bytes()
    file.write_bytes(content[:40] if damage == "cut" else content[:60] + b"\xff" + content[61:])
    before = contents("run")
    status, _, messages = cli("resume", "run", "--steps", "500")
    assert status == 2
    assert f"{file} is damaged" in messages
    assert contents("run") == before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("config.toml", "format = 1", "format = 2"),
        ("checkpoint/manifest.json", '"format": 1', '"format": 2'),
    ],
)
def test_a_newer_format_is_refused(file, old, new):
    path = qcade.train("CartPole-v1", out="run", **QUICK).path / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(qcade.UsageError, match="Upgrade qcade"):
        qcade.resume("run", steps=500)


def test_a_run_without_its_checkpoint_evaluates_and_is_never_restarted():
    qcade.train("CartPole-v1", out="run", **QUICK)
    shutil.rmtree("run/checkpoint")
    before = contents("run")
    assert qcade.evaluate("run", episodes=2).episodes == 2
    with pytest.raises(qcade.UsageError, match="--init-from"):
        qcade.train("CartPole-v1", out="run", resume=True, **QUICK)
    assert contents("run") == before


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    write = checkpoint.write_atomically

    def write_until_full(path, content):
        if path.name == "state-3.safetensors":
            path.with_name(path.name + ".partial").symlink_to("/dev/full")
        write(path, content)

    if not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    with monkeypatch.context() as patch, pytest.raises(qcade.RunError, match="disk is full"):
        patch.setattr(checkpoint, "write_atomically", write_until_full)
        qcade.train("CartPole-v1", out="run", checkpoint_every=100, **QUICK)
    assert 200 <= qcade.resume("run").resumed_from < 300
    assert results("run") == results(qcade.train("CartPole-v1", **QUICK).path)


def test_a_second_process_is_turned_away():
    def intrude(_row):
        with pytest.raises(qcade.UsageError, match="Another process"):
            qcade.resume("run")
        with pytest.raises(qcade.UsageError, match="Another process"):
            qcade.train("CartPole-v1", out="run", overwrite=True, **QUICK)

    qcade.train("CartPole-v1", out="run", on_metrics=intrude, **QUICK)
    assert len(rows("run", "metrics.jsonl")) == 4


def test_a_signal_before_the_first_step_or_during_an_evaluation(monkeypatch):
    straight = results(qcade.train("CartPole-v1", **QUICK).path)
    for owner, method in ((Recorder, "save_snapshot_if_due"), (Evaluator, "agent")):
        real = getattr(owner, method)

        def interrupted(*args, real=real):
            signal.raise_signal(signal.SIGTERM)
            return real(*args)

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            patch.setattr(owner, method, interrupted)
            qcade.train("CartPole-v1", out=method, **QUICK)
        assert results(qcade.resume(method).path) == straight


def test_a_separate_evaluation_environment_is_remembered(monkeypatch):
    qcade.train("CartPole-v1", eval_env="CartPole-v0", out="run", eval_max_steps=3, **QUICK)
    built, real = [], Source.make
    monkeypatch.setattr(
        Source, "make", lambda self, *args: built.append(self.name.text) or real(self, *args)
    )
    qcade.resume("run", steps=500)
    assert built[-1] == "CartPole-v0"
