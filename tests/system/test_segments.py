"""The encoded rows that a run keeps: reruns that use them, and workers that read them."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import click_rows, model_bytes, result, run, train, wait_until, write_csv
from power import Disk, follow, restore, stepping, without_drafts
from runs import ENDLESS, flip_bit, metadata, newest_step, snapshot, train_words
from shop import ITEMS, USERS, shop_rows
from test_faults import TO_THE_END, Scene

from cluster import cluster_fixture, freeze, pids, thaw, wait_for_log  # noqa: F401

KEEP = ["--cache", "on"]
SMALL = ["--dim", 2, "--hidden", 4, "--epochs", 1]
REUSED = "using the rows in"
SENDING = "sending rows to"


def rerun(data, out, *flags):
    return run(*train_words(data, out, *SMALL, *KEEP, *flags)).stderr


def overwrite(path, offset, content):
    """Changes some bytes, and neither the size nor the time of modification."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def data(tmp_path):
    return write_csv(tmp_path / "data.csv", click_rows(600))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    tables = {"log": shop_rows(700), "later": shop_rows(200, 2, 30), "users": USERS, "items": ITEMS}
    for name, rows in tables.items():
        write_csv(directory / f"{name}.csv", rows)
    return directory


SIDES = ["--user", "user", "--item", "item", "--users", "users.csv", "--items", "items.csv"]
KINDS = {
    "heads": ["--label", "click", "--label", "buy", "--target", "spend", "--weight", "n"],
    "histories": ["--label", "click", "--time", "when", "--vector", "look", *SIDES],
    "valid": ["--label", "share", "--valid", "later.csv", "--event-time", "when"],
    "two towers": ["--time", "when", *SIDES],
}


@pytest.mark.parametrize("kind", KINDS)
def test_kept_rows_give_the_same_model_and_the_same_messages(shop, tmp_path, kind):
    def go(out, *flags):
        words = ["train", "log.csv", "--out", tmp_path / out, "--dim", 4, "--epochs", 1]
        lines = run(*words, *KINDS[kind], *flags, cwd=shop).stderr.splitlines()
        return lines, model_bytes(tmp_path / out)

    _, plain = go("plain")
    first, written = go("run", *KEEP)
    again, reused = go("run", "--fresh")
    assert plain == written == reused
    assert not (tmp_path / "plain" / "segments").exists()
    told = next(at for at, line in enumerate(first) if "of encoded rows in" in line)
    assert REUSED in again[0]
    assert again[1 : told + 1] == first[:told]


@pytest.mark.slow
def test_the_events_of_a_long_log_stay_on_disk(tmp_path):
    rows = ([at % 8 > 0, f"u{at % 400}", f"i{at % 97}", 1.7e9 + at] for at in range(80_000))
    data = write_csv(tmp_path / "log.csv", [["label", "user", "item", "when"], *rows])
    flags = ["--user", "user", "--item", "item", "--time", "when", "--max-steps", 1, "--holdout", 0]
    rerun(data, tmp_path / "run", *flags)
    written = model_bytes(tmp_path / "run")
    arrays = json.loads((tmp_path / "run/segments/segments.json").read_text())["arrays"]
    assert next(entry for entry in arrays if entry["name"] == "events.rows")["stays_on_disk"]
    assert REUSED in rerun(data, tmp_path / "run", *flags, "--fresh")
    assert model_bytes(tmp_path / "run") == written


@pytest.mark.slow
def test_only_verify_input_sees_a_change_in_the_middle_of_a_file(tmp_path):
    header, *rows = click_rows(3000)
    padded = [[*header, "padding"], *([*row, "x" * 800] for row in rows)]
    data, out = write_csv(tmp_path / "data.csv", padded), tmp_path / "run"
    rerun(data, out)
    assert REUSED not in rerun(data, out, "--verify-input")
    content = data.read_bytes()
    for offset, is_seen in [(1000, True), (len(content) - 9000, True), (len(content) // 2, False)]:
        label = content.index(b"\n0,", offset) + 1
        overwrite(data, label, b"1")
        done = run(*train_words(data, out, *SMALL), code=2 if is_seen else 0)
        assert (REUSED in done.stderr) != is_seen
        refused = run(*train_words(data, out, *SMALL, *KEEP, "--verify-input"), code=2)
        assert "the input data has changed" in refused.stderr
        overwrite(data, label, b"0")
    assert REUSED in rerun(data, out), "a run that was refused leaves the kept rows"


def test_other_files_or_flags_are_read_again(tmp_path):
    folder, out = tmp_path / "days", tmp_path / "run"
    folder.mkdir()
    first = write_csv(folder / "1.csv", click_rows(300))
    rerun(folder, out)
    first.touch()
    assert "files have changed" in rerun(folder, out)
    assert REUSED in rerun(folder, out, "--fresh", "--seed", 2, "--dropout", 0.1, "--threads", 1)
    folder = folder.rename(tmp_path / "moved")
    assert REUSED in rerun(folder, out, "--fresh")
    folder = folder.rename(tmp_path / "day=1")
    assert "files have changed" in rerun(folder, out, "--fresh"), "the folder gives a column"
    write_csv(folder / "2.csv", click_rows(300, seed=2))
    assert "files have changed" in rerun(folder, out, "--fresh")
    assert metadata(out, "data")["train"]["rows"] == 600
    for flags in (["--ignore", "city"], ["--ignore", "user"], ["--numbers", "bins"], []):
        assert "encoded with other settings" in rerun(folder, out, "--fresh", *flags)


def test_damage_to_any_file_is_found_and_mended(data, tmp_path):
    out = tmp_path / "run"
    rerun(data, out, "--threads", 1)
    whole, names = model_bytes(out), sorted(path.name for path in (out / "segments").iterdir())
    assert names == ["0.array", "1.array", "segments.json", "train-0.rows", "train.dictionary"]
    harms = [
        lambda path: flip_bit(path, path.stat().st_size // 2),
        lambda path: os.truncate(path, path.stat().st_size - 1),
        lambda path: path.unlink(),
    ]
    for name in names:
        for harm in harms:
            harm(out / "segments" / name)
            log = rerun(data, out, "--fresh", "--threads", 1)
            assert f"segments/{name}" in log
            assert "reading the input again" in log
            assert model_bytes(out) == whole
    shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert REUSED in rerun(data, tmp_path / "copy")


def test_a_newer_format_is_replaced(data, tmp_path):
    rerun(data, tmp_path)
    manifest = tmp_path / "segments" / "segments.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    assert "has segments format 2" in rerun(data, tmp_path)
    assert REUSED in rerun(data, tmp_path)


def test_cache_off_removes_the_rows_but_never_a_users_files(data, tmp_path):
    kept = tmp_path / "run" / "segments"
    rerun(data, kept.parent)
    assert "removed the encoded rows" in rerun(data, kept.parent, "--cache", "off")
    assert not kept.exists()
    kept.mkdir()
    (kept / "gold.csv").write_text("id\n7\n")
    assert "was not made by Muster" in rerun(data, kept.parent, "--fresh")
    rerun(data, kept.parent, "--cache", "off")
    assert snapshot(kept) == {"gold.csv": b"id\n7\n"}


def test_a_pipe_is_kept_only_while_workers_read_it(data, tmp_path):
    train(data, tmp_path / "file", *SMALL)
    for name, flags, said in [("alone", [], "not kept"), ("spread", ["--workers", 1], "run ends")]:
        words = train_words("-", tmp_path / name, *SMALL, *KEEP, *flags)
        assert said in run(*words, input=data.read_bytes()).stderr
        assert not (tmp_path / name / "segments").exists()
        assert model_bytes(tmp_path / name) == model_bytes(tmp_path / "file")


def test_two_parties_each_keep_their_own_rows(halves):
    flags = ["--epochs", 1, "--dim", 2, *KEEP]
    halves.join_clicks(500).train(*flags, leader=["--label-epsilon", 2])
    flipped = halves.models()
    again = halves.start_both_training(*flags, "--fresh", leader=["--label-epsilon", 2])
    for process in again.values():
        process.finish()
        assert REUSED in process.log()
    assert halves.models() == flipped
    halves.train(*flags, "--fresh")
    assert halves.models() == halves.unbroken(*flags, "--cache", "off") != flipped


@pytest.fixture
def scene(shim, tmp_path):
    rows = [[int(i % 3 == 0), "abc"[i % 3]] for i in range(24)]
    data = write_csv(tmp_path / "data.csv", [["label", "kind"], *rows])
    made = Scene(shim, tmp_path, data, "--model", "lr", "--threads", 1, "--holdout", 0, *KEEP)
    numbers = [n for n, call in enumerate(made.calls, 1) if "segments" in str(call.path)]
    return made, range(numbers[0], numbers[-1] + 2)


def test_a_kill_after_any_call_leaves_the_rows_whole_or_absent(scene):
    scene, numbers = scene
    for number in numbers:
        run(*scene.words, env=scene.environment(number, signal=int(signal.SIGKILL)), code=-9)
        scene.check_rerun(scene.calls[:number])


@pytest.mark.slow
def test_a_run_goes_on_when_its_rows_cannot_be_kept(scene):
    scene, numbers = scene
    for number in numbers:
        done = run(*scene.words, env=scene.environment(number, errno=errno.ENOSPC))
        assert "not kept" in done.stderr or scene.calls[number - 1].name == "close"
        assert not list(scene.out.glob(".claim-*/**/*.rows")), "a draft keeps its space"
        scene.check_rerun(scene.calls)
    failing = scene.environment(numbers[0], TO_THE_END, errno=errno.EROFS)
    assert "Read-only" in run(*scene.words, env=failing, code=1).stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_power_cut_at_any_call_costs_only_a_reading(shim, start, data, tmp_path):
    root, log = tmp_path.resolve() / "disk", tmp_path / "calls"
    root.mkdir()
    flags = ["--model", "lr", "--threads", 1, "--holdout", 0, "--timeout", "100ms", *KEEP]
    words = train_words(data, root / "run", *flags, "--features", "city", "--metrics-every", "1h")
    process, wrecks = start(*words, env=stepping(shim, root, log)), {}
    with Disk(root) as disk:
        for _ in follow(process, disk, log):
            wrecks |= {without_drafts(wreck): wreck for wreck in disk.wrecks()}
    process.finish()
    whole, logs = model_bytes(root / "run"), ""
    for wreck in wrecks.values():
        restore(wreck, root)
        logs += run(*words).stderr
        assert model_bytes(root / "run") == whole
    assert "reading the input again" in logs


@pytest.mark.parametrize("shuffle", ["rows", "runs"])
def test_workers_read_their_own_rows_whatever_is_killed(cluster, shuffle):
    cluster.learning = [*cluster.learning, "--shuffle", shuffle, *KEEP]
    coordinator = cluster.train_endlessly("--servers", 1, "--workers", 2)
    status = cluster.wait_for_members(1, 2)
    opened = {os.path.realpath(entry) for entry in open_files(pids(status, "worker")[0])}
    assert str(cluster.out.resolve() / "segments" / "train-0.rows") in opened
    os.kill(pids(status, "worker")[0], signal.SIGKILL)
    cluster.wait_for_progress()
    os.kill(pids(status, "server")[0], signal.SIGKILL)
    wait_for_log(coordinator, "going back")
    cluster.stop_and_check_exact()
    assert SENDING not in coordinator.log()


def open_files(pid):
    return [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]


def maps_an_order(pid):
    return "/order-" in Path(f"/proc/{pid}/maps").read_text()


def counted_pairs(path):
    """Each ad has a row that counts its clicks, and one that counts the rest."""
    rows = ([at % 2, f"ad{at // 2}", 1 + at * 7 % 23] for at in range(900))
    return write_csv(path, [["label", "ad", "n"], *rows])


@pytest.mark.parametrize("kind", ["counts", "towers", "towers with times"])
def test_workers_work_out_rows_that_are_not_stored_as_they_are_learned(cluster, shop, kind):
    """One worker reads its own rows, and the coordinator makes those of another."""
    sides = [shop / word if word.endswith(".csv") else word for word in SIDES]
    words = {
        "counts": [counted_pairs(cluster.directory / "n.csv"), "--label", "label", "--weight", "n"],
        "towers": [shop / "log.csv", *sides[:4], "--model", "two-tower"],
        "towers with times": [shop / "log.csv", *sides, "--time", "when"],
    }[kind]
    words = ["train", *words, "--dim", 4, "--batch", 96, "--slice", 32, *ENDLESS, *KEEP]
    coordinator = cluster.coordinator = cluster.start(*words, "--out", cluster.out, "--workers", 1)
    assert maps_an_order(pids(cluster.wait_for_step(20), "worker")[0])
    assert ("of the events that each row counts" in coordinator.log()) == (kind == "counts")
    assert SENDING not in coordinator.log()
    cluster.worker_elsewhere()
    wait_for_log(coordinator, SENDING)
    cluster.wait_for_progress(20)
    assert len(list(cluster.out.glob(".claim-*/*/order-*"))) <= 2, "old orders are removed"
    cluster.stop()
    assert not list(cluster.out.glob(".claim-*/*/order-*"))
    words += ["--max-steps", newest_step(cluster.out) + 3]
    run(*words, "--out", cluster.out, "--workers", 2)
    run(*words, "--out", cluster.directory / "unbroken", "--threads", 1)
    assert model_bytes(cluster.out) == model_bytes(cluster.directory / "unbroken")


def test_rows_are_sent_if_their_order_cannot_be_written(cluster):
    cluster.learning = [*cluster.learning, *KEEP]
    coordinator = cluster.train(*ENDLESS, "--workers", 0, "--wait-for", 1)
    wait_for_log(coordinator, "of encoded rows in")
    claim = next(path for path in cluster.out.glob(".claim-*/*") if path.is_dir())
    for number in range(20):
        (claim / f"order-{number}").mkdir()
    worker = cluster.worker()
    cluster.wait_for_step(25)
    assert f"{SENDING} the workers" in coordinator.log()
    assert not maps_an_order(worker.pid)
    cluster.stop_and_check_exact()


def test_a_worker_that_cannot_see_the_rows_is_sent_them(cluster, tmp_path):
    cluster.learning = [*cluster.learning, *KEEP]
    coordinator = cluster.train_endlessly("--workers", 1)
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    for name in ("run.json", "run.key"):
        shutil.copy(cluster.out / name, elsewhere)
    cluster.start("worker", elsewhere, "--threads", 6)
    wait_for_log(coordinator, SENDING)
    cluster.wait_for_progress(30)
    cluster.wait_for_members(0, 2)
    cluster.stop_and_check_exact()
    assert "keeps failing" not in coordinator.log()


def test_rows_that_are_damaged_during_a_run_are_never_learned(cluster):
    cluster.learning = [*cluster.learning, *KEEP, "--threads", 1]
    coordinator = cluster.train_endlessly("--workers", 1)
    cluster.stop()
    coordinator = cluster.train("--epochs", 1_000_000, "--workers", 0, "--wait-for", 1)
    wait_for_log(coordinator, REUSED)
    segment = cluster.out / "segments" / "train-0.rows"
    freeze(coordinator.pid)
    overwrite(segment, 5000, b"damage")
    changed_ns = segment.stat().st_ctime_ns
    wait_until(lambda: time.time_ns() > changed_ns + 20_000_000, "the next tick of files' times")
    thaw(coordinator.pid)
    cluster.worker()
    coordinator.finish(1)
    assert "train-0.rows is damaged at byte" in coordinator.log().splitlines()[-1]
    assert segment.stat().st_ctime_ns > changed_ns, "so that a rerun checks even a disk's own fault"
    cluster.check_exact()
    assert "reading the input again" in cluster.coordinator.log()


@pytest.mark.parametrize("kind", ["heads", "histories", "valid"])
def test_a_shared_order_serves_validation_tuning_and_the_last_pass(shop, tmp_path, kind):
    words = ["train", "log.csv", *KINDS[kind], "--dim", 4, "--hidden", 4, "--epochs", 2]
    words += ["--tune", 2] if kind == "heads" else []
    alone = result(*words, "--out", tmp_path / "alone", cwd=shop)
    spread = result(*words, "--out", tmp_path / "spread", "--workers", 2, *KEEP, cwd=shop)
    assert model_bytes(tmp_path / "alone") == model_bytes(tmp_path / "spread")
    figures = [name for name in alone if name.startswith("valid") or name == "heads"]
    assert len(figures) > 1
    assert [alone[name] for name in figures] == [spread[name] for name in figures]


def test_async_workers_read_their_own_rows_too(clicks, tmp_path):
    flags = [*SMALL, *KEEP, "--workers", 2, "--mode", "async"]
    assert train(clicks, tmp_path, *flags)["valid_auc"] > 0.6


def test_a_large_batch_is_shuffled_in_runs_except_as_release_0_1_did(clicks, tmp_path):
    def model_of(*flags):
        train(clicks, tmp_path, "--fresh", "--model", "lr", "--epochs", 1, *flags)
        return metadata(tmp_path, "settings").get("shuffle"), model_bytes(tmp_path)

    by_default, of_rows = model_of("--batch", 8192), model_of("--batch", 8192, "--shuffle", "rows")
    assert (by_default[0], of_rows[0]) == ("runs", None)
    assert model_of("--batch", 8192, "--recipe", 1) == of_rows != by_default
    assert model_of("--batch", 8191)[0] is None
    words = train_words(clicks, tmp_path, "--model", "lr", "--batch", 8191)
    assert "--shuffle was rows and is now runs" in run(*words, "--shuffle", "runs", code=2).stderr


def test_threads_that_guess_their_chunks_read_the_same_rows(tmp_path):
    """Past a file's first megabyte, each thread guesses that its chunk follows a newline. Here most
    newlines are inside quotes, and some rows are too long for a guess."""
    header, *rows = click_rows(4000)
    notes = ["a" * 900, "line\n" * 150, "b" * 500]
    rows = [[*row, notes[at % 3] * (40 if at % 97 == 0 else 1)] for at, row in enumerate(rows)]
    files = [
        write_csv(tmp_path / f"{half}.csv", [[*header, "note"], *rows[2000 * half :][:2000]])
        for half in (0, 1)
    ]
    for threads in (1, 4):
        flags = ["--label", "label", "--model", "lr", "--max-steps", 1, "--threads", threads]
        run("train", *files, "--out", tmp_path / str(threads), *flags)
        assert metadata(tmp_path / str(threads), "data")["train"]["rows"] == 4000
    assert model_bytes(tmp_path / "1") == model_bytes(tmp_path / "4")
