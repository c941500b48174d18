"""Muster trains click and recommendation models, and offers its runtime to your own programs."""

import importlib.util
from typing import TYPE_CHECKING

from ._bridge import Bridge
from ._commands import evaluate, export, inspect, predict, recommend, train
from ._errors import (
    BusyError,
    DamagedError,
    Error,
    FailedError,
    InvalidError,
    IoError,
    LostError,
    NoMemoryError,
    StoppedError,
    TimedOutError,
)
from ._farm import Batch, Farm, Job, Result
from ._library import VERSION
from ._metrics import Metrics
from ._model import Explanation, Model
from ._parties import join_tables, keygen
from ._run import Run, join
from ._serve import Server, serve
from ._table import Table

__version__ = VERSION

__all__ = [
    "Batch",
    "Bridge",
    "BusyError",
    "DamagedError",
    "Error",
    "Explanation",
    "FailedError",
    "Farm",
    "InvalidError",
    "IoError",
    "Job",
    "LostError",
    "Metrics",
    "Model",
    "NoMemoryError",
    "Result",
    "Run",
    "Server",
    "StoppedError",
    "Table",
    "TimedOutError",
    "evaluate",
    "export",
    "inspect",
    "join",
    "join_tables",
    "keygen",
    "predict",
    "recommend",
    "serve",
    "train",
]

# These need scikit-learn, which is optional and slow to import. So they are loaded on first use,
# and `from muster import *` leaves them out.
_ESTIMATORS = ("Classifier", "Recommender", "Regressor")

if TYPE_CHECKING:
    from .estimators import Classifier as Classifier
    from .estimators import Recommender as Recommender
    from .estimators import Regressor as Regressor
else:

    def __getattr__(name: str) -> type:
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        return getattr(importlib.import_module("muster.estimators"), name)

    def __dir__() -> list[str]:
        return [*globals(), *(_ESTIMATORS if importlib.util.find_spec("sklearn") else ())]
