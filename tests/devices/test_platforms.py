"""What Windows, macOS and ARM Linux do differently, imitated on whatever runs this."""

import os
import sys
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement

import qcade
from qcade.errors import RunError
from qcade.machine import tune_own_process
from qcade.runs import files
from tests.builders import QUICK, results, weights

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
SETTINGS = QUICK | dict(algo="dqn", checkpoint_every=100, eval_every=100)


@pytest.fixture
def held(monkeypatch):
    """The names of the files that a reader has open, on which Windows refuses these two calls."""
    names = set()

    def refusing(function, position):
        def call(*args, **kwargs):
            if Path(args[position]).name in names and Path(args[position]).exists():
                raise PermissionError(13, "Access is denied")
            return function(*args, **kwargs)

        return call

    monkeypatch.setattr(os, "replace", refusing(os.replace, 1))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink, 0))
    for name in ("PATIENCE_SECONDS", "BRIEF_PATIENCE_SECONDS"):
        monkeypatch.setattr(files, name, 0.01)
    return names


def test_a_writer_waits_for_a_reader(held, monkeypatch):
    Path("file").write_bytes(b"old")
    held.add("file")
    monkeypatch.setattr(files.time, "sleep", lambda _: held.clear())
    files.write_atomically(Path("file"), b"new", patience_seconds=60)
    assert Path("file").read_bytes() == b"new"


@pytest.mark.parametrize(
    "names",
    [{"model.safetensors", "best.safetensors"}, {"manifest.json"}, {"state-1.safetensors"}],
    ids=min,
)
def test_a_reader_that_holds_a_file_for_long_changes_nothing(held, names):
    def read(row):
        held.update(names) if row["step"] < 400 else held.clear()

    qcade.train("CartPole-v1", out="free", **SETTINGS | {"steps": 500})
    qcade.train("CartPole-v1", out="read", on_metrics=read, **SETTINGS | {"steps": 500})
    assert results("read") == results("free")
    assert weights("read", "best.safetensors") == weights("free", "best.safetensors")
    assert len(list(Path("read/checkpoint").glob("state-*"))) == 1


def test_weights_that_are_held_to_the_end_are_written_by_resume(held):
    held.add("model.safetensors")
    with pytest.raises(RunError, match="another program has it open"):
        qcade.train("CartPole-v1", out="read", **SETTINGS)
    held.clear()
    assert qcade.resume("read").resumed_from >= 400
    assert results("read") == results(qcade.train("CartPole-v1", **SETTINGS).path)


@pytest.mark.parametrize("supported", [True, False])
def test_macos_flushes_the_drives_cache(monkeypatch, supported):
    fcntl, fsync = Mock(fcntl=Mock(side_effect=None if supported else OSError)), Mock()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fcntl", fcntl)
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os, "fsync", fsync)
        files.sync_to_disk(7)
    fcntl.fcntl.assert_called_once_with(7, fcntl.F_FULLFSYNC)
    assert fsync.called is not supported


@pytest.mark.parametrize(
    ("system", "machine", "python", "wanted"),
    [
        ("linux", "x86_64", "3.11", True),
        ("win32", "AMD64", "3.13", True),
        ("darwin", "arm64", "3.12", True),
        ("linux", "aarch64", "3.11", False),
        ("win32", "ARM64", "3.12", False),
        ("linux", "x86_64", "3.14", False),
    ],
)
def test_box2d_is_required_exactly_where_it_has_a_wheel(system, machine, python, wanted):
    there = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    required = map(Requirement, PROJECT["dependencies"])
    (box2d,) = (x for x in required if "box2d" in str(x).lower())
    assert box2d.marker.evaluate(there) == wanted


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_threads_spin_briefly_unless_the_user_has_chosen(monkeypatch, given, spins):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr("gc.set_threshold", Mock())
    tune_own_process()
    assert os.environ.get("GOMP_SPINCOUNT") == spins


def test_lunar_lander_without_box2d(cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    status, _, errors = cli("train", "LunarLander-v3")
    assert status == 2 and "needs Box2D" in errors and "pip install box2d-py" in errors
