"""Muster trains click and recommendation models, and lends its runtime to your own programs."""

from ._commands import evaluate, train
from ._errors import (
    BusyError,
    DamagedError,
    Error,
    InvalidError,
    IoError,
    LostError,
    NoMemoryError,
    StoppedError,
    TimedOutError,
)
from ._library import VERSION
from ._model import Model

__version__ = VERSION

__all__ = [
    "BusyError",
    "DamagedError",
    "Error",
    "InvalidError",
    "IoError",
    "LostError",
    "Model",
    "NoMemoryError",
    "StoppedError",
    "TimedOutError",
    "evaluate",
    "train",
]
