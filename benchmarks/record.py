"""Each figure is saved as soon as it is measured, with the machine that gave it."""

import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(os.environ.get("QCADE_RESULTS", Path(__file__).parent / "results"))


def machine():
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": names[0] if names else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "gymnasium", "ale-py")},
    }


def load(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {"figures": {}}


def save(name, key, figure):
    """Add one figure to a result file. Figures from another machine are dropped, never mixed."""
    here, stored = machine(), load(name)
    figures = stored["figures"] if stored.get("machine") == here else {}
    figures[key] = figure
    RESULTS.mkdir(exist_ok=True)
    text = json.dumps({"machine": here, "figures": figures}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(name, key, json.dumps(figure), flush=True)


def measured_here(name, key):
    stored = load(name)
    return stored.get("machine") == machine() and key in stored["figures"]


def once(name, key, measure, *args):
    """For a peer, whose figures do not change with qcade's code."""
    if not measured_here(name, key):
        save(name, key, measure(*args))


def start_up(module, call):
    """The time for a new process to import a peer and build its agent."""
    start = time.perf_counter()
    code = f"from benchmarks.{module} import *; {call}"
    subprocess.run([sys.executable, "-c", code], check=True)
    return {"seconds": time.perf_counter() - start}
