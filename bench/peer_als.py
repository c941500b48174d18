"""Alternating least squares from the `implicit` package, tuned for a log with no times.

Usage: peer_als.py TRAIN.csv, whose first two columns are the user and the item. It holds out four
items of each user, picks the settings with the best NDCG@10 on those, and fits them to all events.
Prints JSON: the settings, and each user's top items among the unseen ones.
"""

import json
import sys
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from top_items import TOP, figures

ITERATIONS, HELD_OUT_ITEMS, MOST_FACTORS = 12, 4, 256
START = {"factors": 64, "regularization": 16.0, "alpha": 1.0}


def recommend(events: Any, shape: tuple[int, int], settings: dict[str, float]) -> Any:
    seen = csr_matrix((np.ones(len(events), np.float32), events.T), shape)
    model = AlternatingLeastSquares(
        **settings, iterations=ITERATIONS, num_threads=1, random_state=1
    )
    model.fit(seen, show_progress=False)
    return model.recommend(np.arange(shape[0]), seen, TOP)[0]


def tune(events: Any, shape: tuple[int, int]) -> tuple[dict[str, float], int]:
    """Doubles or halves one setting at a time, until no such move helps. Also counts the fits."""
    events = np.random.default_rng(0).permutation(events)
    events = events[events[:, 0].argsort(kind="stable")]
    is_held = np.arange(len(events)) - events[:, 0].searchsorted(events[:, 0]) < HELD_OUT_ITEMS
    wanted, rest = events[is_held].tolist(), events[~is_held]
    tried: dict[tuple[float, ...], float] = {}

    def ndcg(settings: dict[str, float]) -> float:
        key = tuple(settings.values())
        if key not in tried:
            tried[key] = figures(
                dict(enumerate(recommend(rest, shape, settings).tolist())), wanted
            )[1]
        return tried[key]

    best: dict[str, float] = START
    while True:
        before = best
        for name in START:
            moves = ({**best, name: type(START[name])(best[name] * by)} for by in (1, 2, 0.5))
            best = max((move for move in moves if move["factors"] <= MOST_FACTORS), key=ndcg)
        if best == before:
            return best, len(tried)


def main() -> None:
    cells = np.loadtxt(sys.argv[1], str, delimiter=",", skiprows=1, usecols=(0, 1))
    (users, of_users), (items, of_items) = (np.unique(ids, return_inverse=True) for ids in cells.T)
    events, shape = np.column_stack([of_users, of_items]), (len(users), len(items))
    with threadpool_limits(1):  # It is not timed, and its threads spin on a busy machine.
        settings, fits = tune(events, shape)
        top = items[recommend(events, shape, settings)]
    lists = dict(zip(users.tolist(), top.tolist(), strict=True))
    print(json.dumps({"settings": settings, "fits": fits, "top": lists}))


if __name__ == "__main__":
    main()
