"""A Group in a process of its own, driven over two pipes.

Pipes need no shared memory, leave nothing behind after a kill, and tell each side at once when
the other has gone.
"""

import contextlib
import os
import pickle
import sys
import threading
import time
from typing import Any

import cloudpickle
import numpy as np

from qcade.children import become_child, close_pipes, messages, reap, send, start_child
from qcade.envs.group import Group, Plan
from qcade.envs.watchdog import Watchdog
from qcade.errors import RunError, UsageError
from qcade.state import Array


class WorkerLost(Exception):
    """The process died, or was killed for hanging."""


def packed(plan: Plan) -> bytes:
    """A user's module goes whole where a worker could not import it, as when loaded by path."""
    source = plan.source
    maker = source.maker or (source.registration and source.registration.entry_point)
    module = sys.modules.get(getattr(maker, "__module__", ""))
    with contextlib.ExitStack() as undo:
        if module and module.__name__ != "__main__":
            package = module.__name__.partition(".")[0]
            if not any(finder.find_spec(package, None) for finder in sys.meta_path):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(plan))


class Worker:
    def __init__(self, plan: Plan, slots: range, rows: Array) -> None:
        self.slots = slots
        self.bytes = rows.view(np.uint8)
        self.building = True
        self.killed = False
        message = packed(plan) + pickle.dumps(slots)
        self.process = start_child(serve)
        # The worker times each step itself. This catches a hang that Python cannot interrupt.
        patience = plan.timeout_seconds and plan.timeout_seconds * (len(slots) + 1) + 2
        self.watchdog = Watchdog(patience, self._kill)
        self._write(message)

    def _kill(self) -> None:
        self.killed = True
        self.process.kill()

    def _write(self, message: bytes) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # a dead worker is reported by the next read
            self.process.stdin.write(message)
            self.process.stdin.flush()

    def _read(self) -> Any:
        assert self.process.stdout is not None
        try:
            return pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            what = "hung past env_timeout_seconds" if self.killed else f"died with status {status}"
            raise WorkerLost(f"its process {what}.") from None

    def request(self, method: str, *args: Any) -> None:
        self._write(pickle.dumps((method, args)))

    def result(self, timed: bool = True) -> Any:
        if self.building:
            self.building = False
            if error := self._read():
                raise error
        with self.watchdog if timed else contextlib.nullcontext():
            answer, rows = self._read()
        self.bytes[:] = np.frombuffer(rows, np.uint8)
        return answer

    def hang_up(self) -> None:
        self.watchdog.close()
        close_pipes(self.process)

    def close(self) -> None:
        self.hang_up()
        reap(self.process, 5)


def _leave_with_parent(parent: int) -> None:
    """A closed pipe ends an idle worker; this ends one that is stuck in a step."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(2)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_leave_with_parent, args=(os.getppid(),), daemon=True).start()
    requests, answers = become_child()
    with contextlib.suppress(EOFError, BrokenPipeError), answers:
        plan, slots = pickle.load(requests), pickle.load(requests)
        rows = plan.spec.blank_rows(len(slots))
        try:
            group = Group(plan, slots, rows)
        except (UsageError, RunError) as error:
            send(answers, error)
            return
        with contextlib.closing(group):
            send(answers, None)
            for method, args in messages(requests):
                send(answers, (getattr(group, method)(*args), rows.tobytes()))
