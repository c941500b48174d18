"""The examples that need no PyTorch."""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress

import pytest
from harness import DEADLINE_S, MUSTER, run
from programs import EXAMPLES, program_fixture  # noqa: F401


def test_the_c_farm_finds_the_same_minimum_on_any_number_of_workers(program):
    program.words = [MUSTER.parent / "farm_example"]
    alone = program.run(2).stdout
    assert alone.startswith("[0] lowest at 1.0000, 1.0000")
    assert program.run(5).stdout == alone


def test_the_samplers_result_is_unchanged_when_workers_keep_being_killed(program):
    """Kills come several times a second, and as often as a worker is there to be killed."""
    program.words = [sys.executable, EXAMPLES / "sampler.py", "--rounds", 200]
    unbroken = program.run(2).stdout
    assert json.loads(unbroken.split("means")[1]) == pytest.approx([-4, 0.5, 3], abs=0.1)

    launcher = program.start(4, "--fresh", "--max-restarts", 10_000)
    deadline = time.monotonic() + DEADLINE_S
    while launcher.poll() is None:
        assert time.monotonic() < deadline
        workers = [each["pid"] for each in program.members() if each["role"] == "worker"]
        if len(workers) > 1:
            with suppress(ProcessLookupError):
                os.kill(random.choice(workers), signal.SIGKILL)
        time.sleep(0.1)
    assert launcher.finish() == unbroken
    assert "restarting it" in launcher.log()
    assert "every process" not in launcher.log()
    assert run("status", program.out).stdout.split()[:4] == ["state", "finished", "step", "200"]
