"""What two parties learn together, beside what one would from the pooled table."""

import json
import math
import random

import numpy as np
import pytest
from halves import SMALL, divide
from harness import ROOT, click_rows, predict, result, train, write_csv
from parties import ROLES, finish
from runs import MODELS, auc, logloss, metadata, tensors
from tables import parse

CREDIT = ROOT.parent / "shared" / "data" / "credit"


def pooled_auc(directory, rows, test_rows, *flags):
    train(write_csv(directory / "pooled.csv", rows), directory / "pooled", *flags, "--fresh")
    return result("eval", directory / "pooled", write_csv(directory / "test.csv", test_rows))["auc"]


@pytest.mark.parametrize("flags", [*(["--model", name] for name in MODELS), ["--pipeline", 4]])
def test_the_halves_learn_what_the_pooled_table_teaches(halves, flags):
    halves.join_clicks(20_000).join_clicks(10_000, "test", seed=2)
    leader, follower = halves.train(*flags)
    assert leader["model_id"] == follower["model_id"]
    assert leader["best_step"] == follower["best_step"] < leader["steps"] == follower["steps"]
    assert (follower["valid_auc"], follower["valid_logloss"]) == (None, None)
    tables = click_rows(20_000), click_rows(10_000, 2)
    pooled = pooled_auc(halves.directory, *tables, *flags[: 2 * ("--model" in flags)])
    alone = pooled_auc(halves.directory, *tables, "--ignore", "item,city,visits")
    assert pooled > alone + 0.04
    assert halves.evaluate()["auc"] == pytest.approx(pooled, abs=0.008)


def test_predict_gives_the_holder_the_probabilities_that_eval_judges(halves):
    halves.join_clicks(3000).join_clicks(2000, "test", seed=2).train(*SMALL, "--epochs", 2)
    _, *rows = parse(halves.score("predict", "--keep", "id,label"))
    labels, scores = [int(row[1]) for row in rows], [float(row[2]) for row in rows]
    judged = halves.evaluate()
    assert len({row[0] for row in rows}) == judged["rows"] == 2000
    assert judged["auc"] == pytest.approx(auc(labels, scores), abs=1e-9)
    assert judged["logloss"] == pytest.approx(logloss(labels, scores), abs=1e-6)


def test_a_second_join_validates(halves):
    halves.join_clicks(3000).join_clicks(1000, "test", seed=2)
    own = {role: ["--valid", halves.run(role, "test")] for role in ROLES}
    leader, follower = halves.train(*SMALL, "--epochs", 2, **own)
    assert (follower["rows"], follower["valid_rows"]) == (3000, 1000)
    assert halves.evaluate()["logloss"] == pytest.approx(leader["valid_logloss"], abs=1e-9)


def test_a_wide_table_and_a_narrow_one_stay_in_line_over_several_windows(halves):
    draw = random.Random(1)
    labels = [draw.randrange(2) for _ in range(12_000)]
    leader = [["id", "label", "noise"], *([f"r{i}", y, i % 3] for i, y in enumerate(labels))]
    follower = [["id", "tell", *(f"c{i}" for i in range(200))]]
    follower += [[f"r{i}", "ny"[y], *"x" * 200] for i, y in enumerate(labels)]
    halves.join_as("joined", [leader, follower])
    assert halves.train("--model", "lr", "--epochs", 1)[0]["valid_auc"] == 1


def test_halves_go_on_from_halves(halves):
    halves.join_clicks(10_000).join_clicks(5000, "test", seed=2)
    halves.train(*SMALL, "--epochs", 2, name="monday")
    halves.join_as("joined", divide(click_rows(300, 3)), "--fresh")
    halves.train(*SMALL, "--epochs", 1, name="cold")
    own = {role: ["--init-from", halves.run(role, "monday")] for role in ROLES}
    halves.train("--epochs", 1, **own)
    assert metadata(halves.run("follower"), "settings")["hidden"] == "8,4"
    assert halves.evaluate()["auc"] > halves.evaluate(name="cold")["auc"] + 0.05


def test_several_timed_joins_with_lists_and_weights_train_as_one(halves):
    for name, day in (("joined", 1), ("test", 2)):
        rows = [(f"u{i % 300}", f"2030-01-0{day} {i // 300:02}:00", i % 7) for i in range(3000)]
        leader = [
            ["id", "at", "label", "worth"],
            *([u, at, int(k < 3), 1 + k] for u, at, k in rows),
        ]
        follower = [["id", "at", "tags"], *([u, at, f"all|k{k}"] for u, at, k in rows)]
        halves.join_as(name, [leader, follower], "--time", "at", "--within", "1m")
    own = {role: [halves.run(role, "test"), "--ignore", "at"] for role in ROLES}
    own["leader"] += ["--weight", "worth", "--label-epsilon", 5]
    own["follower"] += ["--multi", "tags"]
    started = halves.start_both_training("--optimizer", "ftrl", "--holdout-last", 0.1, **own)
    assert [done["rows"] for done in finish(started)] == [5400, 5400]
    assert "joined rows are not in order of time" in started["leader"].log()
    assert halves.evaluate()["auc"] == 1


def purchases(count):
    """The leader's views, and the follower's list of those that led to a purchase."""
    draw, rates = random.Random(4), {"low": 0.02, "high": 0.2}
    views = [[f"v{number}", draw.choice(list(rates))] for number in range(count)]
    bought = [[name, 1] for name, kind in views if draw.random() < rates[kind]]
    return [["id", "kind"], *views], [["id", "bought"], *bought]


def test_probabilities_are_corrected_for_sampled_negatives(halves):
    """The follower holds the label, and no other column."""
    fill = ["--negative-fill", "bought=0"]
    halves.join_as("joined", purchases(40_000), leader=["--negatives", 0.2], follower=fill)
    flags = ["--model", "lr", "--epochs", 20, "--holdout", 0]
    started = {}
    for role, own in zip(ROLES, ([], ["--label", "bought"]), strict=True):
        words = [halves.out(role), "--out", halves.run(role), *halves.link(role)]
        started[role] = halves.starter("train", *words, *flags, *own)
    for process in started.values():
        process.finish()

    def score(*words):
        helper = halves.start_scoring("leader", words[0], data="joined")
        printed = halves.start_scoring("follower", *words, data="joined").finish()
        helper.finish()
        return printed

    low, high = sorted({float(line) for line in score("predict").split()[1:]})
    assert (low, high) == (pytest.approx(0.02, rel=0.25), pytest.approx(0.2, rel=0.15))
    expected = np.mean([-p * math.log(p) - (1 - p) * math.log(1 - p) for p in (0.02, 0.2)])
    assert json.loads(score("eval", "--json"))["logloss"] == pytest.approx(expected, rel=0.05)


def test_one_party_alone_corrects_for_its_sampled_negatives_too(halves):
    views, bought = purchases(40_000)
    buyers = {row[0] for row in bought}
    views = [["id", "kind", "label"], *([*row, int(row[0] in buyers)] for row in views[1:])]
    halves.join_as("joined", [views, bought], leader=["--negatives", 0.2])
    out = halves.directory / "alone"
    train(halves.out("leader"), out, "--model", "lr", "--epochs", 4, "--holdout", 0)
    assert np.mean(predict(out, halves.data("leader"))) == pytest.approx(0.11, rel=0.1)
    weighed = result("eval", out, halves.out("leader"))["logloss"]
    assert weighed == pytest.approx(result("eval", out, halves.data("leader"))["logloss"], rel=0.05)


def test_in_format_1_the_party_without_labels_holds_only_the_first_layer(halves):
    halves.join_clicks(1000).train(*SMALL, "--epochs", 1, "--recipe", 1, "--no-own-model")
    leader, follower = (tensors(halves.run(role)) for role in ROLES)
    assert len(follower) == len(leader) - 2
    assert "label" not in metadata(halves.run("follower"), "schema")


@pytest.mark.skipif(not CREDIT.exists(), reason="the credit tables are not beside the repository")
@pytest.mark.parametrize("kept_share", [1, 0.9])
def test_the_credit_tables_give_the_pooled_auc(halves, kept_share):
    draw, parts = random.Random(5), {"joined": [], "test": []}
    for name in ("guest", "host"):
        header, *rows = parse((CREDIT / f"{name}.csv").read_text())
        header = [{"id": "id", "y": "label"}.get(column, name + column) for column in header]
        rows = draw.sample(rows, int(len(rows) * kept_share))
        parts["joined"].append([header, *(row for row in rows if int(row[0]) % 5)])
        parts["test"].append([header, *(row for row in rows if int(row[0]) % 5 == 0)])
    pooled = []
    for name, (guest, host) in parts.items():
        halves.join_as(name, [guest, host])
        by_id = {row[0]: row[1:] for row in host}
        pooled.append([row[1:] + by_id[row[0]] for row in guest if row[0] in by_id])
    halves.train()
    found = halves.evaluate()["auc"]
    assert found > pooled_auc(halves.directory, *pooled) - 0.003
    assert found >= 0.775 or kept_share < 1
