"""Where trials run: in processes on this machine, or as tasks on a Ray cluster."""

import contextlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import psutil
import torch

from qcade import machine
from qcade.errors import notes
from qcade.processes import CannotTravel, Worker, WorkerLost
from qcade.sweeps.ledger import Outcome
from qcade.sweeps.trial import Answer, Job, TrialHost, run_job
from qcade.training.resources import USABLE_SHARE

MOST_WORKERS = 1024
RAY_RETRIES = 3


class Capacity:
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
        counts = range(1, MOST_WORKERS)
        return next((n for n in counts if not self.fits([job] * (n + 1))), MOST_WORKERS)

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


def _lost(cause: str, stopping: bool) -> Answer:
    return Answer(Outcome() if stopping else Outcome("failed", cause))


class LocalPool:
    """A worker lives on after a trial on the CPU, so PyTorch loads only once in it."""

    def __init__(self, workers: int | None, total: int) -> None:
        """`total` is how many trials are expected."""
        self.capacity, self.total = Capacity(workers), max(1, total)
        self.running: dict[Worker, Job] = {}
        self.idle: list[Worker] = []
        self.lock = threading.Lock()
        self.listeners = ThreadPoolExecutor(MOST_WORKERS)
        self.stopping = False
        if workers and min(workers, total) > (cores := self.capacity.cores):
            notes.warning(f"{workers} workers share {cores} cores, so times will be long.")

    def has_room(self, job: Job) -> bool:
        with self.lock:
            return self.capacity.fits([*self.running.values(), job])

    def start(self, job: Job) -> Future[Answer]:
        with self.lock:
            job = self.capacity.placed(job, list(self.running.values()), self.total)
            worker = self.idle.pop() if self.idle else Worker(TrialHost)
            self.running[worker] = job
        return self.listeners.submit(self._run, worker, job)

    def _run(self, worker: Worker, job: Job) -> Answer:
        try:
            answer: Answer = worker.call("run", job)
        except CannotTravel as error:
            answer = _lost(f"Its environment cannot be sent to another process: {error}", False)
        except WorkerLost as lost:
            hint = " It may have run out of memory." if lost.status == -9 else ""
            answer = _lost(f"Its process died with status {lost.status}.{hint}", self.stopping)
        # Only the end of a process gives a GPU all of its memory back.
        reusable = worker.alive and not job.gpus
        if not reusable:
            worker.stop()
        with self.lock:
            del self.running[worker]
            if reusable:
                self.idle.append(worker)
        return answer

    def stop(self) -> None:
        """Asks each trial to save and end."""
        self.stopping = True
        with self.lock:
            for worker in (*self.running, *self.idle):
                worker.hang_up()

    def close(self) -> None:
        """Whatever still runs is killed, with its environments' workers."""
        self.stop()
        with self.lock:
            for worker in self.running:
                with contextlib.suppress(psutil.Error):
                    children = psutil.Process(worker.process.pid).children(recursive=True)
                    worker.kill()
                    for child in children:
                        child.kill()
        self.listeners.shutdown()
        for worker in self.idle:
            worker.stop()


class RayPool:
    """A task that loses its node resumes from its checkpoint. Ray cancels one with what looks
    like Ctrl-C, so it saves first."""

    def __init__(self, ray: Any, workers: int | None) -> None:
        """`ray` is the module, connected."""
        self.ray, self.workers = ray, workers
        self.running: dict[Future[Answer], tuple[Job, Any]] = {}
        self.stopping = False
        self.on_cpu = self.ray.remote(max_retries=RAY_RETRIES)(run_job)
        # Its process must end to free the GPU, and Ray takes max_calls only here, not per task.
        self.on_gpu = self.ray.remote(max_retries=RAY_RETRIES, max_calls=1)(run_job)

    def has_room(self, job: Job) -> bool:
        """No more than can run now, so that a search learns from each before it asks again."""
        jobs = [other for future, (other, _) in self.running.items() if not future.done()] + [job]
        if self.workers or len(jobs) == 1:
            return len(jobs) <= (self.workers or 1)
        cores, gpus = sum(x.cores for x in jobs), sum(x.gpus for x in jobs)
        there = self.ray.cluster_resources()
        return bool(cores <= there.get("CPU", 0) and gpus <= there.get("GPU", 0))

    def start(self, job: Job) -> Future[Answer]:
        function = self.on_gpu if job.gpus else self.on_cpu
        sized = function.options(num_cpus=job.cores, num_gpus=job.gpus, memory=job.memory_bytes)
        task, answer = sized.remote(job), Future[Answer]()

        def finish(ended: Future[Answer]) -> None:
            if error := ended.exception():
                answer.set_result(_lost(f"Ray gave it up: {error}", self.stopping))
            else:
                answer.set_result(ended.result())

        self.running = {future: x for future, x in self.running.items() if not future.done()}
        self.running[answer] = job, task
        task.future().add_done_callback(finish)
        return answer

    def stop(self, force: bool = False) -> None:
        self.stopping = True
        for future, (_, task) in self.running.items():
            if not future.done():
                self.ray.cancel(task, force=force)

    def close(self) -> None:
        self.stop(force=True)
