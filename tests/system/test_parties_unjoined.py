"""--keep-unjoined: the leader's other rows in a join, in training and in scoring."""

import json
import os
import random
import shutil
import signal

import pytest
from halves import SMALL, divide, refusals
from harness import click_rows, model_bytes, result, run
from parties import PLAIN, ROLES, finish, overlapping
from tables import parse

KEEP = {"leader": ["--keep-unjoined"]}
FLAGS = [*SMALL, "--epochs", 2]


def with_strangers(count, seed):
    """Tables in which the follower lacks every third of the leader's rows."""
    leader, follower = divide(click_rows(count, seed), seed * 10**6)
    return leader, [row for number, row in enumerate(follower) if number % 3 != 1]


def join_all(halves, count=900):
    halves.join_as("joined", with_strangers(count, 1), **KEEP)
    halves.join_as("test", with_strangers(300, 2), **KEEP)
    return halves


def scores(text):
    return {row[0]: row[1:] for row in parse(text)[1:]}


def train_alone(halves, *flags, name="alone"):
    out = halves.directory / name
    run("train", halves.out("leader"), "--label", "label", "--out", out, *flags)
    return out


def test_the_leaders_other_rows_follow_and_are_marked_and_the_follower_has_none(halves):
    leader, follower = overlapping(200)
    without_id = [["", "Oslo", "1"], ["", "Oslo", "1"], ["NA", "Lima", "0"]]
    halves.write(leader, follower)
    halves.join(*PLAIN)
    joined, theirs = halves.rows("leader"), halves.blocks()[1]
    assert json.loads((halves.out("leader") / "_join.json").read_text())["version"] == 1
    seen = []
    for seed in range(2):
        rows = random.Random(seed).sample([*leader[1:], *without_id], 203)
        halves.write([leader[0], *rows], follower)
        started = halves.start_both("--fresh", **KEEP)
        report, _ = finish(started)
        seen.append(halves.blocks())
    assert seen[0] == seen[1]
    assert seen[0][1] == theirs
    assert "3 rows have no id that can be matched" in started["leader"].log()
    halves.tables["leader"][0] = [*leader[0], "is_joined"]
    written = halves.rows("leader")
    assert written[: len(joined)] == [[*row, "1"] for row in joined]
    assert sorted(written[len(joined) :]) == sorted(
        [*row, "0"] for row in rows if row not in joined
    )
    assert (report["rows"], report["unjoined"], report["ids"]) == (203, 203 - len(joined), 200)


def test_events_that_nothing_followed_are_kept_once(halves):
    leader = [["id", "at"], ["a", "100"], ["a", "500"], ["b", "100"]]
    halves.write(leader, [["id", "at"], ["a", "101"], ["a", "102"]])
    halves.join(*PLAIN, "--time", "at", "--within", "1m", **KEEP)
    halves.tables["leader"][0].append("is_joined")
    rows = halves.rows("leader")
    assert rows[:2] == [["a", "100", "1"]] * 2
    assert sorted(rows[2:]) == [["a", "500", "0"], ["b", "100", "0"]]
    again = halves.words("leader", "--time", "at", "--within", "1m")
    assert "its --keep-unjoined differs" in run(*again, code=2).stderr


def test_flags_and_columns_that_do_not_fit_are_refused(halves):
    halves.write([["id", "Is Joined"], ["a", "x"]], [["id"], ["a"]])
    for role, flags, words in [
        ("follower", [], "is for the leader"),
        ("leader", ["--negatives", 0.5], "give only one of --negatives"),
    ]:
        assert words in run(*halves.words(role, "--keep-unjoined", *flags), code=2).stderr
    assert "the input has one already" in halves.refuse(*PLAIN, **KEEP)[0]


def test_joined_rows_get_both_parties_model_and_the_others_the_label_holders_own(halves):
    join_all(halves).train(*FLAGS)
    assert not list(halves.run("leader").glob(".fallback"))
    alone = train_alone(halves, *FLAGS)
    assert model_bytes(alone) in model_bytes(halves.run("leader"))
    every = scores(halves.score("predict", "--keep", "id,is_joined"))
    by_own = scores(run("predict", alone, halves.run("leader", "test"), "--keep", "id").stdout)
    figures = json.loads(halves.score("eval", "--json", "--by", "is_joined"))

    # The same rows with no unjoined ones beside them give the same two halves.
    halves.join_as("joined", with_strangers(900, 1), "--fresh")
    halves.join_as("shared", with_strangers(300, 2))
    halves.train(*FLAGS, name="bare", leader=["--no-own-model"])
    assert halves.models("bare")[1] == halves.models()[1]
    by_both = scores(halves.score("predict", "--keep", "id", data="shared", name="bare"))
    assert (len(every), len(by_both)) == (300, 200)
    assert every == {
        name: ["1", *by_both[name]] if name in by_both else ["0", *by_own[name]] for name in by_own
    }

    own = result("eval", alone, halves.run("leader", "test"))
    joined, unjoined = figures["segments"]["1"], figures["segments"]["0"]
    assert (figures["rows"], figures["unjoined_rows"]) == (300, 100)
    assert (figures["auc_alone"], figures["logloss_alone"]) == (own["auc"], own["logloss"])
    bare = halves.evaluate(data="shared", name="bare")
    assert joined["auc"] == bare["auc"] != joined["auc_alone"]
    assert unjoined["auc"] == unjoined["auc_alone"]
    assert "auc_alone" not in bare

    started = {role: halves.start_scoring(role, "predict", name="bare") for role in ROLES}
    assert "has no model of the label holder's own" in refusals(started)[0]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_an_unjoined_row_gets_the_own_models_label_and_target(halves, loss):
    flags = ["--model", "mmoe", *FLAGS]
    heads = ["--target", "size", "--loss", loss]
    for name, count, seed in [("joined", 400, 1), ("test", 60, 2)]:
        leader, follower = with_strangers(count, seed)
        sizes = ["size", *(str(i % 4 + 9 * (i % 3 == 1)) for i in range(1, count + 1))]
        leader = [[*row, size] for row, size in zip(leader, sizes, strict=True)]
        halves.join_as(name, (leader, follower), **KEEP)
    halves.train(*flags, leader=heads)
    alone, test = train_alone(halves, *flags, *heads), halves.run("leader", "test")
    by_own = scores(run("predict", alone, test, "--keep", "id").stdout)
    every = scores(halves.score("predict", "--keep", "id,is_joined"))
    unjoined = [name for name, row in every.items() if row[0] == "0"]
    assert len(unjoined) == 20
    for name in unjoined:
        wanted = pytest.approx([float(cell) for cell in by_own[name]], rel=1e-4)
        assert [float(cell) for cell in every[name][1:]] == wanted
    own = result("eval", alone, test)["heads"]["size"]["rmse"]
    assert halves.evaluate()["heads"]["size"]["rmse_alone"] == pytest.approx(own, rel=1e-4)


def test_the_own_model_goes_on_from_its_parents_and_learns_true_labels(halves):
    join_all(halves, 300)
    flags = ["--model", "lr", "--epochs", 1]
    halves.train(*flags, leader=["--label-epsilon", 1])
    first = train_alone(halves, *flags)
    halves.join_as("joined", with_strangers(300, 3), "--fresh")
    parents = {role: ["--init-from", halves.run(role)] for role in ROLES}
    halves.train("--epochs", 1, name="next", **parents)
    second = train_alone(halves, "--epochs", 1, "--init-from", first, name="second")
    assert model_bytes(second) in model_bytes(halves.run("leader", "next"))
    assert halves.evaluate(name="next")["rows"] == 300


def test_a_leader_without_labels_leaves_its_unjoined_rows_out(halves):
    holder, partner = divide(click_rows(300))
    halves.join_as("joined", (partner, holder[:201]), **KEEP)
    words = {role: halves.train_words(role, "--model", "lr", "--epochs", 1) for role in ROLES}
    at = words["leader"].index("--label")
    words["follower"] += words["leader"][at : at + 2]
    del words["leader"][at : at + 2]
    finish({role: halves.starter(*words[role]) for role in ROLES})
    started = {role: halves.start_scoring(role, "eval", "--json", data="joined") for role in ROLES}
    assert [figures["rows"] for figures in finish(started)] == [200, 200]


@pytest.mark.parametrize(
    "flags", [FLAGS, ["--model", "trees", "--trees", 1]], ids=["deepfm", "trees"]
)
def test_a_label_holder_with_no_column_gives_unjoined_rows_the_base_rate(halves, flags):
    leader, follower = with_strangers(150, 1)
    halves.join_as("joined", ([row[:2] for row in leader], follower), **KEEP)
    assert halves.train(*flags)[0]["valid_auc_alone"] == 0.5
    every = scores(halves.score("predict", "--keep", "id,is_joined", data="joined"))
    (score,) = {float(row[1]) for row in every.values() if row[0] == "0"}
    assert score == pytest.approx(sum(int(row[1]) for row in leader[1:]) / 150, abs=0.05)


def test_a_bad_unjoined_row_is_not_answered_with_a_flag_that_two_parties_refuse(halves):
    leader, follower = with_strangers(150, 1)
    leader[1][1] = ""
    halves.join_as("joined", (leader, follower), **KEEP)
    started = halves.start_both_training("--model", "lr", "--epochs", 1)
    started["follower"].finish()
    started["leader"].finish(2)
    assert "mend the row in the file that was joined" in started["leader"].log()


def test_other_unjoined_rows_give_a_finished_run_a_new_own_model(halves):
    flags = ["--model", "lr", "--epochs", 1, "--cache", "on"]
    leader, follower = with_strangers(300, 1)
    halves.join_as("joined", (leader, follower), **KEEP)
    halves.train(*flags)
    before = halves.models()
    halves.join_as("joined", ([leader[0], *leader[2:]], follower), "--fresh", **KEEP)
    halves.train(*flags)
    assert halves.models() == halves.unbroken(*flags) != before


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_label_holder_that_is_ended_while_it_trains_alone_gets_the_same_half(
    halves, shim, number
):
    join_all(halves, 300)
    flags = [*FLAGS, "--checkpoint-every", "2steps"]
    log, out = halves.directory / "calls", halves.run("leader")

    def train_leader(call):
        fault = {"DIRECTORY": out, "LOG": log, "FIRST": call, "LAST": call, "SIGNAL": int(number)}
        variables = {f"FAULT_{name}": str(value) for name, value in fault.items()}
        variables |= {**os.environ, "LD_PRELOAD": str(shim)}
        return halves.start_training("leader", *flags, env=variables)

    lift = halves.train(*flags)[0]["lift"]
    whole = model_bytes(out)
    # Without its half, the finished run trains the own model again, and needs no link.
    (out / "model.safetensors").unlink()
    finished = shutil.copytree(out, halves.directory / "finished")
    train_leader(0).finish()
    assert model_bytes(out) == whole
    calls = len(log.read_text().splitlines())
    ended = 0
    # Most calls write the models, and a stop that comes so late lets the run finish.
    draw = random.Random(number)
    early, later = draw.sample(range(1, 50), 3), draw.sample(range(50, calls), 3)
    for call in [*early, *later, calls - 6, calls - 3]:
        shutil.rmtree(out)
        shutil.copytree(finished, out)
        victim = train_leader(call)
        victim.finish(None)
        ended += victim.returncode != 0
        assert json.loads(halves.start_training("leader", *flags).finish())["lift"] == lift
        assert (model_bytes(out), list(out.glob(".fallback"))) == (whole, [])
    assert ended > 2
