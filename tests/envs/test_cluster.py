import socket
import threading
from pathlib import Path

import numpy as np
import pytest

import qcade
from benchmarks.cluster import can_isolate, run_isolated
from qcade.cluster import accept_with_secret
from qcade.envs import pool, remote
from qcade.processes import Worker
from tests import toys
from tests.builders import results
from tests.envs.lost_node import SETTINGS
from tests.envs.test_runner import play, running


@pytest.mark.slow
def test_a_lost_node_changes_no_weight(capfd):
    pytest.importorskip("ray")
    if not can_isolate():
        pytest.skip("Ray may start only in a network namespace, and none can be made here")
    run_isolated("tests.envs.lost_node", 400)
    assert "were restored on another" in capfd.readouterr().err
    assert results("ray") == results(qcade.train(toys.Walk, **SETTINGS).path)


@pytest.fixture
def processes_as_actors(monkeypatch):
    monkeypatch.setattr(remote.ClusterGroup, "worker_class", Worker)
    monkeypatch.setattr(pool, "RemoteGroup", remote.ClusterGroup)


@pytest.mark.slow
@pytest.mark.parametrize("game", [toys.Walk, toys.SavedWalk])
def test_episodes_go_on_where_they_were(game, processes_as_actors):
    with running(game, workers=1) as shaken, running(game) as steady:
        play(shaken, 4)
        shaken.state_dict()
        play(shaken, 3, 4)
        shaken.pool.remote[0].worker.kill()
        (rows, episodes), (expected, their_episodes) = play(shaken, 60, 7), play(steady, 67)
    assert np.array_equal(rows, expected[7:])
    assert episodes == their_episodes[-len(episodes) :]


@pytest.mark.slow
def test_episodes_that_cannot_go_on_are_cut(processes_as_actors, caplog):
    with running(toys.Counter, workers=1, restore_steps=0) as runner:
        play(runner, 3)
        runner.pool.remote[0].worker.kill()
        runner.send(np.zeros(2, int))
        tick = runner.receive()
        assert (tick.cut, tick.failures, tick.steps, tick.episodes) == ([0, 1], {}, 0, [])
        assert play(runner, 2)[0]["age"].tolist() == [[0, 0], [1, 1]]
    assert "start fresh episodes" in caplog.text


def test_a_link_goes_to_the_connection_that_says_the_secret():
    server = socket.create_server(("127.0.0.1", 0))
    with (
        socket.create_connection(server.getsockname()) as stranger,
        socket.create_connection(server.getsockname()) as learner,
    ):
        stranger.sendall(b"guess!")
        learner.sendall(b"secret and a call")
        with accept_with_secret(server, b"secret") as link:
            assert link.recv(100) == b" and a call"
        assert stranger.recv(1) == b""
    assert server.fileno() == -1


def test_an_address_without_ray_is_refused_before_ray_starts(cli, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "init", lambda *_, **__: pytest.fail("started"))

    def answer_as_a_web_server():
        with server.accept()[0] as link:
            link.recv(100)
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as server:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=answer_as_a_web_server, daemon=True).start()
        for end in (closed, server):
            status, _, said = cli(
                "train", "CartPole-v1", "--ray", f"127.0.0.1:{end.getsockname()[1]}"
            )
            assert status == 2 and "No Ray cluster answers" in said
    assert not list(Path().iterdir())
