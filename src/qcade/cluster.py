"""A connection to a Ray cluster, and a Worker whose other end is an actor there."""

import contextlib
import logging
import os
import pickle
import secrets
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from qcade import user_code
from qcade.errors import UsageError, import_extra
from qcade.processes import Host, Worker, WorkerLost, pack, read_all, write

CONNECT_SECONDS = 5.0
LINK_SECONDS = 0.5  # behind a firewall, each worker waits this long once
# Simulators that wait need no core of their own, so an actor only asks for a node that has some.
ACTOR_CPUS = 0.01
# What an HTTP/2 client says first. Ray's servers speak gRPC, and answer with a frame of type 4.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


def _unreachable(address: str, reason: object) -> UsageError:
    return UsageError(
        f"No Ray cluster answers at {address} ({reason}). Start one with ray start --head, and "
        "give its HOST:PORT."
    )


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes, or start a cluster of its own."""
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if not (place.hostname and place.port):
            raise ValueError("it needs a host and a port")
        with socket.create_connection((place.hostname, place.port), CONNECT_SECONDS) as link:
            link.sendall(_GREETING)
            if link.recv(9)[3:4] not in (b"\4", b""):  # with TLS, Ray hangs up instead
                raise ValueError("another kind of server listens there")
    except (OSError, ValueError) as error:
        raise _unreachable(address, error) from None


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the user made is used, and left open."""
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    if address != "auto":
        _check_reachable(address)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError) as error:
        raise _unreachable(address, str(error).partition("\n")[0]) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _own_files() -> list[tuple[str, str, bytes]]:
    """The user's imported files: each one's path, its path as a module, and its content."""
    files = []
    for name, module in user_code.own_modules().items():
        path = Path(str(module.__file__)).resolve()
        depth = name.count(".") + (2 if path.name == "__init__.py" else 1)
        with contextlib.suppress(OSError):
            files.append((str(path), "/".join(path.parts[-depth:]), path.read_bytes()))
    return files


def accept_with_secret(server: socket.socket, secret: bytes) -> socket.socket:
    """The first connection that says the secret. Nothing that another sends is unpickled."""
    with server:
        server.settimeout(CONNECT_SECONDS)
        while True:
            link = server.accept()[0]
            link.settimeout(CONNECT_SECONDS)
            with contextlib.suppress(OSError):
                if secrets.compare_digest(link.recv(len(secret)), secret):
                    return _for_calls(link)
            link.close()


def _for_calls(link: socket.socket) -> socket.socket:
    link.settimeout(None)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


class _Actor:
    def __init__(self, files: list[tuple[str, str, bytes]]) -> None:
        """Where the node has the same files they are used, since data may lie beside them."""
        self.folder, self.host = tempfile.TemporaryDirectory(prefix="qcade-"), Host()
        shared = all(Path(path).is_file() and Path(path).read_bytes() == x for path, _, x in files)
        for original, inner, content in files:
            path = Path(original)
            if not shared:
                path = Path(self.folder.name, *(x.strip("/\\:") for x in path.parts))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                user_code.COPIES[original] = path
            if (root := str(path.parents[inner.count("/")])) not in sys.path:
                sys.path.insert(0, root)

    def answer(self, request: bytes) -> bytes:
        return pickle.dumps(self.host.answer(request))

    def listen(self) -> tuple[tuple[str, int], bytes]:
        """Where a direct link is awaited, and the secret that it must say first."""
        host = import_extra("ray", "ray").util.get_node_ip_address()
        self.server = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
        self.secret = secrets.token_bytes(32)
        return self.server.getsockname()[:2], self.secret

    def stop_listening(self) -> None:
        self.server.close()

    def serve(self) -> None:
        """Answers calls on the link until it closes."""
        link = accept_with_secret(self.server, self.secret)
        with contextlib.suppress(OSError), link, link.makefile("wb") as answers:
            for request in read_all(link.makefile("rb")):
                write(answers, self.host.answer(request))

    def close(self) -> None:
        self.host.close()
        self.folder.cleanup()


@cache
def _actor_class() -> Any:
    import ray

    return ray.remote(num_cpus=ACTOR_CPUS, scheduling_strategy="SPREAD")(_Actor)


class RayWorker(Worker):
    """Needs `connect`. Its node must have qcade and the user's packages, but not their files.

    A call through Ray costs many times a socket's, so calls move to a direct link where the node
    can be reached. They stay with Ray where the cluster encrypts its traffic.
    """

    def __init__(self, factory: Callable[..., Any], *args: Any) -> None:
        self.ray: Any = import_extra("ray", "ray")
        if not self.ray.cluster_resources().get("CPU"):
            raise UsageError("No node of the Ray cluster offers a CPU. Start one that does.")
        opening = pack((factory, args))
        self.actor = _actor_class().remote(_own_files())
        self.open_calls = deque[Any]()
        self.closing: Any = None
        self.link: socket.socket | None = None
        self.may_link = os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true")
        self.starting, self.lost = True, False
        self._post(opening)

    @property
    def alive(self) -> bool:
        return not self.lost

    def _post(self, packed: bytes) -> None:
        if self.link:
            super()._post(packed)
        else:
            self.open_calls.append(self.actor.answer.remote(packed))

    def _read(self) -> Any:
        if self.link:
            return super()._read()
        try:
            answer = pickle.loads(self.ray.get(self.open_calls.popleft()))
            if self.may_link and not self.open_calls and self.closing is None:
                self._open_link()
        except self.ray.exceptions.RayError as error:
            raise self._loss(str(error).strip().rpartition("\n")[2]) from None
        return answer

    def _loss(self, reason: str = "") -> WorkerLost:
        self.lost = True
        return WorkerLost(1, f"its Ray actor was lost. {reason}".strip())

    def _open_link(self) -> None:
        address, secret = self.ray.get(self.actor.listen.remote())
        self.may_link = False
        try:
            link = socket.create_connection(address, LINK_SECONDS)
            link.sendall(secret)
        except OSError:
            self.actor.stop_listening.remote()
            return
        self.link = _for_calls(link)
        self._requests, self._answers = link.makefile("wb"), link.makefile("rb")
        # A machine that vanishes closes no socket, but Ray notices it.
        self.serving = self.actor.serve.remote()
        self.serving.future().add_done_callback(self._cut_if_failed)

    def _cut_if_failed(self, serving: Future[None]) -> None:
        if serving.exception():
            self._shut_link(socket.SHUT_RDWR)

    def _shut_link(self, how: int) -> None:
        if self.link:
            with contextlib.suppress(OSError):
                self.link.shutdown(how)

    def hang_up(self) -> None:
        self._shut_link(socket.SHUT_WR)
        if self.closing is None and self.alive:
            self.closing = self.actor.close.remote()

    def kill(self) -> None:
        self.ray.kill(self.actor)

    def stop(self, patience_seconds: float = 5.0) -> None:
        self.hang_up()
        if self.closing is not None:
            self.ray.wait([self.closing], timeout=patience_seconds)
        self.kill()
        if self.link:
            super().hang_up()
            self._answers.close()
            self.link.close()
