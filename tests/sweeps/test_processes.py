"""Sweeps in real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import qcade
from qcade.config.settings import Settings
from qcade.envs.source import Source
from qcade.sweeps.pools import Capacity
from qcade.sweeps.trial import Job
from tests.builders import results
from tests.sweeps.setups import SHARED, gated_sweep, waiting_processes, write_sweep
from tests.waiting import gone, wait_until

COMMAND = [sys.executable, "-m", "qcade", "sweep", "sweep.toml", "--out", "out", "--trust"]


def job(env="CartPole-v1", memory=1, **settings):
    settings = Settings(**{"device": "cpu", "workers": 0, **settings})
    return Job(Path(), Path(), settings, Source.of(env), None, memory, None)


def capacity(workers=None, gpus=0):
    made = Capacity(workers)
    made.cores, made.memory, made.gpus = 8, 100, [f"cuda:{index}" for index in range(gpus)]
    return made


def test_workers_are_what_cores_memory_and_gpus_allow():
    assert capacity().at_once(job()) == 8
    assert capacity().at_once(job(threads=3)) == 2
    assert capacity().at_once(job(threads=1, workers=3)) == 2
    assert capacity().at_once(job(memory=30)) == capacity(6).at_once(job(memory=30)) == 3
    assert capacity().at_once(job(threads=99)) == 1
    assert capacity(gpus=2).at_once(job(device="cuda")) == 2
    assert capacity(5, gpus=2).at_once(job(device="cuda")) == 5


def test_jobs_spread_over_gpus_and_spare_cores_go_to_emulators():
    placed = capacity(gpus=2).placed(job("Pong", device="cuda"), [job(device="cuda:0")], total=9)
    assert (placed.settings.device, placed.settings.workers) == ("cuda:1", 3)
    assert capacity().placed(job("Pong"), [], total=9).settings.workers == 0


def test_a_trial_that_kills_its_process_fails_alone():
    write_sweep(grid={"env_args.fault": ["dying", ""]})
    before = set(psutil.Process().children())
    dead, sound = qcade.sweep("sweep.toml", "out", workers=1, trust=True).trials
    assert (dead["status"], dead["cause"]) == ("failed", "Its process died with status 7.")
    assert (sound["status"], sound["score"]) == ("done", 5)
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_rules_given_in_python_reach_the_workers():
    write_sweep()
    losses = [lambda a, b: (a - b) ** 2, lambda a, b: (a - b).sum()]
    sound, wrong = qcade.sweep(SHARED | {"grid": {"loss": losses}}, "out", workers=1).trials
    assert (sound["score"], wrong["status"]) == (5, "failed") and "shape" in wrong["cause"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("numbers", "status"),
    [([signal.SIGINT], 130), ([signal.SIGINT] * 2, 130), ([signal.SIGKILL], -9)],
)
def test_a_stopped_sweep_leaves_no_process_and_resumes_exactly(numbers, status):
    gated_sweep(seeds=[0, 1, 2], workers=1, steps=1_000)
    command = subprocess.Popen(
        [*COMMAND, "--workers", "2", "--json"], stdout=-1, start_new_session=True
    )
    try:
        waiting_processes(2)
        family = psutil.Process(command.pid).children(recursive=True)
        assert len(family) == 6  # each trial, and workers for its training and its evaluation
        for number in numbers:
            os.killpg(command.pid, number)
            time.sleep(1)
        if len(numbers) == 1:  # otherwise the trials are stuck, and must be killed
            Path("gate/shut").unlink()
        output = command.communicate(timeout=60)[0]
    finally:
        command.kill()
    assert command.returncode == status
    wait_until(lambda: all(map(gone, family)), seconds=30)
    if numbers == [signal.SIGINT]:
        assert [trial["status"] for trial in json.loads(output)["trials"]] == ["pending"] * 3
    Path("gate/shut").unlink(missing_ok=True)
    counts = set(Path("gate").glob("steps-*"))
    trials = qcade.sweep("sweep.toml", "out", workers=1).trials
    stepped = [path.stat().st_size for path in set(Path("gate").glob("steps-*")) - counts]
    assert sum(count >= 1_000 for count in stepped) == 1  # only the third began at step 0
    qcade.train(config=Path(trials[1]["run"], "config.toml"), out="alone", workers=0)
    assert results("alone") == results(trials[1]["run"])


@pytest.mark.slow
def test_a_terminal_gets_a_live_table():
    gated_sweep(variant=[{"name": "[bold]mine"}])
    terminal, its_end = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(COMMAND, stderr=its_end, stdout=-1, env=environment) as command:
        os.close(its_end)
        shown = b""
        try:
            while not (b"[bold]mine" in shown and b" 200 " in shown):
                shown += os.read(terminal, 4096)
        finally:
            Path("gate/shut").unlink()
        assert b"1 done" in command.communicate(timeout=60)[0]
    os.close(terminal)
    assert b"0 of 1 trials" in shown
