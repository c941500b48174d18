"""What every module of the package stands on: errors from C, and calls that Ctrl-C can end."""

import ctypes
import os
import re
import signal
import threading

import harness
import pytest

import muster
from muster import _errors, _library


def test_the_version_is_the_commands():
    assert harness.run("--version").stdout == f"muster {muster.__version__}\n"


def test_every_status_has_its_own_exception():
    header = (harness.ROOT / "include/muster/muster.h").read_text()
    statuses = re.search(r"typedef enum {([^}]*)} muster_status", header)[1]
    numbers = {int(number) for number in re.findall(r"MUSTER_\w+ = (\d+)", statuses)}
    assert numbers - {0} == set(_errors.BY_STATUS)
    assert {kind.__name__ for kind in _errors.BY_STATUS.values()} <= set(muster.__all__)


def test_a_failure_carries_the_message_from_c():
    create = _library.checked("muster_job_create", ctypes.c_char_p, ctypes.c_void_p)
    with pytest.raises(muster.InvalidError, match='there is no command "fly"'):
        create(b"fly", ctypes.byref(ctypes.c_void_p()))


def test_a_nul_does_not_cut_a_name_short():
    with pytest.raises(muster.InvalidError, match="NUL"):
        _library.c_text("run\0away")


def test_a_long_call_gives_its_result_or_its_exception():
    assert _library.interruptible(lambda: 7, stop=pytest.fail) == 7
    with pytest.raises(ZeroDivisionError):
        _library.interruptible(lambda: 1 / 0, stop=pytest.fail)


def test_ctrl_c_stops_a_long_call_and_waits_for_it():
    stopped, happened = threading.Event(), []

    def call():
        os.kill(os.getpid(), signal.SIGUSR2)
        happened.append(stopped.wait(harness.DEADLINE_S))

    before = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            _library.interruptible(call, stopped.set)
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert happened == [True]
