"""Say what qcade makes of an environment, in seconds and without training."""

import argparse
from typing import TYPE_CHECKING, Any

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.files import stored_form
from qcade.config.values import FIELDS
from qcade.errors import RunError, UsageError, printable, tell

if TYPE_CHECKING:
    from qcade.spec import Field
    from qcade.training.checkup import Checkup

_SETTINGS = [name for name in FIELDS if name != "env"]
_SHOWN = ("device", "torso", "hidden", "num_envs", "steps", "gamma", "lr", "replay_size")
_MEASURED = ("steps_per_second", "random_score", "repeatable", "resumes_exactly")
_ANSWERS = {True: "yes", False: "no", None: "not tried, since it may be a live game"}


def add_arguments(parser: flags.Parser) -> None:
    parser.usage = "qcade check ENV [settings]\n       qcade check --config FILE [settings]"
    parser.add_argument("name", nargs="?", metavar="ENV", help=FIELDS["env"].metadata["about"])
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    flags.add_trust(parser)
    flags.add_json(parser)
    flags.add_settings(parser, _SETTINGS, sections=True)


def _encoder(field: "Field", torso: str) -> str:
    if field.kind == "discrete":
        return f"one-hot, {sum(field.sizes):,} categories"
    if field.kind == "vector":
        return f"vector of {field.size:,}"
    height, width, channels = field.picture
    kind = "grid of categories" if field.categories else "image"
    return f"{kind}, {height} by {width} by {channels}, for the {torso} torso"


def _result(checkup: "Checkup") -> Result:
    spec, settings = checkup.spec, checkup.settings
    parts: list[dict[str, Any]] = [
        {"name": x.name, "shape": x.shape, "dtype": x.dtype, "encoder": _encoder(x, settings.torso)}
        for x in spec.fields
    ]
    names = f" ({', '.join(spec.actions.names)})" if spec.actions.names else ""
    score = "no episode ended in the time given"
    if checkup.random_score is not None:
        score = f"{checkup.random_score:,.2f} (episodes: {checkup.episodes})"
    chosen = ", ".join(f"{name} {getattr(settings, name)}" for name in _SHOWN)
    lines = [
        *(
            (f"Observation {x['name']}", f"{x['dtype']} {x['shape']}: {x['encoder']}")
            for x in parts
        ),
        *((f"Observation {name}", "text: left out") for name in spec.ignored),
        ("Actions", f"{spec.actions.count:,}{names}"),
        ("Action mask", _ANSWERS[spec.masked]),
        (
            "Episode limit",
            f"{spec.episode_limit:,} steps" if spec.episode_limit else "none declared",
        ),
        ("Steps per second", f"{checkup.steps_per_second:,.0f}"),
        ("Random score", score),
        ("Follows its seed", _ANSWERS[checkup.repeatable]),
        ("Resumes exactly", _ANSWERS[checkup.resumes_exactly]),
        (f"{settings.algo} would choose", chosen),
        ("Warnings", f"{len(checkup.warnings)}, printed above" if checkup.warnings else "none"),
    ]
    width = max(len(label) for label, _ in lines)
    summary = {
        "ok": True,
        "warnings": checkup.warnings,
        **{name: getattr(checkup, name) for name in _MEASURED},
        "observations": parts,
        "actions": spec.actions.count,
        "masked": spec.masked,
        "settings": stored_form(settings),
    }
    return Result("\n".join(printable(f"{a:<{width}}  {b}") for a, b in lines), summary)


def run(args: argparse.Namespace) -> Result:
    from qcade.training.checkup import check_environment, collecting_warnings
    from qcade.training.request import gather

    settings = flags.given_settings(args, _SETTINGS)
    with collecting_warnings() as warnings:
        try:
            checkup = check_environment(gather(args.name, settings, args.config, trust=args.trust))
        except (UsageError, RunError) as error:
            if not args.json:
                raise
            tell(f"qcade: {error}")
            summary = {"ok": False, "warnings": [*warnings, str(error)], **dict.fromkeys(_MEASURED)}
            return Result("", summary, 2 if isinstance(error, UsageError) else 1)
    checkup.warnings = warnings
    return _result(checkup)
