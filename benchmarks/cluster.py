"""How a run on a slow simulator scales with Ray workers. The tests start Ray from here too."""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import record

ENVS = 32
STEP_SECONDS = 0.02
TICKS = {1: 30, ENVS: 300}
WARM_UP = 20 * ENVS
# Nothing but loopback, and every process ends with the first.
ISOLATED = "unshare --map-root-user --net --pid --fork --mount-proc --kill-child".split()  # noqa: SIM905
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def can_isolate():
    return sys.platform == "linux" and subprocess.run([*ISOLATED, "true"]).returncode == 0


def run_isolated(module, seconds):
    """Ray asks cloud metadata addresses when it starts, so it runs where it has no way out."""
    with tempfile.TemporaryDirectory() as home:  # short, since Ray's sockets live there
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | dict(
            HOME=home, RAY_TMPDIR=home, RAY_USAGE_STATS_ENABLED="0",
            RAY_worker_niceness="0",  # or other work would starve them
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", PYTHONPATH=os.pathsep.join(paths),
        )  # fmt: skip
        command = [*ISOLATED, sys.executable, "-m", module]
        return subprocess.run(
            command, env=environment, check=True, timeout=seconds, stdout=subprocess.PIPE, text=True
        ).stdout


@contextlib.contextmanager
def two_nodes():
    """A cluster and its second node. Only for a module that `run_isolated` started."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    from ray.cluster_utils import Cluster

    node = dict(num_cpus=1, object_store_memory=100 * 2**20, node_ip_address="127.0.0.1")
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        yield cluster, cluster.add_node(**node)
    finally:
        cluster.shutdown()


class Sleeper(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(4, np.float32), {}

    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.np_random.uniform(-1, 1, 4).astype(np.float32), float(action), False, False, {}


def _measure():
    import qcade
    from benchmarks import running

    figure = {"load_before": os.getloadavg()[0]}
    with two_nodes() as (cluster, _), tempfile.TemporaryDirectory() as folder:
        for workers, ticks in TICKS.items():
            # The same default recipe in both, timed once it is learning.
            end = WARM_UP + ENVS * ticks
            run = qcade.train(
                Sleeper, ray=cluster.address, out=Path(folder, str(workers)), num_envs=ENVS,
                workers=workers, eval_episodes=0, learning_starts=WARM_UP, log_every=ENVS * 10,
                on_metrics=lambda row, end=end: row["step"] < end,
            )  # fmt: skip
            figure[f"steps_per_second_{workers}"] = running.learning_speed(run)
    figure["speed_up"] = figure[f"steps_per_second_{ENVS}"] / figure["steps_per_second_1"]
    print(json.dumps(figure))


def main():
    """Both nodes, the learner and all the workers share this machine's cores."""
    output = run_isolated("benchmarks.cluster", 1200)
    record.save("cluster", "sleeper", json.loads(output.splitlines()[-1]))


if __name__ == "__main__":
    _measure()
