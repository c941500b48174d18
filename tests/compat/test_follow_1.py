"""A followed run of cursor format 1 goes on, with its side table and histories.

follow-1/run was killed within logs/003.csv. It had consumed two files and set one aside, which are
all deleted, and so is its table of items. run.scores is what an undisturbed run over the four good
files gave for logs/004.csv.
"""

import shutil
from pathlib import Path

import pytest
from harness import predict, result

HERE = Path(__file__).parent / "follow-1"
FLAGS = ["--follow", "--label", "label", "--user", "user", "--item", "item", "--time", "when"]
FLAGS += ["--features", "price,genre", "--model", "lr", "--batch", 20, "--expire-after", 2]


def test_a_run_goes_on_from_within_a_file(tmp_path):
    out = shutil.copytree(HERE / "run", tmp_path / "run")
    ended = result("train", HERE / "logs", "--out", out, *FLAGS, "--max-steps", 8)
    assert [ended[name] for name in ("resumed_from_step", "files", "set_aside")] == [5, 4, 1]
    scores = [float(line) for line in (HERE / "run.scores").read_text().split()[1:]]
    assert predict(out, HERE / "logs" / "004.csv") == pytest.approx(scores, abs=1e-6)
