"""Run folders as earlier releases wrote them. Add one for each new format; never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest

import qcade

STORED = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_it_loads_repeats_and_resumes(stored, caplog):
    shutil.copytree(stored / "run", "run")
    expected = json.loads((stored / "expected.json").read_text())
    assert qcade.load("run").q_values(expected["obs"]).tolist() == pytest.approx(
        expected["q"], rel=1e-4
    )
    assert qcade.train(config="run/config.toml").updates == expected["updates"]
    resumed = qcade.resume("run", steps=300)
    assert resumed.resumed_from == expected["steps"]
    assert resumed.updates > expected["updates"]
    assert "cannot be restored" not in caplog.text
