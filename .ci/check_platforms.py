"""Asks pip whether qcade's requirements have wheels for other systems. Nothing is installed.

pip reads markers for the machine that it runs on, whatever --platform says, so qcade's own are
read here. Even a dry run downloads wheels, so PyTorch's are only looked up.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
# sys_platform, platform_machine, and the wheel tags that the system accepts.
SYSTEMS = {
    "Windows": ("win32", "AMD64", ["win_amd64"]),
    "macOS": ("darwin", "arm64", ["macosx_14_0_arm64"]),
    "ARM Linux": (
        "linux",
        "aarch64",
        ["manylinux2014_aarch64", *(f"manylinux_2_{glibc}_aarch64" for glibc in range(17, 36))],
    ),
}


def pip(*words):
    return subprocess.run([sys.executable, "-m", "pip", *words], capture_output=True, text=True)


def problem(system, python):
    """What pip says is missing, or None."""
    name, machine, tags = SYSTEMS[system]
    markers = {"sys_platform": name, "platform_machine": machine, "python_version": python}
    listed = map(Requirement, tomllib.loads(PROJECT.read_text())["project"]["dependencies"])
    wanted = {x.name: x.specifier for x in listed if not x.marker or x.marker.evaluate(markers)}
    target = ["--only-binary=:all:", f"--python-version={python}"]
    target += [f"--platform={tag}" for tag in tags]
    # PyTorch publishes no source, so each version that pip lists is a wheel.
    versions = re.search(
        r"Available versions: (.*)", pip("index", "versions", "torch", *target).stdout
    )
    if not (versions and any(wanted.pop("torch").filter(versions[1].split(", ")))):
        return "PyTorch has no wheel."
    with tempfile.TemporaryDirectory() as nowhere:
        requirements = [f"{name}{specifier}" for name, specifier in wanted.items()]
        done = pip("install", "--dry-run", f"--target={nowhere}", *target, *requirements)
    return done.stderr.strip().splitlines()[-1] if done.returncode else None


def main(pythons):
    failed = False
    for system in SYSTEMS:
        for python in pythons:
            found = problem(system, python)
            print(f"{system}, Python {python}: {found or 'resolves'}", flush=True)
            failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["3.11", "3.13"]))
