"""Trials in processes on this machine. Each process lives on, so PyTorch loads only once in it."""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import cloudpickle
import psutil
import torch

from qcade import machine
from qcade.children import become_child, close_pipes, messages, reap, send, start_child
from qcade.errors import notes
from qcade.sweeps.jobs import Answer, Job, carry_out
from qcade.sweeps.ledger import Outcome
from qcade.training.resources import USABLE_SHARE
from qcade.training.signals import StopSignals

SAVING_SECONDS = 60.0
PARTING_SECONDS = 5.0
MOST_WORKERS = 1024


class Room:
    """What cores, memory and GPUs allow. A number of `workers` overrules all but memory."""

    def __init__(self, workers: int | None) -> None:
        self.workers, self.cores = workers, machine.usable_cores()
        self.memory = machine.memory_bytes() * USABLE_SHARE
        self.gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]

    def fits(self, jobs: list[Job]) -> bool:
        if len(jobs) <= 1:
            return True
        if sum(job.memory_bytes for job in jobs) > self.memory:
            return False
        if self.workers:
            return len(jobs) <= self.workers
        cores, gpus = sum(job.cores for job in jobs), sum(job.gpus for job in jobs)
        return cores <= self.cores and gpus <= max(1, len(self.gpus))

    def at_once(self, job: Job) -> int:
        """How many such jobs run side by side."""
        return next(
            (n for n in range(1, MOST_WORKERS) if not self.fits([job] * (n + 1))), MOST_WORKERS
        )

    def placed(self, job: Job, running: list[Job], total: int) -> Job:
        """On the least busy GPU, with its share of spare cores for emulators."""
        settings = job.settings
        if settings.device == "cuda" and self.gpus:
            busy = [other.settings.device for other in running]
            settings = replace(settings, device=min(self.gpus, key=busy.count))
        if job.source.name.family != "other" and not settings.workers:
            share = self.cores // min(total, self.at_once(job))
            settings = replace(settings, workers=max(0, share - settings.threads))
        return replace(job, settings=settings)


class LocalPool:
    def __init__(self, workers: int | None, total: int) -> None:
        """`total` is how many trials are expected."""
        self.room, self.total = Room(workers), max(1, total)
        self.running: dict[subprocess.Popen[bytes], Job] = {}
        self.idle: list[subprocess.Popen[bytes]] = []
        self.lock = threading.Lock()
        self.listeners = ThreadPoolExecutor(MOST_WORKERS)
        self.stopping = False
        if workers and min(workers, total) > self.room.cores:
            notes.warning(
                f"{workers} workers share {self.room.cores} cores, so times will be long."
            )

    def has_room(self, job: Job) -> bool:
        with self.lock:
            return self.room.fits([*self.running.values(), job])

    def start(self, job: Job) -> Future[Answer]:
        with self.lock:
            job = self.room.placed(job, list(self.running.values()), self.total)
            process = self.idle.pop() if self.idle else start_child(serve)
            self.running[process] = job
        return self.listeners.submit(self._converse, process, job)

    def _converse(self, process: "subprocess.Popen[bytes]", job: Job) -> Answer:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(cloudpickle.dumps(job))
            process.stdin.flush()
            answer: Answer = pickle.load(process.stdout)
            # An error can leave CUDA unusable for the rest of its process.
            reusable = answer.outcome.status != "failed" or not job.gpus
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            close_pipes(process)
            cause = f"Its process died with status {process.wait()}."
            cause += " It may have run out of memory." * (process.returncode == -9)
            answer, reusable = (
                Answer(Outcome() if self.stopping else Outcome("failed", cause)),
                False,
            )
        if not reusable:
            close_pipes(process)
            reap(process, PARTING_SECONDS)
        with self.lock:
            del self.running[process]
            self.idle += [process] * reusable
        return answer

    def stop(self) -> None:
        """Asks each trial to save and end."""
        self.stopping = True
        with self.lock:
            for process in (*self.running, *self.idle):
                with contextlib.suppress(OSError):
                    process.stdin.close()  # type: ignore[union-attr]

    def close(self) -> None:
        """Whatever still runs is killed, with its environments' workers."""
        self.stop()
        with self.lock:
            for process in self.running:
                with contextlib.suppress(psutil.Error):
                    family = psutil.Process(process.pid).children(recursive=True)
                    process.kill()
                    for member in family:
                        member.kill()
        self.listeners.shutdown()
        for process in self.idle:
            close_pipes(process)
            reap(process, PARTING_SECONDS)


def serve() -> None:
    requests, answers = become_child()
    jobs, signals = queue.SimpleQueue[Job | None](), StopSignals()

    def listen() -> None:
        """The pipe closes when the sweep stops, and also when it is killed."""
        try:
            for job in messages(requests):
                jobs.put(job)
        finally:
            signals.received = signal.SIGTERM
            jobs.put(None)
        time.sleep(SAVING_SECONDS)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    gc.freeze()  # so that collecting after each trial does not walk through all of PyTorch
    with contextlib.suppress(BrokenPipeError), answers:
        while job := jobs.get():
            answer = Answer(Outcome()) if signals.received else carry_out(job, signals)
            send(answers, answer)
