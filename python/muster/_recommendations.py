"""A loaded model's recommendations, as columns."""

import csv
import ctypes
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from ._cells import is_list, value_text
from ._data import ArrowTable, Data, require_pyarrow
from ._errors import InvalidError
from ._job import Job
from ._keywords import options_of
from ._library import c_text, checked, declare
from ._loaded import Loaded
from ._options import Listener
from ._spelling import errors_respelled

Users: TypeAlias = str | int | Iterable[str | int] | os.PathLike[str] | ArrowTable
Recommendations: TypeAlias = dict[str, Any]  # Arrays of one length, by the name of their column.

_USUAL_TOP = 10
_MOST_QUERIES = 16  # More users than this go to a job, which has all cores and searches in batches.
_QUERY_OPTIONS = {"top", "like", "include_seen", "exact", "threads"}
_NO_ITEM = 2**32 - 1
_FILE_ENDING = re.compile(r"\.(csv|tsv|txt|parquet|orc|arrow|gz|zst)\Z", re.IGNORECASE)

_HANDLE, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t


class _Query(ctypes.Structure):
    _fields_ = (
        ("size", _SIZE),
        ("user", _TEXT),
        ("history", ctypes.POINTER(_TEXT)),
        ("history_count", _SIZE),
        ("like", _TEXT),
        ("top", _SIZE),
        ("include_seen", ctypes.c_bool),
        ("exact", ctypes.c_bool),
    )


class _Recommendation(ctypes.Structure):
    _fields_ = (("item", _TEXT), ("score", ctypes.c_float))


class _Lists(ctypes.Structure):
    _fields_ = (
        ("lists", _SIZE),
        ("top", _SIZE),
        ("users", ctypes.POINTER(ctypes.c_uint32)),
        ("items", ctypes.POINTER(ctypes.c_uint32)),
        ("scores", ctypes.POINTER(ctypes.c_float)),
    )


_item_count = declare("muster_model_item_count", _SIZE, _HANDLE)
_item_at = declare("muster_model_item_at", _TEXT, _HANDLE, _SIZE)
_user_at = declare("muster_model_user_at", _TEXT, _HANDLE, _SIZE)
_recommend = checked(
    "muster_model_recommend",
    *(_HANDLE, ctypes.POINTER(_Query), ctypes.POINTER(_Recommendation), ctypes.POINTER(_SIZE)),
)
_lists_of = declare("muster_job_recommendations", ctypes.POINTER(_Lists), _HANDLE)


def is_file_name(users: object) -> TypeGuard[str]:
    return isinstance(users, str) and _FILE_ENDING.search(users) is not None


def recommend(
    loaded: Loaded,
    users: Any,
    history: Iterable[object] | None,
    progress: bool | None,
    on_event: Listener | None,
    options: dict[str, Any],
) -> Recommendations:
    """Model.recommend() says what this takes."""
    options = {keyword: value for keyword, value in options.items() if value is not None}
    ids = _ids_in(users)
    if history is not None:
        if not is_list(history) or (users is not None and len(ids or ()) != 1):
            raise InvalidError(
                "history= is a list of items, for one user or none; for several users, give a "
                'table that has a column "history"'
            )
        if not options.keys() <= _QUERY_OPTIONS - {"like"}:
            raise InvalidError("history= goes only with top=, include_seen= and exact=")
        return _by_queries(loaded, ids, list(history), options)
    is_few = len(ids) <= _MOST_QUERIES if ids is not None else users is None
    is_query = is_few and options.keys() <= _QUERY_OPTIONS and (ids is None) == ("like" in options)
    if is_query and on_event is None:
        return _by_queries(loaded, ids, None, options)

    with loaded.job("recommend") as job:
        job.set_options(options)
        if users is not None:
            job.add_data(users if ids is None else _table_of(loaded, ids))
        if "out" in options:
            return job.run(on_event, progress)
        if users is not None and ids is None:
            return _by_file(job, on_event, progress)
        job.run(on_event, progress)
        return _collected(loaded, job, ids)


def _ids_in(users: Any) -> list[Any] | None:
    """The ids that `users` is or lists. There are none in a table or a path."""
    if is_file_name(users):
        raise InvalidError(
            f"give Path({users!r}) for a file of users, or [{users!r}] if that is a user's id"
        )
    if isinstance(users, Mapping) or hasattr(users, "collect"):
        raise TypeError(f"users are ids, a table or a path, not a {type(users).__name__}")
    is_table = isinstance(users, ArrowTable) and (hasattr(users, "schema") or _is_frame(users))
    if users is None or is_table or isinstance(users, os.PathLike):
        return None
    if hasattr(users, "to_pylist"):
        return list(users.to_pylist())
    ids = list(users) if is_list(users) else [users]
    if ids and all(isinstance(each, os.PathLike | ArrowTable) for each in ids):
        return None
    if any(is_list(each) or isinstance(each, Mapping) for each in ids):
        raise InvalidError("users must be a flat list of ids")
    return ids


def _is_frame(table: object) -> bool:
    """A pandas Series gives an Arrow stream too."""
    return getattr(table, "ndim", 1) == 2


def _table_of(loaded: Loaded, ids: list[Any]) -> Data:
    require_pyarrow(f"over {_MOST_QUERIES} ids")
    import pyarrow

    # A two-tower model predicts the item, and its only other category is the user.
    others = (name for name in loaded.columns if name not in loaded.predicted_columns)
    name = next((name for name in others if loaded.columns[name] == "category"), "user")
    table: Data = pyarrow.table({name: pyarrow.array(map(value_text, ids), pyarrow.string())})
    return table


def _objects(values: Iterable[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def _columns(
    users: NDArray[Any] | None, sizes: Any, items: NDArray[Any], scores: Any
) -> Recommendations:
    """`sizes` has the length of each list, and `users` the user of each, if they have users."""
    sizes = np.asarray(sizes, np.int64)
    ranks = np.arange(1, len(items) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    columns = {"rank": ranks, "item": items, "score": np.asarray(scores, np.float32)}
    return columns if users is None else {"user": np.repeat(users, sizes), **columns}


def _given_ids(ids: list[Any] | None) -> NDArray[Any] | None:
    """Whole numbers stay an array of numbers, which a frame can join on."""
    if ids is None:
        return None
    is_whole = ids and all(isinstance(each, int | np.integer) for each in ids)
    return np.array(ids) if is_whole and np.array(ids).dtype.kind in "iu" else _objects(ids)


def _by_queries(
    loaded: Loaded, ids: list[Any] | None, history: list[object] | None, options: Mapping[str, Any]
) -> Recommendations:
    """Asks for one list after another, on this thread."""
    top = options.get("top", _USUAL_TOP)
    if not isinstance(top, int | float | np.integer) or top % 1 != 0 or top < 1:
        raise InvalidError(f"top= takes a whole number from 1, not {top!r}")
    query = _Query(ctypes.sizeof(_Query), top=min(int(top), _item_count(loaded.handle)))
    query.include_seen, query.exact = bool(options.get("include_seen")), bool(options.get("exact"))
    if "like" in options:
        query.like = c_text(value_text(options["like"]))
    if history is not None:
        texts = [c_text(value_text(item)) for item in history]
        query.history, query.history_count = (_TEXT * (len(texts) + 1))(*texts), len(texts)
    found, count = (_Recommendation * query.top)(), _SIZE()
    sizes, items, scores = [], [], []
    for user in [None] if ids is None else ids:
        query.user = None if ids is None else c_text(value_text(user))
        with errors_respelled(options_of("train")):  # Which says how to get a two-tower model.
            _recommend(loaded.handle, query, found, count)
        sizes.append(count.value)
        for each in found[: count.value]:
            items.append(each.item.decode())
            scores.append(each.score)
    return _columns(_given_ids(ids), sizes, _objects(items), scores)


def _names(loaded: Loaded, name_at: Callable[..., bytes], numbers: NDArray[Any]) -> NDArray[Any]:
    """The id that each number stands for. Equal ones share a string."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return _objects(name_at(loaded.handle, number).decode() for number in distinct.tolist())[places]


def _collected(loaded: Loaded, job: Job, ids: list[Any] | None) -> Recommendations:
    """The lists that a job has kept in memory."""
    pointer = _lists_of(job.handle)
    if not pointer or pointer.contents.lists == 0:
        return _columns(_objects([]), [], _objects([]), [])
    found = pointer.contents
    items = np.ctypeslib.as_array(found.items, (found.lists, found.top))
    scores = np.ctypeslib.as_array(found.scores, (found.lists, found.top))
    users = _given_ids(ids)
    if found.users:
        users = _names(loaded, _user_at, np.ctypeslib.as_array(found.users, (found.lists,)))
    is_filled = items != _NO_ITEM
    names = _names(loaded, _item_at, items[is_filled])
    return _columns(users, is_filled.sum(axis=1), names, scores[is_filled])


def _by_file(job: Job, on_event: Listener | None, progress: bool | None) -> Recommendations:
    """For tables and files of users, whose ids only the command's own output has."""
    with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
        out = Path(scratch, "recommendations.csv")
        job.set_options({"out": out})
        job.run(on_event, progress)
        with open(out, encoding="utf-8", newline="") as text:
            _, *rows = csv.reader(text)
    return {
        "user": _objects(row[0] for row in rows),
        "rank": np.array([row[1] for row in rows], np.int64),
        "item": _objects(row[2] for row in rows),
        "score": np.array([row[3] or "nan" for row in rows], np.float32),
    }
