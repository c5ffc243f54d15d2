"""A connection to a Ray cluster, and a Worker whose other end is an actor there."""

import contextlib
import logging
import pickle
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from qcade import user_code
from qcade.errors import UsageError, import_extra
from qcade.processes import Host, Worker, WorkerLost, pack

CONNECT_SECONDS = 5.0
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

    def close(self) -> None:
        self.host.close()
        self.folder.cleanup()


@cache
def _actor_class() -> Any:
    import ray

    return ray.remote(num_cpus=ACTOR_CPUS, scheduling_strategy="SPREAD")(_Actor)


class RayWorker(Worker):
    """Needs `connect`. Its node must have qcade and the user's packages, but not their files."""

    def __init__(self, factory: Callable[..., Any], *args: Any) -> None:
        self.ray: Any = import_extra("ray", "ray")
        if not self.ray.cluster_resources().get("CPU"):
            raise UsageError("No node of the Ray cluster offers a CPU. Start one that does.")
        opening = pack((factory, args))
        self.actor = _actor_class().remote(_own_files())
        self.open_calls = deque[Any]()
        self.closing: Any = None
        self.starting, self.lost = True, False
        self._post(opening)

    @property
    def alive(self) -> bool:
        return not self.lost

    def _post(self, packed: bytes) -> None:
        self.open_calls.append(self.actor.answer.remote(packed))

    def _read(self) -> Any:
        try:
            return pickle.loads(self.ray.get(self.open_calls.popleft()))
        except self.ray.exceptions.RayError as error:
            self.lost = True
            reason = str(error).strip().rpartition("\n")[2]
            raise WorkerLost(1, f"its Ray actor was lost. {reason}") from None

    def hang_up(self) -> None:
        if self.closing is None and self.alive:
            self.closing = self.actor.close.remote()

    def kill(self) -> None:
        self.ray.kill(self.actor)

    def stop(self, patience_seconds: float = 5.0) -> None:
        self.hang_up()
        if self.closing is not None:
            self.ray.wait([self.closing], timeout=patience_seconds)
        self.kill()
