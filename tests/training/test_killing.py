"""Real processes, stopped by real signals at seeded points."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import qcade
from tests import toys
from tests.builders import QUICK, as_flags, results
from tests.waiting import gone, wait_until

SETTINGS = QUICK | {"steps": 4000, "checkpoint_every": 300, "replay_size": 500, "workers": 1}
SETTINGS |= {"steps_per_update": 16}
ENV = f"{toys.FILE}:Walk"
COMMAND = ["train", ENV, *as_flags(SETTINGS), "--out", "my run", "--resume", "--json"]

# Dies as a power cut would, just before the n-th time that it forces something to disk.
DIE_AT_SYNC = """
import itertools, os, sys
from qcade.cli.main import main
calls, sync = itertools.count(1), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), 9) if next(calls) == int(sys.argv[1]) else sync(file)
main(sys.argv[2:])
"""


def start(*words):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, *words], stdout=pipe, stderr=pipe, text=True, start_new_session=True
    )


def logged(count):
    log = Path("my run/metrics.jsonl")
    return lambda: log.exists() and log.read_bytes().count(b"\n") >= count


def finishes_as_if_never_stopped(cli):
    assert cli(*COMMAND)[0] == 0
    assert results("my run") == results(qcade.train(ENV, **SETTINGS | {"workers": 0}).path)


@pytest.mark.parametrize(
    ("number", "whole_group", "status"),
    [
        (signal.SIGINT, True, 130),
        (signal.SIGKILL, False, -9),
        pytest.param(signal.SIGTERM, True, 143, marks=pytest.mark.slow),
        pytest.param(signal.SIGHUP, False, 143, marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, True, -9, marks=pytest.mark.slow),
    ],
)
def test_a_signal(cli, number, whole_group, status):
    process = start("-m", "qcade", *COMMAND)
    wait_until(logged(random.Random(number + whole_group).randint(4, 15)), seconds=120)
    workers = psutil.Process(process.pid).children()
    os.kill(process.pid, number)
    for worker in workers if whole_group else ():  # as a cluster's scheduler does
        worker.send_signal(number)
    output, messages = process.communicate(timeout=60)
    assert process.returncode == status
    assert workers
    wait_until(lambda: all(map(gone, workers)), seconds=120)
    if status > 0:
        assert json.loads(output)["stopped_by"] == "signal"
        assert "qcade resume 'my run'" in messages
    assert "Traceback" not in messages
    finishes_as_if_never_stopped(cli)


@pytest.mark.slow
def test_dying_inside_checkpoints_again_and_again(cli):
    for sync in [1, 3, 7, *random.Random(0).sample(range(9, 45), 8)]:
        process = start("-c", DIE_AT_SYNC, str(sync), *COMMAND)
        process.communicate(timeout=120)
        assert process.returncode == -9
    finishes_as_if_never_stopped(cli)


@pytest.mark.slow
@pytest.mark.parametrize(
    "signals", [[signal.SIGINT, signal.SIGINT], [signal.SIGKILL]], ids=["twice", "killed"]
)
def test_a_stuck_run_leaves_at_once_and_so_does_its_worker(signals):
    stuck = [
        "--env-arg",
        "fault=hang",
        "--env-arg",
        "at=26",
        "--eval-episodes",
        "0",
        "--log-every",
        "50",
    ]
    process = start("-m", "qcade", "train", f"{toys.FILE}:Faulty", *COMMAND[2:], *stuck)
    wait_until(logged(1), seconds=120)
    workers = psutil.Process(process.pid).children()
    for number in signals:
        time.sleep(1)
        assert process.poll() is None
        process.send_signal(number)
    process.communicate(timeout=30)
    assert process.returncode == (130 if len(signals) == 2 else -9)
    wait_until(lambda: all(map(gone, workers)), seconds=120)


@pytest.mark.slow
def test_a_laptops_sleep_is_no_hang():
    slow = [
        "--env-arg",
        "pause=0.01",
        "--steps",
        "500",
        "--env-timeout-seconds",
        "1",
        "--eval-episodes",
        "0",
    ]
    process = start("-m", "qcade", "train", f"{toys.FILE}:Counter", *COMMAND[2:], *slow)
    wait_until(logged(1), seconds=120)
    everyone = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    for each in everyone:
        each.suspend()
    time.sleep(8)
    for each in everyone:
        each.resume()
    assert json.loads(process.communicate(timeout=60)[0])["stopped_by"] == "steps"


@pytest.mark.slow
def test_a_script_with_no_guard_and_a_class_of_its_own():
    Path("script.py").write_text(
        toys.FILE.read_text().replace("FILE =", "# FILE =")
        + "\nimport qcade\nprint('started')\n"
        + f"run = qcade.train(Walk, out='run', **{SETTINGS | {'steps': 400}})\n"
        + "print(qcade.resume('run', env=Walk, steps=500).resumed_from == run.steps)\n"
    )
    assert start("script.py").communicate(timeout=120)[0].split() == ["started", "True"]
