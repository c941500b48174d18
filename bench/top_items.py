"""The measure by which the retrieval benchmark judges every model."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

Id = TypeVar("Id")
TOP = 10


def figures(top: Mapping[Id, Sequence[Id]], wanted: Sequence[tuple[Id, Id]]) -> tuple[float, float]:
    """HR@10 and NDCG@10, given each user's recommendations and pairs of a user and an item."""
    ranks = [1 + top[user].index(item) for user, item in wanted if item in top[user][:TOP]]
    return len(ranks) / len(wanted), sum(1 / math.log2(1 + rank) for rank in ranks) / len(wanted)
