"""Every setting. Flags, TOML keys, keywords and the reference page all come from this class.

A default here is what a stored run means when it lacks the key, so it never changes, and a new
setting's default is the behaviour from before it. What a new run gets is up to the presets.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

MOST_STEPS = 10**12
ENV_READING = 2  # how new runs read their environment

Algo = Literal[
    "auto", "dqn", "double", "clipped", "drqn", "r2d2", "rainbow", "qrdqn", "iqn", "munchausen",
    "btr", "pqn", "efficient",
]  # fmt: skip

STOP_RULES = ("steps", "episodes", "minutes", "stop_at", "stop_on", "stop_window")
# What may differ when a run resumes.
ADJUSTABLE = (
    *STOP_RULES, "device", "threads", "workers", "capture", "deterministic", "precision",
    "env_restarts", "env_timeout_seconds", "restore_steps", "checkpoint_every",
    "checkpoint_replay", "snapshot_every", "isolate_envs",
)  # fmt: skip
DATASETS = ("demos", "offline")
# Each takes a built-in name, file.py:name, module:name or, in Python, the object itself.
EXTENSIONS = ("torso", "loss", "next_value", "exploration_rule", "optimizer", "auxiliary")


def setting(default: Any, about: str, low: float = 0, high: float = MOST_STEPS, **more: Any) -> Any:
    """`low` and `high` bound numbers; `positive` rules out 0; `section` starts a heading;
    `built_in` lists the names that a setting takes besides the user's own code."""
    metadata = {"about": about, "low": low, "high": high, **more}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


# fmt: off
@dataclass(frozen=True)
class Settings:
    env: str = setting("", "a Gymnasium id, an Atari game, Game+Game, Mario, Snake or file.py:Name",
                       section="Environment")
    env_args: dict[str, Any] = setting({}, "keywords for the environment")
    eval_env_args: dict[str, Any] = setting({}, "keywords that differ in evaluation")
    max_episode_steps: int | None = setting(None, "a cap that replaces the environment's own", 1)
    frame_stack: int = setting(1, "how many recent observations the network sees", 1, 64)
    flicker: float = setting(0.0, "the probability that an observation is blanked", 0, 1)
    hide: tuple[int, ...] = setting((), "entries of a vector observation to blank, from 0")
    log_info: tuple[str, ...] = setting((), "info keys to record at each episode's end")
    wrappers: tuple[Any, ...] = setting((), "wrappers for the environment, innermost first, each "
                                        "module:Name or file.py:Name")
    observe: tuple[str, ...] = setting((), "the keys of a Dict observation that the network sees; "
                                       "unset, all that hold numbers")
    env_timeout_seconds: float = setting(300.0, "a step that takes longer has hung; 0 waits")
    env_restarts: int = setting(0, "how many times a failed environment is rebuilt")
    restore_steps: int = setting(30_000, "the longest open episode that resume replays; 0 for a "
                                 "live game", 0, 10**7)
    env_origin: dict[str, Any] = setting({}, "where the environment came from, which qcade records "
                                         "to find it again")
    env_reading: int = setting(1, "the version of the rules by which spaces, masks and Atari names "
                               "are read; new runs get the latest", 1, ENV_READING)

    algo: Algo = setting("auto", "the preset", section="Run")
    seed: int = setting(0, "the source of all randomness", 0, 2**63 - 1)
    steps: int | None = setting(None, "stop after this many steps", 1)
    episodes: int | None = setting(None, "stop after this many training episodes", 1)
    minutes: float | None = setting(None, "stop after this long, resumes included", positive=True)
    stop_at: float | None = setting(None, "stop at this return", -1e30, 1e30)
    stop_on: Literal["eval", "train_mean", "train_min"] = setting(
        "eval", "what stop_at reads: an evaluation, or the mean or worst of recent episodes")
    stop_window: int = setting(100, "how many training episodes are recent", 1, 100_000)
    init_from: str | None = setting(None, "a run or weights file to start from")
    init_towers: dict[str, Any] = setting({}, "for each game of a pair, a run for its tower")
    freeze: tuple[str, ...] = setting((), "parts left untrained: torso, a game's name, trunk, "
                                      "memory, head")

    device: str = setting("auto", "auto, cpu, cuda[:N] or mps", section="Machine")
    threads: int = setting(1, "PyTorch's threads; by default no more than OMP_NUM_THREADS", 1, 1024)
    num_envs: int = setting(1, "environments stepped together", 1, 4096)
    workers: int | None = setting(None, "processes for the environments; 0 keeps them in this "
                                  "one; unset, slow ones move by themselves", 0, 1024)
    isolate_envs: bool = setting(False, "give each environment a process of its own; turned on "
                                 "when copies interfere")
    deterministic: bool = setting(False, "make CUDA repeat bit for bit, at some cost in speed")
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "of convolutional torsos; auto is bfloat16 where the hardware has it")
    capture: bool = setting(True, "run acting and learning as CUDA graphs")

    torso: str = setting("mlp", "for images: nature, small, fine, grid, impala, board or mlp; or "
                         "file.py:Name", section="Network")
    hidden: tuple[int, ...] = setting((128, 128), "widths of the dense layers", 1, 65_536)
    head_layers: int = setting(0, "how many of the last hidden layers sit in the head, once for "
                               "each dueling stream", 0, 64)
    towers: Literal["separate", "shared", "stacked", "tiled"] = setting(
        "separate", "for several images: a tower each, one tower applied to each, or one tower "
        "on the images as channels or side by side")
    layer_norm: bool = setting(False, "LayerNorm after each dense layer")
    conv_norm: bool = setting(False, "LayerNorm over the channels after each convolution")
    global_pool: int = setting(0, "features that find a pattern wherever it lies: one more "
                               "convolution, pooled over the whole picture", 0, 4096)
    row_pool: int = setting(0, "features that find a pattern in whichever row of a table it lies",
                            0, 4096)
    dueling: bool = setting(False, "separate value and advantage streams")
    noisy: bool = setting(False, "explore by learned noise in the dense layers")
    normalize: bool = setting(False, "scale observations by statistics of the warm-up")
    adaptive_scales: bool = setting(False, "the scales of observations and returns, and a "
                                    "categorical range, follow the run")
    center_frames: bool = setting(False, "subtract the warm-up's mean image, and amplify the rest")
    frame_differences: float = setting(0.0, "each older frame of a stack becomes its change to the "
                                       "next, times this; 0 is off", 0, 100)
    head: Literal["scalar", "categorical", "quantile", "implicit"] = setting(
        "scalar", "one value per action, or a distribution: C51, QR-DQN or IQN")
    atoms: int = setting(1, "categories or quantiles per action", 1, 1024)
    value_min: float | None = setting(None, "a categorical head's lowest return; unset, it comes "
                                      "from the warm-up", -1e30, 1e30)
    value_max: float | None = setting(None, "a categorical head's highest return", -1e30, 1e30)
    value_smoothing: float = setting(0.0, "a categorical head learns the mean return, blurred over "
                                     "this many atoms (HL-Gauss); 0 is C51", 0, 100)
    factored_actions: bool = setting(False, "actions that share a button, or an entry's value, "
                                     "share what is learned about it")
    memory: Literal["none", "lstm", "gru"] = setting("none", "a recurrent layer before the head")
    memory_size: int = setting(128, "its width", 1, 16_384)
    feedback: bool = setting(False, "the network also sees the previous action and reward")

    gamma: float = setting(0.99, "the discount", 0, 1, section="Learning")
    gamma_start: float = setting(0.5, "the first discount, where it rises", 0, 1)
    gamma_steps: int = setting(0, "steps over which it rises to gamma; 0 keeps it constant")
    lr: float = setting(1e-3, "the learning rate", positive=True)
    lr_steps: int = setting(0, "steps over which it falls linearly; 0 keeps it constant")
    lr_end_fraction: float = setting(0.0, "the share of it that is then left", 0, 1)
    batch_size: int = setting(32, "transitions per update; with memory, windows", 1, 65_536)
    steps_per_update: float = setting(4.0, "below 1, several updates a step", 1e-3)
    loss: str = setting("huber", "for a scalar head", built_in=("huber", "squared"))
    optimizer: str = setting("adam", "rmsprop is centred; your own is a torch.optim class",
                             built_in=("adam", "rmsprop", "radam"))
    optimizer_args: dict[str, Any] = setting({}, "keywords for your own optimiser")
    optimizer_epsilon: float = setting(1e-8, "added to its denominator", positive=True)
    clip_grad_norm: float = setting(0.0, "the largest norm of a gradient; 0 is off")
    clip_grad_value: float = setting(0.0, "the largest entry of a gradient; 0 is off")
    n_step: int = setting(1, "rewards summed before bootstrapping", 1, 1024)
    td_lambda: float = setting(0.0, "lambda returns in place of n-step ones; 0 is off", 0, 1)
    cut_traces: bool = setting(False, "end a lambda return at a clearly worse action")
    cut_n_step: bool = setting(False, "end an n-step return at a clearly worse action")
    next_value: str = setting("max", "how the next state is valued; soft is Munchausen",
                              built_in=("max", "double", "clipped", "soft"))
    auxiliary: str = setting("none", "a loss on the features; reward predicts each step's",
                             built_in=("none", "reward"))
    soft_temperature: float = setting(0.03, "Munchausen's tau", positive=True)
    soft_bonus: float = setting(0.9, "Munchausen's alpha", 0, 1)
    advantage_learning: float = setting(0.0, "the network learns the gaps between actions widened "
                                        "by 1 / (1 - this); reported values are not", 0, 0.99)
    advantage_cap: float = setting(0.0, "in scaled units, a learned gap beyond this is widened no "
                                   "further; 0 is no limit")
    value_rescaling: bool = setting(False, "learn R2D2's square root of the value")
    target_every: int = setting(0, "steps between hard copies to the target network")
    target_tau: float = setting(0.0, "a soft rate per update; with neither, there is no target "
                                "network", 0, 1)
    act_with: Literal["online", "target"] = setting(
        "online", "which weights act and are saved; a soft target is their moving average")

    reward_clip: float = setting(0.0, "the learner clips each reward to this size; 0 is off",
                                 section="Rewards")
    reward_exponent: float = setting(1.0, "and raises its size to this power; 0.5 tames large "
                                     "rewards, but keeps their order", 0, 1, positive=True)
    reward_scale: float = setting(1.0, "and multiplies it by this", positive=True)
    normalize_returns: bool = setting(False, "and scales the warm-up's returns to about 1")
    life_terminal: bool = setting(False, "a lost life ends the return, but not the game")
    life_penalty: float = setting(0.0, "a lost life costs this, in place of that step's reward")
    game_weights: tuple[float, ...] = setting((), "a weight for each game of a pair", -1e6, 1e6)

    replay_size: int = setting(100_000, "rows in the replay", 1, section="Replay")
    learning_starts: int = setting(1_000, "steps of warm-up before the first update")
    prioritized: bool = setting(False, "draw windows by their error")
    priority_exponent: float = setting(0.6, "priority is error to this power", 0, 2)
    importance_exponent: float = setting(0.4, "1 undoes the priorities' bias in full", 0, 1)
    importance_steps: int = setting(0, "steps over which that rises to 1; 0 keeps it constant")
    window: int = setting(1, "rows trained in each window", 1, 10_000)
    burn_in: int = setting(0, "rows before them that only warm the memory", 0, 10_000)
    window_start: Literal["zero", "stored", "episode"] = setting(
        "zero", "memory starts a window at zero, from the state stored when acting, or at an "
        "episode's start")
    on_policy: bool = setting(False, "learn from the latest rollout alone, as PQN does")
    block_updates: int = setting(1, "updates that share one computation of targets", 1, 4096)
    block_windows: int = setting(0, "windows in such a block; 0 is just enough", 0, 2**20)
    select_exponent: float = setting(0.0, "deal a block's rows by their error to this power; "
                                     "faster, but biased where rewards are random", 0, 2)

    epsilon_start: float = setting(1.0, "the first rate of random actions", 0, 1,
                                   section="Exploration")
    epsilon_end: float = setting(0.05, "its floor", 0, 1)
    epsilon_steps: int = setting(10_000, "the time to reach the floor, or to fall by a factor of e")
    epsilon_schedule: Literal["linear", "exponential"] = setting("linear", "the shape of the fall")
    epsilon_hold: int = setting(1, "the longest that one random action is held; above 1, it "
                                "explores in runs", 1, 10_000)
    epsilon_ladder: bool = setting(False, "raise epsilon to powers from 1 to 8 across environments")
    random_warm_up: bool = setting(False, "act wholly at random until learning starts")
    exploration_rule: str = setting("epsilon", "how training picks actions after the warm-up",
                                    built_in=("epsilon",))
    curiosity: float = setting(0.0, "the weight of novelty when training acts; 0 is off")
    curiosity_steps: int = setting(0, "steps after which no environment is curious; 0 is never")
    curiosity_rewards: int = setting(0, "rewards found after which none is, and none at all is "
                                     "if the warm-up finds many; 0 is never")
    reset_steps: int = setting(0, "steps within which a network that has given up on some episodes "
                               "starts again from its replay; 0 is never")

    demos: str | None = setting(None, "a dataset to learn from beside the environment",
                                section="Stored data")
    offline: str | None = setting(None, "a dataset to learn from in place of the environment")
    demo_share: float = setting(0.25, "the share of each batch that comes from demos", 0, 1)
    demo_updates: int = setting(0, "updates on the demos alone, before the first step")
    margin: float = setting(0.1, "how far a shown action should lead the others, in scaled units")
    margin_weight: float = setting(1.0, "the weight of that margin's loss")
    margin_steps: int = setting(0, "steps over which the weight falls to 0; 0 keeps it constant")
    conservative: float = setting(0.0, "the weight of the loss that holds down actions that the "
                                  "data does not show")

    eval_every: int = setting(0, "steps between evaluations; 0 leaves only the last",
                              section="Records")
    eval_episodes: int = setting(10, "episodes in each; 0 builds no environment for it", 0, 10**6)
    eval_share: float = setting(0.0, "skip an evaluation while they have taken more than this "
                                "share of all steps; 0 never skips", 0, 1)
    eval_probe: int = setting(0, "with stop_at, an evaluation ends after this many episodes if "
                              "none of them reaches it; 0 plays them all", 0, 10**6)
    final_episodes: int = setting(0, "the last evaluation plays up to this many episodes, in about "
                                  "a tenth of the run's steps", 0, 10**6)
    eval_num_envs: int | None = setting(None, "environments that evaluation plays on; 1 when "
                                        "episodes depend on those before", 1, 4096)
    opponent: str = setting("random", "in a two-player game, whom evaluation plays: random, plan:N "
                            "(a search with N playouts) or a run")
    eval_epsilon: float = setting(0.0, "the rate of random actions in evaluation", 0, 1)
    eval_max_steps: int | None = setting(None, "cuts an evaluation episode; unset, 10,000 where "
                                         "the environment declares no limit", 1)
    log_every: int = setting(1_000, "steps between rows of metrics", 1)
    checkpoint_every: int = setting(1_000_000, "steps between checkpoints, which also come every "
                                    "three minutes; 0 leaves only the one at a stop")
    checkpoint_replay: bool = setting(True, "without it, checkpoints are small and resume inexact")
    snapshot_every: int = setting(0, "steps between copies of the weights in snapshots/")
    # fmt: on

    @property
    def members(self) -> int:
        return 2 if self.next_value == "clipped" else 1

    @property
    def recurrent(self) -> bool:
        return self.memory != "none"

    @property
    def learns_distribution(self) -> bool:
        return self.head != "scalar" and not self.value_smoothing

    @property
    def cuts_n_step(self) -> bool:
        return self.cut_n_step and self.n_step > 1

    @property
    def has_target(self) -> bool:
        return bool(self.target_every or self.target_tau)

    @property
    def window_rows(self) -> int:
        """Every row that a window reads: burn-in, trained rows, and those they bootstrap from."""
        return self.burn_in + self.window + self.n_step

    @property
    def state_stride(self) -> int:
        """Rows between stored recurrent states, or 0 when none are stored."""
        if not self.recurrent or self.window_start != "stored":
            return 0
        return self.window if self.on_policy else max(1, self.window // 2)

    @property
    def windows_per_block(self) -> int:
        if self.on_policy:
            return self.num_envs
        per_window = 1 if self.recurrent else self.window
        return self.block_windows or -(-self.block_updates * self.batch_size // per_window)

    @property
    def least_replay(self) -> int:
        """The smallest replay that always holds a whole window and the frames before it."""
        return (self.window_rows + self.frame_stack + self.state_stride) * self.num_envs
