"""Named algorithms as data. docs/algorithms.md lists each departure from a paper."""

from typing import Any, NamedTuple

Choices = dict[str, Any]


class Preset(NamedTuple):
    about: str
    rule: Choices  # what the name means, in every environment
    atari: Choices = {}  # over NATURE
    small: Choices = {}  # over SMALL


# Mnih et al. 2015, with periods in agent steps.
NATURE: Choices = dict(
    steps=50_000_000, num_envs=4, torso="nature", hidden=(512,), frame_stack=4, memory_size=512,
    batch_size=32, steps_per_update=4.0, replay_size=1_000_000, learning_starts=50_000,
    optimizer="rmsprop", lr=2.5e-4, optimizer_epsilon=0.01 / 32**2, target_every=10_000,
    epsilon_end=0.1, epsilon_steps=1_000_000, eval_epsilon=0.05, reward_clip=1.0,
    life_terminal=True, eval_every=250_000, log_every=10_000,
)  # fmt: skip

SMALL: Choices = dict(
    steps=100_000, num_envs=16, hidden=(128, 128), normalize=True, normalize_returns=True,
    batch_size=128, steps_per_update=8.0, replay_size=100_000, learning_starts=1_000, lr=1e-3,
    clip_grad_norm=10.0, target_every=256, epsilon_end=0.05, epsilon_steps=10_000,
    eval_every=5_000,
)  # fmt: skip

# Over any preset's Atari settings: clipping would make every step to the right pay the same.
MARIO: Choices = dict(reward_clip=0.0, normalize_returns=True, log_info=("distance", "flag"))

_DOUBLE_DQN: Choices = dict(target_every=30_000, epsilon_end=0.01, eval_epsilon=0.001)
_DISTRIBUTIONAL: Choices = dict(
    optimizer="adam", lr=5e-5, optimizer_epsilon=0.01 / 32, epsilon_end=0.01, eval_epsilon=0.001
)

PRESETS: dict[str, Preset] = {
    "dqn": Preset("The 2015 Nature paper's network and rule", {}),
    "double": Preset(
        "Double DQN: the online network picks the next action, the target values it",
        dict(next_value="double"),
        atari=_DOUBLE_DQN,
    ),
    "clipped": Preset(
        "Clipped double Q-learning: two networks, valued at the lower target",
        dict(next_value="clipped"),
        atari=dict(
            steps=2_000_000, optimizer="adam", lr=1e-4, optimizer_epsilon=1e-8, loss="squared",
            replay_size=50_000, learning_starts=2_000, steps_per_update=1.0, target_every=1_000,
            epsilon_schedule="exponential", epsilon_end=0.01, epsilon_steps=30_000,
            eval_epsilon=0.001, eval_every=50_000,
        ),
    ),
    "drqn": Preset(
        "Deep recurrent Q-network: single frames and a memory",
        dict(frame_stack=1),
        atari=dict(
            steps=10_000_000, memory="lstm", hidden=(), window=10, replay_size=400_000,
            optimizer="adam", lr=2e-4, optimizer_epsilon=1e-8, clip_grad_norm=10.0,
        ),
        small=dict(
            steps=500_000, memory="gru", hidden=(64,), memory_size=64, window=24, batch_size=32,
            num_envs=32, steps_per_update=64.0, n_step=5, lr=2e-3, target_every=1_000,
            epsilon_steps=30_000, eval_every=10_000,
        ),
    ),
    "r2d2": Preset(
        "Recurrent replay: stored state, burn-in, priorities and value rescaling",
        dict(
            memory="lstm", window_start="stored", feedback=True, n_step=5, next_value="double",
            dueling=True, value_rescaling=True, loss="squared", prioritized=True,
            priority_exponent=0.9, importance_exponent=0.6, epsilon_ladder=True,
            epsilon_start=0.4, epsilon_end=0.4,
        ),
        atari=dict(
            num_envs=64, gamma=0.997, burn_in=40, window=80, batch_size=64, hidden=(512, 512),
            head_layers=1, steps_per_update=1_280.0, target_every=2_500 * 1_280, optimizer="adam",
            lr=1e-4, optimizer_epsilon=1e-3, clip_grad_norm=40.0, reward_clip=0.0,
            life_terminal=False, eval_epsilon=0.001,
        ),
        small=dict(
            steps=500_000, hidden=(64,), memory_size=64, burn_in=4, window=16, batch_size=32,
            num_envs=32, steps_per_update=64.0, lr=2e-3, target_every=1_000, eval_every=10_000,
        ),
    ),
    "rainbow": Preset(
        "Rainbow: categorical, double, dueling, noisy, prioritized and 3-step",
        dict(
            head="categorical", next_value="double", dueling=True, noisy=True, head_layers=1,
            prioritized=True, priority_exponent=0.5, n_step=3, epsilon_start=0.0, epsilon_end=0.0,
        ),
        atari=dict(
            value_min=-10.0, value_max=10.0, optimizer="adam", lr=6.25e-5,
            optimizer_epsilon=1.5e-4, learning_starts=20_000, target_every=8_000,
            clip_grad_norm=10.0, importance_steps=50_000_000, eval_epsilon=0.0,
        ),
        small=dict(importance_steps=100_000),
    ),
    "qrdqn": Preset(
        "Quantile regression: fixed quantiles of each action's return",
        dict(head="quantile"),
        atari=_DISTRIBUTIONAL,
    ),
    "iqn": Preset(
        "Implicit quantile network: quantiles drawn afresh at every update",
        dict(head="implicit", head_layers=1),
        atari=_DISTRIBUTIONAL,
    ),
    "munchausen": Preset(
        "Munchausen DQN: soft targets with a log-policy bonus",
        dict(next_value="soft"),
        atari=dict(
            optimizer="adam", lr=5e-5, optimizer_epsilon=0.01 / 32, target_every=8_000,
            learning_starts=20_000, epsilon_end=0.01, epsilon_steps=250_000, eval_epsilon=0.001,
            life_terminal=False, env_args={"sticky": 0.25},
        ),
    ),
    "btr": Preset(
        "Beyond the Rainbow: Impala, IQN, Munchausen, dueling, noisy, prioritized and 3-step",
        dict(
            head="implicit", next_value="soft", dueling=True, noisy=True, head_layers=1,
            prioritized=True, priority_exponent=0.2, importance_exponent=0.2, n_step=3,
        ),
        atari=dict(
            torso="impala", num_envs=64, batch_size=256, steps_per_update=64.0, gamma=0.997,
            optimizer="adam", lr=1e-4, optimizer_epsilon=0.005 / 256, clip_grad_norm=10.0,
            target_every=500 * 64, replay_size=2**20, learning_starts=200_000, epsilon_end=0.01,
            epsilon_steps=2_000_000, eval_epsilon=0.001, life_terminal=False,
            env_args={"sticky": 0.25},
        ),
    ),
    "pqn": Preset(
        "Parallelised Q-network: lambda returns on fresh rollouts; no replay, no target network",
        dict(
            on_policy=True, target_every=0, layer_norm=True, loss="squared", optimizer="radam",
            optimizer_epsilon=1e-8, clip_grad_norm=10.0, learning_starts=0, window_start="stored",
        ),
        atari=dict(
            num_envs=128, window=32, batch_size=128, steps_per_update=64.0, lr=2.5e-4,
            td_lambda=0.65, epsilon_end=0.001, epsilon_steps=5_000_000, eval_epsilon=0.0,
        ),
        small=dict(
            steps=500_000, num_envs=32, window=32, batch_size=128, steps_per_update=32.0,
            td_lambda=0.9, epsilon_steps=50_000, lr_steps=500_000, lr_end_fraction=0.1,
            eval_every=10_000,
        ),
    ),
    "efficient": Preset(
        "For slow simulators: the fewest steps, whatever the compute",
        dict(
            dueling=True, layer_norm=True, loss="squared", num_envs=4, target_tau=0.02,
            act_with="target",
        ),
        atari=dict(
            steps=100_000, center_frames=True, n_step=10, optimizer="adam", lr=2e-4,
            optimizer_epsilon=1.5e-4, clip_grad_norm=10.0, learning_starts=2_000,
            replay_size=100_000, epsilon_end=0.01, epsilon_steps=10_000, eval_epsilon=0.001,
            next_value="double", steps_per_update=1.0, eval_every=20_000, log_every=1_000,
        ),
        small=dict(
            td_lambda=0.8, window=16, block_updates=8, steps_per_update=4.0, replay_size=20_000,
            epsilon_steps=15_000,
        ),
    ),
}  # fmt: skip

ABOUT = {
    "auto": "The best recipe here for the environment, the device and the budget (the default)",
    **{name: preset.about for name, preset in PRESETS.items()},
}
