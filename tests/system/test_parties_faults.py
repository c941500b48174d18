"""Two parties get the same two halves, byte for byte, whatever happens to either or to the link."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import time

import pytest
from halves import SMALL, refusals
from harness import checkpoint_steps, result, run, wait_until
from parties import ROLES, finish, other
from runs import checkpoint_path, flip_bit, newest_step

from cluster import STOPPED, freeze, thaw, wait_for_log

# 22 steps an epoch. A pipeline of 2 also pauses at every 32nd.
BRIEF = [*SMALL, "--epochs", 4, "--dropout", 0.1, "--checkpoint-every", "10steps"]
PIPELINES = pytest.mark.parametrize("pipeline", [1, 2])


@pytest.fixture
def joined(halves):
    return halves.join_clicks(3000)


@contextlib.contextmanager
def held_at(halves, step, *flags, **own_flags):
    """Starts both, and carries nothing from when both have saved `step` until the block ends."""
    holding = [True]

    def has_saved():
        return all(newest_step(halves.run(role)) >= step for role in ROLES)

    with halves.proxied(holds=lambda: holding and has_saved()):
        started = halves.start_both_training(*flags, **own_flags)
        wait_until(has_saved, f"step {step}")
        yield started, holding.clear


def kill(process):
    process.kill()
    process.finish(-signal.SIGKILL)


@PIPELINES
def test_every_layout_gives_the_same_halves(joined, pipeline):
    flags = [*BRIEF, "--pipeline", pipeline, "--min-count", 2]
    whole = joined.unbroken(*flags, "--threads", 1)
    cluster = ["--servers", 2, "--workers", 2]
    for own in [
        {"leader": ["--threads", 3, "--compress"], "follower": cluster},
        {"leader": cluster, "follower": ["--workers", 1, "--checkpoint-every", "1h"]},
    ]:
        joined.listener = other(joined.listener)
        joined.train(*flags, "--fresh", **own)
        assert joined.models() == whole


@pytest.mark.parametrize("pipeline", [1, 8])
def test_a_link_cut_between_shares_and_gradients_applies_no_batch_twice(joined, pipeline):
    flags, draw = [*BRIEF, "--pipeline", pipeline], random.Random(22)
    whole = joined.unbroken(*flags)
    cuts = [draw.randrange(1, draw.choice([3000, 100_000])) for _ in range(14)]
    with joined.proxied(cuts=cuts) as proxy:
        leader, follower = joined.train(*flags)
    assert (proxy.cuts, joined.models()) == ([], whole)
    assert leader["reconnections"] > 0 < leader["resent"] + follower["resent"]


NEURAL = [*SMALL, "--epochs", 2, "--checkpoint-every", "16steps", "--pipeline"]
TREES = ["--model", "trees", "--max-steps", 3, "--holdout", 0, "--checkpoint-every", "1steps"]


@pytest.mark.parametrize(
    ("role", "model", "rows"),
    [
        ("leader", [*NEURAL, 1, "--no-own-model"], 3000),
        ("follower", [*NEURAL, 2, "--no-own-model"], 3000),
        pytest.param("leader", [*NEURAL, 1], 300, marks=pytest.mark.slow),
        *(pytest.param(role, TREES, 150, marks=pytest.mark.slow) for role in ROLES),
    ],
    ids=["leader", "follower", "own-model", "leader-trees", "follower-trees"],
)
def test_a_party_killed_at_any_commit_or_removal_ends_the_same(shim, halves, role, model, rows):
    joined = halves.join_clicks(rows)
    flags = [*model, "--keep-checkpoints", 1, "--timeout", "10s" if model is TREES else "3s"]
    log = joined.directory / "calls"

    def start_both(number):
        joined.forget()
        settings = {"DIRECTORY": joined.run(role), "LOG": log, "FIRST": number, "LAST": number}
        settings["SIGNAL"] = int(signal.SIGKILL)
        environment = {f"FAULT_{name}": str(value) for name, value in settings.items()}
        environment |= {**os.environ, "LD_PRELOAD": str(shim)}
        return {
            role: joined.start_training(role, *flags, env=environment),
            other(role): joined.start_training(other(role), *flags),
        }

    results, whole = finish(start_both(0)), joined.models()
    calls = log.read_text().splitlines()
    moments = re.compile(r"rename\t.*|fsync\t.*/checkpoint-\d+")  # The latter precedes a commit.
    numbers = [number for number, call in enumerate(calls, 1) if moments.fullmatch(call)]
    assert len(numbers) > 12
    for number in numbers:
        started = start_both(number)
        started[role].finish(-signal.SIGKILL)
        started[role] = joined.start_training(role, *flags)
        again = finish(started)
        assert joined.models() == whole, calls[number - 1]
        for name in ("model_id", "best_step", "valid_auc", "lift", "leak_auc_by_norm"):
            assert again[0].get(name) == results[0].get(name), calls[number - 1]


@PIPELINES
@pytest.mark.parametrize("victims", [["leader"], ["follower"], ROLES], ids="+".join)
def test_parties_killed_between_checkpoints_go_back_to_one_that_both_have(
    joined, victims, pipeline
):
    flags = [*BRIEF, "--pipeline", pipeline]
    whole = joined.unbroken(*flags)
    with held_at(joined, 30, *flags) as (started, release):
        for role in victims:
            kill(started[role])
        for role in victims:
            started[role] = joined.start_training(role, *flags)
        release()
        results = dict(zip(ROLES, finish(started), strict=True))
    assert joined.models() == whole
    assert all(30 <= results[role]["resumed_from_step"] < 88 for role in victims)


@pytest.mark.parametrize("member", ["server", "worker"])
@pytest.mark.parametrize("role", ROLES)
def test_a_lost_server_takes_both_parties_back_and_a_worker_neither(joined, role, member):
    whole = joined.unbroken(*BRIEF)
    own = {role: ["--servers", 2, "--workers", 1]}
    with held_at(joined, 30, *BRIEF, **own) as (started, release):
        members = result("status", joined.run(role))["members"]
        os.kill(next(it["pid"] for it in members if it["role"] == member), signal.SIGKILL)
        release()
        results = dict(zip(ROLES, finish(started), strict=True))
    assert (results[role]["rollbacks"], joined.models()) == (member == "server", whole)


@pytest.mark.parametrize(("role", "pipeline"), [("leader", 2), ("follower", 1), ("follower", 2)])
def test_a_stop_at_either_party_saves_both_at_one_step(joined, role, pipeline):
    flags = [*SMALL, "--pipeline", pipeline, "--holdout", 0]
    started = joined.start_both_training(*flags, "--epochs", 10**6)
    wait_for_log(started[role], "      2 ")
    run("stop", joined.run(role))
    for process in started.values():
        process.finish(STOPPED)
    assert "stopped and saved" in started[role].log()
    assert "the other party stopped the run" in started[other(role)].log()
    step = newest_step(joined.run(role))
    assert step == newest_step(joined.run(other(role))) > 0
    flags += ["--epochs", step // 24 + 2]
    assert [done["resumed_from_step"] for done in joined.train(*flags)] == [step, step]
    assert joined.models() == joined.unbroken(*flags)


def test_a_stop_does_not_wait_for_a_frozen_party(joined):
    with held_at(joined, 30, *BRIEF) as (started, release):
        freeze(started["follower"].pid)
        release()
        started["leader"].terminate()
        started["leader"].finish(STOPPED)
        kill(started["follower"])
    joined.train(*BRIEF)
    assert joined.models() == joined.unbroken(*BRIEF)


def test_a_party_that_stays_away_is_waited_for_only_so_long(joined):
    with held_at(joined, 30, *BRIEF, leader=["--timeout", "1s"]) as (started, release):
        kill(started["follower"])
        release()
        started["leader"].finish(1)
    assert "no link to the other party" in started["leader"].log()
    joined.train(*BRIEF)
    assert joined.models() == joined.unbroken(*BRIEF)


def test_a_party_that_is_20_times_slower_is_waited_for(joined):
    flags = [*SMALL, "--epochs", 2]
    started = joined.start_both_training(*flags)
    slow = started["follower"]
    with contextlib.suppress(ProcessLookupError):
        while slow.poll() is None:
            slow.send_signal(signal.SIGSTOP)
            time.sleep(0.095)
            thaw(slow.pid)
            time.sleep(0.005)
    finish(started)
    assert "      1        22" in started["leader"].log()
    assert joined.models() == joined.unbroken(*flags)


@pytest.mark.parametrize("role", ROLES)
def test_damage_at_one_party_takes_both_to_the_generation_before(joined, role):
    flags = [*SMALL, "--holdout", 0, "--checkpoint-every", "10steps"]
    joined.train(*flags, "--epochs", 1)
    assert checkpoint_steps(joined.run(role)) == [20, 24]
    flip_bit(next(checkpoint_path(joined.run(role), 24).glob("shards-*")), 9)
    assert [done["resumed_from_step"] for done in joined.train(*flags, "--epochs", 2)] == [20, 20]
    assert joined.models() == joined.unbroken(*flags, "--epochs", 2)


def test_a_finished_run_whose_last_checkpoint_is_damaged_says_how_to_make_it_again(joined):
    flags = [*SMALL, "--holdout", 0, "--checkpoint-every", "10steps", "--epochs", 1]
    joined.train(*flags)
    whole = joined.models()
    flip_bit(next(checkpoint_path(joined.run("follower"), 24).glob("shards-*")), 9)
    (joined.run("follower") / "model.safetensors").unlink()
    follower = joined.start_training("follower", *flags)
    wait_for_log(follower, "the other party removes party.json")
    (joined.run("leader") / "party.json").unlink()
    finish({"leader": joined.start_training("leader", *flags), "follower": follower})
    assert joined.models() == whole


def test_a_party_that_has_lost_its_run_cannot_cost_the_other_its_own(joined):
    joined.train(*BRIEF)
    kept = checkpoint_steps(joined.run("leader"))
    shutil.rmtree(joined.run("follower"))
    for log in refusals(joined.start_both_training(*BRIEF, "--epochs", 5)):
        assert "no checkpoint in common" in log
    assert checkpoint_steps(joined.run("leader")) == kept


def test_a_party_that_comes_back_with_another_secret_is_turned_away(joined):
    with held_at(joined, 30, *BRIEF) as (started, release):
        kill(started["follower"])
        joined.new_secret("follower")
        started["follower"] = joined.start_training("follower", *BRIEF)
        release()
        for log in refusals(started):
            assert "restarted with other data, columns or secret" in log


@pytest.mark.parametrize("role", ROLES)
def test_scoring_outlasts_cuts_and_a_restart_of_either_party(joined, role):
    joined.join_clicks(20_000, "test", seed=2).train(*SMALL, "--epochs", 1)
    whole, out = joined.score("predict"), joined.directory / "scores.csv"
    flags = {"leader": ["--out", out], "follower": ["--json"]}
    holding = [True]
    with joined.proxied(cuts=[90_000, 7000, 200_000]) as proxy:
        proxy.holds = lambda: holding and proxy.carried > 500_000
        started = {name: joined.start_scoring(name, "predict", *flags[name]) for name in ROLES}
        wait_until(proxy.holds, "half of the rows")
        kill(started[role])
        started[role] = joined.start_scoring(role, "predict", *flags[role])
        holding.clear()
        started["leader"].finish()
        assert json.loads(started["follower"].finish())["rows"] == 20_000
    assert out.read_text() == whole
