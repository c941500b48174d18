"""Two parties agree on the recipe and the encoding of numbers, and train any heads."""

import pytest
from halves import SMALL, divide, refusals
from harness import click_rows
from parties import ROLES
from runs import metadata

SHORT = [*SMALL, "--epochs", 2]


def settings(halves, name="run"):
    return [metadata(halves.run(role, name), "settings") for role in ROLES]


@pytest.mark.parametrize(
    ("role", "flags"),
    [
        ("leader", ["--model", "fm"]),
        ("follower", ["--recipe", 1]),
        ("leader", ["--numbers", "bins"]),
    ],
    ids=str,
)
def test_a_flag_at_one_party_is_as_good_as_at_both(halves, role, flags):
    halves.join_clicks(500)
    halves.train(*SMALL, "--epochs", 1, **{role: flags})
    assert halves.train(*SHORT, **{role: flags})[0]["resumed_from_step"] > 0
    assert halves.models() == halves.unbroken(*SHORT, *flags)
    assert all(found.get("numbers", "bins") == "bins" for found in settings(halves))


def test_the_default_is_recipe_2_without_a_last_pass(halves):
    results = halves.join_clicks(500).train(*SHORT)
    assert [found["last_pass_rows"] for found in results] == [0, 0]
    assert [(found["recipe"], found["numbers"]) for found in settings(halves)] == [
        ("2", "smooth")
    ] * 2


def test_a_partner_learns_of_several_heads(halves):
    halves.join_clicks(600).join_clicks(200, "test", seed=2)
    valid = {role: ["--valid", halves.run(role, "test")] for role in ROLES}
    valid["leader"] += ["--target", "price"]
    found = halves.train(*SHORT, **valid)[0]["heads"]
    assert [found["model"] for found in settings(halves)] == ["mmoe"] * 2
    measured = halves.evaluate()["heads"]
    assert found["label"]["valid_auc"] == pytest.approx(measured["label"]["auc"], abs=1e-4)
    assert found["price"]["valid_rmse"] == pytest.approx(measured["price"]["rmse"], rel=1e-4)


def test_soft_labels_train_but_cannot_be_flipped(halves):
    guest, host = divide(click_rows(300))
    for row in guest[1:]:
        row[1] = 0.1 + 0.8 * int(row[1])
    halves.join_as("joined", [guest, host])
    assert halves.train(*SHORT)[0]["valid_logloss"] > 0.325, "the entropy of a label of 0.1"
    leader = halves.start_training("leader", *SHORT, "--label-epsilon", 1, name="flipped")
    follower = halves.start_training("follower", *SHORT, name="flipped")
    leader.finish(2)
    follower.kill()
    assert "--label-epsilon protects only labels of 0 and 1" in leader.log()


def test_attention_and_tuning_are_refused(halves):
    halves.join_clicks(300)
    for log in refusals(halves.start_both_training(leader=["--model", "din"])):
        assert "--model din cannot be split between two parties" in log
    for log in refusals(halves.start_both_training("--tune", 3)):
        assert "--tune is for one party" in log
