"""A trained model, loaded once, that scores rows in this process."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from ._cells import cell_text
from ._data import Data, FilePath
from ._errors import InvalidError
from ._job import Job
from ._library import checked, declare
from ._loaded import ABSENT, Loaded
from ._one_row import one_row_of
from ._options import Listener, PredictOptions, RecommendOptions
from ._recommendations import Recommendations, Users, recommend
from ._signatures import with_options

_HANDLE, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
_explained_column = declare("muster_model_explained_column", _TEXT, _HANDLE, _SIZE)
_score = checked("muster_model_score_all", _HANDLE, ctypes.POINTER(_TEXT), _SIZE, ctypes.c_void_p)
_outputs = declare("muster_job_outputs", ctypes.c_void_p, _HANDLE, ctypes.POINTER(_SIZE))
_contributions = declare(
    "muster_job_contributions", ctypes.c_void_p, _HANDLE, ctypes.POINTER(_SIZE)
)

_NO_EFFECT_ON_ONE_ROW = {"threads", "skip_bad_rows"}  # A bad row goes to a job in any case.


@dataclass(frozen=True)
class Explanation:
    """How much each column moved each row's score. A row's contributions add up to its score less
    the baseline: in log-odds for a label, and as docs/prediction.md says for a target."""

    columns: list[str]  # The model's columns and those of its side tables.
    contributions: NDArray[np.float32]  # [rows, columns], or [rows, outputs, columns] for several.
    baseline: NDArray[np.float32]  # [rows], or [rows, outputs] for several.


class Model:
    """The model of a run directory or a model file. Any number of threads may use it at once, and
    its predictions are those of `muster predict`, bit for bit.

    Every call that takes a run takes a Model too, and then uses this model whatever has become of
    the run. For that it keeps its file open."""

    def __init__(self, run: "Trained") -> None:
        self._loaded: Loaded | None
        self._run: str
        if isinstance(run, str | bytes | os.PathLike):
            self._loaded, self._run = Loaded(run), os.fspath(run)
        else:
            other = _model_of(run)
            self._loaded, self._run = other._hold(), other._run

    def __repr__(self) -> str:
        is_elsewhere = self._loaded is not None and not self._loaded.file.is_in_its_run()
        if is_elsewhere:
            return f"<muster.Model of {', '.join(self._hold().predicted_columns)}, in memory>"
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

    def __deepcopy__(self, copies: dict[int, Any]) -> "Model":
        """A model never changes, so the copy shares it. Each is closed by itself."""
        return Model(self)

    def save(self, path: FilePath) -> None:
        """Writes the model's file, whole or not at all. Every command takes that as its RUN."""
        self._hold().file.copy_to(path)

    def close(self) -> None:
        """Frees the model, once the calls that other threads have begun are over."""
        self._loaded = None

    def _hold(self) -> Loaded:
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

    @with_options("predict")
    def predict(
        self,
        data: Data,
        *,
        progress: bool | None = None,
        on_event: Listener | None = None,
        **options: Unpack[PredictOptions],
    ) -> NDArray[np.float32]:
        """A prediction for each row of paths or tables, in order, computed on all cores. With
        several outputs the array has a column for each. A skipped row gets NaN."""
        if "explain" in options:
            raise InvalidError("predict() gives only predictions; call explain() as well")
        if isinstance(data, Mapping) or getattr(data, "ndim", 2) == 1:
            raise TypeError(
                f"predict() takes a table or a path, not {type(data).__name__}; score() takes one "
                "row, and score_rows() a list of them"
            )
        loaded = self._hold()
        is_plain = on_event is None and options.keys() <= _NO_EFFECT_ON_ONE_ROW
        if (row := one_row_of(data) if is_plain else None) is not None:
            with contextlib.suppress(ValueError, OverflowError):  # The job says what is wrong.
                if (cells := loaded.one_row.read(row)) is not None:
                    return self.score_rows([cells])
        found = _collect(loaded, _outputs, data, progress, on_event, options)
        if row is not None:
            loaded.one_row.learn(row)
        return found.reshape(-1, *loaded.row_shape)

    @with_options("predict")
    def explain(
        self,
        data: Data,
        *,
        progress: bool | None = None,
        on_event: Listener | None = None,
        **options: Unpack[PredictOptions],
    ) -> Explanation:
        """How much each column moved each row's score, as `muster predict --explain` gives it."""
        loaded = self._hold()
        names: list[str] = []
        while name := _explained_column(loaded.handle, len(names)):
            names.append(name.decode())
        wanted = {**options, "explain": len(names)}
        found = _collect(loaded, _contributions, data, progress, on_event, wanted)
        found = found.reshape(-1, *loaded.row_shape, len(names) + 1)
        return Explanation(columns=names, contributions=found[..., :-1], baseline=found[..., -1])

    @with_options("recommend")
    def recommend(
        self,
        users: Users | None = None,
        *,
        history: Iterable[object] | None = None,
        progress: bool | None = None,
        on_event: Listener | None = None,
        **options: Unpack[RecommendOptions],
    ) -> Recommendations:
        """A two-tower model's best items, as the columns `user`, `rank`, `item` and `score`, from
        which pandas or polars makes a frame. A user that the model does not know gets popular
        items, with NaN for their scores.

        `users` is an id, a list of ids, or a table or a pathlib.Path with the column of users, of
        histories, or both. None is every user. `history` lists items, oldest first, in place of
        one user's own. With `history` alone or with `like=`, there is no column `user`. With
        `out=`, the rows go to that file, and the call gives what `--json` prints."""
        return recommend(self._hold(), users, history, progress, on_event, dict(options))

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
                if key is ABSENT:
                    absent.append(len(cells))
                cells.append("" if key is ABSENT else cell_text(row[key], loaded.takes_brackets))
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


class Fitted(Protocol):
    """An estimator that has been fitted."""

    @property
    def model_(self) -> Model: ...


Trained: TypeAlias = FilePath | Model | Fitted  # A path is that of a run or of a model file.


def _model_of(run: object) -> Model:
    if isinstance(model := getattr(run, "model_", run), Model):
        return model
    if hasattr(run, "fit") and type(run).__module__.startswith("muster."):
        raise InvalidError(f"this {type(run).__name__} has no model yet; call its fit() first")
    raise TypeError(
        f"a run is a path, a Model or a fitted estimator of Muster's, not {type(run).__name__}"
    )


@contextlib.contextmanager
def path_of(run: Trained, *, must_last: bool = False) -> Iterator[FilePath]:
    """A path for `run`, which is good until the block ends. With `must_last`, that of a Model does
    not lead to a newer one even later in the block."""
    if isinstance(run, str | bytes | os.PathLike):
        yield run
    else:
        file = _model_of(run)._hold().file
        yield file.lasting_path() if must_last else file.path()


@contextlib.contextmanager
def job_for(command: str, run: Trained) -> Iterator[Job]:
    """A job that has `run` as its first operand."""
    if isinstance(run, str | bytes | os.PathLike):
        with Job(command) as job:
            job.add_path(run)
            yield job
    else:
        loaded = _model_of(run)._hold()
        with loaded.job(command) as job:
            yield job


def _collect(
    loaded: Loaded,
    floats_of: Callable[..., Any],
    data: Data,
    progress: bool | None,
    on_event: Listener | None,
    options: Mapping[str, object],
) -> NDArray[np.float32]:
    """Scores `data` in a job, and copies the floats that the C function `floats_of` gives."""
    with loaded.job("predict") as job:
        job.set_options(options)
        job.add_data(data)
        job.run(on_event, progress)
        count = _SIZE()
        address = floats_of(job.handle, count)
        found = np.empty(count.value, np.float32)
        ctypes.memmove(found.ctypes.data, address, found.nbytes)
        return found
