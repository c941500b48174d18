"""What crosses the link between two parties, and what it gives away."""

import math
import random
import struct

import harness
import numpy as np
import pytest
from halves import SMALL, divide, refusals
from harness import click_rows
from parties import ROLES, finish
from runs import key_of, metadata, tensors


@pytest.fixture
def without_tls(monkeypatch):
    monkeypatch.setattr(harness, "MUSTER", harness.MUSTER.with_name("muster_without_tls"))


def streams(proxy):
    """All the bytes of each direction."""
    ends = {end for end, _ in proxy.captured}
    return [b"".join(data for end, data in proxy.captured if end == one) for one in ends]


def secret_tables():
    draw = random.Random(1)
    rows = [
        [f"customer{i:05}", i % 2, f"plan{draw.randrange(9):05}", f"{draw.uniform(1, 9):.6f}"]
        for i in range(400)
    ]
    leader = [["id", "label", "tariff_name", "monthly_fee"], *rows[:360]]
    rows = [[row[0], row[2].replace("plan", "town"), row[3][::-1]] for row in rows[40:]]
    return leader, [["id", "home_district", "risk_figure"], *rows]


def capture_everything(halves):
    halves.write(*secret_tables())
    with halves.proxied() as proxy:
        halves.join()
        halves.train(*SMALL, "--epochs", 2)
        halves.score("predict", data="joined")
    return b"\0".join(streams(proxy))


def test_without_tls_a_capture_holds_no_id_cell_or_column_name(without_tls, halves):
    capture = capture_everything(halves)
    assert b'"has_labels"' in capture  # It can be read.
    words = [str(halves.directory).encode()]
    for role in ROLES:
        header, *rows = halves.tables[role]
        words += [name.encode() for name in header if len(name) > 5]
        words += [cell.encode() for row in rows for cell in map(str, row) if len(cell) > 5]
        words += [struct.pack("<Q", key) for key in tensors(halves.run(role))["ids.keys"].tolist()]
        words += [bytes.fromhex(halves.secret(role).read_text()), halves.secret(role).read_bytes()]
        words += [metadata(halves.run(role), "data")["train"]["fingerprint"].encode()]
    assert struct.pack("<Q", key_of("home_district", "town00003")) in words
    assert [word for word in set(words) if word in capture] == []


def test_with_tls_a_capture_holds_not_even_the_terms(halves):
    capture = capture_everything(halves)
    assert len(capture) > 50_000
    assert b"has_labels" not in capture


def test_exposed_labels_are_reported_as_such(halves):
    started = halves.join_clicks(5000).start_both_training(*SMALL, "--epochs", 2)
    leader, follower = finish(started)
    assert leader["leak_auc_by_direction"] == 1 > leader["leak_auc_by_norm"] > 0.55
    before, _, after = started["leader"].log().partition("train logloss")
    assert "the labels are exposed" in before
    assert "the labels are exposed" in after
    assert "leak_auc_by_norm" not in follower


@pytest.mark.parametrize("epsilon", [1, 2.5])
def test_epsilon_bounds_the_leak_and_keeps_probabilities_true(halves, epsilon):
    halves.join_clicks(30_000).join_clicks(5000, "test", seed=2)
    flags = ["--model", "lr", "--epochs", 3]
    started = halves.start_both_training(*flags, leader=["--label-epsilon", epsilon])
    leader, _ = finish(started)
    assert "the labels are partly exposed" in started["leader"].log()
    assert leader["leak_auc_by_direction"] == pytest.approx(1 / (1 + math.exp(-epsilon)), abs=0.02)
    assert "label-epsilon" not in metadata(halves.run("follower"), "settings")
    halves.train(*flags, name="open")
    guarded, bare = halves.evaluate(), halves.evaluate(name="open")
    assert guarded["auc"] > bare["auc"] - 0.04
    # Taken at face value, flipped labels would draw the probabilities towards a half.
    assert guarded["logloss"] < bare["logloss"] + 0.025
    assert leader["valid_logloss"] == pytest.approx(guarded["logloss"], abs=0.07)
    rate = np.mean([int(row[0]) for row in click_rows(5000, 2)[1:]])
    assert np.mean(halves.probabilities()) == pytest.approx(rate, abs=0.02)


def seen_labels(halves, *flags, epsilon=1):
    """What the follower learns of each row's label. The leader has no feature, and the follower
    one value for each row, whose weight moves the way of the label that it was shown."""
    flags = ["--model", "lr", "--holdout", 0, "--learning-rate", 0.001, "--fresh", *flags]
    halves.train(*flags, leader=["--label-epsilon", epsilon])
    found = tensors(halves.run("follower"))
    weights = dict(zip(found["ids.keys"].tolist(), found["ids.weights"].ravel(), strict=True))
    return {row[0]: weights[key_of("own", row[1])] > 0 for row in halves.tables["follower"][1:]}


def join_rows(halves, numbers, spelling="{}"):
    leader = [["id", "label"], *([spelling.format(i), i % 2] for i in numbers)]
    follower = [["id", "own"], *([i, f"v{i}"] for i in numbers)]
    halves.join_as("joined", [leader, follower], "--fresh")


def test_each_row_shows_one_label_in_every_epoch_run_and_join(halves):
    join_rows(halves, range(2000))
    first = seen_labels(halves, "--epochs", 1)
    flipped = np.mean([seen != name % 2 for name, seen in first.items()])
    assert flipped == pytest.approx(1 / (1 + math.e), abs=0.03)
    assert seen_labels(halves, "--epochs", 3, "--seed", 9) == first
    join_rows(halves, range(500, 1500), " {}.0")
    assert seen_labels(halves, "--epochs", 1).items() <= first.items()
    halves.new_secret("leader")
    assert not seen_labels(halves, "--epochs", 1).items() <= first.items()


def test_where_two_epsilons_show_different_labels_either_may_be_the_true_one(halves):
    join_rows(halves, range(2000))
    low, high = (seen_labels(halves, "--epochs", 1, epsilon=epsilon) for epsilon in (0.5, 1))
    is_true = [high[name] == name % 2 for name in low if low[name] != high[name]]
    assert np.mean(is_true) == pytest.approx(1 / (1 + math.exp(-0.5)), abs=0.06)


def test_a_run_that_goes_on_from_a_protected_one_is_protected(halves):
    halves.join_clicks(5000).train(
        *SMALL, "--epochs", 1, leader=["--label-epsilon", 1], name="first"
    )
    own = {role: ["--init-from", halves.run(role, "first")] for role in ROLES}
    assert halves.train("--epochs", 1, **own)[0]["leak_auc_by_direction"] < 0.8


def test_under_epsilon_the_true_labels_do_not_choose_a_columns_kind(halves):
    draw = random.Random(3)
    codes = [draw.randrange(400) for _ in range(20_000)]
    truth = [draw.randrange(2) for _ in range(400)]
    leader = [["id", "label", "shop"], *([f"r{i}", truth[c], c] for i, c in enumerate(codes))]
    halves.join_as("joined", [leader, divide(click_rows(20_000))[1]])
    kinds = []
    for own in ([], ["--label-epsilon", 3]):
        halves.train("--model", "lr", "--epochs", 1, "--fresh", leader=own)
        kinds.append(metadata(halves.run("leader"), "schema")["fields"][0]["kind"])
    assert kinds == ["category", "number"]


def test_epsilon_is_refused_where_negatives_give_labels_away(halves):
    leader, follower = divide(click_rows(600))
    halves.join_as("joined", [leader, follower[:300]], leader=["--negatives", 1])
    logs = refusals(halves.start_both_training(leader=["--label-epsilon", 1]))
    assert "cannot protect a join with --negatives" in logs[0]
