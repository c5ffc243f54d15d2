"""The doctor reports a healthy machine as healthy, and notices planted faults."""

import json
from pathlib import Path

import pytest

from qcade import doctor, machine
from qcade.learning.learner import Learner
from tests.devices.fake_gpu import Graph
from tests.devices.test_platforms import PROJECT


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(doctor, "TIMED_GAMES", ())
    monkeypatch.setitem(doctor._SHORT_RUN, "steps", 96)
    monkeypatch.setitem(doctor._SHORT_RUN, "log_every", 80)
    monkeypatch.setitem(doctor._SHORT_RUN, "deterministic", False)  # which imports for seconds


def test_it_knows_every_extra():
    assert doctor.EXTRAS.keys() == PROJECT["optional-dependencies"].keys() - {"dev", "bench"}


@pytest.mark.slow
def test_on_the_cpu(cli, monkeypatch):
    monkeypatch.setattr(doctor, "TIMED_SECONDS", 0)
    status, output, _ = cli("doctor", "--device", "cpu", "--json")
    found = json.loads(output)
    assert (status, found["ok"], found["cores"]) == (0, True, machine.usable_cores())
    words = [result.partition(":")[0] for result in found["checks"].values()]
    assert words == ["ok", "skipped", "ok", "ok", "ok"]
    assert found["steps_per_second"].keys() == {"CartPole-v1", "Pong"}
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_graph_that_runs_twice_fails(cli, gpu, untimed, monkeypatch):
    assert doctor.examine().checks["captured equals eager"].startswith("ok: the same weights")
    replay = Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph: replay(graph) or replay(graph))
    status, output, _ = cli("doctor")
    assert status == 1 and "Fake GPU, compute capability 7.5, 8.0 GB" in output
    assert "Captured equals eager    failed: the weights differ" in output


def test_a_resume_that_forgets_fails(untimed, monkeypatch):
    monkeypatch.setattr(Learner, "load_state_dict", lambda *_: None)
    findings = doctor.examine("cpu")
    assert not findings.ok and "weights differ" in findings.checks["resumed equals straight"]
