"""Each figure is saved as soon as it is measured, with the machine that gave it."""

import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(os.environ.get("QCADE_RESULTS", Path(__file__).parent / "results"))


def machine():
    """Its name, and what else decides a figure."""
    import torch

    info = Path("/proc/cpuinfo")
    about = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(model.*?)\s*: (.*)", about, re.MULTILINE))
    processor = fields.get("model name", platform.processor()).replace("(R)", "")
    if "model" in fields:  # virtual machines give one name to many generations
        processor += f", model {fields['model']}"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    name = f"{processor} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{name} with {gpu}" if gpu else name, {
        "cores": os.cpu_count(),
        "gpu": gpu,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "gymnasium", "ale-py")},
    }


def _read(name, empty):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else empty


def _write(name, content):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


def machines():
    return _read("machines", {})


def load(name):
    return _read(name, {"machines": {}, "figures": {}})


def save(name, key, figure):
    (here, about), stored = machine(), load(name)
    stored["machines"][key], stored["figures"][key] = here, figure
    _write("machines", machines() | {here: about})
    _write(name, stored)
    print(name, key, json.dumps(figure), flush=True)


def measured_here(name, key):
    return load(name)["machines"].get(key) == machine()[0]


def once(name, key, measure, *args):
    """For a peer, whose figures do not change with qcade's code."""
    if not measured_here(name, key):
        save(name, key, measure(*args))
