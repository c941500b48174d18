"""`predict` and `eval` for targets, soft labels and several heads, against the definitions."""

import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from harness import DEADLINE_S, ROOT, command, result, run, write_csv
from runs import metadata
from shop import ITEMS, USERS, column, numbers, predicted, shop_rows

ROWS = shop_rows(600, seed=2, first_day=30)
PLAIN = ["--features", "user,item,city,price,noise,look", "--vector", "look"]
ALL_HEADS = ["--target", "spend", "--label", "click", "--label", "buy", "--label", "share"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for name, rows in {"train": shop_rows(2000), "test": ROWS, "u": USERS, "i": ITEMS}.items():
        write_csv(folder / f"{name}.csv", rows)
    return folder


def trained(folder, out, *flags):
    result("train", folder / "train.csv", "--out", out, "--epochs", 2, "--dim", 4, *flags)
    return out


@pytest.fixture(scope="module")
def four_heads(folder):
    return trained(folder, folder / "heads", *ALL_HEADS, *PLAIN)


def label_figures(truth, scores, weights):
    """Each row is a positive row of `truth` times its weight, and a negative row of the rest."""
    yes, no = weights * truth, weights * (1 - truth)
    at_least = scores[None, :] >= scores[:, None]
    found_yes, found_no = at_least @ yes, at_least @ no
    wins = (1 + np.sign(scores[:, None] - scores[None, :])) / 2
    precisions = found_yes[yes > 0] / (found_yes + found_no)[yes > 0]
    return {
        "auc": yes @ wins @ no / yes.sum() / no.sum(),
        "logloss": -(yes @ np.log(scores) + no @ np.log1p(-scores)) / weights.sum(),
        "pr_auc": np.average(precisions, weights=yes[yes > 0]),
        "ks": np.abs(found_yes / yes.sum() - found_no / no.sum()).max(),
        "calibration": weights @ scores / yes.sum(),
    }


def target_figures(truth, scores, weights):
    return {
        "rmse": np.average((scores - truth) ** 2, weights=weights) ** 0.5,
        "mae": np.average(np.abs(scores - truth), weights=weights),
        "calibration": weights @ scores / (weights @ truth),
    }


def heads_figures(outputs, weights, chosen=True):
    """What `eval` should give under `heads`, for the `chosen` rows."""
    heads = {}
    for output, texts in outputs.items():
        name, kind = output.split("_")
        truth = column(ROWS, name)
        seen = ~np.isnan(truth) & chosen
        measure = label_figures if kind == "probability" else target_figures
        figures = measure(truth[seen], numbers(texts)[seen], weights[seen])
        heads[name] = pytest.approx({"rows": seen.sum(), **figures}, rel=2e-6)
    return heads


def test_each_head_is_measured_on_the_rows_that_observe_it(folder, four_heads):
    outputs = predicted(four_heads, folder / "test.csv")
    assert list(outputs) == [
        *(f"{name}_probability" for name in ("click", "buy", "share")),
        "spend_prediction",
    ]
    for flags, weights in (([], np.ones(600)), (["--weight", "n"], column(ROWS, "n"))):
        assert result("eval", four_heads, folder / "test.csv", *flags) == {
            "rows": 600,
            "skipped_rows": 0,
            "heads": heads_figures(outputs, weights),
        }


def test_segments_and_groups_are_measured_for_each_head(folder, four_heads):
    outputs, weights = predicted(four_heads, folder / "test.csv"), column(ROWS, "n")
    flags = ["--by", "city", "--group", "city", "--weight", "n"]
    found = result("eval", four_heads, folder / "test.csv", *flags)
    cities = np.array([row[ROWS[0].index("city")] for row in ROWS[1:]])
    assert found["segments"] == {
        city: {
            "rows": sum(cities == city),
            "heads": heads_figures(outputs, weights, cities == city),
        }
        for city in ("Oslo", "Lima", "")
    }
    sizes = [segment["rows"] for segment in found["segments"].values()]
    assert sizes == sorted(sizes, reverse=True)
    for name in ("click", "buy", "share"):
        seen = weights * ~np.isnan(column(ROWS, name))
        aucs = [segment["heads"][name]["auc"] for segment in found["segments"].values()]
        wanted = np.average(
            aucs, weights=[seen[cities == city].sum() for city in found["segments"]]
        )
        assert found["heads"][name]["gauc"] == pytest.approx(wanted)
    assert "(missing)" in run("eval", four_heads, folder / "test.csv", *flags).stdout


def test_a_head_that_the_file_lacks_or_never_observes_is_named(four_heads, tmp_path):
    without = write_csv(tmp_path / "without.csv", [[row[0], *row[2:]] for row in ROWS])
    assert "buy" in run("eval", four_heads, without, code=2).stderr
    unclicked = write_csv(tmp_path / "unclicked.csv", [row for row in ROWS if row[0] != 1])
    warnings = run("eval", four_heads, unclicked).stderr
    assert "no row has a value for buy" in warnings
    assert "the same class in click" in warnings
    assert result("eval", four_heads, unclicked)["heads"]["buy"]["logloss"] is None


def test_a_skipped_row_has_an_empty_cell_for_each_head(folder, four_heads, tmp_path):
    rows = [list(row) for row in ROWS[:4]]
    rows[2][ROWS[0].index("price")] = "dear"
    path = write_csv(tmp_path / "bad.csv", rows)
    lines = run("predict", four_heads, path, "--skip-bad-rows", "--keep", "user").stdout.split()
    assert lines[2] == ",,,,"
    assert (
        lines[3]
        == run("predict", four_heads, folder / "test.csv", "--keep", "user").stdout.split()[3]
    )


@pytest.mark.parametrize("loss", ["squared", "tweedie"])
def test_one_target_has_a_prediction_and_its_errors(folder, tmp_path, loss):
    out = trained(folder, tmp_path / "run", "--target", "spend", "--loss", loss, *PLAIN)
    (name, texts), *others = predicted(out, folder / "test.csv").items()
    assert (name, others) == ("prediction", [])
    wanted = target_figures(column(ROWS, "spend"), numbers(texts), np.ones(600))
    assert wanted["rmse"] < column(ROWS, "spend").std()
    found = result("eval", out, folder / "test.csv")
    assert found == pytest.approx({"rows": 600, "skipped_rows": 0, **wanted})
    for flag in ("--positive", "--group"):
        refused = run("eval", out, folder / "test.csv", flag, "user", code=2).stderr
        assert flag in refused
        assert "predicts the number spend" in refused


def test_a_negative_rate_shifts_the_odds_in_predict_and_eval(folder, tmp_path):
    flags = ["--label", "click", "--model", "lr", *PLAIN]
    sampled = trained(folder, tmp_path / "sampled", *flags)
    true = trained(folder, tmp_path / "true", *flags, "--negative-rate", 0.1)
    before, after = (
        numbers(predicted(out, folder / "test.csv")["probability"]) for out in (sampled, true)
    )
    assert after / (1 - after) == pytest.approx(0.1 * before / (1 - before), rel=1e-4)
    wanted = label_figures(column(ROWS, "click"), after, np.ones(600))
    found = result("eval", true, folder / "test.csv")
    assert found == pytest.approx({"rows": 600, "skipped_rows": 0, **wanted}, rel=2e-6)


@pytest.mark.parametrize(
    "flags",
    [
        [*ALL_HEADS, "--loss", "poisson", "--negative-rate", 0.5],
        ["--target", "spend", "--model", "dlrm"],
        ["--label", "click", "--model", "dcn"],
        ["--label", "click"],
    ],
    ids=["mmoe", "dlrm", "dcn", "deepfm"],
)
def test_the_example_scores_models_of_format_2(folder, tmp_path, flags):
    out = trained(
        folder, tmp_path / "run", *flags, *PLAIN, "--features", "when", "--numbers", "smooth"
    )
    assert any("knots" in field for field in metadata(out, "schema")["fields"])
    script = [sys.executable, ROOT / "examples" / "score_row.py"]
    words = [*script, out / "model.safetensors", folder / "test.csv"]
    header, *lines = subprocess.check_output(words, text=True, timeout=DEADLINE_S).split()
    wanted = predicted(out, folder / "test.csv")
    assert header.split(",") == list(wanted)
    found = np.array([line.split(",") for line in lines], float)
    assert pytest.approx(numbers(list(wanted.values())), rel=1e-4, abs=1e-4) == found.T


def test_a_model_that_release_0_1_could_not_score_has_format_2(folder, tmp_path):
    base = ["--model", "lr", "--features", "user,item", "--max-steps", 1]
    for at, (version, *flags) in enumerate(
        [
            (1, "--label", "click"),
            (2, "--target", "spend"),
            (2, "--label", "click", "--negative-rate", 0.5),
            (
                2,
                "--label",
                "click",
                "--item",
                "item",
                "--items",
                folder / "i.csv",
                "--features",
                "genre",
            ),
        ]
    ):
        assert metadata(trained(folder, tmp_path / str(at), *base, *flags), "version") == version


@pytest.mark.slow
def test_eval_takes_no_more_memory_for_more_rows_and_stays_exact(folder, tmp_path):
    out = trained(folder, tmp_path / "run", "--label", "click", "--features", "user,item")
    draw = random.Random(4)
    rows = [
        [draw.randrange(2), f"u{draw.randrange(40)}", f"i{draw.randrange(30)}"]
        for _ in range(100000)
    ]
    path = write_csv(tmp_path / "rows.csv", [["click", "user", "item"], *rows])
    once = result("eval", out, path, "--group", "user")
    peaks = []
    for copies in (15, 60):
        files = []
        for at in range(copies):
            files.append(tmp_path / f"{copies}-{at}.csv")
            files[-1].write_bytes(path.read_bytes())
        with subprocess.Popen(
            command("eval", out, *files, "--group", "user", "--json"), stdout=subprocess.PIPE
        ) as child:
            found = json.load(child.stdout)
            peaks.append(os.wait4(child.pid, 0)[2].ru_maxrss)
        assert found == pytest.approx({**once, "rows": copies * len(rows)}, rel=1e-9)
    assert peaks[1] < peaks[0] + 8 * 1024
