"""Plays episodes in processes of their own."""

import contextlib
import os
import pickle
import queue
import sys
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import IO, Any

import cloudpickle

from qcade.children import become_child, close_pipes, messages, send, start_child
from qcade.errors import RunError, UsageError
from qcade.planning.episodes import Job, Played, Task, play


class _CannotTravel(Exception):
    """A worker could not rebuild the job, as when its class came from a file not on the path."""


class _Worker:
    def __init__(self, job: bytes) -> None:
        self.job = job
        self.process = start_child(serve)

    def play(self, task: Task) -> Played:
        assert self.process.stdin and self.process.stdout
        job, self.job = self.job, b""  # sent once
        try:
            send(self.process.stdin, (job, task))
            answer: Played | Exception = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise RunError(
                f"The process playing episode {task.number} died with status "
                f"{self.process.wait()}. Use --workers 0 to see the failure in this one."
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.process.wait()
        close_pipes(self.process)


def _packed(job: Job) -> bytes | None:
    if job.source.is_instance or (job.guide and not job.guide.can_travel):
        return None
    try:
        return bytes(cloudpickle.dumps(job))
    except Exception:
        return None


def _in_workers(job: bytes, tasks: list[Task], count: int) -> Generator[Played, None, None]:
    workers: list[_Worker] = []
    idle = queue.SimpleQueue[_Worker]()

    def play_in_a_worker(task: Task) -> Played:
        worker = idle.get()
        try:
            return worker.play(task)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    try:
        for _ in range(count):
            workers.append(_Worker(job))
            idle.put(workers[-1])
        for future in as_completed([threads.submit(play_in_a_worker, task) for task in tasks]):
            yield future.result()
    finally:
        for worker in workers:
            worker.process.kill()  # it holds nothing that needs saving
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def play_all(job: Job, tasks: list[Task], workers: int) -> Generator[Played, None, None]:
    """Each episode as it ends. Closing this ends every worker."""
    count, left = min(workers, len(tasks)), dict.fromkeys(tasks)
    if count > 1 and (packed := _packed(job)):
        episodes = _in_workers(packed, tasks, count)
        with contextlib.suppress(_CannotTravel), contextlib.closing(episodes):
            for played in episodes:
                del left[Task(played.playouts, played.episode.number)]
                yield played
    for task in left:
        yield play(job, task)


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the parent goes, however it goes, and then this process does too."""
    try:
        for message in messages(pipe):
            requests.put(message)
    finally:
        os._exit(0)


def serve() -> None:
    pipe, answers = become_child()
    requests = queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    job: Job | None = None
    while True:
        packed, task = requests.get()
        if packed:
            with contextlib.suppress(Exception):  # the parent then plays the episodes itself
                job = pickle.loads(packed)
        try:
            answer: Played | Exception = play(job, task) if job else _CannotTravel()
        except (UsageError, RunError) as error:
            answer = error
        sys.stdout.flush()
        send(answers, answer)
