"""Write an agent as ONNX: observations in, Q-values out, and any memory as explicit state."""

import argparse
from pathlib import Path

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.errors import import_extra
from qcade.runs.files import output_kind


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or weights file")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the model")
    flags.add_agent_flags(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    out = Path(args.out).expanduser()
    output_kind(out, ".onnx")
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "export")
    agent = flags.load_agent(args.run, args)
    from qcade.export import export

    ports = export(agent._network, out)
    lines = [
        f"  {side[:-1]:<7}{name}: {kind}"
        for side, own in ports.items()
        for name, kind in own.items()
    ]
    return Result("\n".join([f"Wrote {out}", *lines]), {"out": str(out), **ports})
