"""Keys, disagreements, bad input, reruns, and training on what a join wrote."""

import json
import re
import resource
import stat

import pytest
from harness import model_bytes, run, write_csv
from parties import PLAIN, ROLES, Pair, finish, other, overlapping
from tables import fields, fit, with_cell

FIRST_BLOCK = "block-000000.csv.zst"


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        made.write(*overlapping(300))
        yield made


def test_keygen_makes_a_new_private_key_and_overwrites_none(tmp_path):
    one, two = tmp_path / "one.key", tmp_path / "two.key"
    run("keygen", one)
    run("keygen", two)
    key = one.read_text()
    assert re.fullmatch("[0-9a-f]{64}\n", key)
    assert key != two.read_text()
    assert stat.S_IMODE(one.stat().st_mode) == 0o600
    assert "never overwritten" in run("keygen", one, code=2).stderr
    assert one.read_text() == key


def test_a_keygen_that_fails_leaves_no_file(tmp_path):
    def forbid_writing():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    run("keygen", "one.key", code=1, cwd=tmp_path, preexec_fn=forbid_writing)
    assert "never printed" in run("keygen", "-", code=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_key_may_be_saved_by_an_editor(pair, tmp_path):
    pasted = f"\r\n {pair.key.read_text().strip().upper()}\t\r\n"
    (tmp_path / "pasted.key").write_text(pasted, encoding="utf-16")
    flags = ("--key", tmp_path / "pasted.key")
    assert "is UTF-16" in run("worker", "--coordinator", "127.0.0.1:1", *flags, code=2).stderr
    (tmp_path / "pasted.key").write_text(pasted, encoding="utf-8-sig")
    pair.join(follower=flags)


def test_a_wrong_key_is_named_on_both_sides(pair, tmp_path):
    run("keygen", tmp_path / "other.key")
    for log in pair.refuse(follower=("--key", tmp_path / "other.key")):
        assert "it has another key" in log.splitlines()[-1]


EVENTS = ("--time", "at", "--within")


@pytest.mark.parametrize(
    ("leader", "follower", "words"),
    [
        ((), ("--role", "leader"), ["both parties have --role leader"] * 2),
        (("--role", "follower"), (), ["both parties have --role follower"] * 2),
        (PLAIN, (), ["--match is plain here and private", "--match is private here and plain"]),
        ((*EVENTS, "1m"), (*EVENTS, "1h"), ["60s here and 3600s", "3600s here and 60s"]),
        ((*EVENTS, "1m"), (), ["--within is 60s here and not given", "not given here and 60s"]),
        (("--negatives", 0.5), ("--negatives", 0.25), ["0.5 at the leader and 0.25 at the"] * 2),
    ],
)
def test_a_disagreement_is_named_on_both_sides(pair, leader, follower, words):
    pair.write(*[[["id", "at"], ["a", 1]]] * 2)
    for log, wanted in zip(pair.refuse(leader=leader, follower=follower), words, strict=True):
        assert wanted in log


@pytest.mark.parametrize("role", ROLES)
def test_bad_input_ends_the_other_party_without_showing_it_anything(pair, role):
    good = [["id", "at"], ["a", 1], ["b", 2]]
    pair.write(good, good)
    write_csv(pair.data(role), with_cell(good, 3, "at", "confidential"))
    logs = dict(zip(ROLES, pair.refuse(*EVENTS, "1m"), strict=True))
    assert "line 3" in logs[role]
    assert "confidential" in logs[role]
    assert logs[other(role)].splitlines()[-1] == (
        "muster: the other party gave up: its input or flags were refused, and its own log says why"
    )
    assert "confidential" not in logs[other(role)]


def test_times_that_all_look_like_a_spreadsheets_day_numbers_get_a_warning(pair):
    pair.write([["id", "at"], ["a", 47514.5]], [["id", "at"], ["a", 47515], ["b", 5]])
    started = pair.start_both(*EVENTS, "1d")
    finish(started)
    assert "day numbers" in started["leader"].log()
    assert "day numbers" not in started["follower"].log()


def test_a_row_without_an_id_is_refused_or_counted(pair):
    pair.write([["id", "n"], ["a", 1], ["", 2]], [["id", "n"], ["a", 1]])
    assert re.search("line 3.*the id is missing", pair.refuse()[0])
    report = pair.join("--skip-bad-rows")[0]
    assert (report["rows"], report["skipped_rows"]) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--connect", "127.0.0.1:1"), "one of --listen and --connect"),
        (("--time", "at"), "--time COL and --within go together"),
        ((*EVENTS, "1m", "--duplicates", "first"), "leave --duplicates out"),
        (("--negative-fill", "city=x"), "--negative-fill is for the follower"),
        (("--listen", "127.0.0.1"), "--listen takes HOST:PORT"),
    ],
)
def test_flags_that_do_not_fit_are_refused_and_leave_no_directory(pair, flags, words):
    assert words in run(*pair.words("leader", *flags), code=2).stderr
    assert not pair.out("leader").exists()


def test_a_directory_that_holds_other_files_is_refused(pair):
    said = run(*pair.words("leader", "--out", pair.directory), code=2).stderr
    assert "holds follower.csv, which is not part of a join" in said


@pytest.mark.parametrize("role", ROLES)
def test_a_party_whose_peer_never_comes_names_the_deadline(pair, role):
    said = run(*pair.words(role, "--start-timeout", "100ms"), code=1).stderr
    assert f"no link to the other party at 127.0.0.1:{pair.port}" in said
    assert "--start-timeout" in said


def test_a_finished_join_gives_its_report_again_without_the_other_party(pair):
    flags = (*PLAIN, "--negatives", 0.3)
    reports, blocks = pair.join(*flags), pair.blocks()
    for role, report in zip(ROLES, reports, strict=True):
        again = run(*pair.words(role, *flags))
        assert json.loads(again.stdout) == report
        assert "holds this join already" in again.stderr
    assert pair.blocks() == blocks


def test_other_data_or_flags_are_refused_until_fresh_replaces_the_join(pair):
    first, blocks = pair.join(*PLAIN)[0], pair.blocks()
    for flag, value in [("--negatives", 1), ("--stats-by", "city"), ("--seed", 2)]:
        assert f"its {flag} differs" in run(*pair.words("leader", flag, value), code=2).stderr
    pair.write(*overlapping(200))
    for log in pair.refuse(*PLAIN):
        assert "its data differs" in log
    pair.refuse("--fresh", leader=PLAIN)
    assert pair.blocks() == blocks
    assert pair.join(*PLAIN, "--fresh")[0]["join_id"] != first["join_id"]
    assert pair.check_intersection() > 0


def test_training_on_a_joined_directory_is_training_on_its_rows_without_the_id(pair, tmp_path):
    pair.join(*PLAIN)
    fit(tmp_path / "joined", pair.out("leader"))
    assert list(fields(tmp_path / "joined")) == ["city"]
    rows = write_csv(tmp_path / "rows.csv", [pair.tables["leader"][0], *pair.rows("leader")])
    fit(tmp_path / "plain", rows, "--ignore", "id")
    assert model_bytes(tmp_path / "joined") == model_bytes(tmp_path / "plain")


def flip_a_bit(out):
    content = bytearray((out / FIRST_BLOCK).read_bytes())
    content[len(content) // 2] ^= 1
    (out / FIRST_BLOCK).write_bytes(content)


def raise_the_version(out):
    manifest = json.loads((out / "_join.json").read_text())
    (out / "_join.json").write_text(json.dumps({**manifest, "version": 9}))


def undo_the_commit(out):
    (out / "_join.json").unlink()
    (out / "_work").mkdir()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (flip_a_bit, f"{FIRST_BLOCK} does not match its checksum"),
        (lambda out: (out / FIRST_BLOCK).unlink(), f"{FIRST_BLOCK} is missing"),
        (lambda out: (out / "_join.json").unlink(), "but not its manifest"),
        (lambda out: (out / "_join.json").write_text("{"), "_join.json is not whole"),
        (raise_the_version, "upgrade Muster"),
        (undo_the_commit, "has not finished"),
    ],
)
def test_training_refuses_a_damaged_or_unfinished_join_until_it_is_redone(pair, damage, words):
    pair.join(*PLAIN)
    damage(pair.out("leader"))
    out = pair.directory / "run"
    assert words in fit(out, pair.out("leader"), code=2).stderr
    pair.join(*PLAIN, "--fresh")
    fit(out, pair.out("leader"))
