"""What several of the sweep tests need."""

import shutil
from pathlib import Path

import tomli_w

from tests.waiting import wait_until

SHARED = dict(
    env="game.py:Game", steps=400, num_envs=1, learning_starts=40, hidden=[8], batch_size=8,
    lr=0.01, window=4, block_updates=2, eval_every=100, eval_episodes=2, log_every=100,
    test_episodes=4, gamma=0.0, steps_per_update=4, device="cpu",
)  # fmt: skip


def write_sweep(**keys):
    """Writes sweep.toml here, beside the game."""
    if not Path("game.py").exists():
        shutil.copy(Path(__file__).with_name("game.py"), "game.py")
    Path("sweep.toml").write_text(tomli_w.dumps(SHARED | keys))
    return "sweep.toml"


def gated_sweep(**keys):
    """Its trials wait, past their second checkpoint, until gate/shut is removed."""
    Path("gate").mkdir(exist_ok=True)
    Path("gate/shut").touch()
    gate = {"gate": str(Path("gate").absolute())}
    return write_sweep(env_args=gate, checkpoint_every=100, **keys)


def waiting_processes(count):
    wait_until(lambda: len(list(Path("gate").glob("waiting-*"))) >= count, seconds=120)
    return [int(path.name.partition("-")[2]) for path in Path("gate").glob("waiting-*")]
