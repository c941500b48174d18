"""Synthetic logs with no times, for the retrieval benchmark. Each is a list of every user's items.

Each log is dense, and its users' activity has a long tail, as in MovieLens 1M. They differ in what
makes a user choose an item, so that no one kind of model suits them all.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]
LEAST_EVENTS = 20


def activity(draw: np.random.Generator, users: int, items: int) -> Numbers:
    """Each user's count of events. The mean is about 165, and a few users have over 1,000."""
    counts = LEAST_EVENTS + draw.lognormal(4.3, 1.18, users)
    return np.minimum(counts, 0.6 * items).astype(np.int64)


def choose(draw: np.random.Generator, logits: Floats, count: int) -> Numbers:
    """Draws so many different items from the softmax of the logits."""
    return np.argpartition(-logits - draw.gumbel(size=len(logits)), count)[:count]


def factors(draw: np.random.Generator, users: int, items: int) -> list[Numbers]:
    """Tastes are dot products of Gaussian vectors, as matrix factorization assumes."""
    strength = 0.9 / np.sqrt(np.arange(1, 49))
    of_items = draw.normal(size=(items, len(strength))) * strength
    popularity = draw.normal(0, 1.3, items)
    return [
        choose(draw, of_items @ draw.normal(size=len(strength)) + popularity, count)
        for count in activity(draw, users, items)
    ]


def topics(draw: np.random.Generator, users: int, items: int) -> list[Numbers]:
    """A user mixes a few of 80 topics, and the more of them the more active the user is."""
    shares = draw.dirichlet(np.full(80, 3.0))
    in_topics = draw.dirichlet(2 * shares, items) * draw.lognormal(0, 1.4, (items, 1))
    in_topics /= in_topics.sum(0)
    return [
        choose(draw, np.log(in_topics @ (draw.dirichlet(count**0.5 * shares) + shares / 8)), count)
        for count in activity(draw, users, items)
    ]


def neighbours(draw: np.random.Generator, users: int, items: int) -> list[Numbers]:
    """A user picks items by taste, and goes on to their neighbours, such as a film's sequels."""
    places = draw.normal(size=(items, 10))
    popularity = draw.normal(0, 1.3, items)
    directions = places / np.linalg.norm(places, axis=1, keepdims=True)
    nearest = np.array([choose(draw, 9 * directions @ at + popularity, 10) for at in directions])
    logs = []
    for count in activity(draw, users, items):
        picked = choose(draw, places @ draw.normal(0, 0.4, 10) + popularity, count)
        visits = np.column_stack([draw.permutation(picked)] * 3)
        visits[:, 1:] = nearest[visits[:, 1:], draw.integers(10, size=(count, 2))]
        logs.append(np.array(list(dict.fromkeys(visits.ravel()))[:count]))
    return logs


MAKES: dict[str, Callable[[np.random.Generator, int, int], list[Numbers]]] = {
    make.__name__: make for make in (factors, topics, neighbours)
}
