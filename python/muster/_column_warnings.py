"""Warnings about which columns of its tables a training will use, where only Python can tell."""

import csv
import re
from collections.abc import Iterator, Mapping

from ._data import Source

# The keywords by which a caller says what a column is for.
_ROLES = (
    *("label", "target", "weight", "ignore", "categorical", "numeric", "multi", "vector"),
    *("user", "item", "time"),
)


def folded(name: str) -> str:
    """Near enough to how the library compares names: letter case and spacing do not count."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def column_warnings(parts: list[Source], given: Mapping[str, list[str]]) -> Iterator[str]:
    """`given` holds the texts of each option that is set. Columns that they name get no warning."""
    if "features" in given or "init_from" in given:  # These choose the columns.
        return
    texts = (text for keyword in _ROLES for text in given.get(keyword, []))
    lists = csv.reader(" ".join(text.splitlines()) for text in texts)  # Names may have line breaks.
    named = {folded(name) for names in lists for name in names}
    for name in dict.fromkeys(name for part in parts for name in part.index):
        if folded(name) not in named:
            yield (
                f'the index "{name}" is read as a column, and so is a feature; leave it out with '
                f"ignore=[{name!r}], or confirm it with categorical= or numeric="
            )
    for name in dict.fromkeys(name for part in parts for name in part.lost_index):
        if folded(name) not in named:
            yield (
                f'the index "{name}" is not a feature, because pandas stores no values for an '
                "index that counts up; to use it, call reset_index() before saving the frame"
            )
