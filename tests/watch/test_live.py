import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import qcade
from qcade.runs.folder import Folder
from qcade.watch.saved import await_first_weights, is_training


@pytest.fixture
def watched(train, visit, capfd):
    """Trains on a thread, with the page's pause pressed after the first row of metrics."""

    def run(look, env=":Corridor", **settings):
        started, pressed = threading.Event(), threading.Event()

        def on_metrics(row):
            started.set()
            pressed.wait(120)
            time.sleep(0.05)  # for the press to arrive before the run ends

        with ThreadPoolExecutor(1) as pool:
            options = {"watch": True, "port": 0, "browser": False, "on_metrics": on_metrics}
            training = pool.submit(train, env, "watched", **options, **settings)
            assert started.wait(120), training.exception(0)
            page = visit(re.search(r"http://\S+", capfd.readouterr().err)[0])
            page.send("pause_training", True)
            pressed.set()
            try:
                look(page, page.until("training", lambda status: status["paused"]))
            finally:
                page.send("pause_training", False)
            assert page.until("training", lambda status: status["stopped_by"])["step"] == 200
            return training.result()

    return run


def same_result(first, second):
    files = ("model.safetensors", "episodes.jsonl", "config.toml")
    return all((first.path / x).read_bytes() == (second.path / x).read_bytes() for x in files)


def test_watching_and_pausing_change_nothing(train, watched, capfd):
    def look(page, paused):
        page.until("frame", lambda frame: frame["step"] > 2)
        rows = Path("watched/metrics.jsonl").read_text().splitlines()
        assert f'"step": {paused["step"]},' in rows[-1]
        assert "Epsilon" in [curve["title"] for curve in page.until("curves")["curves"]]

    settings = {"steps": 200, "noisy": True, "env_args": {"unruly": True}}
    children = set(psutil.Process().children())
    np.random.seed(0)
    plain = train(**settings)
    np.random.seed(0)
    assert same_result(plain, watched(look, **settings))
    assert set(psutil.Process().children()) <= children
    said = capfd.readouterr().err
    assert said.index("Training is paused from the page") < said.index("Training has resumed")


@pytest.mark.slow
def test_a_person_takes_a_seat_while_a_game_for_two_trains(watched):
    def look(page, paused):
        assert "strength" not in page.until("frame")["offers"]
        page.send("seat", 0)
        page.until("frame", lambda frame: frame["your_turn"])
        page.send("hold", 4)
        frame = page.until("frame", lambda frame: frame["your_turn"] and frame["step"] == 2)
        assert frame["board"]["cells"][1][1] == 0

    watched(look, "TicTacToe", steps=200)


def test_an_instance_is_shown_as_it_trains(train, watched):
    def look(page, paused):
        frame = page.until("frame")
        assert (frame["controls"], len(frame["numbers"]), len(frame["q"])) == (False, 4, 2)

    settings = {"steps": 200, "eval_episodes": 0, "memory": "gru", "memory_size": 4, "window": 2}
    plain = train(gymnasium.make("CartPole-v1"), **settings)
    assert same_result(plain, watched(look, gymnasium.make("CartPole-v1"), **settings))


def test_watch_waits_for_first_weights_only_while_a_run_trains():
    folder = Folder(Path("run"))
    with ThreadPoolExecutor(1) as pool, folder.locked():
        waiting = pool.submit(await_first_weights, folder.path)
        time.sleep(0.2)
        assert not waiting.done()
        folder.model.touch()
        waiting.result(30)
    assert not is_training(folder.path)


def logged(tag):
    return [
        (event.step, value.simple_value)
        for file in Path("run/tensorboard").iterdir()
        for event in LegacyEventFileLoader(str(file)).Load()
        for value in event.summary.value
        if value.tag == tag
    ]


def test_tensorboard_equals_the_metrics_after_a_crash_and_a_resume(train, cli):
    train(steps=30, tensorboard=True)
    assert [step for step, _ in logged("epsilon")] == [10, 20, 30]
    saved = {file: file.read_bytes() for file in Path("run/checkpoint").iterdir()}
    qcade.resume("run", steps=60, tensorboard=True)
    for file, content in saved.items():  # as if it had been killed before its next checkpoint
        file.write_bytes(content)
    assert cli("resume", "run", "--steps", 80, "--tensorboard")[0] == 0
    rows = qcade.resume("run").metrics
    assert [step for step, _ in logged("epsilon")] == list(range(10, 81, 10))
    assert dict(logged("loss")) == pytest.approx(
        {r["step"]: r["loss"] for r in rows if "loss" in r}
    )
