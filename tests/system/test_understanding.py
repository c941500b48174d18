"""`inspect`, `eval --importance` and `predict --explain`."""

import math

import numpy as np
import pytest
from harness import ZOO, model_bytes, result, run, write_csv
from runs import tensors
from shop import ITEMS, USERS, numbers, predicted, shop_rows

ROWS = shop_rows(300, seed=2, first_day=30)
EVENTS = ["--user", "user", "--item", "item", "--time", "when", "--vector", "look"]
COLUMNS = {"user", "item", "when", "city", "price", "noise", "look", "history"}
COLUMNS |= {"age", "users.city", "genre"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for name, rows in {"train": shop_rows(3000), "test": ROWS, "u": USERS, "i": ITEMS}.items():
        write_csv(folder / f"{name}.csv", rows)
    return folder


def trained(folder, out, *flags):
    return out, result(
        "train", folder / "train.csv", "--out", out, "--epochs", 3, "--dim", 4, *flags
    )


@pytest.fixture(scope="module")
def everything(folder):
    heads = ["--label", "click", "--target", "spend", "--loss", "poisson", "--negative-rate", 0.5]
    tables = ["--users", folder / "u.csv", "--items", folder / "i.csv"]
    return trained(folder, folder / "all", *heads, *EVENTS, *tables, "--ignore", "buy,share,n")[0]


def log_odds(texts):
    return np.log(numbers(texts) / (1 - numbers(texts)))


def contributions(found, count, head=""):
    """Each row's contributions by column, in the order in which they were written."""
    ranks = range(1, count + 1)
    names = zip(*(found[f"{head}column_{rank}"] for rank in ranks), strict=True)
    values = numbers([found[f"{head}contribution_{rank}"] for rank in ranks]).T
    return [dict(zip(*pair, strict=True)) for pair in zip(names, values, strict=True)]


def test_contributions_add_up_for_every_head_and_kind_of_column(folder, everything):
    plain = predicted(everything, folder / "test.csv")
    whole = predicted(everything, folder / "test.csv", "--explain", 99)
    few = predicted(everything, folder / "test.csv", "--explain", 2, "--threads", 1)
    assert {name: whole[name] for name in plain} == plain
    scores = {
        "click_": log_odds(plain["click_probability"]),
        "spend_": np.log(numbers(plain["spend_prediction"])),
    }
    for head, score in scores.items():
        rows, largest = contributions(whole, len(COLUMNS), head), contributions(few, 2, head)
        assert set(rows[0]) == COLUMNS
        assert all(any(row[name] != 0 for row in rows) for name in COLUMNS)
        assert len(set(whole[f"{head}baseline"])) == 1
        moved = score - numbers(whole[f"{head}baseline"])
        assert [sum(row.values()) for row in rows] == pytest.approx(moved, abs=2e-5)
        assert [sum(row.values()) for row in largest] + numbers(
            few[f"{head}rest"]
        ) == pytest.approx(moved, abs=2e-5)
        for row, two in zip(rows, largest, strict=True):
            assert list(two) == sorted(row, key=lambda name, row=row: -abs(row[name]))[:2]


@pytest.mark.parametrize("model", [name for name in ZOO if name != "two-tower"])
def test_every_model_is_explained_and_measured(folder, tmp_path, model):
    out, test = tmp_path / "run", folder / "test.csv"
    heads = ["--label", "click", *(["--label", "buy"] if model == "mmoe" else ["--ignore", "buy"])]
    flags = [*heads, *EVENTS, "--users", folder / "u.csv", "--items", folder / "i.csv"]
    flags += ["--ignore", "spend,share,n", "--model", model, "--max-steps", 8, "--threads", 1]
    result("train", folder / "train.csv", "--out", out, *flags)
    found, head = predicted(out, test, "--explain", 99), "click_" if model == "mmoe" else ""
    moved = log_odds(found[f"{head}probability"]) - numbers(found[f"{head}baseline"])
    rows = contributions(found, len(COLUMNS), head)
    assert [sum(row.values()) for row in rows] == pytest.approx(moved, abs=2e-5)
    assert np.ptp(moved) > 0.01
    assert result("eval", out, test, "--importance")["importance"].keys() == COLUMNS


def test_a_linear_model_is_explained_by_its_weights(folder, tmp_path):
    flags = ["--label", "click", "--model", "lr", "--numbers", "smooth", "--vector", "look"]
    out, _ = trained(folder, tmp_path / "run", *flags, "--features", "city,price,look,user")
    rows = [["city", "price", "look", "user"]]
    rows += [
        [city, "2.5", "1|0|0", user]
        for city, user in (("Oslo", "u1"), ("Atlantis", "u1"), ("Oslo", "new"))
    ]
    found = predicted(out, write_csv(tmp_path / "rows.csv", rows), "--explain", 4)
    assert numbers(found["baseline"]) == pytest.approx(tensors(out)["output.bias"][0], abs=1e-7)
    known, new_city, new_user = contributions(found, 4)
    scores = log_odds(found["probability"])
    assert (new_city["city"], new_user["user"]) == pytest.approx((0, 0), abs=1e-6)
    assert known["city"] == pytest.approx(scores[0] - scores[1], abs=1e-5)
    assert known["user"] == pytest.approx(scores[0] - scores[2], abs=1e-5)


def test_a_pair_of_columns_shares_its_interaction_equally(folder, tmp_path):
    flags = ["--label", "click", "--model", "fm", "--init-scale", 0.5, "--features", "user,item"]
    out, _ = trained(folder, tmp_path / "run", *flags)
    rows = [["user", "item"], ["u1", "i1"], ["u1", "new"], ["new", "i1"], ["new", "new"]]
    found = predicted(out, write_csv(tmp_path / "rows.csv", rows), "--explain", 2)
    both, user, item, neither = log_odds(found["probability"])
    assert abs(both - user - item + neither) > 0.001
    assert contributions(found, 2)[0]["user"] == pytest.approx(
        (user - neither + both - item) / 2, abs=1e-5
    )


def test_a_column_named_like_a_formula_stays_text_in_an_explanation(tmp_path):
    data = write_csv(
        tmp_path / "rows.csv", [["y", "=a"], *([at % 2, f"v{at % 2}"] for at in range(40))]
    )
    result("train", data, "--label", "y", "--model", "lr", "--epochs", 2, "--out", tmp_path / "run")
    words = [tmp_path / "run", data, "--explain", 1]
    assert "--escape-formulas" in run("predict", *words).stderr
    assert set(predicted(*words, "--escape-formulas")["column_1"]) == {"'=a"}


def test_importance_finds_what_matters_and_follows_only_the_seed(folder, everything, tmp_path):
    found = result("eval", everything, folder / "test.csv", "--importance")
    rises = found["importance"]
    assert (set(rises), found["importance_rows"]) == (COLUMNS, 300)
    assert list(rises.values()) == sorted(rises.values(), reverse=True)
    assert next(iter(rises)) == "price"
    assert abs(rises["noise"]) < rises["price"] / 20
    parts = [
        write_csv(tmp_path / f"{at}.csv", [ROWS[0], *ROWS[1:][at : at + 100]])
        for at in (0, 100, 200)
    ]
    assert result("eval", everything, *parts, "--importance", "--threads", 1) == found
    assert result("eval", everything, *parts, "--importance", "--seed", 2)["importance"] != rises
    assert "price" in run("eval", everything, folder / "test.csv", "--importance").stdout


def test_importance_shuffles_across_a_large_sorted_file(tmp_path):
    rows = [["y", "side"], *([at // 80000, f"s{at // 80000}"] for at in range(160000))]
    data = write_csv(tmp_path / "sorted.csv", rows)
    result("train", data, "--label", "y", "--model", "lr", "--epochs", 1, "--out", tmp_path / "run")
    found = result("eval", tmp_path / "run", data, "--importance")
    ends = write_csv(tmp_path / "ends.csv", [rows[0], rows[1], rows[-1]])
    low, high = numbers(predicted(tmp_path / "run", ends)["probability"])
    swapped = -(math.log(low) + math.log(1 - high)) / 2
    assert found["importance_rows"] == 100000
    assert found["importance"]["side"] == pytest.approx((swapped - found["logloss"]) / 2, rel=0.02)


def test_too_many_segments_are_refused(folder, tmp_path):
    out, _ = trained(
        folder, tmp_path / "run", "--label", "click", "--model", "lr", "--features", "city"
    )
    rows = [["click", "city", "id"], *([at % 2, "Oslo", at] for at in range(10001))]
    refused = run("eval", out, write_csv(tmp_path / "rows.csv", rows), "--by", "id", code=2)
    assert "--by id has over 10,000 values" in refused.stderr


def test_inspect_describes_a_run_or_its_model_alone(folder, everything, tmp_path):
    found = result("inspect", everything)
    assert (found["model"], found["format"], found["rows"]) == ("mmoe", 2, 3000)
    assert found["bytes"] == len(model_bytes(everything))
    weights = [
        t.size
        for name, t in tensors(everything).items()
        if name.endswith(("weights", "weight", "bias"))
    ]
    assert found["parameters"] == sum(weights)
    assert found["outputs"] == [
        {"name": "click_probability", "column": "click", "loss": "logistic"},
        {"name": "spend_prediction", "column": "spend", "loss": "poisson"},
    ]
    columns = {each.pop("name"): each for each in found["columns"]}
    assert set(columns) == COLUMNS
    assert columns["genre"] == {"kind": "category", "table": "items"}
    assert columns["history"] == {"kind": "sequence", "of": "item", "optional": True}
    assert found["settings"]["dim"] == "4"
    assert "look: vector, length 3" in run("inspect", everything).stdout

    out, report = trained(folder, tmp_path / "run", "--label", "click", "--features", "price")
    assert result("inspect", out)["validation"]["valid_auc"] == pytest.approx(report["valid_auc"])
    (tmp_path / "copy").write_bytes(model_bytes(out))
    assert result("inspect", tmp_path / "copy") == {**result("inspect", out), "validation": None}
