"""Processes of qcade's own: fresh interpreters that talk over standard input and output.

The pickles on those pipes pass only between qcade's own processes.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO


def start_child(function: Callable[[], None]) -> "subprocess.Popen[bytes]":
    """It never imports the user's __main__, so a script needs no guard."""
    module, name = function.__module__, function.__name__
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import {name}; {name}()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        process_group=0 if os.name == "posix" else None,  # out of a terminal's Ctrl-C
    )


def close_pipes(child: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (child.stdin, child.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()


def reap(child: "subprocess.Popen[bytes]", patience_seconds: float) -> None:
    """Waits for a child that was told to end, and then kills it."""
    try:
        child.wait(patience_seconds)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other side closes the pipe or dies, perhaps in the middle of one."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def become_child() -> tuple[BinaryIO, BinaryIO]:
    """Called first in the child. Returns the pipes from and to its parent."""
    # The parent decides when to stop. A handler, unlike SIG_IGN, is not inherited by a game.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # an environment's print must not reach the pipe
    return pipes
