"""An object in a process of its own, whose methods are called over two pipes.

Pipes need no shared memory, leave nothing behind after a kill, and tell each side at once when
the other has gone. The pickles on them pass only between qcade's own processes.
"""

import contextlib
import functools
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import IO, Any

import cloudpickle

from qcade.errors import RunError, UsageError

EXIT_SECONDS = 2.0
SAVING_SECONDS = 60.0


class WorkerLost(Exception):
    """The worker's process has died."""

    def __init__(self, status: int, cause: str = "") -> None:
        likely = {-9: ": it was killed, most often for lack of memory", -11: ": it crashed"}
        super().__init__(cause or f"its process died with status {status}{likely.get(status, '')}.")
        self.status = status


class CannotTravel(Exception):
    """An object could not be pickled here, or could not be rebuilt in the worker."""


@functools.cache
def _importable(package: str) -> bool:
    return any(finder.find_spec(package, None) for finder in sys.meta_path)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the code itself where a worker could not import it, as for a file loaded by path."""

    def reducer_override(self, thing: Any) -> Any:
        name = thing.__module__ if isinstance(thing, type | FunctionType) else None
        module = sys.modules.get(name or "")
        if module is None or name == "__main__" or _importable(str(name).partition(".")[0]):
            return super().reducer_override(thing)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(thing)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def pack(message: Any) -> bytes:
    content = io.BytesIO()
    try:
        _Pickler(content).dump(message)
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from None
    return content.getvalue()


def write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def read_all(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other side closes the pipe or dies, perhaps in the middle of a message."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


class Worker:
    """Builds `factory(*args)` in a fresh interpreter, and calls its methods there.

    The worker never imports the user's __main__, so a script needs no guard. When it stops, it
    calls the object's `close`. An object with an `interrupt` method has that called at once, from
    another thread, and then has a minute to finish the call that it is in.
    """

    def __init__(self, factory: Callable[..., Any], *args: Any) -> None:
        opening = pack((factory, args))
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0 if os.name == "posix" else None,  # out of a terminal's Ctrl-C
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._answers = self.process.stdin, self.process.stdout
        self.starting = True
        self._post(opening)

    @property
    def alive(self) -> bool:
        """False once its death has been noticed."""
        return self.process.returncode is None

    def _post(self, packed: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # the next read reports a dead worker
            write(self._requests, packed)

    def _read(self) -> Any:
        try:
            return pickle.load(self._answers)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise self._loss() from None

    def _loss(self) -> WorkerLost:
        return WorkerLost(self.process.wait())

    def _answer(self) -> Any:
        answer, error = self._read()
        if error is not None:
            raise error
        return answer

    def wait_until_built(self) -> None:
        if self.starting:
            self.starting = False
            self._answer()

    def send(self, method: str, *args: Any) -> None:
        """Starts a call, and returns at once."""
        self._post(pack((method, args)))

    def send_values(self, method: str, *args: Any) -> None:
        """The same, and much quicker, for arguments that hold none of the user's code."""
        self._post(pickle.dumps((method, args)))

    def receive(self) -> Any:
        """The result of the oldest open call. Its UsageError or RunError is raised here."""
        self.wait_until_built()
        return self._answer()

    def call(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def hang_up(self) -> None:
        """Asks it to stop, without waiting. An open call can still be received."""
        with contextlib.suppress(OSError):
            self._requests.close()

    def kill(self) -> None:
        self.process.kill()

    def stop(self, patience_seconds: float = 5.0) -> None:
        self.hang_up()
        try:
            self.process.wait(patience_seconds)
        except subprocess.TimeoutExpired:
            self.kill()
            self.process.wait()
        self._answers.close()


def call_in_worker(function: Callable[..., Any], *args: Any) -> Any:
    """One call, in a process that then ends."""
    worker = Worker(functools.partial, function, *args)
    try:
        return worker.call("__call__")
    finally:
        worker.stop()


class Host:
    """A worker's own end. Its first request builds the object, and the others call it."""

    def __init__(self) -> None:
        self.hosted: Any = None

    def answer(self, request: bytes) -> tuple[Any, Exception | None]:
        try:
            target, args = _unpack(request)
            if self.hosted is not None:
                return getattr(self.hosted, target)(*args), None
            if not isinstance(target, str):
                self.hosted = target(*args)
            return None, None
        except (UsageError, RunError, CannotTravel) as error:
            return None, error

    def close(self) -> None:
        if hasattr(self.hosted, "close"):
            self.hosted.close()


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    # The parent decides when to stop. A handler, unlike SIG_IGN, is not inherited by a game.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # an environment's print must not reach the pipe
    return pipes


def _exit_after_parent(parent: int, saving: threading.Event) -> None:
    """A closed pipe ends an idle worker. This ends one that is stuck in a call."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(SAVING_SECONDS if saving.is_set() else EXIT_SECONDS)
    os._exit(1)


def _read_ahead(requests: Iterator[bytes], at_end: Callable[[], None]) -> Iterator[bytes]:
    """Reads on a thread, to notice a closed pipe in the middle of a call."""
    waiting = queue.SimpleQueue[bytes | None]()

    def listen() -> None:
        for request in requests:
            waiting.put(request)
        at_end()
        waiting.put(None)

    threading.Thread(target=listen, daemon=True).start()
    while (request := waiting.get()) is not None:
        yield request


def _unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from None


def _serve() -> None:
    saving = threading.Event()
    threading.Thread(target=_exit_after_parent, args=(os.getppid(), saving), daemon=True).start()
    pipe, answers = _take_pipes()
    requests, host = read_all(pipe), Host()
    with contextlib.suppress(StopIteration, BrokenPipeError), answers, contextlib.closing(host):
        built = host.answer(next(requests))
        if hasattr(host.hosted, "interrupt"):
            saving.set()
            requests = _read_ahead(requests, host.hosted.interrupt)
        write(answers, built)
        for request in requests if host.hosted is not None else ():
            write(answers, host.answer(request))
