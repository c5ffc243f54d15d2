"""Decides which environments follow the curiosity learner, and for how long."""

import numpy as np

from qcade.acting import Actor
from qcade.learning.curiosity import NoveltyLearner
from qcade.learning.schedules import elapsed
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.state import Array, State

# No one weight suits every game, so neighbouring environments try several.
WEIGHTS = (4.0, 0.25, 16.0, 1.0)
LARGEST_SHARE = 0.75  # the other environments always play for the game's own reward
LEAST_EPSILON = 0.02
OTHERS_EPSILON = 0.15  # a greedy policy that has seen few rewards would only go in circles
RARE_SHARE = 0.3
MOST_PLACES = 64
DENSE_RATE = 0.01  # of rewards a step


class Explorer:
    """The curious share of the environments falls with the steps and with the rewards found.

    The second learner exists only while that share is above zero, so it costs a dense task nothing.
    """

    def __init__(self, network: QNetwork, ring: Ring, rows: Array) -> None:
        self.network, self.settings, self.ring, self.rows = network, network.settings, ring, rows
        self.active = self.settings.curiosity > 0
        self.gains = self.endings = 0
        self.every_step_costs = True
        self.places: list[list[int]] = []  # the row and environment of each recent reward
        self.learner: NoveltyLearner | None = None
        self.weights = self.settings.curiosity * np.resize(WEIGHTS, len(rows))

    @property
    def found(self) -> int:
        """Where every step costs, ending the episode is the reward."""
        return self.gains + (self.endings if self.every_step_costs else 0)

    def notice_rewards(self, rows: Array) -> None:
        """`rows` are the ring's newest."""
        if not self.active:
            return
        rewards = rows["reward"].sum(1)
        self.every_step_costs &= bool((rewards[rows["age"] > 0] < 0).all())
        self.gains += int(np.count_nonzero(rewards > 0))
        self.endings += int(np.count_nonzero(rows["terminal"]))
        found = rows["terminal"] if self.every_step_costs else rewards > 0
        self.places += [[self.ring.count - 1, env] for env in found.nonzero()[0].tolist()]
        self.places = [x for x in self.places[-MOST_PLACES:] if x[0] > self.ring.oldest]

    def _share_left(self, step: int) -> float:
        left = 1 - elapsed(step, self.settings.curiosity_steps) ** 2
        return left * (1 - elapsed(self.found, self.settings.curiosity_rewards))

    def curious_count(self, step: int) -> int:
        return round(LARGEST_SHARE * self._share_left(step) * len(self.rows))

    def rare_rewards(self, step: int) -> tuple[float, list[list[int]]]:
        """A reward found once would be drawn too seldom to teach, so the agent's learner favours
        the way there. That overrates a lucky reward, and so it ends with the curiosity."""
        if self.learner is None or not self.settings.curiosity_rewards:
            return 0.0, []
        return RARE_SHARE * self._share_left(step), self.places

    def _build(self) -> NoveltyLearner:
        self.learner = NoveltyLearner(self.settings, self.network.spec, self.ring)
        self.actor = Actor(self.learner.acting, self.rows, 0, self.settings.capture)
        return self.learner

    def update(self, step: int) -> None:
        """Call this beside each of the agent's own updates."""
        if not self.active:
            return
        dense = self.settings.curiosity_rewards and self.found > DENSE_RATE * step
        if not self.curious_count(step) or (dense and self.learner is None):
            self.active, self.learner = False, None
            return
        if self.learner is None:
            self._build().calibrate(set(), step)
        if self.learner and self.learner.sampler.bounds()[1]:
            self.learner.update(step)

    def steer(self, q: Array, epsilon: float | Array, step: int) -> tuple[Array, float | Array]:
        """The values and the rates of random actions by which training acts."""
        if self.learner is None:
            return q, epsilon
        curious = np.arange(len(q)) < self.curious_count(step)
        # Once rewards are found, novelty mostly keeps a half-learned policy out of loops.
        fading = 1 + self.found if self.settings.curiosity_rewards else 1
        weights = np.where(curious, self.weights / fading / float(self.network.reward_scale), 0)
        # No learned value says where an untried action leads, so new places are tried at random.
        visits = self.learner.novelty.visits(self.actor.row).cpu().numpy()
        own_epsilon = (q.shape[1] / (1 + visits)).clip(LEAST_EPSILON, 1)
        epsilons = np.where(curious, own_epsilon, np.maximum(epsilon, OTHERS_EPSILON))
        return q + weights[:, None] * self.actor.q_values(), epsilons

    def state_dict(self) -> State:
        names = ("active", "gains", "endings", "every_step_costs", "places")
        state: State = {"counters": {name: getattr(self, name) for name in names}}
        if self.learner:
            state |= {"learner": self.learner.state_dict(), "actor": self.actor.state_dict()}
        return state

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state["counters"])
        if "learner" in state:
            self._build().load_state_dict(state["learner"])
            self.actor.load_state_dict(state["actor"])
