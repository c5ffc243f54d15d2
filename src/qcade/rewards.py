"""A run's reward shaping, for the learner's tensors and the planner's arrays alike."""

from types import ModuleType
from typing import Any

from qcade.config.settings import Settings


def shaped_rewards(rows: Any, settings: Settings, arrays: ModuleType) -> tuple[Any, Any]:
    """The unscaled reward for arriving at each row, and whether the return ends there.

    `arrays` is the library that the rows belong to: numpy or torch.
    """
    rewards, terminal = rows["reward"], rows["terminal"]
    if settings.reward_clip:
        rewards = rewards.clip(-settings.reward_clip, settings.reward_clip)
    if settings.reward_exponent != 1:
        rewards = arrays.sign(rewards) * abs(rewards) ** settings.reward_exponent
    if settings.life_penalty:
        rewards = arrays.where(rows["life_lost"], -settings.life_penalty, rewards)
    if settings.life_terminal:
        terminal = terminal | rows["life_lost"].any(-1)
    if settings.game_weights:
        weighted = [rewards[..., game] * x for game, x in enumerate(settings.game_weights)]
        rewards = arrays.stack(weighted, -1)
    return rewards.sum(-1), terminal
