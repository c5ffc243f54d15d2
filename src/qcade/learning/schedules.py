"""Everything that changes with the step. None of it reads the clock."""

import math

from qcade.config.settings import Settings


def elapsed(step: int, over: int) -> float:
    """How far a linear schedule has come; one of no length never moves."""
    return min(1.0, step / over) if over else 0.0


def epsilon_at(step: int, settings: Settings) -> float:
    own_rule = ":" in settings.exploration_rule
    if step < settings.learning_starts and (settings.random_warm_up or own_rule):
        return 1.0
    if own_rule:
        return 0.0
    if not settings.epsilon_steps:
        return settings.epsilon_end
    spent = step / settings.epsilon_steps
    left = max(0.0, 1 - spent) if settings.epsilon_schedule == "linear" else math.exp(-spent)
    return settings.epsilon_end + (settings.epsilon_start - settings.epsilon_end) * left


def learning_rate_at(step: int, settings: Settings) -> float:
    return settings.lr * (1 - (1 - settings.lr_end_fraction) * elapsed(step, settings.lr_steps))


def importance_at(step: int, settings: Settings) -> float:
    start = settings.importance_exponent
    return start + (1 - start) * elapsed(step, settings.importance_steps)


def gamma_at(step: int, settings: Settings) -> float:
    """Schwarzer et al. 2023: the horizon, 1 / (1 - gamma), grows by a constant factor a step."""
    if step >= settings.gamma_steps or settings.gamma_start >= settings.gamma:
        return settings.gamma
    first, last = 1 - settings.gamma_start, max(1 - settings.gamma, 1e-3)
    return 1 - first * math.pow(min(1.0, last / first), step / settings.gamma_steps)


def margin_weight_at(step: int, settings: Settings) -> float:
    """It fades, so that the agent can pass its teacher."""
    return settings.margin_weight * (1 - elapsed(step, settings.margin_steps))
