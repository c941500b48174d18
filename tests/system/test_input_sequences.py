"""How the cells of --sequence, and a history that is given, are read."""

import random

import pytest
from harness import model_bytes, result
from tables import fields, fit, save, scores, with_column

DRAW = random.Random(1)
LISTS = [[DRAW.randrange(10) for _ in range(DRAW.randrange(1, 60))] for _ in range(600)]
ROWS = [["label", "seen", "ad"], *([seen[-1] % 2, seen, seen[0]] for seen in LISTS)]
SEQUENCE = ("--sequence", "seen=ad", "--epochs", 10)


def bars(values):
    return "|".join(map(str, values))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("sequences") / "run"
    data = save(out.with_suffix(".csv"), with_column(ROWS, "seen", bars))
    assert "warning" not in fit(out, data, *SEQUENCE, "--model", "deepfm").stderr
    return out


def test_the_order_counts_and_the_values_are_categories(trained):
    assert result("eval", trained, trained.with_suffix(".csv"))["auc"] > 0.95
    assert fields(trained)["ad"]["kind"] == "category"


@pytest.mark.parametrize(
    "spelling", [str, lambda seen: bars(map(float, seen)), lambda seen: bars(["NA", *seen, ""])]
)
def test_every_spelling_gives_the_same_model(trained, tmp_path, spelling):
    data = save(tmp_path / "data.csv", with_column(ROWS, "seen", spelling))
    fit(tmp_path / "run", data, *SEQUENCE, "--model", "deepfm")
    assert model_bytes(tmp_path / "run") == model_bytes(trained)


def test_only_the_latest_fifty_count(trained, tmp_path):
    cells = [[3] + [1] * 49, [2, 3] + [1] * 49, [2] + [1] * 49]
    data = save(tmp_path / "data.csv", [["seen", "ad"], *([cell, 1] for cell in cells)])
    (fifty, longer, other), _ = scores(trained, data)
    assert fifty == longer != other


def test_a_fifth_sequence_is_refused(tmp_path):
    data = save(tmp_path / "data.csv", b"label,x,a,b,c,d,e\n0,1,1,1,1,1,1\n1,2,2,2,2,2,2\n")
    flags = [word for name in "abcde" for word in ("--sequence", f"{name}=x")]
    assert "at most 4 sequences" in fit(tmp_path / "run", data, *flags, code=2).stderr


def test_a_given_history_is_compared_with_the_items_and_may_be_absent(tmp_path):
    rows = [["label", "u", "ad", "at"], *([at % 2, at % 9, f"a{at % 7}", at] for at in range(300))]
    data = save(tmp_path / "data.csv", rows)
    flags = ("--user", "u", "--item", "ad", "--time", "at")
    fit(tmp_path / "run", data, *flags)
    assert "warning" not in scores(tmp_path / "run", data)[1]
    for history, warns in (("a1|a2", False), ("", False), ("a1;a2", True)):
        given = save(
            tmp_path / "given.csv", [[*rows[0], "history"], *([*r, history] for r in rows[1:])]
        )
        assert ("warning" in scores(tmp_path / "run", given)[1]) == warns
    assert (
        "rename it" in fit(tmp_path / "other", given, *flags, "--multi", "history", code=2).stderr
    )
