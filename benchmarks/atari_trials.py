"""Works through atari_queue.toml, one run at a time on one core, to compare Atari recipes.

The queue is read again before each run, so it may be edited meanwhile. Each result is one line of
results/atari_trials.jsonl, and a run that has a line there is not repeated.
"""

import json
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


def settings_of(name, queue):
    trial = dict(queue["trials"][name])
    return (settings_of(trial.pop("like"), queue) if "like" in trial else queue["shared"]) | trial


def next_run():
    queue = tomllib.loads(QUEUE.read_text())
    done = {(result["trial"], result["game"]) for result in finished()}
    for name in queue["trials"]:
        settings = settings_of(name, queue)
        for game in settings.pop("games"):
            if (name, game) not in done:
                return name, game, settings
    return None


def main(keep):
    """Runs the next trial, keeps its folder under `keep`, and says whether there was one."""
    if (found := next_run()) is None:
        return False
    name, game, settings = found
    started = time.process_time()
    run = qcade.train(f"ALE/{game}-v5", out=keep / f"{name}-{game}", overwrite=True, **settings)
    result = {"trial": name, "game": game, "steps": run.steps}
    result["curve"] = running.training_curve(run, PARTS)
    result["cpu_seconds"] = round(time.process_time() - started)
    result["test"] = round(qcade.evaluate(run.agent, 8, running.TEST_SEED).mean, 1)
    with RESULTS.open("a") as file:
        print(json.dumps(result), file=file)
    return True


if __name__ == "__main__":
    while main(Path(sys.argv[1])):
        pass
