import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import qcade
from qcade.planning.options import read_budgets
from tests.planning import games
from tests.waiting import wait_until

SMALL = ["plan", "Snake", "--env-arg", "size=5", "--episodes", 2, "--workers", 0]


def test_reports_as_eval_does(cli):
    status, out, _ = cli(*SMALL, "--playouts", 5, "--json")
    planned = json.loads(out)
    evaluated = json.loads(cli("eval", "Snake", "--policy", "random", "--json")[1])
    assert status == 0 and planned.keys() == {"playouts", *evaluated}
    assert planned["returns"] == qcade.plan("Snake", 5, 2, env_args={"size": 5}, workers=0).returns
    assert planned["returns"] != json.loads(cli(*SMALL, "--seed", 1, "--json")[1])["returns"]
    assert cli(*SMALL, "--playouts", 5)[1].startswith(f"Mean return {planned['mean']:.2f} over 2")


def test_plays_the_episodes_that_eval_plays():
    class Lottery(games.Game):
        def pay(self, action):
            return self.np_random.random() + np.random.random()

    planned = qcade.plan(Lottery, 1, 3, 4, depth=0, max_steps=5, workers=0)
    assert planned == qcade.evaluate("random", 3, 4, env=Lottery, max_steps=5)
    assert planned.capped == 3


def test_several_budgets_give_a_table_a_plot_and_records(cli):
    files = ["--plot", "out/plot.png", "--records", "out/played.jsonl"]
    status, out, _ = cli(*SMALL, "--playouts", 20, 1, *files)
    records = [json.loads(line) for line in Path("out/played.jsonl").read_text().splitlines()]
    assert [(r["playouts"], r["episode"]) for r in records] == [(1, 0), (1, 1), (20, 0), (20, 1)]
    mean = (records[2]["return"] + records[3]["return"]) / 2
    assert status == 0 and out.splitlines()[2].split()[:2] == ["20", f"{mean:.2f}"]
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")
    result = json.loads(cli(*SMALL, "--playouts", "1,20", "--json")[1])
    assert [row["playouts"] for row in result["budgets"]] == [1, 20] and result["mean"] == mean


def test_budgets_are_read_in_every_spelling():
    assert read_budgets(["1,000", "10,100", "2k", 10]) == [10, 100, 1000, 2000]
    assert qcade.plan(games.Game, [2], 1, depth=0)[2].mean == 20


def test_saves_a_video_with_a_frame_for_each_position(cli):
    import av

    status, _, err = cli(*SMALL, "--playouts", 5, "--max-steps", 6, "--video", "snake.mp4")
    assert status == 0 and "differs" not in err
    with av.open("snake.mp4") as video:
        assert len(list(video.decode(video=0))) == 7


def test_a_game_that_draws_nothing_is_refused_before_playing():
    with pytest.raises(qcade.UsageError, match="draws nothing"):
        qcade.plan(games.Game, video="game.gif", records="played.jsonl")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Snake --playouts 0", "playouts must be at least 1"),
        ("Snake --playouts 10 -5", "playouts must be at least 1"),
        ("Snake --playouts many", "playouts must be a whole number"),
        ("Snake --env-arg size=2", "size must be at least 4"),
        ("Snake --env-arg colour=red", "colour"),
        ("Snake --episodes 0", "episodes must be at least 1"),
        ("Snake --max-steps 0", "max_steps must be at least 1"),
        ("Snake --gamma 2", "gamma must be at most 1"),
        ("Snake --method flat --exploration 1", "Use --method uct"),
        ("Snake --batch-size 4", "Add --guide"),
        ("Snake --weights best", "Add --guide"),
        ("Snake --guide nowhere", "nowhere"),
        ("Snake --video snake.avi", ".mp4 or .gif"),
        ("Snake --records kept.jsonl", "--overwrite"),
        ("Snake --records kept.jsonl/more.jsonl", "not a writable folder"),
        ("Snek", "Did you mean Snake"),
        ("Pendulum-v1", "continuous"),
    ],
)
def test_bad_input(cli, words, message):
    Path("kept.jsonl").write_text("mine")
    status, out, err = cli("plan", *words.split())
    assert (status, out) == (2, "") and message in err and len(err.splitlines()) <= 2
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_script_needs_no_guard_no_torch_and_no_given_number_of_workers():
    script = """
import os, sys, psutil, gymnasium, qcade
print("started")
class Mine(gymnasium.Wrapper):
    def step(self, action):
        open(f"{os.getpid()}.pid", "w").close()
        return super().step(action)
make = lambda: Mine(gymnasium.make("qcade/Snake-v0", size=5, disable_env_checker=True))
alone, shared = (qcade.plan(make, 4, 3, depth=2, max_steps=40, workers=n) for n in (0, 2))
assert alone == shared and len(set(zip(alone.returns, alone.lengths))) > 1
assert "torch" not in sys.modules and not psutil.Process().children()
"""
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
    assert len(list(Path().glob("*.pid"))) == 3


@pytest.mark.parametrize(
    ("game", "message"), [("Breaks", "the cable came out"), ("Vanishes", "died with status 7")]
)
def test_a_failure_in_a_worker_is_reported(cli, game, message):
    before = psutil.Process().children()
    words = ["--playouts", 1, "--depth", 0, "--workers", 2]
    status, _, err = cli("plan", f"{games.__file__}:{game}", *words)
    assert status == 1 and message in err and psutil.Process().children() == before


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_keeps_finished_records_and_leaves_no_worker(stop, status):
    words = f"{games.__file__}:Stalls --playouts 1 --depth 0 --workers 2 --records r.jsonl".split()
    with subprocess.Popen(
        [sys.executable, "-m", "qcade", "plan", *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as command:
        try:
            assert [command.stderr.readline()[:4] for _ in range(2)] == [b"1/20", b"2/20"]
            wait_until(lambda: len(list(Path().glob("*.pid"))) == 2, seconds=40)
            command.send_signal(stop)
            assert command.wait(20) == status
        finally:
            command.kill()
    wait_until(lambda: all(is_gone(int(path.stem)) for path in Path().glob("*.pid")), seconds=40)
    if stop != signal.SIGKILL:
        assert len(Path("r.jsonl").read_text().splitlines()) == 2
