"""`train --follow`: which files it takes, what it learns from them, and what it refuses."""

import errno
import io
import json
import os
import shutil

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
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
    wait_for,
    wait_for_files,
)
from harness import (
    Started,
    click_rows,
    command,
    model_bytes,
    predict,
    result,
    run,
    train,
    write_csv,
)
from runs import auc, by_key, key_of, labels_of, logloss, metadata, metrics, snapshot, tensors

FILES = numbered(4)
NAMES = list(FILES)
NO_LABEL = [row[1:] for row in click_rows(20)]


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return undisturbed(tmp_path_factory.mktemp("calm"), FILES, *SMALL)


class Scene:
    def __init__(self, place, start):
        self.inbox, self.out, self.starter = place / "in", place / "run", start
        self.inbox.mkdir()
        self.process = None

    def start(self, *flags, **keywords):
        self.process = self.starter(*follow_words(self.inbox, self.out, *flags), **keywords)

    def land(self, files):
        for name, content in files.items():
            land(self.inbox, name, content)

    def learn(self, files):
        """Lands good files, and waits until they are consumed."""
        count = cursor(self.out)["files"] + len(files)
        self.land(files)
        wait_for_files(self.process, self.out, count)

    def wait_for_log(self, text):
        wait_for(self.process, lambda: text in self.process.log(), text)

    def run(self, steps, *flags, **keywords):
        words = follow_words(self.inbox, self.out, *flags, "--max-steps", steps, "--json")
        return run(*words, **keywords)


@pytest.fixture
def scene(tmp_path, start):
    return Scene(tmp_path, start)


def only(*numbers):
    return {NAMES[number]: FILES[NAMES[number]] for number in numbers}


def test_files_are_learned_as_they_arrive_and_may_then_be_deleted(scene, calm):
    scene.start(*SMALL, "--threads", 3)
    scene.wait_for_log("waiting for files")
    for number, name in enumerate(NAMES):
        scene.learn(only(number))
        assert cursor(scene.out)["consumed"] == name
        (scene.inbox / name).unlink()
        if number == 1:
            assert result("status", scene.out)["step"] == 8
            run("stop", scene.out)
            scene.process.finish(STOPPED)
            scene.start(*SMALL)
    stop(scene.process)
    assert "warning" not in scene.process.log()
    assert model_bytes(scene.out) == calm
    assert metadata(scene.out, "follow") == {"files": 4, "rows": 800}


BAD = {
    "ragged": ([*click_rows(5), ["1", "u1"]], "line 7"),
    "no-label": (NO_LABEL, '"label"'),
    "empty": (b"", "empty|no rows"),
    "header": (click_rows(0), "no rows"),
    "binary": (bytes(range(256)) * 9, "."),
}


def test_bad_and_late_files_are_named_once_and_change_nothing(scene, calm):
    bad = {f"001-{name}.csv": content for name, (content, _) in BAD.items()}
    bad |= {"000.csv": NO_LABEL, "README": b"Files land here.\n", "002-cut.parquet": b"PAR1..."}
    scene.land({**bad, **only(0, 1), "_SUCCESS": b"", "003.csv.tmp": b"label"})
    scene.start(*SMALL)
    wait_for(scene.process, lambda: len(set_aside(scene.out)) == len(bad), "the bad files")
    scene.land({"001.5.csv": click_rows(50)})
    scene.wait_for_log("setting 001.5.csv aside: it came late, after 002.csv")
    stop(scene.process)
    for name in [*bad, "001.5.csv"]:
        assert scene.process.log().count(f"setting {name} aside") == 1
    reasons = set_aside(scene.out)
    for name, (_, cause) in BAD.items():
        assert any(part in reasons[f"001-{name}.csv"] for part in cause.split("|"))
    scene.land(only(2, 3))
    again = scene.run(steps_of(FILES), *SMALL)
    assert "warning" not in again.stderr
    assert json.loads(again.stdout)["set_aside"] == len(bad) + 1
    assert model_bytes(scene.out) == calm
    assert {line["fields"]["file"] for line in metrics(scene.out, "set_aside")} >= {"001.5.csv"}


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_columnar_file_that_is_damaged_before_its_footer_is_set_aside(scene, calm, is_resumed):
    header, *rows = click_rows(200)
    table = pa.table({name: [str(row[at]) for row in rows] for at, name in enumerate(header)})

    def saved(write):
        write(table, out := io.BytesIO())
        return out.getvalue()

    parquet, orc = saved(pq.write_table), saved(pyarrow.orc.write_table)
    feather = saved(pyarrow.feather.write_feather)
    frame = feather.index(b"\x04\x22\x4d\x18")  # Of LZ4. The size of its content comes before it.
    bad = {
        "001.parquet": parquet[:4] + b"\x15" * 40 + parquet[44:],
        "002.orc": orc[:3] + b"\xff" * 2000 + orc[2003:],
        "003.feather": feather[:frame] + b"\0" + feather[frame + 1 :],
        "003.huge.feather": feather[: frame - 1] + b"\1" + feather[frame:],
    }
    if is_resumed:
        scene.land(first := dict([min(FILES.items())]))
        scene.run(steps_of(first), *SMALL)
    scene.land(FILES | bad)
    assert "trying again" not in scene.run(steps_of(FILES), *SMALL).stderr
    assert (model_bytes(scene.out), set_aside(scene.out).keys()) == (calm, bad.keys())


def test_a_bad_file_that_is_replaced_in_time_is_learned(scene, calm):
    scene.start(*SMALL)
    scene.wait_for_log("waiting for files")
    for number in (0, 1):
        scene.land({NAMES[number]: NO_LABEL})
        scene.wait_for_log(f"setting {NAMES[number]} aside")
        scene.learn(only(number))
    scene.land({NAMES[0]: click_rows(300)})
    scene.wait_for_log("001.csv has changed since it was learned")
    scene.learn(only(2, 3))
    stop(scene.process)
    assert (model_bytes(scene.out), set_aside(scene.out)) == (calm, {})


def test_a_link_to_what_is_in_the_directory_is_not_learned_again(scene, calm, tmp_path):
    scene.land({"a/001.csv": FILES[NAMES[0]], "_staged/x.csv": FILES[NAMES[1]]})
    (scene.inbox / "a" / "newest.csv").symlink_to("001.csv")
    (scene.inbox / "a" / "up").symlink_to("..")
    (scene.inbox / "a-latest").symlink_to("a")
    # These links are the only names under which their files are found.
    (scene.inbox / "b.csv").symlink_to("_staged/x.csv")
    land(tmp_path / "in-too", "003.csv", FILES[NAMES[2]])
    (scene.inbox / "c").symlink_to(tmp_path / "in-too")
    land(scene.inbox, "unnamed", FILES[NAMES[3]]).rename(scene.inbox / "last.draft")
    (scene.inbox / "d.csv").symlink_to("last.draft")
    assert "warning" not in scene.run(steps_of(FILES), *SMALL).stderr
    assert model_bytes(scene.out) == calm


def test_mistaken_flags_fail_and_set_nothing_aside(scene, calm):
    scene.land(only(0, 1))
    failed = run("train", scene.inbox, "--follow", "--label", "lable", "--out", scene.out, code=2)
    assert '"lable"' in failed.stderr
    scene.run(8, *SMALL)
    scene.land(only(2, 3))
    for flags, cause in [
        (["--separator", ";"], "003.csv"),
        (["--seed", 2], "--seed was 1 and is now 2"),
        (["--ignore", "city"], "--ignore was not given and is now city"),
    ]:
        assert cause in scene.run(16, *SMALL, *flags, code=2).stderr
    before = snapshot(scene.out / "checkpoints")
    batch = run("train", scene.inbox, "--label", "label", "--out", scene.out, code=2)
    assert "holds a different run" in batch.stderr
    assert snapshot(scene.out / "checkpoints") == before
    scene.run(16)  # The settings are the run's own.
    assert model_bytes(scene.out) == calm


def test_an_input_error_is_retried_and_sets_nothing_aside(scene, calm, tmp_path):
    """Reading /proc/self/mem at its start fails with EIO."""
    scene.start(*SMALL)
    scene.learn(only(0))
    (scene.inbox / NAMES[1]).symlink_to("/proc/self/mem")
    scene.land(only(2))
    wait_for(scene.process, lambda: scene.process.log().count("trying again") >= 2, "retries")
    assert os.strerror(errno.EIO) in scene.process.log()
    assert cursor(scene.out)["files"] == 1
    scene.land(only(1))
    wait_for_files(scene.process, scene.out, 3)
    scene.inbox.rename(tmp_path / "away")
    scene.wait_for_log(f"cannot list {scene.inbox}")
    (tmp_path / "away").rename(scene.inbox)
    scene.learn(only(3))
    stop(scene.process)
    assert (model_bytes(scene.out), set_aside(scene.out)) == (calm, {})


def test_a_folder_that_may_not_be_read_holds_up_only_the_files_of_its_series(scene):
    for name, folder in zip(NAMES, ["day=1", "day=2", "day=3", "day=3"], strict=True):
        land(scene.inbox / folder, name, FILES[name])
    for folder in ("admin", "day=2", "lost+found"):
        (scene.inbox / folder).mkdir(exist_ok=True)
        (scene.inbox / folder).chmod(0)
    obedient = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    words = obedient + command(*follow_words(scene.inbox, scene.out, *SMALL))
    with Started(words, scene.out.with_name("log")) as scene.process:
        try:
            scene.wait_for_log("later files wait for")
            assert cursor(scene.out)["files"] == 1
            (scene.inbox / "day=2").chmod(0o755)
            wait_for_files(scene.process, scene.out, 4)
            stop(scene.process)
        finally:
            scene.process.kill()
    assert scene.process.log().count("admin/, so it is passed over") == 1
    assert "lost+found" not in scene.process.log()
    assert not set_aside(scene.out)


def test_a_folder_counts_once_it_has_its_marker(scene):
    scene.land({"DONE": b"", "a/1/x.csv": FILES["001.csv"], "b/x.csv": FILES["002.csv"]})
    scene.start(*SMALL, "--wait-for-marker", "DONE")
    scene.wait_for_log("in folders that hold DONE")
    assert cursor(scene.out)["recent"] == []
    scene.land({"a/DONE": b""})
    wait_for_files(scene.process, scene.out, 1)
    scene.land({"c/x.csv": FILES["003.csv"], "c/DONE": b""})
    scene.wait_for_log("going on to c/x.csv, though the folder of b/x.csv has no DONE yet")
    scene.land({"b/DONE": b""})
    scene.wait_for_log("setting b/x.csv aside: it came late")
    stop(scene.process)
    assert [each["file"] for each in cursor(scene.out)["recent"]] == [
        "a/1/x.csv",
        "b/x.csv",
        "c/x.csv",
    ]


def as_parquet(rows):
    header, *cells = rows
    types = [int, str, str, str, float, int]
    columns = zip(header, types, zip(*cells, strict=True), strict=True)
    out = io.BytesIO()
    pq.write_table(pa.table({name: list(map(kind, each)) for name, kind, each in columns}), out)
    return out.getvalue()


def test_partition_folders_give_columns_to_text_and_parquet(scene, tmp_path):
    sites = dict(zip(NAMES, "abcd", strict=True))
    flat = {
        name: [[*rows[0], "site"], *([*row, sites[name]] for row in rows[1:])]
        for name, rows in FILES.items()
    }
    for name, rows in FILES.items():
        is_text = sites[name] in "ac"
        place = f"site={sites[name]}/job [1]/part." + ("csv" if is_text else "parquet")
        scene.land({place: rows if is_text else as_parquet(rows)})
    scene.run(steps_of(FILES), *SMALL)
    assert key_of("site", "d") in by_key(scene.out)
    assert model_bytes(scene.out) == undisturbed(tmp_path, flat, *SMALL)


def test_a_folders_number_is_learned_though_the_first_file_has_only_one(scene):
    scene.land({f"hour=1{hour}/site=s{hour}/x.csv": FILES[name] for hour, name in enumerate(NAMES)})
    assert "warning" not in scene.run(steps_of(FILES), *SMALL).stderr
    assert {key_of("hour", f"1{hour}") for hour in range(4)} <= set(by_key(scene.out))


def test_the_hours_that_a_parent_knows_are_no_drift(scene, tmp_path):
    for hour in range(12):
        land(tmp_path / "archive", f"hour={hour}/x.csv", click_rows(100, hour))
    train(tmp_path / "archive", tmp_path / "base", *SMALL, "--epochs", 1)
    hours = ["mon/hour=1", "mon/hour=9", "tue/hour=0", "tue/hour=11"]
    scene.land({f"{hour}/x.csv": FILES[name] for hour, name in zip(hours, NAMES, strict=True)})
    done = scene.run(steps_of(FILES), "--init-from", tmp_path / "base", "--batch", 50)
    assert 'column "hour"' not in done.stderr
    assert 'column "hour"' not in run("eval", scene.out, tmp_path / "archive").stderr


def test_a_name_that_is_not_utf8_survives_a_restart(scene, calm):
    files = {os.fsdecode(b"\xff" + name.encode()): rows for name, rows in FILES.items()}
    scene.land(files)
    scene.run(8, *SMALL)
    scene.run(16, *SMALL)
    assert model_bytes(scene.out) == calm


@pytest.mark.parametrize("flags", [[], ["--dropout", 0.5]], ids=["plain", "dropout"])
def test_a_files_figures_are_those_of_the_model_before_it(scene, tmp_path, flags):
    """Each file is one step, and has only ids that the first had."""
    rows = click_rows(3000)
    later = [rows[0], *rows[1:1001]]
    scene.land({"1.csv": rows, "2.csv": later})
    settings = ["--batch", 3000, "--learning-rate", 0.2, *flags]
    scene.run(1, *settings)
    scores = predict(scene.out, scene.inbox / "2.csv")
    ended = json.loads(scene.run(2, *settings).stdout)
    (_, line) = metrics(scene.out, "file")
    gauge = [each for each in metrics(scene.out, "auc") if each["tags"] == {"split": "valid"}][-1]
    assert (line["fields"]["file"], line["fields"]["rows"], gauge["step"]) == ("2.csv", 1000, 2)
    assert [line["fields"]["valid_auc"], gauge["value"]] == pytest.approx([ended["valid_auc"]] * 2)
    assert ended["valid_auc"] == pytest.approx(auc(labels_of(later), scores), abs=1e-4)
    assert ended["valid_logloss"] == pytest.approx(logloss(labels_of(later), scores), abs=1e-5)


def test_the_last_batch_of_a_file_moves_the_model_little(tmp_path):
    """Each batch has as many positives as negatives, but for one that has only positives."""

    def lean(odd_batch):
        rows = [[int(at // 50 == odd_batch or at % 2), "ab"[at // 2 % 2]] for at in range(2000)]
        files = {"1.csv": [["label", "kind"], *rows]}
        place = tmp_path / str(odd_batch)
        undisturbed(place, files, "--model", "lr", "--batch", 50, "--no-shuffle")
        return predict(place / "calm", place / "calm-in" / "1.csv")[0] - 0.5

    assert 0 < lean(39) < lean(29) / 2


def test_a_stream_learns_as_much_as_one_pass_over_all_its_rows(scene, tmp_path):
    files, test = numbered(10, 2000), write_csv(tmp_path / "test.csv", click_rows(5000, 99))
    scene.land(files)
    scene.run(steps_of(files), "--batch", 50)
    train(scene.inbox, tmp_path / "batch", "--holdout", 0, "--batch", 50)
    followed, batch = (result("eval", out, test)["auc"] for out in (scene.out, tmp_path / "batch"))
    assert followed > max(batch - 0.003, 0.7)


def fresh_ids(count, number):
    rows = [[at % 2, f"n{number}x{at}", "ab"[at % 2]] for at in range(count)]
    return [["label", "visitor", "kind"], *rows]


@pytest.mark.parametrize("count", [6, pytest.param(300, marks=pytest.mark.slow)])
def test_ids_expire_and_the_cursor_stays_small(scene, count):
    files = numbered(count, 20, fresh_ids)
    scene.land(files)
    scene.start("--model", "lr", "--expire-after", 3, "--categorical", "visitor")
    wait_for_files(scene.process, scene.out, count)
    scene.land({"000.csv": fresh_ids(20, 0)})  # It may be before all that the cursor remembers.
    scene.wait_for_log("setting 000.csv aside: it came late")
    stop(scene.process)
    assert scene.process.log().count("aside") == 1
    kept = {
        key_of("visitor", f"n{number}x{at}")
        for number in range(count - 2, count + 1)
        for at in range(20)
    }
    assert set(by_key(scene.out)) == kept | {key_of("kind", "a"), key_of("kind", "b")}
    assert not tensors(scene.out)["ids.idle_runs"].any()
    assert len(cursor(scene.out)["recent"]) == min(count + 1, 256)
    assert len(list(scene.out.glob("checkpoints/*"))) == 2


@pytest.mark.parametrize(("factor", "model"), [(100, "deepfm"), (1 / 3, "deepfm"), (1 / 3, "lr")])
def test_a_column_that_drifts_is_told_of_once(scene, factor, model):
    """A third of the old prices is still within their range."""

    def rescaled(count, seed):
        header, *rows = click_rows(count, seed)
        return [header, *([*row[:4], float(row[4]) * factor + 1, row[5]] for row in rows)]

    files = {**numbered(4, 500, rescaled), **numbered(2, 500)}
    scene.land(files)
    said = scene.run(steps_of(files), "--batch", 50, "--model", model).stderr
    (warning,) = (line for line in said.splitlines() if "warning" in line)
    assert 'column "price"' in warning
    assert "003.csv" in warning


def test_a_file_of_absurd_targets_is_set_aside(scene):
    header, *rows = click_rows(100)
    scene.land({**only(0, 2), "002.csv": [header, *rows, [*rows[0][:4], "1e15", "1"]]})
    ended = json.loads(scene.run(8, *SMALL, "--target", "price").stdout)
    assert 'in column "price"' in set_aside(scene.out)["002.csv"]
    assert ended["valid_loss"] < 10


def test_a_run_goes_on_from_a_parent_that_it_then_needs_no_more(scene, tmp_path):
    parent, data = tmp_path / "parent", write_csv(tmp_path / "old.csv", click_rows(3000, 9))
    train(data, parent, *SMALL, "--epochs", 2)
    expected = undisturbed(tmp_path, FILES, "--batch", 50, "--init-from", parent)
    scene.land(FILES)
    words = ["train", scene.inbox, "--follow", "--out", scene.out, "--init-from", parent]
    assert result(*words, "--batch", 50, "--max-steps", 1)["valid_auc"] > 0.6
    edges = [
        [each.get("knots") for each in metadata(out, "schema")["fields"]]
        for out in (parent, scene.out)
    ]
    assert edges[0] == edges[1]
    assert any(edges[0])
    train(data, parent, *SMALL, "--epochs", 1, "--fresh")
    assert "--init-from does not give the same model" in run(*words, code=2).stderr
    shutil.rmtree(parent)
    run(*words, "--max-steps", 16)
    assert model_bytes(scene.out) == expected


def test_only_fresh_replaces_a_run(scene, calm):
    scene.land(FILES)
    train(scene.inbox, scene.out, "--epochs", 1)
    assert "trained without --follow" in scene.run(16, *SMALL, code=2).stderr
    scene.run(16, *SMALL, "--fresh", "--seed", 5)
    scene.run(8, *SMALL, "--fresh")
    scene.run(16, *SMALL)
    assert model_bytes(scene.out) == calm
    shutil.rmtree(scene.out / "checkpoints")
    assert "has no checkpoint of that left" in scene.run(16, *SMALL, code=2).stderr
    assert model_bytes(scene.out) == calm


@pytest.mark.parametrize(
    "flags",
    [
        "--model trees",
        "--model two-tower",
        "--tune 3",
        "--listen 127.0.0.1:1",
        "--mode async",
        "--epochs 2",
        "--holdout 0.1",
        "--valid x.csv",
        "--min-count 2",
        "--average 0.2",
    ],
)
def test_what_cannot_follow_is_refused_by_name(scene, flags):
    said = scene.run(1, *flags.split(), code=2).stderr
    named = {"--listen": "two parties", "--model": flags.split()[1]}.get(flags.split()[0])
    assert "--follow does not go with" in said
    assert (named or flags.split()[0]) in said
    assert not scene.out.exists()


def test_only_a_directory_is_followed(scene):
    scene.land(only(0))
    for name, cause in [("001.csv", "is not one"), ("*.csv", "glob"), ("no", "no such directory")]:
        assert cause in run(*follow_words(scene.inbox / name, scene.out), code=2).stderr
