"""Starting from other runs' weights, and freezing parts of them."""

from pathlib import Path

from torch import nn

from qcade.config.presets import Choices
from qcade.config.settings import Settings
from qcade.errors import UsageError, notes, suggestion
from qcade.games import per_game
from qcade.nets.network import QNetwork, Tensors
from qcade.runs.folder import find_weights
from qcade.runs.model import Model
from qcade.spec import Spec

_HEAD_SWITCHES = ("advantage_learning", "advantage_cap", "factored_actions")
_HEAD_CHOICES = {"head", "loss", "next_value", "value_smoothing", "value_rescaling"}
_REWARDS = ("reward_clip", "reward_exponent", "reward_scale", "normalize_returns")
_MEANING = ("head", "value_rescaling", *_HEAD_SWITCHES)


def _under(weights: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def _load(module: nn.Module, weights: Tensors, where: str, model: Model, network: QNetwork) -> None:
    ours = {name: tuple(x.shape) for name, x in module.state_dict().items()}
    theirs = {name: tuple(x.shape) for name, x in weights.items()}
    if ours != theirs:
        name = next(name for name in (*ours, *theirs) if ours.get(name) != theirs.get(name))
        shaping = ("torso", "hidden", "frame_stack", "layer_norm", "conv_norm", "dueling",
                   "noisy", "atoms", "adaptive_scales", "memory", "memory_size", "head_layers",
                   "towers", "env_args", "frame_differences", "global_pool",
                   "row_pool")  # fmt: skip
        differing = [
            f"{key} = {getattr(model.settings, key)}"
            for key in shaping
            if getattr(model.settings, key) != getattr(network.settings, key)
        ]
        remedy = f"Match its {', '.join(differing)}." if differing else "Its observations differ."
        raise UsageError(
            f"{model.path} has another shape: {where}{name} is {theirs.get(name, 'absent')} there "
            f"and {ours.get(name, 'absent')} here. {remedy}"
        )
    module.load_state_dict(weights)


def _member_weights(model: Model, index: int) -> Tensors:
    return _under(model.weights, f"members.{index % model.settings.members}.")


def _same_head(settings: Settings, spec: Spec, model: Model) -> bool:
    ours, theirs = spec.actions, model.spec.actions
    renamed = bool(ours.names and theirs.names) and ours.names != theirs.names
    same_meaning = all(getattr(settings, key) == getattr(model.settings, key) for key in _MEANING)
    return ours.sizes == theirs.sizes and not renamed and same_meaning


def shaping_settings(given: Choices, spec: Spec) -> Choices:
    """What a run takes from the weights that it starts from, where its recipe would otherwise
    change their shape or their units with the budget or the release."""
    runs = [run for run in (given.get("init_from"), *given.get("init_towers", {}).values()) if run]
    if not runs:
        return {}
    model = Model.read(find_weights(Path(runs[0])))
    theirs = model.settings
    names = ["adaptive_scales", "conv_norm", "frame_differences", "global_pool", "row_pool"]
    auto = given.get("algo", "auto") == "auto"
    if auto and given.get("init_from") and not given.keys() & _HEAD_CHOICES:
        names += _HEAD_SWITCHES
        names += [] if theirs.learns_distribution else ["value_smoothing", "atoms"]
    both_atari = spec.family == model.spec.family == "atari"
    if auto and given.get("init_from") and both_atari and not given.keys() & set(_REWARDS):
        names += _REWARDS
    if auto and given.get("memory", "none") == theirs.memory:
        names += ["hidden", "feedback"] if ":" in theirs.torso else ["hidden", "feedback", "torso"]
    return {name: getattr(theirs, name) for name in names}


def keeps_head(settings: Settings, spec: Spec) -> bool:
    """Whether `init_from` gives a whole policy for this game."""
    if not settings.init_from:
        return False
    return _same_head(settings, spec, Model.read(find_weights(Path(settings.init_from))))


def _whole_run(network: QNetwork, model: Model) -> set[str]:
    same_head = _same_head(network.settings, network.spec, model)
    for index, member in enumerate(network.each):
        weights = _member_weights(model, index)
        if not same_head:
            weights = {name: x for name, x in weights.items() if not name.startswith("head.")}
            weights |= member.head.state_dict(prefix="head.")
        _load(member, weights, "", model, network)
    if not same_head:
        notes.warning(
            f"{model.path} has other actions or another kind of head, so the head is new."
        )
        return set(network.each[0].torsos)
    for name, buffer in network.named_buffers(recurse=False):
        buffer.copy_(model.weights[name])
    return {*network.each[0].torsos, "head"}


def _towers(network: QNetwork) -> set[str]:
    games, loaded = network.spec.parts, set()
    if len(games) < 2 or network.settings.towers != "separate":
        raise UsageError("init_towers needs two games with separate towers. Use init_from.")
    for game, run in zip(
        games, per_game("init_towers", network.settings.init_towers, games), strict=True
    ):
        if run is not None:
            model = Model.read(find_weights(Path(run)))
            name = game if len(model.spec.parts) > 1 else "obs"
            for index, member in enumerate(network.each):
                weights = _under(_member_weights(model, index), f"torsos.{name}.")
                _load(member.torsos[game], weights, f"torsos.{game}.", model, network)
            loaded.add(game)
    return loaded


def load_initial_weights(network: QNetwork) -> set[str]:
    """Returns what was loaded: the names of torsos, and "head" if all the rest was."""
    settings, loaded = network.settings, set()
    if settings.init_from:
        loaded |= _whole_run(network, Model.read(find_weights(Path(settings.init_from))))
    if settings.init_towers:
        loaded |= _towers(network)
    return loaded


def freeze(network: QNetwork) -> None:
    for member in network.each:
        parts: dict[str, nn.Module | None] = {
            **{name.lower(): torso for name, torso in member.torsos.items()},
            **dict.fromkeys(("torso", "torsos", "towers"), member.torsos),
            **{"trunk": member.trunk, "memory": member.memory, "head": member.head},
        }
        present = {name: part for name, part in parts.items() if part is not None}
        for name in network.settings.freeze:
            if (part := present.get(name.lower().removeprefix("torsos."))) is None:
                hint = suggestion(name, present) or f" Choose from {', '.join(present)}."
                raise UsageError(f"This network has no {name} to freeze.{hint}")
            part.requires_grad_(False)
        if not any(parameter.requires_grad for parameter in member.parameters()):
            raise UsageError("freeze leaves nothing to train. Take a part off the list.")
