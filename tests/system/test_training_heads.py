"""What training chooses and reports for targets, several heads, histories and recipes."""

import re

import pytest
from harness import click_rows, model_bytes, result, run, write_csv
from runs import metadata, metrics

SMALL = ["--dim", 4, "--hidden", 8, "--epochs", 2]
EVENTS = ["--user", "user", "--item", "item", "--time", "at"]


def write_rows(path, seed):
    """`bought` is observed only after a click."""
    header, *rows = click_rows(500, seed)
    for at, row in enumerate(rows):
        row += [int(float(row[4]) < 30) if row[0] == "1" else "", 1_700_000_000 + 600 * at]
    return write_csv(path, [[*header, "bought", "at"], *rows])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("heads") / "rows.csv", seed=1)


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("heads") / "valid.csv", seed=2)


def test_a_target_is_reported_by_its_own_measures(data, valid, tmp_path):
    words = ["train", data, "--target", "price", "--valid", valid, "--out", tmp_path, *SMALL]
    assert re.search(r"train loss +valid loss +valid rmse", run(*words).stderr)
    found, measured = result(*words), result("eval", tmp_path, valid)
    assert (found["valid_auc"], found["valid_logloss"]) == (None, None)
    assert found["valid_rmse"] == pytest.approx(measured["rmse"], rel=1e-5)
    assert found["valid_mae"] == pytest.approx(measured["mae"], rel=1e-5)
    assert not metrics(tmp_path, "logloss")
    assert min(
        line["value"] for line in metrics(tmp_path, "loss") if line["tags"]["split"] == "valid"
    ) == pytest.approx(found["valid_loss"], rel=1e-5)


def test_several_heads_are_reported_one_by_one(data, valid, tmp_path):
    heads = [
        "--label",
        "label",
        "--target",
        "visits",
        "--label",
        "bought",
        "--loss",
        "visits=poisson",
    ]
    words = ["train", data, *heads, "--valid", valid, "--out", tmp_path, *SMALL]
    assert re.search(r"valid loss +label auc +bought auc +visits rmse", run(*words).stderr)
    found, measured = result(*words)["heads"], result("eval", tmp_path, valid)["heads"]
    assert list(found) == ["label", "bought", "visits"]
    for name, measure in [("label", "auc"), ("bought", "logloss"), ("visits", "rmse")]:
        assert found[name][f"valid_{measure}"] == pytest.approx(measured[name][measure], rel=1e-5)
    assert {line["tags"]["head"] for line in metrics(tmp_path, "head_auc")} == {"label", "bought"}


@pytest.mark.parametrize(
    ("flags", "model"),
    [([], "deepfm"), (EVENTS, "din"), (["--label", "bought"], "mmoe"), (EVENTS[:4], "deepfm")],
    ids=str,
)
def test_the_task_picks_the_model(data, tmp_path, flags, model):
    run("train", data, "--label", "label", "--out", tmp_path, *SMALL, *flags)
    assert metadata(tmp_path, "settings")["model"] == model


def test_a_head_that_negative_rate_cannot_correct_gets_a_warning(data, tmp_path):
    flags = ["--label", "label", "--negative-rate", 0.25, *SMALL]
    after_clicks = run("train", data, *flags, "--label", "bought", "--out", tmp_path / "one")
    assert "--negative-rate" not in after_clicks.stderr
    in_all_rows = run("train", data, *flags, "--target", "at", "--out", tmp_path / "other")
    assert '"at" also has values in the sampled rows' in in_all_rows.stderr
    assert "a --weight of 4 " in in_all_rows.stderr


def test_each_changed_flag_is_refused_by_name(data, tmp_path):
    users = [["user", "age"], *([f"u{i}", i % 7] for i in range(300))]
    table = write_csv(tmp_path / "users.csv", users)
    other = write_csv(tmp_path / "other.csv", users[:-9])
    words = ["train", data, "--label", "label", "--target", "visits", "--user", "user"]
    words += ["--out", tmp_path / "run", *SMALL]
    run(*words, "--users", table)
    for flags, difference in [
        (["--loss", "poisson"], "--target visits --loss poisson"),
        (["--label", "bought"], "now has --label label --label bought"),
        (["--negative-rate", 0.5], "--negative-rate 0.5"),
        (["--positives", "label=0"], "--positives label=0"),
        (["--time", "at"], "--time was not given and is now at"),
        (["--users", other], "the table of --users has changed"),
        (["--categorical", "age"], 'column "age" of --users was number and is now category'),
        (["--numbers", "bins"], "run: --numbers was smooth and is now bins."),
        (["--average", 0], "--average was"),
        (["--recipe", 1], "--recipe was 2 and is now 1"),
    ]:
        assert difference in run(*words, "--users", table, *flags, code=2).stderr
    assert "--users was given and now is not" in run(*words, code=2).stderr


def test_a_run_keeps_its_recipe_and_passes_it_on(data, tmp_path):
    def train(name, *flags):
        run("train", data, "--label", "label", "--out", tmp_path / name, *SMALL, *flags)
        return metadata(tmp_path / name, "settings")

    assert train("new")["recipe"] == "2"
    assert not {"recipe", "numbers", "average"} & train("old", "--recipe", 1, "--epochs", 1).keys()
    train("old")
    train("unbroken", "--recipe", 1)
    assert model_bytes(tmp_path / "old") == model_bytes(tmp_path / "unbroken")
    assert "recipe" not in train("child", "--init-from", tmp_path / "old")
    assert train("upgraded", "--init-from", tmp_path / "old", "--recipe", 2)["numbers"] == "bins"


def test_min_count_counts_a_row_once_for_an_item_that_its_history_repeats(tmp_path):
    rows = [[at % 2, f"i{at % 2}", "i0|i1"] for at in range(40)]
    rows += [[1, "thrice", "thrice|thrice"], [0, "i0", "listed"], [1, "i1", "listed"]]
    data = write_csv(tmp_path / "rows.csv", [["label", "item", "seen"], *rows])
    words = ["train", data, "--label", "label", "--sequence", "seen=item", "--holdout", 0]
    found = result(*words, "--out", tmp_path / "run", *SMALL, "--min-count", 2)
    assert found["ids"] == 3, "i0, i1 and listed"
