"""Two-tower models of format 2 keep their lists and can be trained on.

Both in towers-2/ were trained on loans.csv. NAME.lists is what `recommend` then gave every reader,
and then those of readers.csv. `timed` has times and both side tables. `indexed` has neither, and
was given an index of four lists afterwards, since training builds one only for a large catalogue.
"""

from pathlib import Path

import pytest
from harness import result, run
from tastes import read_table

HERE = Path(__file__).parent / "towers-2"


def ids_and_scores(rows):
    ids = [(row["user"], row["rank"], row["item"]) for row in rows]
    return ids, [float(row["score"] or "nan") for row in rows]


@pytest.mark.parametrize("name", ["timed", "indexed"])
def test_a_model_gives_its_lists_and_can_be_trained_on(name, tmp_path):
    model = HERE / f"{name}.safetensors"
    rows = read_table(run("recommend", model, "--top", 2).stdout)
    rows += read_table(run("recommend", model, HERE / "readers.csv", "--top", 3).stdout)
    ids, scores = ids_and_scores(rows)
    old_ids, old_scores = ids_and_scores(read_table(model.with_suffix(".lists").read_text()))
    assert ids == old_ids
    assert scores == pytest.approx(old_scores, abs=1e-5, nan_ok=True)
    flags = ["--init-from", model, "--epochs", 1, "--out", tmp_path / "run"]
    assert result("train", HERE / "loans.csv", *flags)["steps"] > 0


def test_exact_passes_over_the_stored_index():
    words = ["recommend", HERE / "indexed.safetensors", "--top", 2]
    indexed = ids_and_scores(read_table(run(*words).stdout))[1]
    exact = ids_and_scores(read_table(run(*words, "--exact").stdout))[1]
    assert indexed != exact
    assert all(best >= found for best, found in zip(exact, indexed, strict=True))
