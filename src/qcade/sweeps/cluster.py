"""Trials as tasks on a Ray cluster. A task that loses its node resumes from its checkpoint."""

import logging
import socket
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from qcade.errors import UsageError, import_extra
from qcade.sweeps.jobs import Answer, Job, carry_out
from qcade.sweeps.ledger import Outcome
from qcade.training.signals import StopSignals

RETRIES = 3
CONNECT_SECONDS = 5.0


def _task(job: Job) -> Answer:
    # Ray cancels a task with what looks like Ctrl-C, so the trial saves first.
    return carry_out(job, StopSignals())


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
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise _unreachable(address, error) from None


class RayPool:
    def __init__(self, address: str, workers: int | None) -> None:
        self.ray, self.workers = import_extra("ray", "ray"), workers
        self.running: dict[Future[Answer], tuple[Job, Any]] = {}
        self.stopping = False
        self.connected_here = not self.ray.is_initialized()
        if self.connected_here:
            if address != "auto":
                _check_reachable(address)
            try:
                self.ray.init(address, logging_level=logging.ERROR)
            except (OSError, RuntimeError) as error:
                raise _unreachable(address, str(error).partition("\n")[0]) from None
        self.task = self.ray.remote(max_retries=RETRIES)(_task)

    def has_room(self, job: Job) -> bool:
        """No more than can run now, so that a search learns from each before it asks again."""
        jobs = [other for future, (other, _) in self.running.items() if not future.done()] + [job]
        if self.workers or len(jobs) == 1:
            return len(jobs) <= (self.workers or 1)
        cores, gpus = sum(x.cores for x in jobs), sum(x.gpus for x in jobs)
        there = self.ray.cluster_resources()
        return bool(cores <= there.get("CPU", 0) and gpus <= there.get("GPU", 0))

    def start(self, job: Job) -> Future[Answer]:
        sized = self.task.options(num_cpus=job.cores, num_gpus=job.gpus, memory=job.memory_bytes)
        task = sized.remote(job)
        answer = Future[Answer]()

        def settle(ended: Future[Answer]) -> None:
            error = ended.exception()
            outcome = Outcome() if self.stopping else Outcome("failed", f"Ray gave it up: {error}")
            answer.set_result(Answer(outcome) if error else ended.result())

        self.running = {future: x for future, x in self.running.items() if not future.done()}
        self.running[answer] = job, task
        task.future().add_done_callback(settle)
        return answer

    def stop(self) -> None:
        self._cancel(force=False)

    def _cancel(self, force: bool) -> None:
        self.stopping = True
        for future, (_, task) in self.running.items():
            if not future.done():
                self.ray.cancel(task, force=force)

    def close(self) -> None:
        self._cancel(force=True)
        if self.connected_here:
            self.ray.shutdown()
