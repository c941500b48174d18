"""Trees between two parties: what they learn, what crosses the link, and faults."""

import random
import signal
import struct

import harness
import numpy as np
import pytest
from halves import Halves, refusals
from harness import run, wait_until
from parties import ROLES, finish, other
from runs import metadata, newest_step, tensors

TREES = ["--model", "trees", "--depth", 3, "--learning-rate", 0.5]
# --max-steps also bounds the label holder's own model, which would save as often.
BRIEF = [*TREES, "--max-steps", 6, "--eval-every", 2, "--checkpoint-every", "1steps"]
ENCRYPTED_ROWS = 7  # A kind of message, from src/party/exchange.h.


def tables(count, seed=1):
    """The label depends on one number of each party, and on the partner's category."""
    draw = random.Random(seed)
    leader, follower = [["id", "label", "own"]], [["id", "debt", "noise", "town"]]
    for row in range(count):
        own, debt, town = draw.random(), draw.random(), draw.randrange(6)
        label = int(own + 2 * debt + (town % 2) + draw.gauss(0, 0.2) > 2)
        leader.append([f"r{seed}-{row}", label, f"{own:.4f}"])
        follower.append([f"r{seed}-{row}", f"{debt:.4f}", draw.randrange(3), f"t{town}"])
    return [leader, follower]


@pytest.fixture
def joined(halves):
    halves.join_as("joined", tables(250))
    return halves


def messages(proxy, kind):
    """The bodies of the label holder's messages of one kind, in a capture without TLS."""
    ends = {end for end, _ in proxy.captured}
    sent = max((b"".join(data for end, data in proxy.captured if end == e) for e in ends), key=len)
    return list(bodies(sent, kind))


def bodies(sent, kind):
    at = 0
    while (at := sent.find(struct.pack("<HH", kind, 0), at + 1)) >= 0:
        words, step = struct.unpack_from("<IQ", sent.ljust(at + 16, b"\xff"), at + 4)
        if step < 100 and 0 < words < 1 << 20:
            yield sent[at + 16 : at + 16 + 4 * words]


def test_the_partner_lifts_the_model_and_each_half_keeps_only_its_own(halves: Halves):
    halves.join_as("joined", tables(600))
    halves.join_as("valid", tables(300, seed=2))
    own = {role: ["--valid", halves.run(role, "valid")] for role in ROLES}
    own["follower"] += [*TREES, "--trees", 6]  # The label holder takes these from it.
    leader, follower = halves.train(**own)
    assert leader["valid_auc"] > 0.95 > 0.75 > leader["valid_auc_alone"]
    assert leader["lift"] == pytest.approx(leader["valid_auc"] - leader["valid_auc_alone"])
    assert leader["valid_ks"] > leader["valid_ks_alone"]
    debt, noise, town = leader["partner_information_values"]
    assert debt > town > leader["information_values"]["own"] > noise
    assert follower["valid_auc"] is None
    assert not {"lift", "valid_ks", "partner_information_values"} & follower.keys()

    scored = halves.evaluate(data="valid")
    assert scored["logloss"] == pytest.approx(leader["valid_logloss"], abs=1e-9)
    assert scored["auc_alone"] == pytest.approx(leader["valid_auc_alone"], abs=0.04)

    ours, theirs = (tensors(halves.run(role)) for role in ROLES)
    assert [field["name"] for field in metadata(halves.run("leader"), "schema")["fields"]] == [
        "own"
    ]
    asking = ours["trees.nodes"][:, 0] >= len(ours["trees.features"])
    assert asking.sum() == len(theirs["trees.sizes"]) > 6
    assert (ours["trees.nodes"][asking, 2:] == [2, 0, 0, 0, 0, 0, 0, 0]).all()
    assert set(theirs["trees.values"]) == {0, 1}
    for asks in np.split(asking, np.cumsum(ours["trees.sizes"])):
        assert not asks[3:].any()  # Only the top two levels.


def test_ciphertexts_are_all_new_and_leave_no_trace_in_the_model(joined, monkeypatch):
    monkeypatch.setattr(harness, "MUSTER", harness.MUSTER.with_name("muster_without_tls"))
    flags = [*TREES, "--trees", 2, "--holdout", 0, "--fresh"]
    points, models = [], []
    for threads in (1, 3):
        with joined.proxied() as proxy:
            started = joined.start_both_training(*flags, "--threads", threads)
            finish(started)
        assert "exposed" not in started["leader"].log()
        models.append(joined.models())
        for body in messages(proxy, ENCRYPTED_ROWS):
            points += [body[at : at + 65] for at in range(0, 250 * 195, 65)]
    assert len(set(points)) == len(points) == 2 * 2 * 250 * 3
    assert models[0] == models[1]


def test_the_partner_is_never_shown_how_the_label_holder_splits_the_rows(halves, monkeypatch):
    """The label holder's column wins the root and all but gives the label. So that set of rows, or
    the rest, must not cross, and the partner's columns wait for a later tree's root."""
    monkeypatch.setattr(harness, "MUSTER", harness.MUSTER.with_name("muster_without_tls"))
    leader, follower = tables(256)
    for ours, theirs in zip(leader[1:], follower[1:], strict=True):
        ours[2] = int(float(ours[2]) > 0.5)
        ours[1] = int(ours[2] or float(theirs[1]) > 0.9)
    halves.join_as("joined", [leader, follower])
    with halves.proxied() as proxy:
        halves.train(*TREES, "--trees", 4, "--holdout", 0, leader=["--no-own-model"])
    sent = b"".join(data for _, data in proxy.captured)
    column = np.array([row[2] == "1" for row in halves.rows("leader")])
    for side in column, ~column:
        assert np.packbits(side, bitorder="little").tobytes() not in sent

    half = tensors(halves.run("leader"))
    asking = half["trees.nodes"][:, 0] >= len(half["trees.features"])
    _, first, *later = np.split(asking, np.cumsum(half["trees.sizes"])[:-1])
    assert not first.any()
    assert any(asks[0] for asks in later)


def test_a_somewhat_better_column_of_the_label_holders_does_not_shut_the_partner_out(halves):
    """Only with the partner's column at the root can one tree use both."""
    labels = {(0, 0): [0] * 50, (0, 1): [0] * 50, (1, 0): [0, 0, 0, 0, 1] * 10, (1, 1): [1] * 50}
    rows = [(label, *cells) for cells, some in labels.items() for label in some]
    leader = [["id", "label", "own"], *([f"r{at}", *row[:2]] for at, row in enumerate(rows))]
    follower = [["id", "debt"], *([f"r{at}", row[2]] for at, row in enumerate(rows))]
    halves.join_as("joined", [leader, follower])
    halves.train(*TREES, "--trees", 1, "--holdout", 0, leader=["--no-own-model"])
    assert len({round(p, 4) for p in halves.probabilities(data="joined")}) >= 3


def test_the_partner_cannot_deepen_its_own_view(joined):
    deeper = ["--partner-depth", 3]
    leader, _ = refusals(joined.start_both_training(*BRIEF, follower=deeper))
    assert "the other party asks for --partner-depth 3" in leader
    joined.train(*TREES, "--trees", 1, leader=deeper)


def test_cuts_and_kills_change_no_byte(joined):
    whole = joined.unbroken(*BRIEF)
    draw = random.Random(1)
    with joined.proxied(cuts=[draw.randrange(1, 60_000) for _ in range(6)]) as proxy:
        leader, _ = joined.train(*BRIEF)
    assert (proxy.cuts, joined.models()) == ([], whole)
    assert leader["reconnections"] > 0

    for victim in ROLES:
        joined.forget()
        holding = [True]

        def has_saved():
            return all(newest_step(joined.run(role)) >= 2 for role in ROLES)

        with joined.proxied(holds=lambda holding=holding: holding and has_saved()):
            started = joined.start_both_training(*BRIEF)
            wait_until(has_saved, "two trees")
            started[victim].kill()
            started[victim].finish(-signal.SIGKILL)
            started[victim] = joined.start_training(victim, *BRIEF)
            holding.clear()
            results = dict(zip(ROLES, finish(started), strict=True))
        assert joined.models() == whole
        assert 0 < results[victim]["resumed_from_step"] < 6
        assert results["leader"]["lift"] == leader["lift"]


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
def test_either_party_can_stop_both_and_they_go_on_to_the_same_halves(joined, role):
    flags = [*TREES, "--holdout", 0, "--checkpoint-every", "1steps"]
    started = joined.start_both_training(*flags, "--trees", 100_000)
    wait_until(lambda: newest_step(joined.run(role)) >= 1, "a tree")
    started[role].terminate()
    for process in started.values():
        process.wait()
    assert "the other party stopped the run" in started[other(role)].log()
    flags += ["--trees", newest_step(joined.run(role)) + 2]
    joined.train(*flags)
    assert joined.models() == joined.unbroken(*flags)
    assert "both parties give the new --trees" in run(*joined.train_words(role, *flags)).stderr


@pytest.mark.slow
def test_a_target_is_learned_from_the_partners_columns_alone(halves):
    leader, follower = tables(400)
    leader = [["id", "spent"], *([row[0], 10 * float(row[1])] for row in follower[1:])]
    halves.join_as("joined", [leader, follower])
    started = {
        role: halves.starter(
            *["train", halves.out(role), "--out", halves.run(role), *halves.link(role), "--json"],
            *own,
        )
        for role, own in {
            "leader": ["--target", "spent", *TREES, "--trees", 8],
            "follower": [],
        }.items()
    }
    trained = finish(started)[0]
    assert trained["valid_rmse"] < 1 < 1.5 < trained["lift"]
    assert halves.evaluate(data="joined")["rmse"] < 1


def test_encryption_cannot_be_traded_away_and_the_neural_warning_names_trees(joined):
    started = joined.start_both_training(leader=TREES, follower=["--model", "lr"])
    assert all("--model" in log for log in refusals(started))
    words = joined.train_words("leader", *TREES, "--label-epsilon", 1)
    assert "--model trees cannot take --label-epsilon" in run(*words, code=2).stderr
    started = joined.start_both_training("--model", "lr", "--epochs", 1)
    finish(started)
    assert "--model trees encrypts its gradients" in started["leader"].log()
