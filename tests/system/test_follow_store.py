"""A followed run's events and side tables change by deltas, on the disk and in the model."""

import json
import os
import random
import shutil
import signal
from collections import Counter, defaultdict

import pytest
from following import cursor, follow_words, land, stop, wait_for, wait_for_files
from harness import model_bytes, predict, run, write_csv
from runs import key_of, tensors
from safetensors.numpy import load_file
from wide_ids import IDS, described, event_rows, event_words, items_table

START = 1_700_000_000
HISTORY = ["--user", "user", "--item", "item", "--time", "when", "--threads", 1]


def events_of(model):
    found = tensors(model)
    starts, rows = found["events.starts"].tolist(), found["events.rows"].tolist()
    return {
        key: [tuple(row) for row in rows[starts[at] : starts[at + 1]]]
        for at, key in enumerate(found["events.keys"].tolist())
    }


def layers_of(out):
    return sorted(path.name for path in (out / "feature-store").iterdir())


@pytest.mark.parametrize(
    ("crowd", "lifetime", "layers"),
    [(0, 4, ["18"]), pytest.param(1100, 20, ["21"], marks=pytest.mark.slow)],
    ids=["small", "large"],
)
def test_events_are_those_of_one_log_through_merges_expiry_and_kills(
    start, tmp_path, crowd, lifetime, layers
):
    """Files overlap in time and repeat events. One user has more than are kept, and others leave
    and come back. The first file's crowd makes the store large enough for deltas in the model."""
    draw, inbox, out = random.Random(1), tmp_path / "in", tmp_path / "run"
    copy = tmp_path / "model.safetensors"
    flags = ["--model", "lr", "--expire-after", lifetime, "--batch", 4096]
    words = follow_words(inbox, out, *HISTORY, *flags)
    kept, last_files, returns, item_keys = {}, {}, 0, [key_of("item", f"i{at}") for at in range(4)]
    for number in range(1, 25):
        users = ["busy"] * 40 + [f"u{draw.randrange(30)}" for _ in range(8)]
        users += [f"crowd{at}" for at in range(crowd)] * 256 * (number == 1)
        events = [(user, START + number + draw.randrange(6), draw.randrange(4)) for user in users]
        rows = [[1, user, f"i{item}", when] for user, when, item in events]
        land(inbox, f"{number:02}.csv", [["label", "user", "item", "when"], *rows, [0, "", "", 0]])
        added = defaultdict(Counter)
        for user, when, item in events:
            added[user][when * 10**6, item_keys[item]] += 1
        for user in added:
            returns += user in last_files and user not in kept
            had = Counter(kept.get(user, []))
            has = had | added[user]
            kept[user] = sorted(has.elements())[-256:]
            last_files[user] = number if has != had else last_files[user]
        kept = {user: had for user, had in kept.items() if number - last_files[user] < lifetime}
        if number in (7, 19, 24):
            process = start(*words)
            wait_for_files(process, out, number)
            process.kill()
            process.wait()
            run("export", out, "--safetensors", copy)
            assert events_of(tmp_path) == {key_of("user", user): had for user, had in kept.items()}
        if number == 19 and crowd:
            assert ("2-18" in layers_of(out), described(out)[2]) == (True, 2)
    assert (len(kept["busy"]), returns > 10 or crowd > 0) == (256, True)
    assert [name for name in layers_of(out) if "-" not in name][-1:] == layers
    assert "17-17" not in layers_of(out)
    process = start(*words, "--out", tmp_path / "calm")
    wait_for_files(process, tmp_path / "calm", 24)
    stop(process)
    assert copy.read_bytes() == model_bytes(tmp_path / "calm")


# Under --expire-after 3, the fourth file removes the users who are only in the first.
USERS = [range(IDS), range(IDS - 10), [2, IDS], [3, IDS - 1]]


@pytest.mark.parametrize("layout", [[], pytest.param(["--workers", 1], marks=pytest.mark.slow)])
def test_a_model_takes_events_and_tables_as_deltas(start, tmp_path, layout):
    inbox, out, table = tmp_path / "in", tmp_path / "run", items_table(tmp_path, 4)
    words = event_words(inbox, out, table, "--expire-after", 3)
    inbox.mkdir()
    process = start(*words, *layout)
    for number, users in enumerate(USERS, 1):
        if number == 3:
            items_table(tmp_path, 8)
        land(inbox, f"{number}.csv", event_rows(users, number))
        wait_for_files(process, out, number)
    process.kill()
    assert "has changed; the table has 8 rows, 4 of them new" in process.log()
    assert described(out)[2] == 2
    delta = load_file(out / "model.safetensors")
    assert [len(delta[f"delta.events.{part}"]) for part in ("rows", "removed")] == [2, 9]
    assert "delta.items.keys" not in delta
    rows = write_csv(tmp_path / "rows.csv", event_rows([*range(8), *range(IDS - 12, IDS + 2)], 9))
    scores = predict(out, rows)
    run("export", out, "--safetensors", tmp_path / "copy")
    for number in (2, 4):
        items_table(tmp_path, 2 * number)
        run(*words, "--out", tmp_path / "calm", "--max-steps", number)
    assert scores == predict(tmp_path / "calm", rows)
    assert (tmp_path / "copy").read_bytes() == model_bytes(tmp_path / "calm")
    found = events_of(tmp_path / "calm")
    assert [len(found.get(key_of("user", f"u{IDS - back}"), [])) for back in (1, 2)] == [2, 0]
    assert len(tensors(tmp_path / "calm")["items.keys"]) == 8


def test_a_bad_or_missing_side_table_leaves_the_rows_that_are_kept(start, tmp_path):
    inbox, out, table = tmp_path / "in", tmp_path / "run", items_table(tmp_path, 4)
    land(inbox, "1.csv", event_rows(range(20), 1))
    flags = ["--item", "item", "--items", table, "--features", "colour", "--model", "lr"]
    process = start(*follow_words(inbox, out, *flags))
    changes = [
        lambda: land(tmp_path, table.name, [["item", "size"], ["i9", 1]]),
        lambda: None,
        table.unlink,
        lambda: land(tmp_path, table.name, [["item", "colour"], ["i9", "c1"]]),
    ]
    for number, change in enumerate(changes, 2):
        wait_for_files(process, out, number - 1)
        assert len(tensors(out)["items.keys"]) == 4
        change()
        land(inbox, f"{number}.csv", event_rows(range(20), number))
    wait_for(process, lambda: cursor(out)["files"] == 5, "the last file")
    stop(process)
    assert len(tensors(out)["items.keys"]) == 5
    assert process.log().count("keeping the earlier rows of --items") == 1


@pytest.mark.slow
def test_a_kill_at_any_write_of_the_store_keeps_each_files_events_and_tables(shim, tmp_path):
    """File 18 brings a new table and a merge. Once it is taken, the table changes yet again."""
    inbox, out, log = tmp_path / "in", tmp_path.resolve() / "run", tmp_path / "calls"
    table = items_table(tmp_path, 4)
    quiet = ["--keep-checkpoints", 1, "--metrics-every", "1h", "--timeout", "100ms"]
    flags = [*HISTORY, "--items", table, "--model", "fm", "--expire-after", 3, *quiet]
    words = follow_words(inbox, out, *flags)
    for number in range(1, 19):
        land(inbox, f"{number:02}.csv", event_rows(range(number, number + 6), number))
    run(*words, "--max-steps", 17, "--out", tmp_path / "before")

    def attempt(number, code):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "before", out)
        items_table(tmp_path, 8)
        faults = {"DIRECTORY": out, "LOG": log, "FIRST": number, "LAST": number, "SIGNAL": 9}
        settings = {f"FAULT_{name}": str(value) for name, value in faults.items()}
        environment = os.environ | settings | {"LD_PRELOAD": str(shim)}
        run(*words, "--max-steps", 18, env=environment, code=code)

    attempt(0, 0)
    whole, calls = model_bytes(out), log.read_text().splitlines()
    assert "18" in layers_of(out)
    chosen = [
        number
        for number, call in enumerate(calls, 1)
        if call.startswith(("rename", "mkdir")) or "store.json" in call or "/0.array" in call
    ]
    taken = set()
    for number in chosen:
        attempt(number, -signal.SIGKILL)
        taken.add(cursor(out)["taken"])
        if cursor(out)["taken"] == "18.csv":
            items_table(tmp_path, 12)
        run(*words, "--max-steps", 18)
        assert model_bytes(out) == whole, calls[number - 1]
    assert taken == {"17.csv", "18.csv"}


def test_a_rerun_refuses_a_new_table_and_a_store_that_lacks_a_layer(tmp_path):
    for number in (1, 2, 3):
        land(tmp_path / "in", f"{number}.csv", event_rows(range(6), number))
    words = follow_words(tmp_path / "in", tmp_path / "run", *HISTORY, "--max-steps", 3, "--json")
    assert json.loads(run(*words).stdout)["files"] == 3
    refusal = run(*words, "--items", items_table(tmp_path, 4), code=2).stderr
    assert "began without --items" in refusal
    shutil.rmtree(tmp_path / "run" / "feature-store" / "2-2")
    assert "it lacks what file number 2 added" in run(*words, code=None).stderr
