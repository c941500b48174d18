"""Two parties' trees of format 3 keep their scores, and their run goes on. Run this file with a new
directory when that format's version rises, and never change what it has stored."""

import shutil
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from halves import Halves
from harness import Started, command

STORED = Path(__file__).parent / "tree-halves-3"
FLAGS = ["--model", "trees", "--depth", 3, "--holdout", 0, "--keep-checkpoints", 1]


def test_the_halves_give_their_scores_and_grow_more_trees(halves):
    shutil.copytree(STORED, halves.directory, dirs_exist_ok=True)
    scores = [float(line) for line in (STORED / "scores.txt").read_text().split()[1:]]
    assert halves.probabilities(data="joined") == pytest.approx(scores, rel=1e-6)
    for done in halves.train(*FLAGS, "--trees", 4):
        assert (done["resumed_from_step"], done["steps"]) == (3, 4)


def store(directory):
    directory.mkdir()
    with Halves(directory, lambda *words: Started(command(*words), log(directory))) as halves:
        halves.join_clicks(120).train(*FLAGS, "--trees", 3)
        (directory / "scores.txt").write_text(halves.score("predict", data="joined"))
    for path in directory.glob("*/.claim-*"):
        shutil.rmtree(path)
    for pattern in ("*.key", "*.secret", "*.csv", "log*", "*/run.*", "*/*.jsonl", "*/*.html"):
        for path in directory.glob(pattern):
            path.unlink()


def log(directory):
    return directory / f"log{len(list(directory.glob('log*')))}"


if __name__ == "__main__":
    store(Path(sys.argv[1]))
