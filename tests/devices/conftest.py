import gc

import pytest

from qcade import devices
from qcade.learning.capture import Captured
from tests.devices.fake_gpu import FakeGpu


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(Captured, "warned", False)
    devices._note_unused_gpu.cache_clear()


@pytest.fixture
def gpu(monkeypatch):
    gc.freeze()  # each run on a GPU starts with a collection, which would walk all of pytest
    with FakeGpu().installed(monkeypatch) as fake:
        yield fake
    gc.unfreeze()


@pytest.fixture
def mps(monkeypatch):
    with FakeGpu("mps").installed(monkeypatch) as fake:
        yield fake
