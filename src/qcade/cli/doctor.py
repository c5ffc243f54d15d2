"""List this machine's cores, devices and extras, and check that training works on it."""

import argparse
from dataclasses import asdict

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.errors import notes
from qcade.terminal import table_text


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help="the one to check: cpu, cuda[:N] or mps"
    )
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    from qcade.doctor import examine
    from qcade.training.resources import size_text

    notes.info("Checking this machine, which takes under a minute.")
    findings = examine(args.device)
    machine, extras = findings.machine, findings.machine["extras"]
    lines = [
        ("System", machine["system"]),
        ("Versions", ", ".join(f"{name} {x}" for name, x in machine["versions"].items())),
        ("Cores", str(machine["cores"])),
        ("Memory", size_text(machine["memory_bytes"])),
        *((f"Device {name}", about) for name, about in machine["devices"].items()),
        ("Extras installed", ", ".join(name for name in extras if extras[name]) or "none"),
        ("Extras missing", ", ".join(name for name in extras if not extras[name]) or "none"),
        ("Box2D", "installed" if machine["box2d"] else "missing, so LunarLander cannot run"),
        ("Checked on", findings.device),
        *((name[0].upper() + name[1:], result) for name, result in findings.checks.items()),
        *(("Warning", warning) for warning in findings.warnings),
    ]
    summary = {"ok": findings.ok, **asdict(findings)}
    summary |= summary.pop("machine")
    return Result(table_text(lines), summary, 0 if findings.ok else 1)
