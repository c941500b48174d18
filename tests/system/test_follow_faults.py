"""Whatever befalls a run of `train --follow`, each file is learned once, and the bytes are those of
an undisturbed run."""

import errno
import json
import os
import shutil
import signal

import pytest
from following import (
    SMALL,
    STOPPED,
    cursor,
    follow_words,
    land,
    numbered,
    set_aside,
    steps_of,
    stop,
    undisturbed,
    wait_for_files,
)
from harness import ZOO, checkpoint_steps, click_rows, model_bytes, predict, run, write_csv
from power import Disk, follow, restore, stepping, without_drafts
from runs import checkpoint_path, flip_bit, key_of, tensors
from shop import ITEMS, USERS, shop_rows

from cluster import cluster_fixture, pids  # noqa: F401

FILES = numbered(3)
EVERY_STEP = ["--checkpoint-every", "1steps"]


def shop_day(count, number):
    header, *rows = shop_rows(count, number, first_day=number)
    return [["label", *header[1:]], *rows]


def shop_flags(place):
    """Every kind of head and column, histories and side tables."""
    users, items = write_csv(place / "users.csv", USERS), write_csv(place / "items.csv", ITEMS)
    flags = ["--user", "user", "--item", "item", "--time", "when", "--vector", "look"]
    return [*flags, "--users", users, "--items", items, "--weight", "n", "--expire-after", 2]


def land_all(inbox, files):
    for name, rows in files.items():
        land(inbox, name, rows)


def killed_at_save(shim, words, out, step):
    """Runs until the checkpoint of `step` is committed."""
    log, probe = out.with_name("calls"), out.with_name("probe")
    settings = {"LD_PRELOAD": str(shim), "FAULT_CALL": "rename", "FAULT_LOG": str(log)}
    shutil.rmtree(probe, ignore_errors=True)
    log.unlink(missing_ok=True)
    shutil.copytree(out, probe) if out.exists() else None
    settings["FAULT_DIRECTORY"] = str(probe / "checkpoints")
    run(*words, "--out", probe, "--max-steps", step, env=os.environ | settings)
    number = str(1 + [line[-12:] for line in log.read_text().splitlines()].index(f"{step:012}"))
    settings |= {"FAULT_DIRECTORY": str(out / "checkpoints"), "FAULT_SIGNAL": "9"}
    settings |= {"FAULT_FIRST": number, "FAULT_LAST": number}
    run(*words, env=os.environ | settings, code=-signal.SIGKILL)
    assert checkpoint_steps(out)[-1] == step


@pytest.mark.parametrize(
    "model",
    [
        name if name in ("lr", "mmoe") else pytest.param(name, marks=pytest.mark.slow)
        for name in ZOO
    ],
)
def test_every_model_survives_a_killed_cluster(cluster, tmp_path, model):
    files, inbox = numbered(4, 200, shop_day), tmp_path / "in"
    heads = ["--label", "buy", "--target", "spend"] if model == "mmoe" else ["--optimizer", "ftrl"]
    flags = [*SMALL, "--model", model, *shop_flags(tmp_path), *heads]
    expected = undisturbed(tmp_path, files, *flags)
    words = follow_words(inbox, cluster.out, *flags, "--servers", 2, "--workers", 2)
    inbox.mkdir()
    cluster.coordinator = cluster.start(*words)
    for count, (name, rows) in enumerate(files.items(), 1):
        land(inbox, name, rows)
        wait_for_files(cluster.coordinator, cluster.out, count)
        (inbox / name).unlink()
        victim = pids(
            cluster.wait_for_members(2, 2), ["server", "coordinator", "worker"][count % 3]
        )
        if count < len(files):
            os.kill(victim[0], signal.SIGKILL)
        if count == 1:
            cluster.coordinator.wait()
            (tmp_path / "users.csv").unlink()
            cluster.coordinator = cluster.start(*words)
    assert "going back to step 12" in cluster.coordinator.log()
    cluster.stop()
    assert model_bytes(cluster.out) == expected


def test_histories_go_on_from_file_to_file_and_idle_users_expire(tmp_path):
    header = ["label", "user", "item", "when"]
    days = [[("a", "x"), ("b", "x")], [("a", "y")], [("a", "z"), ("c", "x")]]
    files = {
        f"{day}.csv": [
            header,
            *([1, user, item, 1_700_000_000 + day] for user, item in events),
            [0, "d", "x", 1_700_000_000 + day],
        ]
        for day, events in enumerate(days)
    }
    undisturbed(
        tmp_path, files, "--user", "user", "--item", "item", "--time", "when", "--expire-after", 2
    )
    found = tensors(tmp_path / "calm")
    starts, items = found["events.starts"].tolist(), found["events.rows"][:, 1].tolist()
    kept = {
        key: items[starts[at] : starts[at + 1]]
        for at, key in enumerate(found["events.keys"].tolist())
    }
    wanted = {"a": "xyz", "c": "x"}
    assert kept == {
        key_of("user", user): [key_of("item", item) for item in had] for user, had in wanted.items()
    }


@pytest.mark.parametrize("step", [2, 6])
def test_a_file_that_was_taken_stays_taken(shim, tmp_path, step):
    """An earlier name arrives while the run is down, within its first file or its second."""
    inbox, out = tmp_path / "in", tmp_path.resolve() / "run"
    land_all(inbox, FILES)
    words = follow_words(inbox, out, *SMALL, *EVERY_STEP, "--max-steps", 12)
    killed_at_save(shim, words, out, step)
    early = "000.csv" if step == 2 else "001.x.csv"
    land(inbox, early, click_rows(70))
    assert json.loads(run(*words, "--json").stdout)["resumed_from_step"] == step
    assert list(set_aside(out)) == [early]
    assert model_bytes(out) == undisturbed(tmp_path, FILES, *SMALL)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_no_part_of_a_file_that_is_lost_halfway_stays_in_the_model(shim, tmp_path, fate):
    inbox, out, files = tmp_path / "in", tmp_path.resolve() / "run", dict(FILES)
    land_all(inbox, files)
    words = follow_words(inbox, out, *SMALL, *EVERY_STEP, "--keep-checkpoints", 1)
    killed_at_save(shim, words, out, 7)
    (inbox / "002.csv").unlink()
    del files["002.csv"]
    if fate == "replaced":
        files["002.csv"] = click_rows(120, 7)
        land_all(inbox, files)
    said = run(*words, "--max-steps", steps_of(files)).stderr
    assert "going back to step 4" in said
    assert ("setting 002.csv aside: it was deleted" in said) == (fate == "deleted")
    assert model_bytes(out) == undisturbed(tmp_path, files, *SMALL)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_run_begins_again_if_its_first_file_is_lost_halfway(shim, tmp_path, fate):
    inbox, out, files = tmp_path / "in", tmp_path.resolve() / "run", dict(FILES)
    land_all(inbox, files)
    words = follow_words(inbox, out, *SMALL, *EVERY_STEP)
    killed_at_save(shim, words, out, 3)
    assert "--dim" in run(*words, "--dim", 2, code=2).stderr  # The same file is no cause for that.
    (inbox / "001.csv").unlink()
    del files["001.csv"]
    if fate == "replaced":
        files["001.csv"] = click_rows(120, 7)
        land_all(inbox, files)
    assert "beginning again" in run(*words, "--max-steps", steps_of(files)).stderr
    assert model_bytes(out) == undisturbed(tmp_path, files, *SMALL)


@pytest.mark.parametrize("damaged", ["checkpoint", "cursor"])
def test_damage_to_the_newest_state_is_made_good(tmp_path, damaged):
    inbox, out, files = tmp_path / "in", tmp_path / "run", numbered(4)
    land_all(inbox, files)
    run(*follow_words(inbox, out, *SMALL, "--max-steps", 12))
    victim = (
        out / "follow.json" if damaged == "cursor" else checkpoint_path(out, 12) / "manifest.json"
    )
    flip_bit(victim, 200)
    said = run(*follow_words(inbox, out, *SMALL, "--max-steps", 16)).stderr
    assert said.count("warning") == 1
    assert model_bytes(out) == undisturbed(tmp_path, files, *SMALL)


def test_a_stop_within_a_file_saves_and_leaves_the_last_files_model(shim, start, tmp_path):
    inbox, out, log = tmp_path / "in", tmp_path.resolve() / "run", tmp_path / "calls"
    files = {"1.csv": click_rows(100), "2.csv": click_rows(400, 2)}
    land_all(inbox, files)
    words = follow_words(inbox, out, *SMALL)
    run(*words, "--max-steps", 1)
    first = model_bytes(out)
    process = start(*words, *EVERY_STEP, env=stepping(shim, out / "checkpoints", log))
    with Disk(out) as disk:
        for _, path in follow(process, disk, log):
            if path == checkpoint_path(out, 4):
                process.terminate()
    process.finish(STOPPED)
    assert 4 <= checkpoint_steps(out)[-1] < 10
    assert (model_bytes(out), cursor(out)["consumed"]) == (first, "1.csv")
    process = start(*words)
    wait_for_files(process, out, 2)
    stop(process)
    assert model_bytes(out) == undisturbed(tmp_path, files, *SMALL)


def tiny(count, number):
    rows = [
        [at % 2, "ab"[at % 2], f"i{number}", 1_700_000_000 + 9 * number + at] for at in range(count)
    ]
    return [["label", "user", "item", "when"], *rows]


HISTORY = ["--user", "user", "--item", "item", "--time", "when", "--model", "lr"]


@pytest.mark.parametrize(
    ("flags", "count"),
    [(["--model", "lr"], 2), pytest.param(HISTORY, 3, marks=pytest.mark.slow)],
    ids=["lr", "history"],
)
def test_a_power_cut_after_any_call_loses_no_decision(shim, start, tmp_path, flags, count):
    """Before each rerun, the files that the cursor on the disk calls consumed are deleted, and a
    file arrives whose name is just before that of the last one that had been taken."""
    root, log, inbox = tmp_path.resolve() / "disk", tmp_path / "calls", tmp_path / "in"
    root.mkdir()
    out, files = root / "run", numbered(count, 4, tiny)
    arrived = {**files, "001.bad.csv": b"label\n"}
    land_all(inbox, arrived)
    saving = ["--keep-checkpoints", 1, "--metrics-every", "1h", "--timeout", "100ms"]
    words = follow_words(inbox, out, *flags, "--threads", 1, "--max-steps", count, *saving)
    process, wrecks = start(*words, env=stepping(shim, root, log)), {}
    promised, renamed = {}, None
    with Disk(root) as disk:
        for name, path in follow(process, disk, log):
            if (name, path) == ("fsync", out) and renamed == out / "follow.json":
                promised = cursor(out)
            elif name == "rename" and path.parent.name == "checkpoints":
                assert promised["taken"] == f"{int(path.name[5:]):03}.csv"
            renamed = path if name == "rename" else renamed
            for wreck in disk.wrecks():
                wrecks[without_drafts(wreck)] = wreck, promised, (name, path)
    process.finish()
    whole = model_bytes(out)
    assert (promised["consumed"], len(wrecks) > 12) == (max(files), True)
    for wreck, durable, call in wrecks.values():
        restore(wreck, root)
        shutil.rmtree(inbox)
        consumed = cursor(out).get("consumed") or ""
        land_all(inbox, {name: rows for name, rows in arrived.items() if name > consumed})
        if durable.get("taken"):
            land(inbox, durable["taken"].replace(".csv", ".a.csv"), tiny(4, 9))
        if (out / "model.safetensors").exists():
            assert len(predict(out, write_csv(tmp_path / "new.csv", tiny(2, 1)))) == 2, call
        assert "damaged" not in run(*words).stderr, call
        assert model_bytes(out) == whole, call
        assert cursor(out)["consumed"] == max(files), call


@pytest.mark.parametrize("fault", [("SIGNAL", 9), ("ERRNO", errno.ENOSPC)], ids=["kill", "full"])
def test_a_kill_or_a_full_disk_at_any_call_on_the_cursor_changes_nothing(shim, tmp_path, fault):
    out, log, files = tmp_path.resolve() / "run", tmp_path / "calls", numbered(2, 4, tiny)
    flags = ["--model", "lr", "--threads", 1, "--max-steps", 2, "--metrics-every", "1h"]
    words = follow_words(tmp_path / "in", out, *flags)

    def attempt(number):
        shutil.rmtree(out, ignore_errors=True)
        land_all(tmp_path / "in", files)
        faults = {"DIRECTORY": out, "LOG": log, "FIRST": number, "LAST": number, fault[0]: fault[1]}
        settings = {f"FAULT_{name}": str(value) for name, value in faults.items()}
        return run(*words, env=os.environ | settings | {"LD_PRELOAD": str(shim)}, code=None)

    attempt(0)
    whole, calls = model_bytes(out), log.read_text().splitlines()
    chosen = [number for number, call in enumerate(calls, 1) if "follow.json" in call]
    assert len(chosen) >= 12
    for number in chosen:
        assert attempt(number).returncode in (1, -signal.SIGKILL), calls[number - 1]
        for name in list(files)[: cursor(out)["files"]]:
            (tmp_path / "in" / name).unlink()
        run(*words)
        assert (model_bytes(out), cursor(out)["files"]) == (whole, 2), calls[number - 1]
