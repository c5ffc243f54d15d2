"""A GPU's memory, PyTorch's flags, and GPUs that cannot be used."""

import contextlib
import gc
import json
import subprocess
import weakref

import pytest
import torch

import qcade
from qcade import devices
from qcade.acting import Actor
from qcade.config.resolve import resolve
from qcade.learning.capture import Captured
from qcade.learning.learner import Learner
from qcade.replay.ring import Ring
from qcade.training import resources
from tests.builders import as_flags, spec_of
from tests.devices.games import Growing
from tests.devices.test_training import FEATURES, TINY, train

FLAGS = as_flags(TINY | {"algo": "dqn"})
cudnn = torch.backends.cudnn


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_replay_of_3_5_gigabytes_fits_a_card_of_8_whatever_is_cached(gpu, caplog):
    spec = spec_of((84, 84), "image", "uint8", family="atari")
    settings = resolve({"device": "cuda", "replay_size": 500_000}, spec, cores=16)
    needs = resources.Needs(spec, settings)
    assert 500_000 * needs.row == pytest.approx(3.5e9, rel=0.02)
    gpu.total = gpu.reserved = 7_500_000_000
    assert resources.replay_device(settings, needs) == "cuda"
    gpu.total = 4_000_000_000
    assert resources.replay_device(settings, needs) == "cpu"
    assert "4.0 GB free" in caplog.text


def test_a_run_leaves_nothing_on_the_gpu(gpu, no_collector, monkeypatch):
    rings, build = weakref.WeakSet(), Ring.__init__
    monkeypatch.setattr(Ring, "__init__", lambda x, *a, **k: build(x, *a, **k) or rings.add(x))
    run = train("run", **FEATURES["curiosity"][0] | {"steps": 64})
    assert run.updates and gpu.reserved and not rings
    assert gpu.allocated == 0


class Littering:
    """Drops a dead graph in a cycle, and makes enough garbage to wake the collector."""

    def step(self, inputs):
        cycle = [torch.cuda.CUDAGraph()]
        cycle.append(cycle)
        del cycle
        return {"y": inputs["x"] + len([[] for _ in range(5_000)])}

    def reading(self, inputs):
        return {"y": inputs["x"] + inputs["x"].item()}


def test_no_dead_graph_is_collected_during_a_capture(gpu):
    owner = Littering()
    step = Captured(owner.step, gpu.device, [], capture=True)
    assert step({"x": torch.ones(1)})["y"].item() == 5_001
    assert gpu.replays == 1 and gc.isenabled()


def test_a_failed_capture_runs_eagerly(gpu, caplog):
    owner = Littering()
    step = Captured(owner.reading, gpu.device, [], capture=True)
    assert [step({"x": torch.tensor([x])})["y"].item() for x in (1, 2)] == [2, 4]
    assert caplog.text.count("capture failed") == 1


def test_the_users_precision_is_left_alone(gpu):
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision)
        cudnn.conv.fp32_precision = "ieee"
        with devices.configured("cuda", None):
            assert (cudnn.conv.fp32_precision, cudnn.benchmark) == ("ieee", True)
        assert (cudnn.conv.fp32_precision, cudnn.benchmark) == ("ieee", False)


@pytest.mark.parametrize("deterministic", [False, True])
def test_evaluation_is_as_deterministic_as_its_run(gpu, monkeypatch, deterministic):
    train("run", algo="dqn", steps=4, device="cpu", deterministic=deterministic)
    seen, act = set(), Actor.act
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)  # slow
    monkeypatch.setattr(
        Actor, "act", lambda *x: seen.add((cudnn.benchmark, cudnn.deterministic)) or act(*x)
    )
    qcade.evaluate(qcade.load("run", device="cuda", env=Growing), 1)
    assert seen == {(not deterministic, deterministic)}


@pytest.mark.parametrize(("owner", "name"), [(Learner, "update"), (Actor, "act")])
def test_a_run_out_of_memory_is_saved_and_resumes(gpu, cli, monkeypatch, owner, name):
    """In an update, and in an evaluation."""
    method = getattr(owner, name)

    def greedy(*args):
        torch.zeros(10**6, device="cuda")
        return method(*args)

    gpu.total = 10**6
    monkeypatch.setattr(resources, "GPU_SPARE_BYTES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, greedy)
        status, _, errors = cli("train", "CartPole-v1", "--out", "run", *FLAGS)
    assert status == 1 and "ran out of memory" in errors and "is saved in run" in errors
    result = json.loads(cli("resume", "run", "--device", "cpu", "--json")[1])
    assert result["resumed_from"] >= 40 and result["steps"] == 128 and result["updates"]


def test_a_network_too_large_for_the_gpu(gpu, cli):
    assert cli("train", "CartPole-v1", "--out", "run", *FLAGS, "--device", "cpu")[0] == 0
    gpu.total = 10
    for words in (["train", "CartPole-v1", *FLAGS], ["eval", "run", "--device", "cuda"]):
        status, _, errors = cli(*words)
        assert status == 1 and "ran out of memory" in errors and "--device cpu" in errors


@pytest.mark.parametrize(
    ("message", "meaning"),
    [
        ("CUDA error: out of memory", "ran out of memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", "ran out of memory"),
        ("MPS backend out of memory (MPS allocated: 9 GB)", "ran out of memory"),
        ("CUDA error: no kernel image is available for execution", "no kernels for this GPU"),
        ("something else", "^something else$"),
    ],
)
def test_errors_that_have_no_class_of_their_own(message, meaning):
    with pytest.raises(Exception, match=meaning), devices.explaining_faults():
        raise RuntimeError(message)


@pytest.mark.parametrize(
    ("capability", "more", "remedy"),
    [
        ((6, 1), [], "an older CUDA"),
        ((7, 0), ["compute_90"], "an older CUDA"),
        ((12, 0), [], "a newer CUDA"),
        ((8, 9), [], None),
        ((12, 0), ["compute_90"], None),
        ((12, 1), ["sm_120"], None),
    ],
)
def test_a_gpu_that_the_build_has_no_kernels_for(
    gpu, monkeypatch, caplog, capability, more, remedy
):
    gpu.capability, built = capability, torch.cuda.get_arch_list() + more
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    assert devices.choose_device("auto") == ("cpu" if remedy else "cuda")
    if remedy:
        assert remedy in caplog.text
        with pytest.raises(qcade.UsageError, match=f"no kernels.*Fake GPU.*{remedy}.*--device cpu"):
            devices.choose_device("cuda")


@pytest.mark.parametrize(("cuda", "cause"), [(None, "CPU-only"), ("13.0", "driver")])
def test_an_nvidia_gpu_that_pytorch_does_not_see(monkeypatch, caplog, cuda, cause):
    listing = "GPU 0: NVIDIA GeForce RTX 3060 (UUID: GPU-123)\n"
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: listing)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [devices.choose_device(name) for name in ("auto", "auto", "cpu")] == ["cpu"] * 3
    assert caplog.text.count(cause) == 1 and "(NVIDIA GeForce RTX 3060)" in caplog.text
    with pytest.raises(qcade.UsageError, match=cause):
        devices.choose_device("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.cuda_problem() is None
