"""The qcade command. Each subcommand is a module with `add_arguments` and `run`."""

import contextlib
import importlib
import io
import sys

import qcade
from qcade.cli.flags import Parser
from qcade.cli.output import chatter_to_stderr
from qcade.errors import RunError, UsageError, suggestion, tell
from qcade.machine import tune_own_process
from qcade.runs.files import strict_json

COMMANDS = {
    "train": ("train", "train an agent"),
    "resume": ("resume", "carry on from a run's checkpoint"),
    "check": ("check", "see what qcade makes of an environment, without training"),
    "eval": ("evaluate", "score an agent, or a baseline"),
    "watch": ("watch", "see an agent play, in a browser"),
    "play": ("play", "play a game yourself, and keep the games as a dataset"),
    "record": ("record", "write a video of an agent"),
    "report": ("report", "plot runs, as a page or a picture"),
    "export": ("export", "write an agent as ONNX"),
    "sweep": ("sweep", "train many settings over several seeds, and rank them"),
    "collect": ("collect", "store episodes as a dataset"),
    "doctor": ("doctor", "check this machine, and print what a bug report needs"),
    "algos": ("algos", "list the presets"),
    "plan": ("plan", "choose each move by tree search"),
}


def _overview() -> str:
    commands = "\n".join(f"  {name:<8}{about}" for name, (_, about) in COMMANDS.items())
    return (
        "usage: qcade COMMAND [--help]\n\nDeep Q-learning for any game with discrete actions.\n\n"
        f"{commands}\n\nTry: qcade train CartPole-v1 --stop-at 475"
    )


def _run(words: list[str]) -> int:
    name = words[0].lower() if words else "--help"
    if name in ("-h", "--help", "help", "--version"):
        print(f"qcade {qcade.__version__}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        raise UsageError(
            f"There is no command {name}.{suggestion(name, COMMANDS) or ' See qcade --help.'}"
        )
    command = importlib.import_module(f"qcade.cli.{COMMANDS[name][0]}")
    parser = Parser(prog=f"qcade {name}", description=command.__doc__)
    command.add_arguments(parser)
    args = parser.parse(words[1:])
    with chatter_to_stderr():
        try:
            result = command.run(args)
        except RunError:
            raise
        except RuntimeError:
            from qcade.devices import explaining_faults  # late, since PyTorch loads slowly

            with explaining_faults():
                raise
    with contextlib.suppress(OSError):  # a reader such as head may have left
        print(strict_json(result.json) if getattr(args, "json", False) else result.text, flush=True)
    return int(result.status)


def main(words: list[str] | None = None) -> int:
    if words is None:
        tune_own_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if words is None else words)
    except (UsageError, RunError) as error:
        tell(f"qcade: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        tell("qcade: Stopped at once. Whatever was saved before is whole.")
        return 130
