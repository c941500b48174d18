"""Programs, flags and JSON fields of earlier releases keep working."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from halves import divide
from harness import MUSTER, ROOT, click_rows, result, run, train
from parties import Pair

HERE = Path(__file__).parent
CLICKS = HERE / "format-1" / "clicks.csv"


@pytest.fixture(params=sorted(HERE.glob("release-*")), ids=lambda path: path.name)
def release(request):
    return request.param


def check_passes(program, directory, start):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with Pair(directory, start) as pair:
        words = ["run", "-n", 2, "--out", "run", "--", *program, CLICKS, f"127.0.0.1:{pair.port}"]
        assert run(*words, cwd=directory, env=environment).stdout.count("passed") == 2


def test_a_c_program_builds_and_passes(release, tmp_path, start):
    flags = ["-std=c11", "-Wall", "-Werror", "-I", ROOT / "include", "-o", tmp_path / "program"]
    library = [f"-L{MUSTER.parent}", f"-Wl,-rpath,{MUSTER.parent}", "-lmuster"]
    subprocess.run(["cc", *flags, release / "program.c", *library], check=True)
    check_passes([tmp_path / "program"], tmp_path, start)


def test_a_python_program_passes(release, tmp_path, start):
    check_passes([sys.executable, release / "program.py"], tmp_path, start)


def test_every_command_still_has_its_flags(release):
    for command, flags in json.loads((release / "flags.json").read_text()).items():
        listed = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run(command, "--help").stdout, re.MULTILINE)
        assert set(flags.split()) <= set(listed), command


def test_every_result_still_has_its_fields(release, halves):
    joined = halves.join_as("joined", divide(click_rows(600)))[0]
    out = halves.directory / "alone"
    results = {
        "join": joined,
        "train with another party": halves.train("--epochs", 1)[0],
        "train on a cluster": train(halves.out("leader"), out, "--epochs", 1, "--workers", 1),
        "eval": result("eval", out, halves.out("leader"), "--group", "user"),
        "predict": result("predict", out, halves.out("leader"), "--out", out / "scores.csv"),
        "status": result("status", out),
    }
    for name, fields in json.loads((release / "fields.json").read_text()).items():
        assert set(fields.split()) <= results[name].keys(), name
