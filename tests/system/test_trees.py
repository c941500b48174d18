"""--model trees on one machine. test_zoo.py has what it shares with every model."""

import csv
import io
import json
import math
import os
import random
import re
import shutil
import signal

import numpy as np
import pytest
from exported import assert_like_predict, open_graph
from harness import (
    checkpoint_steps,
    click_rows,
    model_bytes,
    predict,
    result,
    run,
    train,
    wait_until,
    write_csv,
)
from runs import checkpoint_path, flip_bit

TREES = ("--model", "trees")


def kinds_rows(count, seed=1):
    """The label depends on a gap, a set of towns, a tag, the hour and a narrow band of amounts."""
    draw = random.Random(seed)
    rows = [["label", "income", "town", "tags", "at", "amount", "noise"]]
    for _ in range(count):
        income = "" if draw.random() < 0.2 else f"{draw.uniform(0, 9):.3f}"
        town, hour, amount = draw.randrange(20), draw.randrange(24), draw.uniform(0, 100)
        tags = draw.sample("abcdef", draw.randrange(3))
        signs = [income == "", town % 5 == 0, "c" in tags, hour >= 19, 41 < amount < 44]
        at = f"2024-03-{draw.randrange(1, 29):02}T{hour:02}:10:00"
        cells = [income, f"t{town}", "|".join(tags), at, f"{amount:.3f}", f"{draw.random():.3f}"]
        rows.append([str(int(any(signs))), *cells])
    return rows


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """A run on kinds_rows(), its result, and a file of other such rows."""
    place = tmp_path_factory.mktemp("kinds")
    data = write_csv(place / "rows.csv", kinds_rows(4000))
    flags = ["--multi", "tags", "--trees", 40, "--learning-rate", 0.3]
    trained = train(data, place / "run", *TREES, *flags)
    return place / "run", trained, write_csv(place / "test.csv", kinds_rows(1000, seed=2))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("trees") / "rows.csv", click_rows(1500))


def test_gaps_categories_lists_times_and_narrow_bands_are_all_learned(kinds):
    out, _, test = kinds
    scored = result("eval", out, test, "--importance")
    assert scored["auc"] > 0.995
    noise = scored["importance"].pop("noise")
    assert min(scored["importance"].values()) > 0.02 > 2 * abs(noise)


def test_explain_names_the_column_that_decided(kinds, tmp_path):
    header = kinds_rows(0)[0]
    row = ["1", "4.5", "t1", "a|c", "2024-03-04T08:10:00", "70", "0.5"]
    printed = run("predict", kinds[0], write_csv(tmp_path / "x.csv", [header, row]), "--explain", 1)
    (scored,) = csv.DictReader(io.StringIO(printed.stdout))
    assert float(scored["probability"]) > 0.9
    assert "tags" in scored.values()


def test_the_onnx_graph_scores_as_predict_does(kinds, tmp_path):
    out = kinds[0]
    run("export", out, out.parent / "rows.csv", "--onnx", tmp_path / "trees.onnx")
    table = kinds_rows(300, seed=3)
    table += [["0", "", "", "", "", "", ""], ["0", "1e9", "new", "c|c|new", "", "-5", "7"]]
    assert_like_predict(open_graph(tmp_path / "trees.onnx"), out, table, tmp_path)
    words = ["export", out, out.parent / "rows.csv", "--embeddings", tmp_path / "x.csv"]
    assert "a model of trees, which has no embeddings" in run(*words, code=2).stderr


def test_the_result_has_ks_and_information_values_and_inspect_counts_trees(tmp_path):
    draw = random.Random(1)
    rates = {"a": 0.1, "b": 0.3, "c": 0.7}
    groups = draw.choices(list(rates), k=3000)
    rows = [[int(draw.random() < rates[group]), group, draw.random()] for group in groups]
    data = write_csv(tmp_path / "rows.csv", [["label", "group", "noise"], *rows])
    trained = train(data, tmp_path / "run", *TREES, "--trees", 7, "--valid", data)
    counts = np.array([[sum(row[:2] == [y, g] for row in rows) for g in rates] for y in (1, 0)])
    positives, negatives = counts / counts.sum(1, keepdims=True)
    wanted = ((positives - negatives) * np.log(positives / negatives)).sum()
    assert trained["information_values"]["group"] == pytest.approx(wanted, rel=0.01)
    assert trained["information_values"]["noise"] < 0.04
    assert trained["valid_ks"] == pytest.approx(result("eval", tmp_path / "run", data)["ks"])
    inspected = result("inspect", tmp_path / "run")
    assert (inspected["model"], inspected["format"], inspected["trees"]) == ("trees", 3, 7)
    assert '"information_values"' in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("loss", ["squared", "poisson", "tweedie"])
def test_a_target_is_learned_under_each_loss(loss, tmp_path):
    draw = np.random.default_rng(1)
    x = draw.uniform(0, 1, 3000).round(3)
    means = np.where(x > 0.95, 200, 1 + 4 * x)
    rows = zip(draw.poisson(means), x, strict=True)
    data = write_csv(tmp_path / "rows.csv", [["y", "x"], *rows])
    run("train", data, "--target", "y", "--loss", loss, "--out", tmp_path / "run", *TREES)
    asked = write_csv(tmp_path / "asked.csv", [["x"], [0.25], [0.75], [0.98]])
    found = [float(line) for line in run("predict", tmp_path / "run", asked).stdout.split()[1:]]
    assert found == pytest.approx([2, 4, 200], rel=0.15, abs=0.7)


def test_a_rate_that_overshoots_is_reported_as_divergence(tmp_path):
    data = write_csv(tmp_path / "rows.csv", [["y", "x"], *[[0, "a"], [1, "b"]] * 200])
    flags = ["--target", "y", "--loss", "squared", "--holdout", 0, "--learning-rate", 1000]
    failed = run("train", data, "--out", tmp_path / "run", *TREES, *flags, code=2)
    assert "training diverged" in failed.stderr


def test_weights_and_sampled_negatives_give_true_probabilities(tmp_path):
    rows = [[y, g, 9 if (y, g) == (1, "a") else 1] for y in (0, 1) for g in "ab"] * 200
    data = write_csv(tmp_path / "rows.csv", [["label", "group", "count"], *rows])
    flags = [*TREES, "--weight", "count", "--holdout", 0, "--negative-rate", 0.5]
    train(data, tmp_path / "run", *flags)
    assert predict(tmp_path / "run", data)[:2] == pytest.approx([9 / 11, 1 / 3], abs=0.01)


def test_side_tables_are_read_and_a_list_among_them_is_not_exported(tmp_path):
    draw = random.Random(1)
    items = [[f"i{i}", i % 7, f"a{i % 2}|b"] for i in range(2000)]
    side = write_csv(tmp_path / "items.csv", [["item", "size", "tags"], *items])
    rows = [[int(size > 3), item] for item, size, _ in draw.sample(items, 1200)]
    data = write_csv(tmp_path / "rows.csv", [["label", "item"], *rows])
    flags = [*TREES, "--item", "item", "--items", side, "--trees", 10]
    assert train(data, tmp_path / "run", *flags, "--ignore", "tags")["valid_auc"] == 1
    export = [data, "--items", side, "--onnx", tmp_path / "x.onnx"]
    run("export", tmp_path / "run", *export)
    table = [["item"], *([item[0]] for item in items[:50])]
    assert_like_predict(open_graph(tmp_path / "x.onnx"), tmp_path / "run", table, tmp_path)
    train(data, tmp_path / "lists", *flags, "--multi", "tags")
    assert '"tags" of --items is one' in run("export", tmp_path / "lists", *export, code=2).stderr


def test_a_category_of_many_hundreds_of_values_is_learned_whole(tmp_path):
    rows = [["label", "shop"], *([i % 700 % 2, f"s{i % 700}"] for i in range(14_000))]
    data, out = write_csv(tmp_path / "rows.csv", rows), tmp_path / "run"
    train(data, out, *TREES, "--trees", 5, "--holdout", 0)
    assert result("eval", out, data)["auc"] == 1
    run("export", out, data, "--onnx", tmp_path / "x.onnx")
    assert_like_predict(open_graph(tmp_path / "x.onnx"), out, [*rows[:701], [0, "new"]], tmp_path)


def test_the_information_value_of_many_hundreds_of_values_counts_each_row_once(tmp_path):
    """Each shop is (positives, negatives), and the large ones are the safer."""
    shops = [(8, 32)] * 255 + [(15, 15)] * 345
    rows = [
        [label, f"s{at}"]
        for at, (ones, zeros) in enumerate(shops)
        for label in [1] * ones + [0] * zeros
    ]
    data = write_csv(tmp_path / "rows.csv", [["label", "shop"], *rows])
    trained = train(data, tmp_path / "run", *TREES, "--trees", 1, "--holdout", 0)
    positives, negatives = ((np.array(shops) + 0.5) / np.sum(shops, axis=0)).T
    expected = np.sum((positives - negatives) * np.log(positives / negatives))
    assert trained["information_values"]["shop"] == pytest.approx(expected, rel=1e-3)


def test_rows_that_cycle_through_values_do_not_hide_any_from_the_sample(tmp_path):
    cycle = [[0, "a"], [1, "b"], [0, "c"], [0, "d"]]
    data = write_csv(tmp_path / "rows.csv", [["label", "shop"], *cycle * 50_001])
    train(data, tmp_path / "run", *TREES, "--trees", 1, "--holdout", 0)
    asked = write_csv(tmp_path / "asked.csv", [["label", "shop"], *cycle])
    assert result("eval", tmp_path / "run", asked)["auc"] == 1


def test_a_rare_flag_has_one_information_value_whichever_way_it_is_written(tmp_path):
    flags = [int(i % 20 == 0) for i in range(2000)]
    rows = [[int(i % 7 < 1 + 4 * flag), flag, 1 - flag] for i, flag in enumerate(flags)]
    data = write_csv(tmp_path / "rows.csv", [["label", "late", "punctual"], *rows])
    values = train(data, tmp_path / "run", *TREES, "--trees", 1)["information_values"]
    assert values["punctual"] == pytest.approx(values["late"])
    assert values["late"] > 0.3


def test_rare_values_are_not_reported_as_new(tmp_path):
    rows = [[i % 2, f"v{i % 900}"] for i in range(3600)]
    data = write_csv(tmp_path / "rows.csv", [["label", "value"], *rows])
    train(data, tmp_path / "run", *TREES, "--trees", 1)
    assert "warning" not in run("predict", tmp_path / "run", data).stderr


def test_early_stopping_exports_the_best_trees(data, tmp_path):
    trained = train(data, tmp_path / "run", *TREES, "--learning-rate", 0.5)
    assert trained["best_step"] + 50 == trained["steps"] < 200
    train(data, tmp_path / "best", *TREES, "--learning-rate", 0.5, "--trees", trained["best_step"])
    assert model_bytes(tmp_path / "best") == model_bytes(tmp_path / "run")


def test_threads_kernels_and_memory_change_no_byte_of_large_nodes(tmp_path):
    header, *rows = click_rows(2000)
    data = write_csv(tmp_path / "rows.csv", [header, *rows * 30])
    layouts = [["--threads", 1], ["--threads", 5, "--kernel", "portable", "--cache", "on"]]
    for number, layout in enumerate(layouts):
        train(data, tmp_path / str(number), *TREES, "--trees", 3, "--depth", 7, *layout)
    assert model_bytes(tmp_path / "0") == model_bytes(tmp_path / "1")


def test_a_run_that_is_stopped_damaged_or_made_longer_ends_the_same(data, start, tmp_path):
    flags = [*TREES, "--holdout", 0, "--checkpoint-every", "50steps", "--keep-checkpoints", 3]
    train(data, tmp_path / "whole", *flags, "--trees", 120)
    out = tmp_path / "run"
    train(data, out, *flags, "--trees", 77)
    flip_bit(checkpoint_path(out, 77) / "shards-00.bin", 9)
    assert train(data, out, *flags, "--trees", 120)["resumed_from_step"] == 50
    assert model_bytes(out) == model_bytes(tmp_path / "whole")
    refused = run("train", data, "--label", "label", "--out", out, *flags, "--depth", 2, code=2)
    assert "--depth was 5 and is now 2" in refused.stderr
    refused = run("train", data, "--label", "label", "--out", out, *flags, "--trees", 9, code=2)
    assert "past where this --trees or --max-steps would stop it" in refused.stderr

    endless = start("train", data, "--label", "label", "--out", out, *flags, "--trees", 100_000)
    wait_until(lambda: max(checkpoint_steps(out)) > 120, "a later checkpoint")
    endless.terminate()
    endless.wait()
    step = int(re.search(r"stopped and saved at step (\d+)", endless.log())[1])
    assert train(data, out, *flags, "--trees", step + 1)["resumed_from_step"] == step
    train(data, tmp_path / "whole", *flags, "--trees", step + 1)
    assert model_bytes(out) == model_bytes(tmp_path / "whole")


@pytest.mark.slow
def test_a_kill_at_any_commit_ends_the_same(shim, data, tmp_path):
    out, log = tmp_path / "run", tmp_path / "calls"
    words = ["train", data, "--label", "label", "--out", out, *TREES, "--json"]
    words += ["--trees", 9, "--eval-every", 3, "--timeout", "1s"]

    def train_until(number, code):
        shutil.rmtree(out, ignore_errors=True)
        settings = {"DIRECTORY": out, "LOG": log, "FIRST": number, "LAST": number, "SIGNAL": 9}
        faults = {f"FAULT_{name}": str(value) for name, value in settings.items()}
        return run(*words, code=code, env={**os.environ, **faults, "LD_PRELOAD": str(shim)})

    first, whole = json.loads(train_until(0, 0).stdout), model_bytes(out)
    calls = log.read_text().splitlines()
    numbers = [number for number, call in enumerate(calls, 1) if call.startswith("rename")]
    assert len(numbers) > 5
    for number in numbers:
        train_until(number, -signal.SIGKILL)
        again = json.loads(run(*words).stdout)
        assert model_bytes(out) == whole, calls[number - 1]
        for name in ("valid_auc", "valid_ks", "information_values"):
            assert again[name] == first[name], calls[number - 1]


def test_columns_that_say_nothing_give_the_base_rate(tmp_path):
    data = write_csv(tmp_path / "rows.csv", [["label", "x"], *[[1, "a"], [0, "a"], [0, "a"]] * 4])
    train(data, tmp_path / "run", *TREES, "--holdout", 0)
    assert all(math.isclose(p, 1 / 3, abs_tol=0.02) for p in predict(tmp_path / "run", data))


@pytest.mark.parametrize(
    "flags",
    [
        ["--workers", 1],
        ["--gpu"],
        ["--precision", "bf16"],
        ["--tune", 2],
        ["--epochs", 2],
        ["--batch", 64],
        ["--dim", 4],
        ["--numbers", "smooth"],
        ["--partner-depth", 1],
    ],
    ids=lambda flags: flags[0],
)
def test_a_flag_that_cannot_apply_is_refused_by_name(flags, data, tmp_path):
    words = ["train", data, "--label", "label", "--out", tmp_path / "run", *TREES, *flags]
    assert f"--model trees cannot take {flags[0]}" in run(*words, code=2).stderr
    assert not (tmp_path / "run").exists()


def test_other_refusals_name_their_cause(data, tmp_path):
    words = ["train", data, "--label", "label", "--out", tmp_path / "run"]
    assert "--depth is for --model trees" in run(*words, "--depth", 3, code=2).stderr
    vectors = write_csv(tmp_path / "v.csv", [["label", "v"], *[[0, "1|2"], [1, "3|4"]] * 20])
    refused = run("train", vectors, *words[2:], *TREES, "--vector", "v", code=2)
    assert '--model trees cannot read the vector "v"' in refused.stderr
