from concurrent.futures import Future

import pytest

from qcade.sweeps.trial import run_job


@pytest.fixture
def started(monkeypatch):
    """Runs trials in this process, which saves seconds, and lists the jobs that were started."""
    log = []

    class InlinePool:
        def __init__(self, *_):
            self.busy = self.stopping = False

        def has_room(self, job):
            free, self.busy = not self.busy, False
            return free

        def start(self, job):
            log.append(job)
            future, self.busy = Future(), True
            future.set_result(run_job(job))
            return future

        def close(self):
            pass

    monkeypatch.setattr("qcade.sweeps.sweep.LocalPool", InlinePool)
    monkeypatch.setattr("gc.collect", lambda: 0)
    return log
