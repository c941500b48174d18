"""The figures of `eval`, against their definitions applied to the output of `predict`."""

from collections import defaultdict

import numpy as np
import pytest
from harness import click_rows, predict, result, train, write_csv
from runs import auc, labels_of, logloss

ROWS = click_rows(2000, seed=2)


@pytest.mark.parametrize(
    "flags", [[], ["--model", "lr", "--ignore", "user,item,price"]], ids=["few ties", "many ties"]
)
def test_auc_logloss_and_gauc_are_exact(clicks, tmp_path, flags):
    out, test = tmp_path / "run", write_csv(tmp_path / "test.csv", ROWS)
    train(clicks, out, "--epochs", 1, *flags)
    labels, scores = labels_of(ROWS), predict(out, test)
    by_user = defaultdict(list)
    for row, label, score in zip(ROWS[1:], labels, scores, strict=True):
        by_user[row[1]].append((label, score))
    mixed = [pairs for pairs in by_user.values() if len({label for label, _ in pairs}) == 2]
    assert len(mixed) < len(by_user)
    aucs = [auc(*zip(*pairs, strict=True)) for pairs in mixed]

    figures = result("eval", out, test, "--group", "user")
    assert (figures["rows"], figures["groups"]) == (2000, len(mixed))
    assert figures["auc"] == pytest.approx(auc(labels, scores), abs=1e-10)
    assert figures["gauc"] == pytest.approx(np.average(aucs, weights=[*map(len, mixed)]), abs=1e-10)
    assert figures["logloss"] == pytest.approx(logloss(labels, scores), abs=1e-6)


def test_rows_of_one_class_have_a_logloss_and_no_auc(clicks, tmp_path):
    out = tmp_path / "run"
    train(clicks, out, "--max-steps", 10)
    rows = [row for row in ROWS if row[0] != "0"]
    test = write_csv(tmp_path / "test.csv", rows)
    figures = result("eval", out, test)
    assert figures["auc"] is None
    assert figures["logloss"] == pytest.approx(logloss(labels_of(rows), predict(out, test)), 1e-6)
