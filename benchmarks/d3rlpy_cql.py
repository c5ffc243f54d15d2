"""d3rlpy's discrete CQL at its defaults: python -m benchmarks.d3rlpy_cql ARRAYS.npz SEED

It pins an older Gymnasium, so it runs in a virtual environment of its own. It saves its policy
beside the arrays, for the caller to score, and prints the seconds of training last.
"""

import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch

UPDATES = 100_000

if __name__ == "__main__":
    path = Path(sys.argv[1])
    torch.set_num_threads(1)
    d3rlpy.seed(int(sys.argv[2]))
    dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
    agent = d3rlpy.algos.DiscreteCQLConfig().create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    start = time.perf_counter()
    agent.fit(dataset, UPDATES, logger_adapter=silent, show_progress=False)
    seconds = time.perf_counter() - start
    agent.save_policy(str(path.with_suffix(".pt")))
    print(seconds)
