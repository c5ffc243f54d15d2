"""python -m benchmarks [NAME ...] measures, then rewrites the docs' tables and plots."""

import importlib
import sys

from benchmarks import plot, tables

# Each is a module's function. Together they take more than a day on 2 cores.
BENCHMARKS = {
    "peer": "stable_baselines.main",
    "profile": "hot_spots.main",
    "start-up": "laptop.start_up",
    "busy": "laptop.busy",
    "races": "races.main",
    "lander": "races.lander_as_typed",
    "equal": "races.equal_settings",
    "speed": "atari.speed",
    "pong": "atari.pong",
    "atari": "atari.games",
    "atari-long": "atari.long_runs",
    "ablation": "ablation.main",
    "untuned": "untuned.main",
    "selfplay": "selfplay.main",
    "curves": "curves.main",
    "demos": "demos.main",
    "fast-paths": "fast_paths.main",
    "scaling": "scaling.main",
    "pair-baselines": "atari.pair_baselines",
    "pair": "atari.pair",
    "checkpoints": "replay.checkpoints",
    "priorities": "replay.priorities",
    "presets": "learning.presets",
    "pong-presets": "pong_presets.main",
    "efficient": "learning.efficient",
    "quantiles": "learning.quantiles",
    "minatar": "learning.minatar",
    "memory": "learning.memory",
    "mario": "learning.mario",
    "study": "sweeps.study",
    "sweeps": "sweeps.overhead",
    "cluster": "cluster.main",
    "viewing": "viewing.main",
    "planning": "planning.main",
    "gpu": "gpu.main",
    "tables": "tables.main",
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    for name in names:
        module, function = BENCHMARKS[name].split(".")
        getattr(importlib.import_module(f"benchmarks.{module}"), function)()
    tables.main()
    plot.main()
