"""Programs, flags and JSON fields of earlier releases keep working."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from following import land
from halves import divide
from harness import MUSTER, ROOT, click_rows, result, run, train, write_csv
from parties import Pair
from tastes import event_rows

HERE = Path(__file__).parent
CLICKS = HERE / "format-1" / "clicks.csv"
RELEASES = sorted(HERE.glob("release-*"))
ONE_STEP = ["--max-steps", 1]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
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


def results_of_every_command(halves):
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
    return results | later_results(halves, out)


def later_results(halves, out):
    """Of what came after release 0.1."""
    place, data = halves.directory, halves.out("leader")
    events, towers = write_csv(place / "events.csv", event_rows()), place / "towers"
    land(place / "logs", "1.csv", click_rows(100))
    ids = ["--user", "user", "--item", "item"]
    return {
        "train trees": train(data, place / "trees", "--model", "trees", "--trees", 2),
        "train with --tune": train(data, place / "tuned", "--tune", 2, "--epochs", 1),
        "train with --init-from": train(data, place / "next", "--init-from", out, "--epochs", 1),
        "train with --follow": train(place / "logs", place / "followed", "--follow", *ONE_STEP),
        "train two towers": result("train", events, *ids, "--out", towers, *ONE_STEP),
        "eval two towers": result("eval", towers, events, "--include-seen"),
        "recommend": result("recommend", towers, "--out", place / "lists.csv"),
        "inspect": result("inspect", out),
        "export": result("export", out, data, "--onnx", place / "model.onnx"),
    }


def test_every_result_still_has_its_fields(halves):
    results = results_of_every_command(halves)
    for release in RELEASES:
        for name, fields in json.loads((release / "fields.json").read_text()).items():
            assert set(fields.split()) <= results[name].keys(), (release.name, name)
