"""A followed run of cursor format 1 goes on, with its side table and histories.

follow-1/run was killed within logs/003.csv. It had consumed two files and set one aside, which are
all deleted, and so is its table of items. run.scores is what an undisturbed run over the four good
files gave for logs/004.csv.

follow-1-layers/run.tar.xz was killed after three files. Its store and its model each have two
deltas, with new events, expired users and a new table of items. The scores are those of logs/4.csv,
before and after an undisturbed run learned that.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
from harness import predict, result

HERE = Path(__file__).parent / "follow-1"
FLAGS = ["--follow", "--label", "label", "--user", "user", "--item", "item", "--time", "when"]
FLAGS += ["--features", "price,genre", "--model", "lr", "--batch", 20, "--expire-after", 2]


def scores_in(path):
    return pytest.approx([float(line) for line in path.read_text().split()[1:]], abs=1e-6)


def test_a_run_goes_on_from_within_a_file(tmp_path):
    out = shutil.copytree(HERE / "run", tmp_path / "run")
    ended = result("train", HERE / "logs", "--out", out, *FLAGS, "--max-steps", 8)
    assert [ended[name] for name in ("resumed_from_step", "files", "set_aside")] == [5, 4, 1]
    assert predict(out, HERE / "logs" / "004.csv") == scores_in(HERE / "run.scores")


def test_a_run_goes_on_from_the_layers_of_its_store(tmp_path):
    stored, out = HERE.with_name("follow-1-layers"), tmp_path / "run"
    with tarfile.open(stored / "run.tar.xz") as archive:
        archive.extractall(tmp_path)
    assert predict(out, stored / "logs" / "4.csv") == scores_in(stored / "before.scores")
    flags = [*FLAGS[:9], "--model", "lr", "--batch", 8192, "--expire-after", 2]
    assert result("train", stored / "logs", "--out", out, *flags, "--max-steps", 38)["files"] == 4
    assert predict(out, stored / "logs" / "4.csv") == scores_in(stored / "after.scores")
