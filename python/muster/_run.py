"""A process's membership of a run of your own program."""

import atexit
import contextlib
import ctypes
import json
import os
import signal
import weakref
from types import TracebackType
from typing import Any, Self, Unpack

from . import _calls
from ._calls import POINTER, SIZE, TEXT, U64, Buffer, CBytes, Seconds, checked_wait
from ._data import FilePath
from ._errors import Error, InvalidError, StoppedError
from ._farm import Farm
from ._library import c_text, declare
from ._metrics import Metrics
from ._options import RunOptions
from ._signatures import with_options
from ._table import Optimizer, Table

_BYTES = ctypes.POINTER(CBytes)
_join = checked_wait("muster_run_join", ctypes.POINTER(_calls.COptions), ctypes.POINTER(POINTER))
_rank = declare("muster_run_rank", ctypes.c_int, POINTER)
_size = declare("muster_run_size", ctypes.c_int, POINTER)
_has_gpu = declare("muster_run_has_gpu", ctypes.c_bool, POINTER)
_publish = checked_wait("muster_run_publish", POINTER, TEXT, POINTER, SIZE)
_setting = checked_wait("muster_run_setting", POINTER, TEXT, _BYTES)
_barrier = checked_wait("muster_run_barrier", POINTER, TEXT, U64)
_finish = checked_wait("muster_run_finish", POINTER, TEXT)
_stop = declare("muster_run_stop", None, POINTER)
_check = checked_wait("muster_run_check", POINTER)
_free = declare("muster_run_free", None, POINTER)
_save = checked_wait("muster_checkpoint_save", POINTER, U64, POINTER, SIZE)
_load = checked_wait("muster_checkpoint_load", POINTER, ctypes.POINTER(U64), _BYTES)

_STOP_CODES = [128 + number for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]


class _Handle(ctypes.c_void_p):
    """A muster_run, which is freed with the last object that could call it. A forked child has
    none of its threads, and leaves it alone."""

    def own(self) -> None:
        address, owner = self.value, os.getpid()
        weakref.finalize(self, lambda: os.getpid() == owner and _free(address)).atexit = False


class Run:
    """Made by join(). As a context manager it finishes the run, and an exception fails it."""

    def __init__(self, flags: dict[str, object]) -> None:
        self._handle = _Handle()
        try:
            # `muster run` prints the notes of the programs that it starts.
            logs = "MUSTER_SUPERVISOR" not in os.environ
            with _calls.options(flags, "run", "worker", logs=logs) as options:
                _join(options, self._handle)
        finally:
            if self._handle:
                self._handle.own()
        self._process = os.getpid()
        _unfinished.add(self)
        self.rank: int = _rank(self._handle)
        """From 0, the chief. It is -1 in a worker that `muster worker` added."""
        self.size: int = _size(self._handle)
        self.has_gpu: bool = _has_gpu(self._handle)
        self.farm = Farm(self._handle)
        self.metrics = Metrics(self._handle)

    def publish(self, name: str, value: Any) -> None:
        """For the chief, once for each name. `value` is anything that JSON can hold."""
        _publish(self._handle, c_text(name), *_calls.as_pointer(json.dumps(value).encode()))

    def setting(self, name: str) -> Any:
        """Waits until the chief has published it."""
        value = CBytes()
        _setting(self._handle, c_text(name), value)
        try:
            return json.loads(_calls.take_bytes(value))
        except ValueError as cause:
            raise InvalidError(f'the setting "{name}" is not JSON: {cause}') from None

    def barrier(self, name: str, timeout: Seconds = None) -> None:
        """Waits until every rank is at a barrier of this name. TimedOutError says who is not."""
        _barrier(self._handle, c_text(name), _calls.milliseconds(timeout))

    def table(
        self,
        name: str,
        *,
        dim: int = 0,
        length: int = 0,
        optimizer: Optimizer = "adagrad",
        exact: bool = False,
        seed: int = 0,
        **rates: float,
    ) -> Table:
        """Creates or finds a sparse table, with `dim` floats for any id, or a dense one of `length`
        floats. `rates` are learning_rate, accumulator, l1, l2 and init_scale."""
        return Table(self._handle, name, dim, length, optimizer, exact, seed, rates)

    def save(self, step: int, state: Buffer = b"") -> None:
        """Every rank that takes no jobs calls this, with one step. It saves all tables and each
        rank's state, whole or not at all."""
        _save(self._handle, _calls.unsigned(step, "a step"), *_calls.as_pointer(state))

    def load(self) -> tuple[int, bytes]:
        """The step that the run resumed from, or 0, and this rank's state there."""
        step, state = U64(), CBytes()
        _load(self._handle, step, state)
        return step.value, _calls.take_bytes(state)

    def stop(self) -> None:
        """Ends every rank's waits with StoppedError. Safe from any thread or signal handler."""
        _stop(self._handle)

    def check(self) -> None:
        """Raises if the run has been stopped or has failed."""
        _check(self._handle)

    def finish(self, failure: str | None = None) -> None:
        """Waits until every rank has finished, and raises unless the run succeeded."""
        _unfinished.discard(self)
        text = failure and failure.replace("\0", " ").encode(errors="replace")
        _finish(self._handle, None if failure is None else text or b"it gave no reason")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self not in _unfinished or os.getpid() != self._process:
            return
        code = raised.code if isinstance(raised, SystemExit) else -1
        if raised is None or not code:
            self.finish()
            return
        if isinstance(raised, KeyboardInterrupt | StoppedError) or code in _STOP_CODES:
            self.stop()
        with contextlib.suppress(Error):
            self.finish(f"{type(raised).__name__}: {raised}")


_unfinished: weakref.WeakSet[Run] = weakref.WeakSet()


@atexit.register
def _fail_unfinished() -> None:
    for run in list(_unfinished):
        if os.getpid() == run._process:
            with contextlib.suppress(Error):
                run.finish("it exited without finishing the run")


@with_options("worker", "run")
def join(out: FilePath | None = None, **flags: Unpack[RunOptions]) -> Run:
    """Joins the run that `muster run`, `muster worker`, srun, mpirun or torchrun started this
    process for, or else makes a run of this process alone. The keywords are the flags of `muster
    run`; one that the command was given too takes the command's value."""
    return Run({"out": out, **flags})
