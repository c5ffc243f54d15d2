"""Sweeps on a two-node Ray cluster. test_cluster.py runs this, in namespaces of its own."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.cluster import two_nodes
from tests.sweeps.setups import gated_sweep, waiting_processes


def start_sweep(cluster, out):
    words = ["sweep", "sweep.toml", "--out", out, "--trust", "--json", "--ray", cluster.address]
    return subprocess.Popen([sys.executable, "-m", "qcade", *words], stdout=subprocess.PIPE)


def finish(command):
    output = command.communicate(timeout=180)[0]
    return {"status": command.returncode, **json.loads(output)}


def main():
    with two_nodes() as (cluster, second):
        gated_sweep(seeds=[0, 1])
        command = start_sweep(cluster, "lost")
        waiting = waiting_processes(2)
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        (victim,) = [x for x in raylet.children(recursive=True) if x.pid in waiting]
        raylet.suspend()  # so that it cannot report its worker's death, as a lost node could not
        victim.kill()
        cluster.remove_node(second, allow_graceful=False)
        Path("gate/shut").unlink()
        report = {"lost": finish(command)}
        report["steps"] = sum(path.stat().st_size for path in Path("gate").glob("steps-*"))

        for path in Path("gate").iterdir():
            path.unlink()
        gated_sweep()
        command = start_sweep(cluster, "stopped")
        waiting_processes(1)
        command.send_signal(signal.SIGINT)
        time.sleep(1.5)
        Path("gate/shut").unlink()
        report["stopped"] = finish(command)
        report["saved"] = json.loads(
            Path("stopped/trials/000/seed-0/checkpoint/manifest.json").read_text()
        )["rows"]
        Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
