"""Small programs on the runtime, written by the tests that run them."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from harness import ROOT, result, run, wait_until

from cluster import living_processes

EXAMPLES = ROOT / "examples" / "runtime"

PRELUDE = '''\
import json, os, signal, sys, threading, time
from pathlib import Path
import numpy as np
import muster

HERE = Path(__file__).parent

def mark(name):
    """Leaves this process's id in a file, and says whether it was the first to."""
    (draft := HERE / f"draft-{os.getpid()}").write_text(str(os.getpid()))
    try:
        os.link(draft, HERE / name)
    except FileExistsError:
        return False
    finally:
        draft.unlink()
    return True

def wait(name):
    while not (HERE / name).exists():
        time.sleep(0.005)

def say(value):
    os.write(1, f"said {json.dumps(value)}\\n".encode())

def caught(call, *args, **keywords):
    try:
        call(*args, **keywords)
    except muster.Error as error:
        return f"{type(error).__name__}: {error}"

def die(number=signal.SIGKILL):
    os.kill(os.getpid(), number)

'''


def said(output):
    """What each label said, in order."""
    found = {}
    for label, text in re.findall(r"^(?:\[(\S+)\] )?said (.*)$", output, re.MULTILINE):
        found.setdefault(int(label) if label.isdigit() else label, []).append(json.loads(text))
    return found


def is_alive(pid):
    return pid in living_processes()


class Program:
    def __init__(self, directory, start):
        self.directory, self.out, self.starter = directory, directory / "run", start
        self.words = [sys.executable, directory / "program.py"]

    def write(self, body, joins=True):
        """The body runs inside `with muster.join() as run`, unless it `joins` by itself."""
        body = textwrap.dedent(body)
        if joins:
            body = "with muster.join() as run:\n" + textwrap.indent(body, "    ")
        Path(self.words[1]).write_text(PRELUDE + body)
        return self

    def start(self, ranks, *flags, **keywords):
        words = ["run", "-n", ranks, "--out", self.out, *flags, "--", *self.words]
        return self.starter(*words, **keywords)

    def run(self, ranks, *flags, code=0, **keywords):
        done = run(
            "run", "-n", ranks, "--out", self.out, *flags, "--", *self.words, code=code, **keywords
        )
        done.said = said(done.stdout)
        return done

    def add_workers(self, *flags, **keywords):
        return self.starter("worker", self.out, *flags, "--", *self.words, **keywords)

    def mark(self, name):
        (self.directory / name).touch()

    def wait(self, name):
        """Gives the id of the process that left that mark."""
        wait_until((self.directory / name).exists, name)
        return int((self.directory / name).read_text())

    def members(self):
        done = run("status", self.out, "--json", code=None)
        return json.loads(done.stdout)["members"] if done.returncode == 0 else []

    def wait_for_wishes(self, wish, count):
        def are_there():
            return sum(wish in member["waiting_for"] for member in self.members()) == count

        wait_until(are_there, f"{count} to wait for {wish}")

    def state(self):
        return result("status", self.out)["state"]


@pytest.fixture(name="program")
def program_fixture(tmp_path, start, monkeypatch):
    monkeypatch.setitem(os.environ, "PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", "1")
    return Program(tmp_path, start)
