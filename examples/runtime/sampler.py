"""A Gibbs sampler for the means of a mixture of Gaussians, on the job farm.

Each round the chief publishes the means, each job assigns one shard's points to components, and the
chief draws new means from their sums. Every draw is seeded by its round and shard, so the result is
the same on any number of workers, whichever of them die, and after a restart from a checkpoint.

    muster run -n 4 --out run -- python sampler.py
    muster worker run --cpu-workers 8 -- python sampler.py      # more workers, from any machine
"""

import argparse
import functools
import json

import numpy as np
from numpy.typing import NDArray

import muster

TRUE_MEANS = np.array([-4.0, 0.5, 3.0])
SHARDS, POINTS = 16, 1_000
Floats = NDArray[np.float64]


@functools.cache
def read_shard(shard: int) -> Floats:
    """A real program would read a file here."""
    draw = np.random.default_rng([1, shard])
    return draw.normal(draw.choice(TRUE_MEANS, POINTS))


def assign(means: Floats, job: bytes) -> Floats:
    """Draws each point's component, and gives every component's count and sum."""
    number, shard = json.loads(job)
    points, draw = read_shard(shard), np.random.default_rng([2, number, shard])
    noise = draw.gumbel(size=(POINTS, len(means)))
    chosen = np.argmax(noise - (points[:, None] - means) ** 2 / 2, axis=1)
    return np.array([np.bincount(chosen, weights, len(means)) for weights in (None, points)], float)


def lead(run: muster.Run, rounds: int) -> None:
    done, state = run.load()
    means = np.frombuffer(state) if done else np.array([-1.0, 0.0, 1.0])
    for number in range(done + 1, rounds + 1):
        run.farm.publish(means)
        results = run.farm.map(json.dumps([number, shard]).encode() for shard in range(SHARDS))
        counts, sums = np.sum([np.frombuffer(each).reshape(2, -1) for each in results], axis=0)
        precision = counts + 0.01  # The prior is normal, with a deviation of 10.
        means = np.random.default_rng([3, number]).normal(sums / precision, precision**-0.5)
        run.metrics.step(number)
        if number % 50 == 0 or number == rounds:
            run.save(number, means)
    print("means", json.dumps(means.tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=100)
    rounds = parser.parse_args().rounds
    with muster.join() as run:
        if run.rank == 0:
            lead(run, rounds)
        else:
            run.farm.serve(assign, load=np.frombuffer)


if __name__ == "__main__":
    main()
