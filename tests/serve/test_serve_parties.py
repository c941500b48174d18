"""Online scoring between two parties. The leader is the bank, which has the labels."""

import concurrent.futures
import contextlib
import csv
import hashlib
import http.client
import io
import json
import random
import re
import signal
import subprocess
import threading

import harness
import pytest
from halves import Halves
from harness import ROOT, Started, command, result, run, wait_until, write_csv
from parties import ROLES, other
from serving import Server, install, without

import muster

MODELS = {
    "trees": ["--model", "trees", "--trees", 3, "--depth", 3],
    "deepfm": ["--dim", 4, "--hidden", "8,4", "--max-steps", 6, "--batch", 32],
    "fm": ["--model", "fm", "--dim", 2, "--max-steps", 6, "--batch", 32],
}
PATIENT = ("--partner-timeout", "60s")
JOINED, ALL = 160, 200


def hashed(number):
    return hashlib.sha256(f"p{number}@bank.example".encode()).hexdigest()


def tables():
    """The bank has addresses, and the partner has the hashes of most. The id has two columns."""
    draw = random.Random(1)
    bank, shop = [["Mail", "year", "label", "own"]], [["mail_hash", "period", "debt", "town"]]
    for number in range(ALL):
        own, debt, town = draw.random(), draw.random(), draw.randrange(4)
        label = int(own + 2 * debt + town % 2 > 2)
        bank.append([f"P{number}@Bank.example", 2030, label, f"{own:.4f}"])
        shop.append([hashed(number).upper(), "2030.0", f"{debt:.4f}", f"t{town}"])
    return bank, shop[: 1 + JOINED]


class Served(Halves):
    def words(self, role, *flags):
        words = super().words(role, *flags)
        at = words.index("--id")
        ids = {
            "leader": "--id mail --id year --normalize mail=email --normalize mail=sha256",
            "follower": "--id mail_hash --id period --normalize mail_hash=lower",
        }
        return [*words[:at], *ids[role].split(), *words[at + 2 :]]

    def predicted(self, name):
        """The bank's rows as a client sends them, and what two-party `predict` gives for them."""
        flags = ["--keep", "mail,year,own,is_joined"]
        printed = self.score("predict", *flags, data="joined", name=name)
        rows = list(csv.DictReader(io.StringIO(printed)))
        scores = [float(row.pop("probability")) for row in rows]
        reasons = [None if row.pop("is_joined") == "1" else "unknown_id" for row in rows]
        return rows, {"probability": scores, "fallback": reasons}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two runs for each of MODELS, and what `predict` gives with them in `expected`."""
    directory, started = tmp_path_factory.mktemp("parties"), []

    def start(*words):
        started.append(Started(command(*words, "--threads", 1), directory / f"log{len(started)}"))
        return started[-1]

    with Served(directory, start) as pair, contextlib.ExitStack() as ending:
        ending.callback(lambda: [process.kill() or process.wait() for process in started])
        pair.join_as("joined", tables(), leader=["--keep-unjoined"])
        pair.expected = {}
        for name, flags in MODELS.items():
            pair.train(*flags, "--holdout", 0, name=name)
            pair.rows, pair.expected[name] = pair.predicted(name)
        yield pair


@pytest.fixture
def parties(trained, start, tmp_path):
    with Parties(trained, start, tmp_path) as made:
        yield made


class Parties(Halves):
    """Starts the servers, with a key and a port of their own."""

    def __init__(self, trained, start, directory):
        super().__init__(directory, start)
        self.trained, self.listener = trained, "follower"
        self.rows, self.expected = trained.rows, trained.expected

    def half(self, role, name):
        return self.trained.run(role, name) if isinstance(name, str) else name

    def bank(self, name="trees", *flags):
        half = self.half("leader", name)
        words = ["serve", half, "--http", "127.0.0.1:0", *self.link("leader"), *PATIENT, *flags]
        return Server(self.starter(*words))

    def partner(self, name="trees", *flags):
        half = self.half("follower", name)
        return self.starter("serve", half, *self.link("follower"), "--threads", 1, "--json", *flags)

    def both(self, name="trees", bank=(), partner=()):
        started = self.partner(name, *partner)
        server = self.bank(name, *bank)
        server.wait_for_log("linked to")
        return server, started

    def alone(self, name="trees"):
        """What the bank's own model gives, which is the model of training without a link."""
        out = self.directory / "alone"
        flags = ["--label", "label", *MODELS[name], "--holdout", 0, "--threads", 1]
        run("train", self.trained.out("leader"), "--out", out, *flags)
        return harness.predict(out, self.trained.out("leader"))


def scored(server, rows):
    return without(server.score(rows), "model")


def wait_for_log(process, text):
    wait_until(lambda: text in process.log(), f"the log to say {text}")


@pytest.mark.parametrize("name", MODELS)
def test_scores_are_those_of_predict_and_the_reply_says_who_was_scored_alone(parties, name):
    parties.listener = "leader" if name == "deepfm" else "follower"
    server, partner = parties.both(name)
    expected = parties.expected[name]
    assert expected["fallback"].count(None) == JOINED
    assert scored(server, parties.rows) == expected
    assert scored(server, parties.rows[:1]) == {key: all[:1] for key, all in expected.items()}
    metrics = server.metrics()
    assert metrics['muster_partner_rows_total{outcome="found"}'] == JOINED + 1
    assert metrics['muster_partner_rows_total{outcome="unknown_id"}'] == ALL - JOINED
    assert metrics["muster_partner_seconds_count"] == 2  # One round trip for each request.
    partner.terminate()
    ended = json.loads(partner.finish())
    assert (ended["rows"], ended["ids_asked"]) == (JOINED, ALL + 1)


def test_ids_are_spelled_normalized_and_composed_as_in_the_join(parties):
    server, _ = parties.both()
    row = parties.rows[0]
    spelled = {"MAIL": f" Ann <{row['mail'].upper()}>", "year": 2030.0, "own": row["own"]}
    rows = [spelled, row | {"year": 2031}, row | {"mail": None}, row | {"mail": "no address"}]
    reply = server.score(rows)
    assert reply["fallback"] == [None, "unknown_id", "no_id", "no_id"]
    assert reply["probability"][0] == parties.expected["trees"]["probability"][0]
    assert reply["probability"][1:] == [reply["probability"][1]] * 3 != reply["probability"][:3]
    for bad, cause in [(without(row, "year"), '"year": it is absent'), (row | {"own": "x"}, "own")]:
        assert cause in server.refusal("/v1/score", {"rows": [bad]})
    assert server.metrics()["muster_partner_seconds_count"] == 1  # A refused row's id stays here.


def served_beside_predict(parties, rows):
    """Serves the halves that `parties` itself has trained. Gives the reply and predict's scores."""
    printed = parties.score("predict", "--keep", "id", data="joined")
    expected = {name: float(score) for name, score in list(csv.reader(io.StringIO(printed)))[1:]}
    parties.partner(parties.run("follower"))
    server = parties.bank(parties.run("leader"))
    server.wait_for_log("linked to")
    return server.score(rows), [expected.get(row["id"]) for row in rows]


def test_an_id_is_missing_by_the_words_of_the_join_and_not_by_those_of_training(parties):
    names = ["NA", "0", *(f"p{number}" for number in range(40))]
    bank = [["id", "label", "own"], *([name, at % 2, at % 5] for at, name in enumerate(names))]
    shop = [["id", "debt"], *([name, at % 4] for at, name in enumerate(names[:30]))]
    # The partner's row for each negative has the id NA too.
    parties.join_as("joined", (bank, shop), "--missing", "none", leader=["--negatives", 1])
    parties.train(*MODELS["fm"], "--missing", 0)
    rows = [{"id": "NA", "own": 0}, {"id": "0", "own": 1}, {"id": "None", "own": 1}]
    reply, expected = served_beside_predict(parties, rows)
    assert reply["fallback"] == [None, None, "no_id"]
    assert reply["probability"][:2] == expected[:2]


def test_text_that_only_unjoined_rows_have_among_numbers_is_warned_of_and_scored(parties):
    bank = [[f"p{at}", at % 2, at * 1.5 if at < 60 else "unknown"] for at in range(80)]
    shop = [[f"p{at}", at % 4] for at in range(60)]
    given = ([["id", "label", "income"], *bank], [["id", "debt"], *shop])
    parties.join_as("joined", given, leader=["--keep-unjoined"])
    started = parties.start_both_training(*MODELS["fm"])
    for process in started.values():
        process.finish()
    assert 'own model, column "income" has the kind category' in started["leader"].log()
    assert parties.evaluate(data="joined")["rows"] == len(bank)
    rows = [{"id": name, "income": income} for name, _, income in bank]
    reply, expected = served_beside_predict(parties, rows)
    assert reply["probability"] == expected


def test_the_joins_id_may_be_the_key_of_a_side_table(parties):
    names = [f"p{at}" for at in range(120)]
    bank = [["id", "label"], *([name, at % 2] for at, name in enumerate(names))]
    parties.join_as("joined", (bank, [["id", "debt"], *([name, 1] for name in names)]))
    people = [["id", "town"], *([name, f"t{at % 2}"] for at, name in enumerate(names))]
    side = ["--user", "id", "--users", write_csv(parties.directory / "people.csv", people)]
    parties.train("--model", "trees", "--trees", 1, "--holdout", 0, follower=side)
    reply, expected = served_beside_predict(parties, [{"id": name} for name in names[:2]])
    assert reply["probability"] == expected
    assert expected[0] < 0.5 < expected[1]


def test_ranking_the_inference_protocol_and_openapi_say_it_too(parties):
    server, partner = parties.both("deepfm")
    row = parties.rows[0]
    candidates = [{"own": 0.1}, {"own": 0.9}, {"mail": "x@bank.example"}]
    expected = server.score([row | each for each in candidates])
    ranking = server.json("/v1/rank", {"context": row, "candidates": candidates})["ranking"]
    ranking.sort(key=lambda entry: entry["index"])
    assert [entry["score"] for entry in ranking] == expected["probability"]
    assert [entry["fallback"] for entry in ranking] == [None, None, "unknown_id"]

    path = "/v2/models/leader.deepfm"
    described = server.json(path)
    assert [each["name"] for each in described["inputs"]] == ["own", "mail", "year"]
    assert [each["name"] for each in described["outputs"]] == ["probability", "fallback"]
    inputs = [
        {"name": key, "datatype": "BYTES", "shape": [3], "data": cells}
        for key in row
        for cells in [[str((row | each)[key]) for each in candidates]]
    ]
    scores, reasons = server.json(f"{path}/infer", {"inputs": inputs})["outputs"]
    assert (scores["data"], reasons["data"]) == (expected["probability"], ["", "", "unknown_id"])
    only = {"inputs": inputs, "outputs": [{"name": "fallback"}]}
    assert server.json(f"{path}/infer", only)["outputs"] == [reasons]

    document = server.json("/openapi.json")
    assert document["components"]["schemas"]["Row"]["required"] == ["own", "mail", "year"]
    assert json.dumps(document["paths"]).count('"over_rate"') == 2
    partner.terminate()
    assert json.loads(partner.finish())["ids_asked"] == 4 * 2  # One person is asked for once.


def test_a_partner_that_is_down_or_late_costs_only_its_lift(parties):
    server = parties.bank("deepfm", "--partner-timeout", "20ms", "--timeout", "60s")
    alone = parties.alone("deepfm")
    assert scored(server, parties.rows) == {"probability": alone, "fallback": ["down"] * ALL}
    partner = parties.partner("deepfm", "--timeout", "60s")
    wait_until(lambda: scored(server, parties.rows) == parties.expected["deepfm"], "the partner")
    partner.send_signal(signal.SIGSTOP)
    late = {"probability": alone, "fallback": ["late"] * ALL}
    wait_until(lambda: scored(server, parties.rows) == late, "a late reply")
    server.score(parties.rows[:3])
    partner.send_signal(signal.SIGCONT)  # Its replies to those must not be taken for later ones.
    last = {key: all[3:6] for key, all in parties.expected["deepfm"].items()}
    wait_until(lambda: scored(server, parties.rows[3:6]) == last, "the partner again")
    assert server.process.log().count("linked to") == 1


def test_requests_wait_for_the_partner_side_by_side(parties):
    holding, count = [], 6
    with parties.proxied(holds=lambda: bool(holding)):
        patient = ("--timeout", "60s")
        server, _ = parties.both(bank=["--threads", 1, *patient], partner=patient)
        holding.append(True)
        with concurrent.futures.ThreadPoolExecutor(count) as threads:
            replies = [threads.submit(server.score, [row]) for row in parties.rows[:count]]
            wait_until(lambda: server.metrics()["muster_lookups_waiting"] == count, "all of them")
            holding.clear()
            scores = [reply.result()["probability"][0] for reply in replies]
    assert scores == parties.expected["trees"]["probability"][:count]


@pytest.mark.parametrize("listener", ROLES)
def test_either_party_may_be_killed_and_restarted(parties, listener):
    parties.listener = listener
    server, partner = parties.both()
    expected = parties.expected["trees"]
    partner.kill()
    assert set(server.score(parties.rows)["fallback"]) == {"down"}
    parties.partner()
    server.wait_for_log("linked to", times=2)
    assert scored(server, parties.rows) == expected
    server.process.kill()
    server.process.wait()
    server = parties.bank()
    server.wait_for_log("linked to")
    assert scored(server, parties.rows) == expected


@pytest.mark.parametrize("first", ROLES)
def test_new_models_fail_no_request_and_halves_are_never_mixed(parties, first):
    """The two models differ only in their seed, so their cuts could pass for each other's."""
    trained = parties.trained
    if "later" not in trained.expected:
        trained.train(*MODELS["fm"], "--holdout", 0, "--seed", 2, name="later")
        trained.expected["later"] = trained.predicted("later")[1]
    live = {role: install(trained.run(role, "fm"), parties.run(role, "live")) for role in ROLES}
    partner = parties.partner(live["follower"], "--rows", trained.out("follower"))
    server = parties.bank(live["leader"])
    server.wait_for_log("linked to")
    processes = {"leader": server.process, "follower": partner}
    replies, should_end = [], threading.Event()

    def wait_for_two_more():
        seen = len(replies)
        wait_until(lambda: len(replies) > seen + 1, "replies")

    def ask_on():
        while not should_end.wait(0.005):
            replies.append(scored(server, parties.rows[:4]))

    with concurrent.futures.ThreadPoolExecutor(1) as threads, contextlib.ExitStack() as ending:
        asking = threads.submit(ask_on)
        ending.callback(should_end.set)
        for role in (first, other(first)):
            wait_for_two_more()
            install(trained.run(role, "later"), live[role])
            wait_for_log(processes[role], "now serving")
            if role == "follower":
                server.wait_for_log("linked to", times=2)
        wait_for_two_more()
    asking.result()
    old, new = (
        {key: all[:4] for key, all in trained.expected[name].items()} for name in ("fm", "later")
    )
    assert replies[0] == old != new == replies[-1]
    between = {reason for each in replies if each not in (old, new) for reason in each["fallback"]}
    assert between == ({"other_model"} if first == "leader" else set())
    assert ("lacks its half" in server.process.log()) == (first == "leader")


def test_a_new_half_without_an_own_model_is_warned_of_and_inspect_names_the_pair(parties):
    trained = parties.trained
    report, _ = trained.train(*MODELS["fm"], name="bare", leader=["--no-own-model"])
    for role in ROLES:
        assert result("inspect", trained.run(role, "bare"))["model_id"] == report["model_id"]
    live = install(trained.run("leader", "fm"), parties.run("leader", "live"))
    server = parties.bank(live)
    assert "holds no model" not in server.process.log()
    install(trained.run("leader", "bare"), live)
    server.wait_for_log("now serving")
    assert "holds no model of this party's own" in server.process.log()


def test_the_partner_caps_the_rate_and_shows_what_it_was_asked(parties):
    server, partner = parties.both(partner=["--max-rate", 0.0001, "--http", "127.0.0.1:0"])
    assert server.score(parties.rows[:3])["fallback"] == [None, "over_rate", "over_rate"]
    assert server.score(parties.rows[:1])["fallback"] == ["over_rate"]
    wait_for_log(partner, "metrics at")
    server.port = int(re.search(r":(\d+)/metrics", partner.log())[1])
    metrics = server.metrics()
    assert metrics['muster_ids_asked_total{outcome="found"}'] == 1
    assert metrics['muster_ids_asked_total{outcome="over_rate"}'] == 3
    assert metrics["muster_table_rows"] == JOINED
    assert server.ask("/v1/score", {"rows": []}).status == 404


def test_the_partner_answers_only_for_the_rows_that_it_is_given(parties):
    header, *rows = tables()[1]
    stranger = [hashed(ALL - 1), 2030, 0.5, "t1"]
    given = [["Hash", "when", *header[2:]], rows[0], ["", 2030, 0, "t1"], stranger, rows[0]]
    flags = ["--rows", write_csv(parties.directory / "some.csv", given, delimiter=";")]
    flags += ["--id", "hash", "--id", "when"]
    refused = parties.partner("trees", *flags)
    refused.finish(2)
    assert "rows 1 and 4 of" in refused.log()
    server, partner = parties.both(partner=[*flags, "--duplicates", "first"])
    asked = [{"mail": f"p{i}@bank.example", "year": 2030, "own": 0.5} for i in (0, 1, ALL - 1)]
    assert server.score(asked)["fallback"] == [None, "unknown_id", None]
    assert "left out 1 row whose id" in partner.log()


def test_the_partner_is_warned_of_rows_that_differ_from_training(parties):
    header, *rows = tables()[1]
    in_cents = [[mail, period, 100 * float(debt), town] for mail, period, debt, town in rows]
    for name, given in {"same.csv": rows, "cents.csv": in_cents}.items():
        partner = parties.partner(
            "deepfm", "--rows", write_csv(parties.directory / name, [header, *given])
        )
        wait_for_log(partner, "serving model")
        assert ('column "debt" is far out of range' in partner.log()) == (given is in_cents)
        partner.terminate()
        partner.finish(0)


def test_only_hashes_of_ids_and_replies_of_one_size_cross(parties, monkeypatch):
    monkeypatch.setattr(harness, "MUSTER", harness.MUSTER.with_name("muster_without_tls"))
    quiet = ("--timeout", "10m")
    with parties.proxied() as proxy:
        server, _ = parties.both("deepfm", bank=quiet, partner=quiet)
        sizes = []
        for number in (0, ALL - 1):
            server.score([{"mail": f"p{number}@bank.example", "year": 2030, "own": 0.5}])
            digest = hashlib.blake2b(f"{hashed(number)},2030".encode(), digest_size=16).digest()

            def round_trip(digest=digest):
                lookup, reply = (data for _, data in proxy.captured[-2:])
                return digest in lookup and (len(lookup), len(reply))

            sizes.append(wait_until(round_trip, "the capture"))
            assert hashed(number).encode() not in b"".join(data for _, data in proxy.captured)
    assert sizes[0] == sizes[1] == (48, 80)


def test_a_wrong_peer_is_named_and_the_server_goes_on(parties):
    parties.listener = "leader"
    server = parties.bank()
    half, joined = parties.half("leader", "trees"), parties.trained.out("follower")
    twin = parties.starter("serve", half, "--http", "127.0.0.1:0", *parties.link("follower"))
    wait_for_log(twin, "both parties serve the label holder's half")
    twin.kill()
    scoring = ["predict", parties.half("follower", "trees"), joined, *parties.link("follower")]
    batch = parties.starter(*scoring)
    server.wait_for_log("another command than `muster serve`")
    batch.kill()
    stranger = parties.partner("trees", "--key", parties.secret("leader"))
    wait_for_log(stranger, "key")
    assert server.score(parties.rows[:1])["fallback"] == ["down"]


def test_halves_of_release_0_1_are_served_but_have_no_own_model(parties):
    stored = ROOT / "tests/compat/format-1"
    refused = parties.partner(stored / "host.run")
    refused.finish(2)
    assert "--rows DATA" in refused.log()

    parties.partner(stored / "host.run", "--rows", stored / "host.joined")
    server = parties.bank(stored / "guest.run", "--id", "customer")
    server.wait_for_log("linked to")
    assert "holds no model of this party's own" in server.process.log()
    block = next((stored / "guest.joined").glob("block-*"))
    text = subprocess.run(["zstd", "-dc", block], capture_output=True, check=True).stdout.decode()
    row = next(csv.DictReader(io.StringIO(text)))
    reply = server.score([row | {"customer": row["id"]}, row | {"customer": "nobody"}])
    assert reply["fallback"] == [None, "unknown_id"]
    assert 0 < reply["probability"][0] < 1
    assert reply["probability"][1] is None


@pytest.mark.slow
@pytest.mark.parametrize("heads", [["--target", "own"], ["--target", "own", "--label", "label"]])
def test_targets_and_a_label_holder_without_columns(parties, heads):
    trained, name = parties.trained, f"heads{len(heads)}"
    own = ["--ignore", "label"] if len(heads) == 2 else []
    started = [
        parties.starter(
            "train",
            trained.out(role),
            *flags,
            "--out",
            trained.run(role, name),
            *parties.link(role),
        )
        for role, flags in zip(ROLES, ([*heads, *own, *MODELS["deepfm"]], []), strict=True)
    ]
    for process in started:
        process.finish()
    blocks = {role: trained.out(role) / "block-000000.csv.zst" for role in ROLES}
    scoring = [
        parties.starter("predict", trained.run(role, name), blocks[role], *parties.link(role))
        for role in ROLES
    ]
    header, *lines = csv.reader(io.StringIO(scoring[0].finish()))
    scoring[1].finish()
    server, _ = parties.both(name)
    reply = server.score([without(row, "own") for row in parties.rows[:JOINED]])
    assert [reply[key] for key in header] == [
        list(map(float, each)) for each in zip(*lines, strict=True)
    ]


def test_python_serves_either_half(parties):
    link = {"key": parties.key, "threads": 1}
    address, linked = f"127.0.0.1:{parties.port}", threading.Event()

    def listen(kind, fields):
        if "linked to" in fields.get("text", ""):
            linked.set()

    half = parties.half("leader", "trees")
    with (
        muster.serve(parties.half("follower", "trees"), listen=address, **link) as partner,
        muster.serve(
            half, http="127.0.0.1:0", connect=address, partner_timeout=60, on_event=listen, **link
        ) as bank,
    ):
        assert linked.wait(harness.DEADLINE_S)
        asking = http.client.HTTPConnection(bank.url.removeprefix("http://"))
        asking.request("POST", "/v1/score", json.dumps({"rows": parties.rows}))
        assert without(json.load(asking.getresponse()), "model") == parties.expected["trees"]
        asking.close()
        assert (partner.url, partner.close()["ids_asked"]) == ("", ALL)


def test_a_partner_timeout_with_no_unit_is_seconds_and_is_questioned_if_that_is_long(parties):
    words = ["serve", parties.half("leader", "trees"), *parties.link("leader"), "--partner-timeout"]
    assert "write 250ms, or 250s" in run(*words, 250, code=2).stderr
    for given, is_questioned in [(50, True), (0.25, False), ("250s", False)]:
        server = parties.bank("trees", "--partner-timeout", given)
        assert ("has no unit" in server.process.log()) == is_questioned
        server.process.kill()
        server.process.wait()


def test_flags_of_the_other_role_are_refused(parties, plain):
    bank, partner = (parties.half(role, "trees") for role in ROLES)
    link = parties.link("leader")
    for words, message in [
        ([bank, *link, "--max-rate", 5], "--max-rate is for the partner"),
        ([bank, *link, "--missing", "x"], "--missing is for the partner"),
        ([partner, *link, "--partner-timeout", 1], "--partner-timeout is for the label holder"),
        ([partner, *link, "--id", "mail_hash"], "the join's id has 2 columns"),
        ([plain, "--id", "id"], "--id is for two parties, and needs --listen or --connect"),
        ([plain, *link], "is a whole model"),
        ([partner], "one party's half"),
    ]:
        assert message in run("serve", *words, code=2).stderr
