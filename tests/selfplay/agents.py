import torch

import qcade
from qcade.config.settings import ENV_READING, Settings
from qcade.envs.describe import build_and_describe
from qcade.envs.source import Source
from qcade.nets.network import QNetwork


def opinionated(env, q, **settings):
    """An agent that gives these Q-values everywhere."""
    source = Source.of(env)
    settings = Settings(env=source.name.text, env_reading=ENV_READING, hidden=(8,), **settings)
    network = QNetwork(build_and_describe(source)[1], settings)
    *_, weight, bias = network.parameters()
    with torch.no_grad():
        weight.zero_()
        bias.copy_(torch.tensor(q))
    return qcade.Agent(network, source)
