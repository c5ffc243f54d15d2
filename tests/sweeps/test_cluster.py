import json
import socket
import subprocess
import sys
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import qcade
from benchmarks.cluster import can_isolate, run_isolated
from qcade.sweeps.pools import RayPool
from qcade.sweeps.trial import run_job
from tests.builders import results
from tests.sweeps.setups import write_sweep


@pytest.mark.slow
def test_a_lost_node_costs_only_the_steps_since_a_checkpoint():
    pytest.importorskip("ray")
    if not can_isolate():
        pytest.skip("Ray may start only in a network namespace, and none can be made here")
    run_isolated("tests.sweeps.two_nodes", seconds=400)
    report = json.loads(Path("report.json").read_text())
    assert report["lost"]["status"] == 0
    # Two trials with their evaluations and tests, and the 50 steps since the last checkpoint.
    needed = 2 * (400 + 4 * 2 * 5 + 4 * 5)
    assert needed + 50 <= report["steps"] < needed + 100
    for seed, trial in enumerate(report["lost"]["trials"]):
        qcade.train(config=Path(trial["run"], "config.toml"), out=f"alone{seed}", trust=True)
        assert results(f"alone{seed}") == results(trial["run"])
    assert (report["stopped"]["status"], report["stopped"]["trials"][0]["status"]) == (
        130,
        "pending",
    )
    assert report["saved"] >= 250 * 6 / 5  # each episode has a row more than its steps


def test_a_node_without_the_shared_folder_says_so(started):
    qcade.sweep(write_sweep(steps=50), "out", trust=True)
    answer = run_job(replace(started[0], sweep=Path("elsewhere")))
    assert "cannot see elsewhere" in answer.fatal


def test_ray_ends_a_worker_after_a_trial_on_a_gpu_only(started, monkeypatch):
    ray = pytest.importorskip("ray")
    most_calls = []

    def submit(function, *_, **__):
        most_calls.append(function._max_calls)
        return SimpleNamespace(future=Future)

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("started"))
    monkeypatch.setattr(ray.remote_function.RemoteFunction, "_remote", submit)
    qcade.sweep(write_sweep(steps=50), "out", trust=True)
    pool, job = RayPool(ray, None), started[0]
    for device in ("cuda", "cpu"):
        pool.start(replace(job, settings=replace(job.settings, device=device)))
    assert most_calls == [1, 0]  # 0 is no limit


def test_an_address_where_nothing_listens_is_refused_before_ray_starts(cli, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "init", lambda *_, **__: pytest.fail("started"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{silent.getsockname()[1]}", "local"):
            status, _, said = cli("sweep", write_sweep(), "--trust", "--ray", address)
            assert status == 2 and "No Ray cluster answers" in said
    assert not Path("runs").exists()


def test_ray_is_not_even_imported_unless_asked_for():
    code = "import sys, qcade.sweeps.sweep; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
