"""Works through atari_queue.toml, one run at a time on one core, to compare Atari recipes.

The queue is read again before each run, so it may be edited meanwhile. Each result is one line of
results/atari_trials.jsonl, and a run that has a line there is not repeated.
"""

import json
import statistics
import sys
import time
import tomllib
from pathlib import Path

import qcade
from benchmarks import record, running

QUEUE = Path(__file__).with_name("atari_queue.toml")
RESULTS = record.RESULTS / "atari_trials.jsonl"
PARTS = 5


def finished():
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return [json.loads(line) for line in lines]


def next_run():
    queue = tomllib.loads(QUEUE.read_text())
    done = {(result["trial"], result["game"]) for result in finished()}
    for name, trial in queue["trials"].items():
        settings = queue["shared"] | queue["trials"].get(trial.get("like"), {}) | trial
        settings.pop("like", None)
        for game in settings.pop("games"):
            if (name, game) not in done:
                return name, game, settings
    return None


def training_curve(run):
    """The mean score of the training games that ended in each fifth of the run."""
    parts = [[] for _ in range(PARTS)]
    for line in (run.path / "episodes.jsonl").read_text().splitlines():
        episode = json.loads(line)
        parts[min(PARTS - 1, episode["step"] * PARTS // run.steps)].append(episode["return"])
    return [round(statistics.fmean(part), 1) if part else None for part in parts]


def main(keep):
    """Runs the next trial, keeps its folder under `keep`, and says whether there was one."""
    if (found := next_run()) is None:
        return False
    name, game, settings = found
    started = time.process_time()
    run = qcade.train(f"ALE/{game}-v5", out=keep / f"{name}-{game}", overwrite=True, **settings)
    result = {"trial": name, "game": game, "steps": run.steps, "curve": training_curve(run)}
    result["cpu_seconds"] = round(time.process_time() - started)
    result["test"] = round(qcade.evaluate(run.agent, 8, running.TEST_SEED).mean, 1)
    with RESULTS.open("a") as file:
        print(json.dumps(result), file=file)
    return True


if __name__ == "__main__":
    while main(Path(sys.argv[1])):
        pass
