"""Turns what a caller gives as data into paths and Arrow streams."""

import ctypes
import glob
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from ._errors import InvalidError


@runtime_checkable
class ArrowTable(Protocol):
    """A pandas, polars or pyarrow table, or anything else that gives an Arrow C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | ArrowTable | Sequence[FilePath | ArrowTable]

# A prototype of our own, since other packages set the types of ctypes.pythonapi's.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_address(capsule: object) -> int:
    """The ArrowArrayStream in a capsule, which must outlive the address's use."""
    return int(_capsule_pointer(capsule, b"arrow_array_stream"))


@dataclass
class Source:
    """One part of the data."""

    content: FilePath | ArrowTable
    index: list[str] = field(default_factory=list)  # Columns that pandas held as an index.
    lost_index: list[str] = field(default_factory=list)  # Those that it saved without values.


def sources(data: Data, warn: Callable[[str], None]) -> list[Source]:
    """The parts of `data`, in order."""
    parts = data if isinstance(data, list | tuple) else [data]
    if not parts:
        raise InvalidError("the list of data is empty")
    return [_source(part, warn) for part in parts]


def single_source(parts: list[Source], keyword: str) -> Source:
    """The parts as one, for a keyword that takes one table."""
    if len(parts) == 1:
        return parts[0]
    if not all(isinstance(part.content, ArrowTable) for part in parts):
        raise InvalidError(f"{keyword} takes one path or table; name the folder of several files")
    require_pyarrow("several tables as one")
    import pyarrow

    tables = [pyarrow.table(part.content) for part in parts]
    try:
        return Source(pyarrow.concat_tables(tables, promote_options="permissive"))
    except pyarrow.ArrowException as cause:
        raise InvalidError(f"the tables of {keyword} do not fit together: {cause}") from cause


def _source(part: object, warn: Callable[[str], None]) -> Source:
    if isinstance(part, str | os.PathLike):
        return _from_path(part, warn)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(part, pandas.DataFrame):
        require_pyarrow("a pandas DataFrame")
        from ._pandas import index_levels, to_table

        levels = index_levels(part)
        return Source(to_table(part, levels), index=[str(level.name) for level in levels])
    if isinstance(part, ArrowTable):
        return _from_arrow(part)
    advice = "; call its collect() first" if hasattr(part, "collect") else ""
    if isinstance(part, np.ndarray):
        advice = '; pandas.DataFrame(X).add_prefix("x") names its columns as an estimator does'
    raise TypeError(
        "data must be a path, or a pandas, polars or pyarrow table, "
        f"not {type(part).__name__}{advice}"
    )


def require_pyarrow(purpose: str) -> None:
    try:
        importlib.import_module("pyarrow")
    except ImportError as cause:
        raise ImportError(f"reading {purpose} needs pyarrow: pip install pyarrow") from cause


def _from_arrow(table: ArrowTable) -> Source:
    """A pyarrow table that came from pandas lists its Categoricals, of which Parquet gives back
    only those of text as dictionaries."""
    metadata = getattr(getattr(table, "schema", None), "pandas_metadata", None) or {}
    columns = metadata.get("columns", [])
    categoricals = {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    if categoricals:
        from ._pandas import with_dictionaries

        table = with_dictionaries(table, categoricals)
    return _with_index(table, metadata)


def _with_index(content: FilePath | ArrowTable, metadata: dict[str, Any]) -> Source:
    """pandas lists the levels of its index. One that counts up is a range, and has no column."""
    levels = metadata.get("index_columns", [])
    return Source(
        content,
        index=[
            level
            for level in levels
            if isinstance(level, str) and not level.startswith("__index_level_")
        ],
        lost_index=[
            str(level["name"])
            for level in levels
            if isinstance(level, dict) and level["name"] is not None
        ],
    )


def _from_path(path: FilePath, warn: Callable[[str], None]) -> Source:
    """The library reads every path. But where the command prefers a directory's text files to its
    Parquet, this package prefers the Parquet."""
    files, others = _list_parquet(Path(path))
    if not files:
        return Source(path)
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warn(
            f"left out {min(map(str, others))}{more}: in a directory of Parquet, only files named "
            "*.parquet are read, and no links to folders or unreadable folders"
        )
        path = os.path.join(glob.escape(os.fspath(path).replace("\\", "\\\\")), "**", "*.parquet")
    return _with_index(path, _pandas_metadata(files[0]))


def _pandas_metadata(file: Path) -> dict[str, Any]:
    """It serves only for warnings, so it may be lacking. The library reports a damaged file."""
    try:
        import pyarrow.parquet

        return pyarrow.parquet.read_schema(file).pandas_metadata or {}
    except (ImportError, NotImplementedError, OSError, ValueError):
        return {}


def _is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def _list_parquet(root: Path) -> tuple[list[Path], list[Path]]:
    """The Parquet files that `root` is or holds, and what else it holds."""
    if not root.is_dir():
        return [root] if root.suffix.lower() == ".parquet" and root.is_file() else [], []
    files: list[Path] = []
    others: list[Path] = []
    for folder, inner, names in os.walk(root, onerror=lambda cause: others.append(cause.filename)):
        inner[:] = _visible(inner) + [n for n in inner if n[0] == "_" and _is_partition(n)]
        others.extend(link for name in inner if (link := Path(folder, name)).is_symlink())
        for name in _visible(names):
            (files if name.endswith(".parquet") else others).append(Path(folder, name))
    return sorted(files, key=str), others


def _visible(names: Iterable[str]) -> list[str]:
    """Leaves out hidden files, and markers like _SUCCESS."""
    return [name for name in names if name[0] not in "._"]
