"""The label holder's own model in a neural half, and the partner's lift over it."""

import json

import pytest
from halves import SMALL, divide
from harness import click_rows, model_bytes, result, run
from parties import ROLES
from runs import metadata

FLAGS = [*SMALL, "--epochs", 2]
KEEP = {"leader": ["--keep-unjoined"]}


def train_alone(halves, *flags, data="joined"):
    out = halves.directory / "alone"
    words = ["train", halves.run("leader", data), "--label", "label", "--out", out, "--fresh"]
    return result(*words, *flags), model_bytes(out)


def lift_of(figures):
    return {name: value for name, value in figures.items() if name == "lift" or "_alone" in name}


def test_a_half_holds_what_training_alone_gives_and_reports_the_lift_over_it(halves):
    leader, follower = halves.join_clicks(600).train(*FLAGS)
    alone, own_model = train_alone(halves, *FLAGS)
    assert own_model in model_bytes(halves.run("leader"))
    assert lift_of(leader) == {
        "valid_auc_alone": alone["valid_auc"],
        "valid_logloss_alone": alone["valid_logloss"],
        "lift": pytest.approx(leader["valid_auc"] - alone["valid_auc"]),
    }
    assert lift_of(follower) == {}
    scored = result("eval", halves.directory / "alone", halves.out("leader"))
    assert halves.evaluate(data="joined")["auc_alone"] == scored["auc"]

    again = halves.start_training("leader", *FLAGS)
    assert lift_of(json.loads(again.finish())) == lift_of(leader)
    assert "own model" not in again.log()
    assert not list(halves.run("leader").glob(".fallback"))


@pytest.mark.parametrize("difference", ["unjoined rows", "times"])
def test_the_lift_is_on_the_two_parties_validation_rows_whatever_the_own_model_holds_out(
    halves, difference
):
    leader, follower = divide(click_rows(600))
    # One hint, and times within one hour: any model's AUC then depends only on the rows.
    leader = [["id", "label", "hint", "when"]] + [
        [name, label, "ab"[int(label) ^ (at % 4 == 0)], f"2030-01-01T12:{at // 60:02}:{at % 60:02}"]
        for at, (name, label, *_) in enumerate(leader[1:])
    ]
    flags = ["--model", "lr", "--epochs", 2]
    halves.join_as("plain", (leader, follower[:401]))
    wanted, _ = train_alone(halves, *flags, data="plain")
    halves.join_as("joined", (leader, follower[:401]), **({} if difference == "times" else KEEP))
    own = ["--time", "when"] if difference == "times" else []
    figures, _ = halves.train(*flags, leader=own)
    other, own_model = train_alone(halves, *flags, *own)
    assert own_model in model_bytes(halves.run("leader"))
    assert figures["valid_auc_alone"] == wanted["valid_auc"] != other["valid_auc"]


def test_each_head_has_its_lift_and_flipped_labels_have_none(halves):
    leader, follower = divide(click_rows(300))
    sizes = ["size", *(number % 7 for number in range(300))]
    halves.join_as(
        "joined", ([[*r, size] for r, size in zip(leader, sizes, strict=True)], follower)
    )
    label, size = halves.train(*FLAGS, leader=["--target", "size"])[0]["heads"].values()
    assert label["lift"] == pytest.approx(label["valid_auc"] - label["valid_auc_alone"])
    assert size["lift"] == pytest.approx(size["valid_rmse_alone"] - size["valid_rmse"])
    assert lift_of(halves.train(*FLAGS, "--fresh", leader=["--label-epsilon", 1])[0]) == {}
    assert "fallback" in metadata(halves.run("leader"), "party")


def test_a_half_that_has_no_own_model_is_the_start_of_its_childs(halves):
    flags = [*FLAGS, "--recipe", 1]
    halves.join_clicks(400).train(*flags, leader=["--no-own-model", "--label-epsilon", 2])
    assert "fallback" not in metadata(halves.run("leader"), "party")
    parents = {role: ["--init-from", halves.run(role)] for role in ROLES}
    halves.train("--epochs", 1, name="next", **parents)
    assert halves.evaluate(data="joined", name="next")["auc_alone"] > 0.55


def test_a_side_table_from_a_pipe_serves_the_own_model_too(halves):
    halves.join_clicks(200)
    names = sorted({row[1] for row in click_rows(200)[1:]})
    users = "user,age\n" + "".join(f"{name},{at % 5}\n" for at, name in enumerate(names))
    partner = halves.start_training("follower", *FLAGS)
    words = halves.train_words("leader", *FLAGS, "--user", "user", "--users", "-")
    assert "lift" in json.loads(run(*words, input=users.encode()).stdout)
    partner.finish()


def test_an_own_model_that_cannot_be_made_costs_the_two_parties_nothing(halves):
    halves.join_clicks(300).train(*FLAGS)
    out, whole = halves.run("leader"), model_bytes(halves.run("leader"))
    name = metadata(out, "party")["fallback"]
    (out / "model.safetensors").unlink()
    (out / ".fallback" / name / "model.safetensors").mkdir(parents=True)
    assert "add --no-own-model" in run(*halves.train_words("leader", *FLAGS), code=2).stderr
    run(*halves.train_words("leader", *FLAGS, "--no-own-model"))
    assert "auc_alone" not in halves.evaluate(data="joined")
    run(*halves.train_words("leader", *FLAGS))
    assert model_bytes(out) == whole
