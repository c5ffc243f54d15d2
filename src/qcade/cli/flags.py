"""Flags derived from the typed settings, and those that several commands share."""

import argparse
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NoReturn, get_args, get_origin

from qcade.config.values import FIELDS, keywords, number, value_type
from qcade.errors import UsageError, suggestion

if TYPE_CHECKING:
    from qcade.agent import Agent
    from qcade.envs.terms import Terms

_TABLE_FLAGS = {
    "env_args": "--env-arg",
    "eval_env_args": "--eval-env-arg",
    "init_towers": "--init-tower",
    "optimizer_args": "--optimizer-arg",
}


class Parser(argparse.ArgumentParser):
    """Raises UsageError in place of printing the whole usage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is a value

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse(self, words: list[str]) -> argparse.Namespace:
        def dashed(word: str) -> str:
            flag, equals, value = word.partition("=")
            return (
                flag.replace("_", "-").lower() + equals + value if word.startswith("--") else word
            )

        args, unknown = self.parse_known_args(list(map(dashed, words)))
        if unknown:
            word = unknown[0].partition("=")[0]
            hint = suggestion(word, self._option_string_actions) if word.startswith("-") else ""
            raise UsageError(
                f"{self.prog} does not take {word}.{hint or f' See {self.prog} --help.'}"
            )
        return args


def add_settings(parser: Parser, names: Iterable[str], sections: bool = False) -> None:
    """Values stay text here, and are read by the same code as a file's."""
    group: Any = parser
    for name in names:
        if name == "env_origin":  # qcade writes it
            parser.set_defaults(env_origin=None)
            continue
        about, kind = FIELDS[name].metadata, value_type(name)
        if sections and "section" in about:
            group = parser.add_argument_group(about["section"])
        flags = ["--" + name.replace("_", "-")]
        options: dict[str, Any] = {"metavar": {int: "N", float: "X"}.get(kind, "NAME")}
        if kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif get_origin(kind) is dict:
            flags = list(dict.fromkeys([_TABLE_FLAGS[name], *flags]))
            options = {"action": "append", "metavar": "KEY=VALUE"}
        elif name == "wrappers":
            flags, options = ["--wrapper", *flags], {"action": "append", "metavar": "MODULE:NAME"}
        elif get_origin(kind) is tuple:
            options = {"action": "extend", "nargs": "*", "metavar": "ITEM"}
        elif get_origin(kind) is Literal and name != "algo":
            options = {"metavar": "|".join(get_args(kind))}
        elif "built_in" in about:
            options = {"metavar": "|".join((*about["built_in"], "FILE.py:NAME"))}
        group.add_argument(*flags, dest=name, help=about["about"], **options)


def given_settings(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    given = {}
    for name in names:
        value, kind = getattr(args, name), get_origin(value_type(name))
        if value is None:
            continue
        if kind is dict:
            value = keywords(name, value)
        elif kind is tuple and name != "wrappers":
            value = ",".join(value)
        given[name] = value
    return given


def add_ray(parser: Parser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="run the environments on this cluster")


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_trust(parser: Parser) -> None:
    parser.add_argument("--trust", action="store_true", help="let a file name code to import")


def add_agent_flags(parser: Parser) -> None:
    """For every command that loads a run's weights."""
    parser.add_argument("--weights", metavar="latest|best|STEP", help="which of a folder's weights")
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help="auto, cpu, cuda[:N] or mps"
    )
    parser.add_argument("--threads", default="1", metavar="N", help="PyTorch's threads")
    parser.add_argument("--env", help="another environment, or your file where it now is")
    parser.add_argument(
        "--torso", metavar="FILE.py:NAME", help="your torso's file, where it now is"
    )
    add_trust(parser)


def add_episode_flags(parser: Parser) -> None:
    """For every command in which a run's agent plays episodes."""
    parser.add_argument(
        "--epsilon", metavar="X", help="the rate of random actions (the run's eval_epsilon)"
    )
    parser.add_argument("--max-steps", metavar="N", help="cut each episode here")
    add_settings(parser, ["env_args"])
    add_agent_flags(parser)


def episode_terms(args: argparse.Namespace) -> "Terms":
    from qcade.envs.terms import Terms

    env_args = given_settings(args, ["env_args"]).get("env_args")
    return Terms.read(args.seed, args.epsilon, args.max_steps, env_args)


def load_agent(run: str, args: argparse.Namespace) -> "Agent":
    import torch

    from qcade import api

    torch.set_num_threads(number("threads", args.threads, int, 1, 1024))
    return api.load(
        run,
        weights=args.weights,
        device=args.device,
        env=args.env,
        torso=args.torso,
        trust=args.trust,
    )
