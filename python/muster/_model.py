"""A trained model, loaded once, that scores rows in this process."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._cells import cell_text
from ._data import Data, FilePath
from ._errors import InvalidError
from ._job import Job, Listener, Option
from ._library import c_text, checked, declare


class _ColumnInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kind", ctypes.c_char_p),
        ("takes_brackets", ctypes.c_bool),
        ("is_optional", ctypes.c_bool),
    )


class _OutputInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("column", ctypes.c_char_p),
        ("is_probability", ctypes.c_bool),
    )


_HANDLE, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
_open = checked("muster_model_open", _TEXT, ctypes.POINTER(_HANDLE))
_column_at = declare("muster_model_column_at", ctypes.POINTER(_ColumnInfo), _HANDLE, _SIZE)
_output_at = declare("muster_model_output_at", ctypes.POINTER(_OutputInfo), _HANDLE, _SIZE)
_explained_column = declare("muster_model_explained_column", _TEXT, _HANDLE, _SIZE)
_find_column = declare("muster_model_find_column", ctypes.c_ssize_t, _HANDLE, _TEXT)
_score = checked("muster_model_score_all", _HANDLE, ctypes.POINTER(_TEXT), _SIZE, ctypes.c_void_p)
_job = checked("muster_model_job", _HANDLE, ctypes.POINTER(_HANDLE))
_outputs = declare("muster_job_outputs", ctypes.c_void_p, _HANDLE, ctypes.POINTER(_SIZE))
_contributions = declare(
    "muster_job_contributions", ctypes.c_void_p, _HANDLE, ctypes.POINTER(_SIZE)
)
_free = declare("muster_model_free", None, _HANDLE)


_ABSENT = object()  # In place of a row's key, for an optional column that the row lacks.


@dataclass(frozen=True)
class Explanation:
    """How much each column moved each row's score. A row's contributions add up to its score less
    the baseline: in log-odds for a label, and as docs/prediction.md says for a target."""

    columns: list[str]  # The model's columns and those of its side tables.
    contributions: NDArray[np.float32]  # [rows, columns], or [rows, outputs, columns] for several.
    baseline: NDArray[np.float32]  # [rows], or [rows, outputs] for several.


class _Loaded:
    """Owns a muster_model. Each call holds a reference, so close() cannot free it too soon."""

    def __init__(self, run: FilePath) -> None:
        self.handle = _HANDLE()
        _open(c_text(run), self.handle)
        weakref.finalize(self, _free, self.handle).atexit = False  # Daemon threads may use it.
        self.columns: dict[str, str] = {}
        self.takes_brackets = False
        optional: set[str] = set()
        while info := _column_at(self.handle, len(self.columns)):
            self.columns[info.contents.name.decode()] = info.contents.kind.decode()
            self.takes_brackets = info.contents.takes_brackets
            if info.contents.is_optional:
                optional.add(info.contents.name.decode())
        self.outputs: list[str] = []
        while output := _output_at(self.handle, len(self.outputs)):
            self.outputs.append(output.contents.name.decode())
        # The shape of one row's outputs in an array.
        self.row_shape = (len(self.outputs),) if len(self.outputs) > 1 else ()
        self.keys_in_order = functools.lru_cache(64)(
            functools.partial(_keys_in_order, self.handle, list(self.columns), optional)
        )


def _keys_in_order(
    handle: ctypes.c_void_p, columns: list[str], optional: set[str], keys: tuple[Any, ...]
) -> list[Any]:
    """The key of a row that stands for each of the model's columns, or _ABSENT."""
    found: dict[int, Any] = {}
    for key in keys:
        index = _find_column(handle, c_text(str(key)))
        if index >= 0 and found.setdefault(index, key) != key:
            raise InvalidError(f"{found[index]!r} and {key!r} name the same column")
    if absent := [
        name for index, name in enumerate(columns) if index not in found and name not in optional
    ]:
        raise InvalidError(f"a row has no {', '.join(absent)}; give None for a missing value")
    return [found.get(index, _ABSENT) for index in range(len(columns))]


class Model:
    """The model of a run directory or a model file. Any number of threads may use it at once, and
    its predictions are those of `muster predict`, bit for bit."""

    def __init__(self, run: FilePath) -> None:
        self._loaded: _Loaded | None = _Loaded(run)
        self._run = os.fspath(run)

    def __repr__(self) -> str:
        return f"muster.Model({self._run!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Model cannot be pickled; send its path, and open it in each process")

    def close(self) -> None:
        """Frees the model, once the calls that other threads have begun are over."""
        self._loaded = None

    def _hold(self) -> _Loaded:
        if (loaded := self._loaded) is None:
            raise InvalidError("the model is closed")
        return loaded

    @property
    def columns(self) -> dict[str, str]:
        """The name of each column that the model reads, and its kind: category, number, multi,
        time, vector or sequence. Side tables' columns are not listed: the model has their cells."""
        return dict(self._hold().columns)

    @property
    def outputs(self) -> list[str]:
        """The names of the model's predictions, as `muster predict` calls its columns."""
        return list(self._hold().outputs)

    def predict(
        self, data: Data, *, on_event: Listener | None = None, **options: Option
    ) -> NDArray[np.float32]:
        """A prediction for each row of paths or tables, in order, computed on all cores. With
        several outputs the array has a column for each. The keywords are `muster predict`'s input
        and machine flags. A skipped row gets NaN."""
        if "explain" in options:
            raise InvalidError("predict() gives only predictions; call explain() as well")
        loaded = self._hold()
        return _collect(loaded, _outputs, data, on_event, options).reshape(-1, *loaded.row_shape)

    def explain(
        self, data: Data, *, on_event: Listener | None = None, **options: Option
    ) -> Explanation:
        """What `muster predict --explain` gives, for every column. Call it as predict()."""
        loaded = self._hold()
        names: list[str] = []
        while name := _explained_column(loaded.handle, len(names)):
            names.append(name.decode())
        found = _collect(loaded, _contributions, data, on_event, {**options, "explain": len(names)})
        found = found.reshape(-1, *loaded.row_shape, len(names) + 1)
        return Explanation(columns=names, contributions=found[..., :-1], baseline=found[..., -1])

    def score(self, row: Mapping[str, object]) -> Any:
        """The prediction for one row, computed on this thread: a float, or for several outputs a
        dict of floats by name. None is a missing value, a list or an array is a multi cell, a
        vector or a history, and keys that the model does not read do no harm."""
        names = self._hold().outputs
        found = self.score_rows([row]).tolist()[0]
        return found if len(names) == 1 else dict(zip(names, found, strict=True))

    def score_rows(self, rows: Iterable[Mapping[str, object]]) -> NDArray[np.float32]:
        """An array like that of predict(), for the few rows of one request, each as score() takes
        it. predict() is faster for thousands."""
        loaded = self._hold()
        cells: list[str] = []
        absent: list[int] = []  # The places in `cells` of optional columns that a row lacks.
        for row in rows:
            if not hasattr(row, "keys"):
                raise TypeError(f"a row must be a dict, not {type(row).__name__}")
            for key in loaded.keys_in_order(tuple(row.keys())):
                if key is _ABSENT:
                    absent.append(len(cells))
                cells.append("" if key is _ABSENT else cell_text(row[key], loaded.takes_brackets))
        # C says which cell is not UTF-8, but would take a NUL for the end of one.
        texts = "\0".join(cells).encode(errors="surrogatepass").split(b"\0") if cells else []
        if len(texts) != len(cells):
            raise InvalidError("a value holds a NUL character")
        pointers = (_TEXT * len(texts))(*texts)
        for place in absent:
            pointers[place] = None
        found = np.empty((len(cells) // len(loaded.columns), *loaded.row_shape), np.float32)
        _score(loaded.handle, pointers, len(found), found.ctypes.data)
        return found


def _collect(
    loaded: _Loaded,
    floats_of: Callable[..., Any],
    data: Data,
    on_event: Listener | None,
    options: Mapping[str, Option],
) -> NDArray[np.float32]:
    """Scores `data` in a job, and copies the floats that the C function `floats_of` gives."""
    with Job("predict", functools.partial(_job, loaded.handle)) as job:
        job.set_options(options)
        job.add_data(data)
        job.run(on_event)
        count = _SIZE()
        address = floats_of(job.handle, count)
        found = np.empty(count.value, np.float32)
        ctypes.memmove(found.ctypes.data, address, found.nbytes)
        return found
