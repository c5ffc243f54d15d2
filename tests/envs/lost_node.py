"""Trains on two Ray nodes, and kills one. test_cluster.py runs this, in namespaces of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil

import qcade
from benchmarks.cluster import two_nodes
from tests import toys
from tests.envs.games import TINY

SETTINGS = TINY | dict(steps=400, num_envs=4, workers=2, log_every=100, eval_episodes=1)
SETTINGS |= dict(max_episode_steps=30)


def main():
    with two_nodes() as (cluster, second):
        # The nodes have started, so they will see this folder empty: there is no shared storage.
        Path("code").mkdir()
        command = 'mount -t tmpfs none code && exec "$@"'
        trainer = [sys.executable, "-m", "tests.envs.lost_node", cluster.address]
        trainer.append(str(second.all_processes["raylet"][0].process.pid))
        subprocess.run(["unshare", "--mount", "sh", "-c", command, "sh", *trainer], check=True)
        assert not list(Path("code").iterdir())


def train(address, raylet):
    shutil.copy(toys.FILE, "code/neighbour.py")
    Path("code/game.py").write_text("from neighbour import Walk\n")

    def kill_the_node(row):
        if raylet.is_running() and row["step"] >= 200 and not Path("killed").exists():
            Path("killed").touch()
            for process in (*raylet.children(recursive=True), raylet):
                process.kill()

    qcade.train("code/game.py:Walk", out="ray", ray=address, on_metrics=kill_the_node, **SETTINGS)


if __name__ == "__main__":
    train(sys.argv[1], psutil.Process(int(sys.argv[2]))) if sys.argv[1:] else main()
