"""Daily updates by --init-from: other columns, shifted numbers, and the check of the parent."""

import json
import math
import random

import numpy as np
import pytest
import shop
import tastes
from halves import divide
from harness import ZOO, click_rows, model_bytes, predict, result, run, train, write_csv
from runs import metadata, tensors
from tables import fields

STILL = ["--max-steps", 1, "--learning-rate", 1e-9, "--dense-rate", 1e-9, "--holdout", 0]
NO_NEW_IDS = ["--min-count", 10**6]  # A step would give new ids their random first weights.
HISTORY = ["--user", "user", "--item", "item", "--time", "when"]
OTHER_HEADS = "buy,share,spend,n"
SMALL = ["--threads", 1, "--epochs", 2, "--holdout", 0]


def go_on(data, parent, out, *flags, code=0):
    words = ["train", data, "--init-from", parent, "--out", out, "--threads", 1, "--json"]
    return run(*words, *flags, code=code)


def scores(model, data):
    return np.array([shop.numbers(texts) for texts in shop.predicted(model, data).values()])


def without(rows, *names):
    kept = [at for at, name in enumerate(rows[0]) if name not in names]
    return [[row[at] for at in kept] for row in rows]


def replaced(rows, name, change):
    at = rows[0].index(name)
    return [rows[0], *([*row[:at], change(row[at]), *row[at + 1 :]] for row in rows[1:])]


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    directory = tmp_path_factory.mktemp("days")
    rows = shop.shop_rows(700), shop.shop_rows(300, seed=2, first_day=9)
    return [write_csv(directory / f"{at}.csv", day) for at, day in enumerate(rows)]


@pytest.mark.parametrize("model", ZOO)
def test_every_model_keeps_what_it_learned_of_the_columns_that_stay(model, days, tmp_path):
    """A value that was never seen scores as zeros, as a column does that the model lacks."""
    parent, child = tmp_path / "parent", tmp_path / "child"
    flags = ["--label", "click", "--ignore", f"{OTHER_HEADS},city,price,look", *SMALL]
    run("train", days[0], "--model", model, *HISTORY * (model == "din"), *flags, "--out", parent)
    added = ["--add-features", "city,price", "--vector", "look"]
    log = go_on(days[1], parent, child, *added, "--ignore", "noise", *STILL, *NO_NEW_IDS).stderr
    assert "dropping from the model of --init-from: noise;" in log
    assert fields(child).keys() == fields(parent).keys() - {"noise"} | {"city", "price", "look"}
    rows = shop.shop_rows(700)
    unknown = write_csv(tmp_path / "unknown.csv", replaced(rows, "noise", lambda _: "never"))
    lacking = write_csv(tmp_path / "lacking.csv", without(rows, "noise"))
    expected = scores(parent, unknown)
    assert expected.std() > 0.02
    np.testing.assert_allclose(scores(child, lacking), expected, atol=1e-5)


def test_an_added_column_is_learned_and_resumes_exactly(days, tmp_path):
    parent = tmp_path / "parent"
    flags = ["--label", "click", "--ignore", f"{OTHER_HEADS},price,look,when", "--model", "dlrm"]
    run("train", days[0], *flags, *SMALL, "--out", parent)
    assert "see --add-features" in go_on(days[0], parent, tmp_path / "plain", *STILL).stderr
    assert "price" not in fields(tmp_path / "plain")
    added = ["--add-features", "price", "--holdout", 0]
    go_on(days[0], parent, tmp_path / "broken", *added, "--max-steps", 3)
    for name in ("broken", "whole"):
        go_on(days[0], parent, tmp_path / name, *added, "--epochs", 4)
    assert model_bytes(tmp_path / "broken") == model_bytes(tmp_path / "whole")
    before, after = (
        result("eval", tmp_path / name, days[1])["auc"] for name in ("parent", "whole")
    )
    assert after > before + 0.1


def test_only_a_flag_drops_a_column_and_the_command_may_stay_the_same(clicks, tmp_path):
    train(clicks, tmp_path / "0", "--max-steps", 2)
    later = write_csv(tmp_path / "later.csv", without(click_rows(300, seed=2), "city"))
    refusal = go_on(later, tmp_path / "0", tmp_path / "1", code=2).stderr
    assert 'no column "city", which the model of --init-from uses (--ignore drops it' in refusal
    for day in (1, 2):
        done = go_on(
            later, tmp_path / str(day - 1), tmp_path / str(day), "--ignore", "city", *STILL
        )
        assert ("--ignore city: neither" in done.stderr) == (day == 2)
        assert fields(tmp_path / str(day)).keys() == {"user", "item", "price", "visits"}
    go_on(clicks, tmp_path / "2", tmp_path / "3", "--features", "city,user", *STILL)
    assert fields(tmp_path / "3").keys() == {"city", "user"}


def listed_rows(**blanked):
    """The label says whether the item is among those `seen`."""
    draw, rows = random.Random(1), [["label", "item", "added", "gone", "seen"]]
    for _ in range(400):
        item, lists = draw.randrange(8), [draw.sample(range(8), 3) for _ in range(3)]
        cells = dict(zip(rows[0][2:], ("|".join(map(str, each)) for each in lists), strict=True))
        rows.append([int(item in lists[2]), item, *(cells | blanked).values()])
    return rows


@pytest.mark.parametrize("model", ["din", "mmoe", "dcn", "fm"])
def test_a_sequence_that_stays_keeps_its_weights_when_others_come_and_go(model, tmp_path):
    """`seen` is sequence 1, then 0, and then 1 again. An empty list adds nothing to a score."""
    data = write_csv(tmp_path / "data.csv", listed_rows())
    both = ["--sequence", "gone=item", "--sequence", "seen=item", "--ignore", "added"]
    train(data, tmp_path / "0", "--model", model, *both, *SMALL, "--batch", 20)
    go_on(data, tmp_path / "0", tmp_path / "1", "--ignore", "gone", *STILL)
    said = go_on(data, tmp_path / "1", tmp_path / "2", "--sequence", "added=item", *STILL).stderr
    assert "the sequence added moves the scores before it is learned" in said
    assert fields(tmp_path / "2").keys() == {"item", "added", "seen"}
    blank = write_csv(tmp_path / "blank.csv", listed_rows(added="", gone=""))
    expected = predict(tmp_path / "0", blank)
    assert np.std(expected) > 0.005
    np.testing.assert_allclose(predict(tmp_path / "1", data), expected, atol=1e-5)
    np.testing.assert_allclose(predict(tmp_path / "2", blank), expected, atol=1e-5)


def test_a_first_sequence_is_learned_and_its_items_cannot_be_dropped(tmp_path):
    data = write_csv(tmp_path / "data.csv", listed_rows())
    train(data, tmp_path / "0", "--features", "item", "--model", "fm", *SMALL)
    longer = ["--epochs", 10, "--holdout", 0, "--batch", 20]
    go_on(data, tmp_path / "0", tmp_path / "1", "--sequence", "seen=item", *longer)
    assert result("eval", tmp_path / "0", data)["auc"] < 0.65
    assert result("eval", tmp_path / "1", data)["auc"] > 0.85
    refusal = go_on(data, tmp_path / "1", tmp_path / "2", "--ignore", "item", code=2).stderr
    assert "drop the sequence too" in refusal


def test_two_towers_gain_and_lose_columns_of_their_tables(tmp_path):
    parent = tastes.train_towers(tmp_path, has_times=True)
    log = tmp_path / "events.csv"
    some = [
        ["Buyer ID", "club", "age", "band"],
        *([f"u{i}", f"club{i % 6}", 20 + i % 47, f"b{i % 3}"] for i in range(50)),
    ]
    users = ["--users", write_csv(tmp_path / "some.csv", some), "--add-features", "band"]
    go_on(log, parent.run, tmp_path / "more", *users, *STILL, "--init-scale", 1e-9)
    asked = [write_csv(tmp_path / "asked.csv", [["Buyer ID"], ["u3"], ["u300"]]), "--top", 5]
    lists = tastes.read_lists(run("recommend", tmp_path / "more", *asked).stdout)
    for user, expected in parent.recommend(*asked).items():
        assert tastes.items_of(lists[user]) == tastes.items_of(expected)
        assert dict(lists[user]) == pytest.approx(dict(expected), abs=1e-4)

    go_on(log, tmp_path / "more", tmp_path / "fewer", "--ignore", "tags,age", *STILL)
    store = metadata(tmp_path / "fewer", "feature_store")
    columns = {
        table: [field["name"] for field in store[table]["schema"]["fields"]]
        for table in ("users", "items")
    }
    assert columns == {"users": ["band", "club"], "items": ["genre"]}
    assert store["users"]["rows"] == tastes.USERS
    kept = tensors(tmp_path / "fewer")["users.rows"].reshape(-1, 3)
    assert len(set(kept[:, 1])) == 4, "three bands, and a missing one for the other users"
    assert len(set(kept[:, 2])) == tastes.GENRES


def priced(path, count, seed, unit=1):
    draw = random.Random(seed)
    rows = [["label", "price", "city"]]
    for _ in range(count):
        level = draw.gauss(0, 1)
        label = int(draw.random() < 1 / (1 + math.exp(level)))
        rows.append([label, f"{unit * math.exp(3 + 0.3 * level):.3f}", f"c{draw.randrange(4)}"])
    return write_csv(path, rows)


@pytest.mark.parametrize("model", ["lr", "deepfm"])
@pytest.mark.parametrize("unit", [4.5, 1 / 4.5])
def test_a_number_that_has_shifted_gets_new_bins_that_start_as_the_old(model, unit, tmp_path):
    parent, monday = tmp_path / "parent", priced(tmp_path / "monday.csv", 3000, 1)
    train(monday, parent, "--model", model, *SMALL)
    tuesday, wednesday = (priced(tmp_path / f"{day}.csv", 3000, day, unit) for day in (2, 3))
    assert "it has shifted" in go_on(tuesday, parent, tmp_path / "still", *STILL).stderr
    for data in (monday, tuesday):
        np.testing.assert_allclose(
            predict(tmp_path / "still", data), predict(parent, data), atol=2e-4
        )
    go_on(tuesday, parent, tmp_path / "child")
    assert result("eval", parent, wednesday)["auc"] < 0.62
    assert result("eval", tmp_path / "child", wednesday)["auc"] > 0.72
    assert "shifted" not in go_on(wednesday, tmp_path / "child", tmp_path / "next", *STILL).stderr


@pytest.mark.slow
def test_a_number_that_shifts_every_day_stays_within_the_limits(tmp_path):
    train(priced(tmp_path / "day.csv", 400, 0), tmp_path / "0", *STILL, "--dim", 2)
    for day in range(1, 19):
        data = priced(tmp_path / "day.csv", 400, day, 10**day)
        log = go_on(data, tmp_path / str(day - 1), tmp_path / str(day), *STILL).stderr
        assert "it has shifted" in log
    price = fields(tmp_path / "18")["price"]
    assert (len(price["edges"]), len(price["knots"])) == (255, 64)
    assert sum(edge > 10**18 * 8 for edge in price["edges"]) == 15


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """A parent, a later day, and rows to validate on."""
    directory = tmp_path_factory.mktemp("judged")
    files = [write_csv(directory / f"{seed}.csv", click_rows(2000, seed)) for seed in (1, 2, 3)]
    train(files[0], directory / "parent", *SMALL)
    return directory / "parent", *files[1:]


def test_the_parent_is_validated_first_and_a_better_model_gets_no_warning(judged, tmp_path):
    parent, later, valid = judged
    done = go_on(later, parent, tmp_path / "run", "--valid", valid, "--epochs", 1)
    figures, alone = json.loads(done.stdout), result("eval", parent, valid)
    assert figures["parent"] == pytest.approx(
        {"valid_auc": alone["auc"], "valid_logloss": alone["logloss"]}, abs=1e-6
    )
    assert figures["valid_logloss"] < alone["logloss"]
    assert figures["worse_than_parent"] is False
    assert "warning" not in done.stderr
    done = go_on(later, parent, tmp_path / "blind", *STILL)
    assert json.loads(done.stdout)["worse_than_parent"] is None
    assert "has not been compared" in done.stderr


@pytest.mark.parametrize(
    "flags", [[], ["--workers", 1], ["--tune", 2]], ids=["threads", "cluster", "tuned"]
)
def test_a_worse_model_gets_a_warning_also_when_it_is_resumed(flags, judged, tmp_path):
    parent, _, valid = judged
    flipped = replaced(click_rows(2000, seed=2), "label", lambda label: 1 - int(label))
    data = write_csv(tmp_path / "flipped.csv", flipped)
    for _ in range(2):
        done = go_on(data, parent, tmp_path / "run", "--valid", valid, "--epochs", 1, *flags)
        assert json.loads(done.stdout)["worse_than_parent"] is True
        assert "warning: the new model validates worse than that of --init-from" in done.stderr


def test_two_parties_change_their_own_columns_and_validate_their_parent(halves):
    halves.join_as("joined", divide(click_rows(1500)))
    own = {
        role: list(fields_of)
        for role, fields_of in zip(
            ("leader", "follower"), (table[0] for table in divide(click_rows(1))), strict=True
        )
    }
    late = own["follower"][-1]
    halves.train("--epochs", 1, name="monday", follower=["--ignore", late])
    parents = {role: ["--init-from", halves.run(role, "monday")] for role in own}
    parents["follower"] += ["--add-features", late]
    leader, follower = halves.train("--epochs", 1, **parents)
    assert late in fields(halves.run("follower"))
    assert leader["parent"]["valid_auc"] > 0.55
    assert "parent" not in follower


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_target_of_another_scale_is_judged_in_the_parents_units(loss, tmp_path):
    def day(name, scale):
        draw = random.Random(scale)
        rows = ([scale * (at % 4 + draw.expovariate(0.2)), f"c{at % 4}"] for at in range(1500))
        return write_csv(tmp_path / name, [["spend", "city"], *rows])

    flags = ["--target", "spend", "--loss", loss, "--model", "lr", "--epochs", 1]
    run("train", day("monday.csv", 1), *flags, "--out", tmp_path / "parent")
    log = go_on(
        day("tuesday.csv", 4), tmp_path / "parent", tmp_path / "child", "--epochs", 3
    ).stderr
    assert "always guessing" not in log
