"""Sweep folders as releases wrote them. Add one for each new format; never rewrite one."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import qcade
from qcade.runs.folder import Folder

STORED = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_it_keeps_its_trials_grows_and_reports(stored, started, cli):
    shutil.copytree(stored, "out")
    kept = qcade.sweep("out/sweep.toml", "out")
    assert [trial["status"] for trial in kept.trials] == ["done"] and not started
    Path("more.toml").write_text(Path("out/sweep.toml").read_text().replace("[0.5]", "[0.5, 0.6]"))
    grown = qcade.sweep("more.toml", "out")
    assert len(grown.ranking) == 2 and len(started) == 1
    old, new = (Folder(Path(trial["run"])).read_settings() for trial in grown.trials)
    assert replace(old, gamma=0.6) == new
    assert cli("eval", "out", "--episodes", 1)[0] == cli("report", "out", "--out", "x.html")[0] == 0
