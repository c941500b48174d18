"""Muster's models as scikit-learn's estimators. Importing this needs scikit-learn and pyarrow."""

import contextlib
import json
import logging
import numbers
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from numpy.typing import NDArray

try:
    import pyarrow
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as cause:
    raise ImportError(
        "Muster's estimators need scikit-learn 1.6 or later, and pyarrow: "
        "pip install --upgrade scikit-learn pyarrow"
    ) from cause

from . import _samples
from ._column_warnings import folded
from ._commands import evaluate, train
from ._errors import InvalidError
from ._keywords import option_texts, options_of, refuse_unknown
from ._model import Model, path_of
from ._model_file import FILE_NAME
from ._options import ClassifierOptions, RecommenderOptions, RegressorOptions
from ._recommendations import Users
from ._signatures import with_options

__all__ = ["Classifier", "Recommender", "Regressor"]

_LOG = logging.getLogger("muster")
_MEMORY_FOLDER = "/dev/shm"
_SMALL_TABLE_BYTES = 1 << 20
_SMALL_RUN_BYTES = 1 << 30  # Far more than the checkpoints of such a table need.
# What other calls and libraries take as options, and fit() as arguments.
_GIVEN_TO_FIT = {
    **dict.fromkeys(("label", "target"), "the column itself, as y"),
    **dict.fromkeys(("valid", "eval_set"), "X_val= and y_val="),
    **dict.fromkeys(("weight", "sample_weight", "scale_pos_weight"), "sample_weight="),
    "class_weight": "sample_weight=sklearn.utils.compute_sample_weight(class_weight, y)",
}
_with_parameters = with_options(
    "train",
    helps={"out": "keep the run in this directory, where the same fit() resumes it (not kept)"},
)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Holds the keywords of train() as parameters, and the model that they gave."""

    _PARAMETERS: ClassVar[tuple[str, ...]]

    model_: Model
    result_: dict[str, Any]
    _names: list[str]  # What the model's data calls each column of X.
    _rises: dict[str, float]  # The importance of the model's columns, if training measured it.

    def __init__(self, options: dict[str, Any]) -> None:
        self._refuse_unknown(options, self._PARAMETERS)
        for name in self._PARAMETERS:
            setattr(self, name, options.get(name))

    def set_params(self, **params: Any) -> Self:
        """Sets parameters, and suggests the nearest one for a name that is unknown."""
        names = (name.partition("__")[0] for name in params)
        self._refuse_unknown(names, self.get_params(deep=False))
        super().set_params(**params)
        return self

    def _refuse_unknown(self, names: Iterable[str], known: Collection[str]) -> None:
        call = type(self).__name__
        for name in names:
            if name in _GIVEN_TO_FIT and name not in known:
                raise InvalidError(f"{call} has no option {name}; give fit() {_GIVEN_TO_FIT[name]}")
            refuse_unknown(call, [name], known)

    def __sklearn_clone__(self) -> Self:
        """scikit-learn would clone an estimator in `init_from` too, and so drop its model."""
        twin: Self = super().__sklearn_clone__()
        twin.init_from = getattr(self.init_from, "model_", twin.init_from)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A Model is pickled as the bytes of its file, which has a version of its own."""
        state = dict(super().__getstate__())
        models = [name for name, value in state.items() if isinstance(value, Model)]
        state["_files"] = {name: _file_of(state.pop(name)) for name in models}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files")
        models = {name: _model_of(content) for name, content in files.items()}
        # A later release has parameters that the pickle lacks.
        super().__setstate__(dict.fromkeys(self._PARAMETERS) | state | models)

    def _begin_fit(self, X: Any) -> Any:
        """Forgets the last fit, and takes the names of X's columns. Gives X as a table."""
        for name in ("model_", "result_"):
            self.__dict__.pop(name, None)
        X = _samples.checked_samples(X, self)
        validate_data(self, X, skip_check_array=True)
        if X.shape[0] < 2 or X.shape[1] == 0:
            raise InvalidError(f"X has {X.shape[0]} sample(s) and {X.shape[1]} feature(s), too few")
        usual = (f"x{at}" for at in range(X.shape[1]))
        self._names = list(getattr(self, "feature_names_in_", usual))
        return _samples.samples_table(X, self._names)

    def _table(self, X: Any) -> Any:
        """X as a table, if it has the columns that fit() had."""
        X = _samples.checked_samples(X, self)
        validate_data(self, X, reset=False, skip_check_array=True)
        return _samples.samples_table(X, self._names)

    def _keywords(self) -> dict[str, Any]:
        """The parameters as train() takes them."""
        keywords = {name: getattr(self, name) for name in self._PARAMETERS}
        if (state := keywords.pop("random_state")) is not None:
            is_seed = isinstance(state, numbers.Integral)
            keywords["seed"] = state if is_seed else check_random_state(state).randint(2**31)
        for name, info in options_of("train").items():
            if name in keywords and name != "missing" and info.placeholder in ("COL", "A,B"):
                keywords[name] = self._by_name(name, keywords[name])
        return keywords

    def _by_name(self, keyword: str, columns: Any) -> Any:
        """Columns that are given by their places in X, or by a mask over it, get their names."""
        if isinstance(columns, Iterable) and not isinstance(columns, str):
            listed = list(columns)
            if len(listed) == len(self._names) and np.asarray(listed).dtype == bool:
                listed = np.flatnonzero(listed).tolist()
            return [self._by_name(keyword, column) for column in listed]
        if not isinstance(columns, int | np.integer) or isinstance(columns, bool):
            return columns
        if not -len(self._names) <= columns < len(self._names):
            raise InvalidError(f"{keyword}= has column {columns}, and X has {len(self._names)}")
        return self._names[columns]

    def _train(self, table: Any, keywords: dict[str, Any]) -> None:
        with _scratch(is_small=table.get_total_buffer_size() < _SMALL_TABLE_BYTES) as scratch:
            is_kept = keywords["out"] is not None
            keywords["out"] = keywords["out"] if is_kept else scratch
            result = train(table, **keywords)
            self.model_ = Model(keywords["out"])
            self._rises = _rises_in(Path(keywords["out"], "metrics.jsonl"))
        self.result_ = result if is_kept else result | {"model": None}

    def _predict(self, data: Any) -> NDArray[np.float64]:
        found = self.model_.predict(
            data, threads=self.threads, skip_bad_rows=self.skip_bad_rows, progress=self.progress
        )
        return found.astype(np.float64)

    def _outputs(self, X: Any) -> NDArray[np.float64]:
        """The model's outputs for X. One of the same columns as in fit() needs no conversion."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._predict(X if _samples.has_columns(X, self._names) else self._table(X))


def _scratch(*, is_small: bool = False) -> tempfile.TemporaryDirectory[str]:
    """A small run goes in memory if there is room, since it would spend most of its time waiting
    for the disk to sync checkpoints that nobody will resume from."""
    folder = None
    with contextlib.suppress(OSError):
        has_room = is_small and shutil.disk_usage(_MEMORY_FOLDER).free >= _SMALL_RUN_BYTES
        folder = _MEMORY_FOLDER if has_room and os.access(_MEMORY_FOLDER, os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="muster-", dir=folder, ignore_cleanup_errors=True)


def _rises_in(metrics: Path) -> dict[str, float]:
    """How much the loss rose when each column was shuffled, by the run's last such event."""
    if not metrics.is_file():  # It may be a link to a pipe.
        return {}
    with open(metrics, encoding="utf-8") as lines:
        events = [json.loads(line)["fields"] for line in lines if '"name":"importance",' in line]
    return dict(zip(events[-1]["names"], events[-1]["rises"], strict=True)) if events else {}


def _file_of(model: Model) -> bytes:
    with path_of(model, must_last=True) as path:
        return Path(path).read_bytes()


def _model_of(content: bytes) -> Model:
    with _scratch() as scratch:
        Path(scratch, FILE_NAME).write_bytes(content)
        return Model(scratch)


class _Supervised(_Estimator):
    """An estimator that learns to predict y."""

    _ROLE: ClassVar[str]  # The keyword of train() that names the columns of y.
    _Y_TYPE: ClassVar[Any]  # What y is converted to, or None.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _learn_y(
        self, y: NDArray[Any], name: str, keywords: dict[str, Any]
    ) -> Callable[[NDArray[Any]], list[Any]]:
        """Gives what turns y, or y_val, into columns. `name` is that of the first of them. It may
        add to the keywords for train()."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Trains a new model, and stops when validation no longer improves.

        X is a pandas, polars or pyarrow frame, or an array. It may hold text, lists, times and
        missing values. y has one column or several, and with several NaN means "not observed".
        Validation is on `X_val` and `y_val`, or else on a tenth of the rows."""
        table = self._begin_fit(X)
        values = _samples.checked_y(y, len(table), self, self._Y_TYPE)
        names = self._name_heads(y, values.shape[1] if values.ndim == 2 else 1)
        keywords = self._keywords() | {self._ROLE: names}
        columns_of = self._learn_y(values, names[0], keywords)
        is_weighted = sample_weight is not None or sample_weight_val is not None
        if is_weighted:
            keywords["weight"] = _samples.unused_name("sample_weight", [*self._names, *names])

        def completed(rows: Any, truth: NDArray[Any], weights: Any) -> Any:
            for name, column in zip(names, columns_of(truth), strict=True):
                rows = rows.append_column(name, column)
            if is_weighted:
                weights = _samples.checked_weights(1 if weights is None else weights, len(rows))
                rows = rows.append_column(keywords["weight"], pyarrow.array(weights))
            return rows

        if X_val is not None and y_val is not None:
            valid = self._table(X_val)
            truth = _samples.checked_y(y_val, len(valid), self, self._Y_TYPE)
            if truth.shape[1:] != values.shape[1:]:
                raise InvalidError(f"y_val must have {len(names)} columns, as y has")
            keywords["valid"] = completed(valid, truth, sample_weight_val)
        elif any(part is not None for part in (X_val, y_val, sample_weight_val)):
            raise InvalidError("to validate on rows of your own, give both X_val and y_val")
        self._train(completed(table, values, sample_weight), keywords)
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """For each column of X, how much the validation loss rose when it was shuffled, or 0 if it
        did not. Training measures that on a small sample, and muster.evaluate() on a large one."""
        check_is_fitted(self)
        if not self._rises:
            raise AttributeError(
                "training had too few validation rows to measure feature_importances_; call "
                "muster.evaluate(estimator, rows, importance=True)"
            )
        columns = map(self.model_._hold().column_named, self._names)
        return np.array([max(self._rises.get(column or "") or 0.0, 0.0) for column in columns])

    def _name_heads(self, y: Any, count: int) -> list[str]:
        names: list[str] = []
        features = {folded(name) for name in self._names}
        for name in _samples.names_of(y, count, self._ROLE):
            if folded(name) in features and getattr(y, "name", None) == name:
                _LOG.warning('X has a column "%s", as y is called; if it is y, drop it', name)
            names.append(_samples.unused_name(name, [*self._names, *names]))
        return names


class Classifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """Predicts which of two classes a row has, or several labels of 0 and 1.

    Its parameters are the keywords of muster.train(), and none is needed. After fit(), `model_` is
    the muster.Model, `result_` is what muster.train() gave, and `classes_` has the two classes."""

    _PARAMETERS = tuple(ClassifierOptions.__annotations__)
    _ROLE, _Y_TYPE = "label", None

    classes_: NDArray[Any]

    @_with_parameters
    def __init__(self, **options: Unpack[ClassifierOptions]) -> None:
        """None leaves a parameter's default."""
        super().__init__(dict(options))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.classifier_tags.multi_label = False, True
        return tags

    def _learn_y(
        self, y: NDArray[Any], name: str, keywords: dict[str, Any]
    ) -> Callable[[NDArray[Any]], list[Any]]:
        missing = option_texts("missing", options_of("train")["missing"], keywords["missing"])
        classes = _samples.Classes.of(y, ",".join(map(str, missing)).split(","))
        self.classes_ = classes.values
        if classes.positives:
            keywords["positives"] = {name: classes.positives}
        return classes.columns

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each of `classes_`, or with several labels that of each label."""
        found = self._outputs(X)
        return found if found.ndim == 2 else np.column_stack([1 - found, found])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class of each row, or with several labels 0 or 1 for each."""
        found = self._outputs(X)
        if np.isnan(found).any():
            raise InvalidError("a row that was skipped has no class; predict_proba() gives it NaN")
        likelier = (found > 0.5).astype(np.int64)
        return likelier if found.ndim == 2 else self.classes_[likelier]


class Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """Predicts a number, or several.

    Its parameters are the keywords of muster.train(), and none is needed. After fit(), `model_` is
    the muster.Model, and `result_` is what muster.train() gave."""

    _PARAMETERS = tuple(RegressorOptions.__annotations__)
    _ROLE, _Y_TYPE = "target", np.float64

    @_with_parameters
    def __init__(self, **options: Unpack[RegressorOptions]) -> None:
        """None leaves a parameter's default."""
        super().__init__(dict(options))

    def _learn_y(
        self, y: NDArray[Any], name: str, keywords: dict[str, Any]
    ) -> Callable[[NDArray[Any]], list[Any]]:
        return lambda values: [pyarrow.array(each) for each in values.reshape(len(values), -1).T]

    def predict(self, X: Any) -> NDArray[np.float64]:
        """A prediction for each row, with a column for each target if there are several."""
        return self._outputs(X)


class Recommender(_Estimator):
    """Learns from a log of who had what, and gives each user's top items. It is a two-tower model.

    Its parameters are the keywords of muster.train(). `user` and `item` say which columns hold the
    ids, unless they are called that, or X is an array that begins with them. `time` puts each
    user's events in order. After fit(), `model_` is the muster.Model, and `result_` is what
    muster.train() gave."""

    _PARAMETERS = tuple(RecommenderOptions.__annotations__)

    _id_columns: dict[str, str]  # The names in X of the columns "user" and "item".
    _id_types: dict[str, Any]  # Their Arrow types, in which the ids are given back.
    _library: str  # Whose frames are given back: "pandas", "polars" or "pyarrow".

    @_with_parameters
    def __init__(self, **options: Unpack[RecommenderOptions]) -> None:
        """None leaves a parameter's default."""
        super().__init__(dict(options))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None) -> Self:
        """Trains a new model on X, which has a row for each event. y is not used. Validation is on
        the later events in `X_val`, or else on an item of some users."""
        table = self._begin_fit(X)
        keywords = self._keywords()
        self._id_columns = {
            role: self._id_column(role, keywords[role], place)
            for place, role in enumerate(("user", "item"))
        }
        self._id_types = {role: table[name].type for role, name in self._id_columns.items()}
        self._library = _samples.library_of(X)
        keywords |= self._id_columns
        if sample_weight is not None:
            if keywords["weight"] is not None:
                raise InvalidError("give only one of sample_weight and weight=")
            keywords["weight"] = _samples.unused_name("sample_weight", self._names)
            weights = _samples.checked_weights(sample_weight, len(table))
            table = table.append_column(keywords["weight"], pyarrow.array(weights))
        if X_val is not None:
            keywords["valid"] = self._table(X_val)
        self._train(table, keywords)
        return self

    def _id_column(self, role: str, given: str | None, place: int) -> str:
        if given is None and not hasattr(self, "feature_names_in_"):
            if len(self._names) < 2:
                raise InvalidError("X has 1 feature(s), and needs a column of users and of items")
            return self._names[place]
        wanted = (role, f"{role}_id", f"{role}id") if given is None else (folded(str(given)),)
        found = [name for name in self._names if folded(name) in wanted]
        if len(found) != 1:
            raise InvalidError(f"{role}= must name one of X's columns: {', '.join(self._names)}")
        return found[0]

    def recommend(
        self,
        users: Users | None = None,
        top: int = 10,
        *,
        history: Iterable[object] | None = None,
        include_seen: bool = False,
        exact: bool = False,
    ) -> Any:
        """Each user's best items, as a frame of `user`, `rank`, `item` and `score`. It is of the
        library that X was, and ids that were numbers in X are numbers in it. The arguments are as
        in Model.recommend()."""
        check_is_fitted(self)
        return self._frame(users, history=history, top=top, include_seen=include_seen, exact=exact)

    def similar(self, item: str | int, top: int = 10, *, exact: bool = False) -> Any:
        """The items that are nearest to one item, as a frame of `rank`, `item` and `score`."""
        check_is_fitted(self)
        return self._frame(None, like=item, top=top, exact=exact)

    def _frame(self, users: Users | None, **options: Any) -> Any:
        columns = self.model_.recommend(
            users, threads=self.threads, progress=self.progress, **options
        )
        return _samples.frame_of(columns, self._id_types, self._library)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """A score for each row's user and item; higher is likelier. A frame needs only those."""
        return self._predict(self._events(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The NDCG of the top 10 items against the events in X, which fit() should not have had."""
        events = self._events(X)
        return float(evaluate(self, events, threads=self.threads, progress=self.progress)["ndcg"])

    def _events(self, X: Any) -> Any:
        check_is_fitted(self)
        if hasattr(self, "feature_names_in_") and hasattr(X, "columns"):
            return X
        return self._table(X)
