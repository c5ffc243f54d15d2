"""Every combination of settings that is refused, each with its remedy."""

from collections.abc import Iterator

from qcade.config.settings import Settings
from qcade.errors import UsageError
from qcade.spec import Spec

HARD_RULES = ("max", "double", "clipped")
PLAIN_CONVOLUTIONS = ("nature", "small", "fine", "grid")
LARGEST_BOARD = 19


def row_pool_applies(torso: str, spec: Spec) -> bool:
    """Beside images, the torso is theirs, and a table gets dense layers."""
    return bool(spec.tables) and (torso == "mlp" or bool(spec.images))


def may_reset(settings: Settings) -> bool:
    loaded = settings.init_from or settings.init_towers
    return not (loaded or settings.demos or settings.offline or settings.on_policy)


def is_board(spec: Spec, largest_side: int = LARGEST_BOARD) -> bool:
    if len(spec.images) != 1 or max(spec.images[0].picture[:2]) > largest_side:
        return False
    return spec.images[0].has_a_place_for(spec.actions.count)


def _learning(settings: Settings) -> Iterator[str]:
    if settings.n_step > 1 and settings.td_lambda:
        yield "n_step and td_lambda are two kinds of return. Give only one."
    if settings.target_every and settings.target_tau:
        yield "target_every and target_tau are two ways to update the target. Give only one."
    if settings.td_lambda and settings.learns_distribution:
        yield f"td_lambda needs a scalar head, not a {settings.head} one. Use n_step instead."
    if settings.value_smoothing and settings.head != "categorical":
        yield "value_smoothing blurs a categorical head's target. Add --head categorical."
    if settings.on_policy and settings.prioritized:
        yield "pqn (on_policy) has no replay to prioritize. Leave out prioritized."
    if settings.on_policy and settings.members > 1:
        yield "pqn (on_policy) has one network, and clipped needs two. Choose another next_value."
    if settings.select_exponent and (settings.recurrent or not settings.td_lambda):
        yield "select_exponent needs td_lambda and no memory. Set it to 0."
    if settings.reset_steps and not may_reset(settings):
        yield "reset_steps needs a replay of the agent's own, and no loaded weights. Set it to 0."
    if settings.epsilon_end > settings.epsilon_start:
        yield "epsilon_end is above epsilon_start. Lower it, or raise epsilon_start."


def _extensions(settings: Settings) -> Iterator[str]:
    for name in ("loss", "next_value"):
        if ":" in getattr(settings, name) and settings.head != "scalar":
            yield f"Your own {name} works on single values, so it needs --head scalar."
    if settings.optimizer_args and ":" not in settings.optimizer:
        yield "optimizer_args go to your own optimiser. Name one, such as torch.optim:AdamW."
    if "lr" in settings.optimizer_args:
        yield "The learning rate is the lr setting. Take it out of optimizer_args."


def _stored_data(settings: Settings) -> Iterator[str]:
    if settings.demos and settings.offline:
        yield "demos learns beside an environment, and offline without one. Give only one."
    if (settings.demos or settings.offline) and settings.on_policy:
        yield "pqn (on_policy) learns only from its own latest play. Choose another algo."
    if settings.offline and (settings.prioritized or settings.curiosity):
        yield "offline draws evenly from fixed data. Leave out prioritized and curiosity."
    if settings.offline and (
        settings.episodes or (settings.stop_on != "eval" and settings.stop_at)
    ):
        yield "offline plays no training episodes. Stop it by steps, minutes or an evaluation."


def _two_players(settings: Settings) -> Iterator[str]:
    if settings.members > 1:
        yield (
            "With two players, the lower of two values is the opponent's higher one, so clipped "
            "would overestimate. Use --next-value double."
        )
    if settings.recurrent or settings.frame_stack > 1 or settings.feedback:
        yield (
            "With two players, memory, frame_stack and feedback would show each player the "
            "other's view. Leave them out, and put the history in the observation."
        )
    if settings.curiosity:
        yield "curiosity is for games with one player. Raise epsilon_end instead."
    if settings.value_min is not None and settings.value_min != -(settings.value_max or 0):
        yield "One player's gain is the other's loss. Set value_min to minus value_max."


def _network(settings: Settings) -> Iterator[str]:
    if (settings.atoms == 1) != (settings.head == "scalar"):
        wanted = "1" if settings.head == "scalar" else "2 or more"
        yield f"A {settings.head} head cannot have {settings.atoms} atoms. Set atoms to {wanted}."
    if (settings.value_min is None) != (settings.value_max is None):
        yield "value_min and value_max set one range. Give both."
    elif settings.value_min is not None and settings.value_min >= (settings.value_max or 0):
        yield "value_min is not below value_max. Swap or widen them."
    if settings.conv_norm and (settings.torso in ("impala", "board") or ":" in settings.torso):
        yield f"conv_norm cannot reach inside the {settings.torso} torso. Add --no-conv-norm."
    if settings.global_pool and settings.torso not in PLAIN_CONVOLUTIONS:
        yield f"global_pool needs a torso of {', '.join(PLAIN_CONVOLUTIONS)}. Set it to 0."
    if settings.head_layers > len(settings.hidden):
        yield f"head_layers is above the {len(settings.hidden)} layers in hidden. Lower it."
    if settings.freeze and not (settings.init_from or settings.init_towers):
        yield "freeze would keep random weights for good. Give init_from or init_towers too."


def _windows(settings: Settings) -> Iterator[str]:
    for_memory = settings.burn_in or settings.window_start != "zero"
    if for_memory and not settings.recurrent:
        yield "burn_in and window_start need a memory. Add --memory lstm or gru."
    if settings.burn_in > settings.window:
        yield (
            f"burn_in ({settings.burn_in}) is longer than the window ({settings.window}). "
            "Shorten it, or lengthen window."
        )
    if settings.window_start == "episode" and (settings.burn_in or settings.on_policy):
        yield "Whole episodes need a replay and no burn_in. Choose another window_start."
    if settings.replay_size < settings.least_replay:
        yield (
            f"replay_size {settings.replay_size:,} cannot hold one window for each of "
            f"{settings.num_envs} environments. Use at least {settings.least_replay:,}."
        )


def _environment(settings: Settings, spec: Spec) -> Iterator[str]:
    if spec.players == 1 and settings.opponent != "random":
        yield "This game has one player, so leave out --opponent."
    if spec.players == 2 and settings.stop_at is not None and settings.stop_on != "eval":
        yield "A return from self-play says nothing of strength. Use --stop-on eval."
    if settings.advantage_learning and (spec.masked or settings.next_value not in HARD_RULES):
        yield (
            "advantage_learning needs the best of all actions, so no masks and a next_value of "
            f"{', '.join(HARD_RULES)}. Set it to 0."
        )
    if settings.game_weights and len(settings.game_weights) != len(spec.parts):
        yield f"game_weights needs one weight for each game. Give {len(spec.parts)}."
    if not spec.images and settings.torso != "mlp" and ":" not in settings.torso:
        yield f"The {settings.torso} torso needs images, and there are none. Use mlp."
    if settings.row_pool and not row_pool_applies(settings.torso, spec):
        yield (
            "row_pool needs a table of numbers, with a row for each entity, and a built-in torso. "
            "Set it to 0."
        )
    if settings.torso == "board" and spec.images and not is_board(spec):
        yield (
            f"The board torso needs one image, at most {LARGEST_BOARD} cells a side, with a column "
            "or a cell for each action. Use mlp or grid."
        )
    if settings.towers != "separate" and len({field.picture for field in spec.images}) > 1:
        yield f"towers = {settings.towers} needs images of one size. Use separate."
    evaluates = settings.eval_every and settings.eval_episodes
    if settings.stop_at is not None and settings.stop_on == "eval" and not evaluates:
        yield "stop_at waits for evaluations, which are off. Use --stop-on train_mean."


def check(settings: Settings, spec: Spec) -> None:
    groups = [_learning(settings), _extensions(settings), _network(settings), _windows(settings)]
    groups.append(_stored_data(settings))
    if spec.players == 2:
        groups.append(_two_players(settings))
    for group in (*groups, _environment(settings, spec)):
        for problem in group:
            raise UsageError(problem)
