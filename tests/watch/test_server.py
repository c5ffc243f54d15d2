import contextlib
import http.client
import queue
import socket
import sys
from pathlib import Path

import pytest

from qcade.watch import address
from qcade.watch.address import Address
from qcade.watch.server import MOST_UNSEEN, Server


@pytest.fixture
def served():
    commands = queue.SimpleQueue()
    with Server(Address(port=0, browser=False)) as server:
        server.start(commands.put)
        yield server, commands


def status(server, path="/", **headers):
    with contextlib.closing(http.client.HTTPConnection(*server.listener.getsockname())) as client:
        client.request("GET", path, headers=headers)
        return client.getresponse().status


def test_it_serves_only_its_own_files_to_its_own_page(served):
    server, _ = served
    assert server.listener.getsockname()[0] == "127.0.0.1"
    assert status(server) == status(server, "/page.js") == 200
    assert status(server, Host="localhost:9000", Origin="http://localhost:9000") == 200  # a forward
    for path in ("/report.css", "/../server.py", "/page/page.js"):
        assert status(server, path) == 404
    for path in ("/", "/socket"):
        assert status(server, path, Host="other.example") == 403
        for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
            assert status(server, path, Origin=origin) == 403


@pytest.mark.parametrize(
    ("listening", "host", "admitted"),
    [
        ("127.0.0.1", "[::1]:8470", True),
        ("127.0.0.1", "192.0.2.1:8470", False),
        ("127.0.0.1", "localhost.other.example", False),
        ("127.0.0.1", "other.example@localhost", False),
        ("127.0.0.1", "", False),
        ("0.0.0.0", "192.0.2.1:8470", True),
        ("0.0.0.0", "other.example:8470", False),
        ("lab.example", "LAB.example:8470", True),
    ],
)
def test_host_names(listening, host, admitted):
    assert Address(listening).admits(host, None) is admitted


def test_a_slow_page_skips_to_the_newest_frame(served, visit):
    server, commands = served
    visitor, received = visit(server.url), []
    assert commands.get(timeout=30) == {"do": "watched", "value": True}
    for step in range(200):
        server.publish("frame", step=step)
    status(server)  # by its answer, all of them have been shared
    visitor.until("frame", lambda frame: received.append(frame) or frame["step"] == 199)
    assert len(received) <= MOST_UNSEEN + 1


def test_nonsense_and_a_closed_tab_are_harmless(served, visit):
    server, commands = served
    visitor = visit(server.url)
    for text in ("{", "[1]", '{"do": "watched", "value": false}'):
        visitor.run(visitor.socket.send_str(text))
    visitor.send("step")
    visitor.run(visitor.client.close())
    heard = [tuple(commands.get(timeout=30).values()) for _ in range(3)]
    assert heard == [("watched", True), ("step", None), ("watched", False)]
    assert status(server) == 200


def test_a_busy_port_is_passed_over_unless_it_was_asked_for(cli, train, monkeypatch):
    train()
    before = Path("run/model.safetensors").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        monkeypatch.setattr(address, "FIRST_PORT", port)
        with Address().listen() as other:
            assert other.getsockname()[1] != port
        replacing = ("train", "CartPole-v1", "--out", "run", "--overwrite", "--watch")
        for words in (("watch", "run"), replacing):
            code, _, messages = cli(*words, "--port", port)
            assert code == 2
            assert f"Port {port} is in use" in messages
    assert Path("run/model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("module", "extra", "words"),
    [
        ("aiohttp", "watch", ("watch", "run")),
        ("aiohttp", "watch", ("play", "Snake")),
        ("aiohttp", "watch", ("plan", "Snake", "--watch")),
        ("aiohttp", "watch", ("train", "CartPole-v1", "--watch")),
        ("tensorboard", "tensorboard", ("train", "CartPole-v1", "--tensorboard")),
        ("matplotlib", "report", ("report", "run", "--out", "a.html")),
        ("onnxscript", "export", ("export", "run", "--out", "a.onnx")),
    ],
)
def test_a_missing_extra_gets_its_command(cli, monkeypatch, module, extra, words):
    monkeypatch.setitem(sys.modules, module, None)
    code, _, messages = cli(*words)
    assert (code, list(Path().iterdir())) == (2, [])
    assert f'pip install ".[{extra}]"' in messages
