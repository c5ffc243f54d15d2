"""How long a million-row report takes, and what --watch costs while nobody looks.

Both give CPU time beside the clock's, since other work on the machine disturbs it less.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import qcade
from benchmarks.record import save

ROWS = 1_000_000
REPORTS = 3
PAIRS = 7
STEPS = 8_000
CLOCKS = (time.perf_counter, time.process_time, time.thread_time)


def report(folder):
    """A real run's last row, repeated with fresh numbers of full length."""
    run = qcade.train("CartPole-v1", steps=2_000, out=folder / "long", eval_episodes=1)
    last, generator = run.metrics[-1], random.Random(0)
    plain = {key: value for key, value in last.items() if not key.startswith("eval")}
    metrics = run.path / "metrics.jsonl"
    with metrics.open("w") as file:
        for index in range(1, ROWS + 1):
            row = {
                key: value * (0.5 + generator.random()) if isinstance(value, float) else value
                for key, value in (plain if index % 100 else last).items()
            }
            clock = {"step": index * 100, "seconds": index / 20, "train_seconds": index / 25}
            print(json.dumps(row | clock), file=file)
    figure = {"rows": ROWS, "megabytes": round(metrics.stat().st_size / 1e6)}
    for kind in ("html", "png"):
        command = [sys.executable, "-m", "qcade", "report", run.path, "--out", folder / f"a.{kind}"]
        clocks, processor = [], []
        for _ in range(REPORTS):
            before = os.times()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            after = os.times()
            clocks.append(round(after.elapsed - before.elapsed, 2))
            processor.append(round(sum(after[2:4]) - sum(before[2:4]), 2))
        figure[kind] = {"seconds": clocks, "processor_seconds": processor}
    return figure


def timed_run(folder, watch):
    """From the first row of metrics to the last, by each of the clocks."""
    marks = []
    qcade.train(
        "CartPole-v1",
        steps=STEPS,
        eval_episodes=0,
        out=folder / "timed",
        overwrite=True,
        on_metrics=lambda row: marks.append([clock() for clock in CLOCKS]),
        **({"watch": True, "port": 0, "browser": False} if watch else {}),
    )
    return [round(end - start, 4) for start, end in zip(marks[0], marks[-1], strict=True)]


def idle_watch(folder):
    timed_run(folder, watch=True)  # to warm up
    times = {False: [], True: []}
    for pair in range(PAIRS):
        for watch in (False, True) if pair % 2 else (True, False):
            times[watch].append(timed_run(folder, watch))
    figure = {"env": "CartPole-v1", "steps": STEPS}
    for index, name in enumerate(("seconds", "processor_seconds")):
        plain, watched = ([each[index] for each in times[watch]] for watch in (False, True))
        cost = statistics.median(w / p - 1 for p, w in zip(plain, watched, strict=True))
        figure[name] = {"plain": plain, "watched": watched, "median_cost": round(cost, 4)}
    # The server has a thread of its own, so this is its cost without the noise between runs.
    shares = [1 - training / whole for _, whole, training in times[True]]
    return figure | {"largest_share_of_other_threads": round(max(shares), 4)}


def main():
    with tempfile.TemporaryDirectory() as folder:
        for key, measure in (("report", report), ("idle_watch", idle_watch)):
            load = round(os.getloadavg()[0], 1)
            save("viewing", key, measure(Path(folder)) | {"load_average_before": load})


if __name__ == "__main__":
    main()
