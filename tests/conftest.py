import os

import pytest
import torch
from hypothesis import settings

from qcade.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

if os.name == "nt":  # these need POSIX signals or terminals
    collect_ignore = [
        "cli/test_commands.py",
        "datasets/test_collect.py",
        "planning/test_command.py",
        "sweeps/test_processes.py",
        "training/test_killing.py",
    ]


@pytest.fixture(autouse=True)
def own_home(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own folder, as a user who has trusted nothing yet."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setattr("platformdirs.user_config_path", lambda name: home / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process, and gives its status, output and messages."""

    def run(*words):
        capfd.readouterr()
        status = main([str(word) for word in words])
        return status, *capfd.readouterr()

    return run
