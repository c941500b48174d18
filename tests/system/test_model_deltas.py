"""Every reader of a followed run sees its newest model, at every moment and after any crash."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
from following import land, stop, wait_for, wait_for_files
from harness import ROOT, Started, command, model_bytes, predict, result, run, write_csv
from power import Disk, follow, restore, stepping, without_drafts
from runs import key_of, tensors
from safetensors.numpy import load_file
from wide_ids import (
    IDS,
    described,
    event_rows,
    event_words,
    header_of,
    items_table,
    land_users,
    rows_of,
    words_for,
)

import muster

# After the third file, the last ten ids of the first have expired, and three are new.
FILES = [range(IDS), range(IDS - 10), [1, 2, 3, IDS], [3, IDS + 1, IDS + 2]]
EXPIRY = ["--expire-after", 3]


@pytest.fixture(scope="module")
def caught(tmp_path_factory):
    """A run that was killed with two deltas, a copy that was then stopped, and rows to score."""
    place = tmp_path_factory.mktemp("caught")
    for number, users in enumerate(FILES, 1):
        land_users(place / "in", number, users)
    with Started(
        command(*words_for(place / "in", place / "live", *EXPIRY)), place / "log"
    ) as process:
        try:
            wait_for_files(process, place / "live", len(FILES))
        finally:
            process.kill()
    run(*words_for(place / "in", place / "stopped", *EXPIRY, "--max-steps", len(FILES)))
    rows = write_csv(place / "rows.csv", rows_of([*range(8), *range(IDS - 12, IDS + 4)]))
    return place / "live", place / "stopped", rows


def test_every_command_reads_the_deltas(caught, tmp_path):
    live, stopped, rows = caught
    assert described(live) == (4, described(stopped)[1], 2)
    assert sorted(path.name for path in stopped.glob("model*")) == ["model.safetensors"]
    sizes = {"format": 4, "ids": IDS - 10 + 3, "rows": sum(map(len, FILES))}
    assert result("inspect", live).items() >= sizes.items()
    (tmp_path / "link").symlink_to(live / "model.safetensors")
    for model in (live, live / "model.safetensors", tmp_path / "link"):
        assert predict(model, rows) == predict(stopped, rows)
    assert result("eval", live, rows) == result("eval", stopped, rows)
    written = []
    for at, model in enumerate((live, stopped)):
        out = tmp_path / str(at)
        run("train", rows, "--init-from", model, "--out", out, "--epochs", 1)
        run("export", model, rows, "--onnx", out / "onnx", "--embeddings", out / "csv")
        run("export", model, "--safetensors", out / "copy")
        written.append(
            [model_bytes(out), *((out / name).read_bytes() for name in ("onnx", "csv", "copy"))]
        )
    assert written[0] == written[1]
    assert written[0][-1] == model_bytes(stopped)


def copy_with_model_ahead(live, place):
    """As after a kill between the last file's delta and its checkpoint."""
    inbox = shutil.copytree(live.with_name("in"), place / "in")
    out = shutil.copytree(live, place / "run", ignore=shutil.ignore_patterns(".claim*"))
    shutil.rmtree(max((out / "checkpoints").iterdir()))
    return inbox, out


def test_a_model_that_is_ahead_by_a_deleted_file_is_taken_back(caught, start, tmp_path):
    inbox, out = copy_with_model_ahead(caught[0], tmp_path)
    max(inbox.iterdir()).unlink()
    process = start(*words_for(inbox, out, *EXPIRY))
    wait_for(process, lambda: "it was deleted" in process.log(), "the warning")
    assert described(out)[0] == len(FILES) - 1
    stop(process)


def test_a_model_that_is_ahead_of_its_checkpoint_is_not_taken_back(caught, start, tmp_path):
    live, stopped, _ = caught
    inbox, out = copy_with_model_ahead(live, tmp_path)
    last = max(inbox.iterdir())
    hidden = last.rename(tmp_path / "hidden")
    last.symlink_to("/proc/self/mem")  # Reading it fails, and is tried again.
    process = start(*words_for(inbox, out, *EXPIRY))
    wait_for(process, lambda: "trying again" in process.log(), "the retry")
    stop(process)
    assert model_bytes(out) == model_bytes(live)
    hidden.replace(last)
    run(*words_for(inbox, out, *EXPIRY, "--max-steps", len(FILES)))
    assert model_bytes(out) == model_bytes(stopped)


def test_a_copy_of_the_delta_alone_is_refused(caught, tmp_path):
    live, _, rows = caught
    copy = shutil.copy(live / "model.safetensors", tmp_path)
    assert "export RUN --safetensors FILE" in run("predict", copy, rows, code=2).stderr
    with pytest.raises(muster.InvalidError, match="holds only the latest changes"):
        muster.Model(copy)
    assert all(name.startswith("delta.") for name in load_file(copy))


def test_a_python_model_outlasts_its_layers(caught, tmp_path):
    live, stopped, rows = caught
    shutil.copytree(live, tmp_path / "run")
    model = muster.Model(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert list(model.predict(rows)) == list(muster.Model(stopped).predict(rows))
    model.save(tmp_path / "saved")
    muster.export(model, safetensors=tmp_path / "exported")
    for name in ("saved", "exported"):
        assert (tmp_path / name).read_bytes() == model_bytes(stopped)
    assert muster.train(rows, init_from=model, out=tmp_path / "next", epochs=1)["ids"] > IDS - 10


def test_the_format_is_as_the_manual_says(caught):
    live, stopped, _ = caught
    header = header_of(live / "model.safetensors")
    names = [
        f"model.layers/{each['checksum']}.safetensors" for each in json.loads(header["layers"])
    ]
    ids = {}
    for name in [*names, "model.safetensors"]:
        layer = {key.removeprefix("delta."): value for key, value in load_file(live / name).items()}
        for key, weights, idle in zip(
            *(layer[f"ids.{part}"] for part in ("keys", "weights", "idle_runs")), strict=True
        ):
            ids[key] = weights
            if idle == 2**32 - 1:
                del ids[key]
    assert key_of("user", f"u{IDS - 1}") in layer["ids.keys"]
    assert len(layer["ids.keys"]) == 3 + 10
    whole = tensors(stopped)
    assert sorted(ids) == list(whole["ids.keys"])
    assert np.array_equal([ids[key] for key in whole["ids.keys"]], whole["ids.weights"])
    assert np.array_equal(layer["output.bias"], whole["output.bias"])


@pytest.mark.parametrize("stored", ["model-2/din", "towers-2/indexed", "trees-3/model"])
def test_safetensors_gives_any_whole_model_back(stored, tmp_path):
    model = ROOT / "tests" / "compat" / f"{stored}.safetensors"
    run("export", model, "--safetensors", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == model.read_bytes()


def test_safetensors_replaces_no_file_of_a_run(caught):
    live, stopped, _ = caught
    for target in (
        live / "model.safetensors",
        stopped / "model.safetensors",
        next((live / "model.layers").iterdir()),
        "-",
    ):
        run("export", live, "--safetensors", target, code=2)
    assert described(live)[2] == 2


def test_a_fresh_run_of_another_kind_leaves_no_layers(caught, clicks, tmp_path):
    shutil.copytree(caught[0], tmp_path / "run", ignore=shutil.ignore_patterns(".claim*"))
    run("train", clicks, "--label", "label", "--out", tmp_path / "run", "--fresh", "--max-steps", 1)
    assert not (tmp_path / "run" / "model.layers").exists()


@pytest.mark.slow
def test_a_cluster_writes_the_same_deltas(caught, start, tmp_path):
    live = caught[0]
    layout = ["--workers", 1, "--servers", 2]
    process = start(*words_for(live.with_name("in"), tmp_path / "run", *EXPIRY, *layout))
    wait_for_files(process, tmp_path / "run", len(FILES))
    assert model_bytes(tmp_path / "run") == model_bytes(live)
    stop(process)
    assert model_bytes(tmp_path / "run") == model_bytes(caught[1])


@pytest.fixture
def short_run(tmp_path, request):
    """The command for a base, two deltas and a whole model again, in a directory of its own."""
    root = tmp_path.resolve() / "disk"
    root.mkdir()
    inbox, has_events = tmp_path / "in", getattr(request, "param", "ids") == "events"
    for number, users in enumerate([range(IDS), [1, IDS], [2]], 1):
        land(inbox, f"{number}.csv", event_rows(users, number) if has_events else rows_of(users))
    flags = ["--max-steps", 3, "--keep-checkpoints", 1, "--metrics-every", "1h"]
    flags += ["--timeout", "100ms"]
    if has_events:
        return root, event_words(inbox, root / "run", items_table(tmp_path, 4), *flags)
    return root, words_for(inbox, root / "run", *flags)


def model_files(wreck):
    return frozenset(entry for entry in without_drafts(wreck) if "model." in str(entry[0]))


@pytest.mark.slow
@pytest.mark.parametrize("short_run", ["ids", "events"], indirect=True)
def test_a_kill_or_a_power_cut_after_any_call_leaves_a_model_and_changes_nothing(
    short_run, shim, start, tmp_path
):
    root, words = short_run
    out, log = root / "run", tmp_path / "calls"
    process, wrecks = start(*words, env=stepping(shim, root, log)), {}
    with Disk(root) as disk:
        for call in follow(process, disk, log):
            for wreck in disk.wrecks() if call[0] != "pwrite" else ():
                wrecks.setdefault(model_files(wreck), (wreck, call))
    process.finish()
    whole, seen = model_bytes(out), []
    for wreck, call in wrecks.values():
        restore(wreck, root)
        if (out / "model.safetensors").exists():
            seen.append(described(out))
        run(*words)
        assert model_bytes(out) == whole, call
        assert not (out / "model.layers").exists(), call
    assert {(files, deltas) for files, _, deltas in seen} == {(1, 0), (2, 1), (3, 2), (3, 0)}
    assert len({(files, name) for files, name, _ in seen}) == 3, "one ID for each file"


@pytest.mark.slow
def test_a_full_disk_at_any_call_of_an_update_leaves_a_model(short_run, shim, tmp_path):
    root, words = short_run
    out, log = root / "run", tmp_path / "calls"

    def attempt(number):
        shutil.rmtree(out, ignore_errors=True)
        log.unlink(missing_ok=True)
        faults = {
            "DIRECTORY": root,
            "LOG": log,
            "FIRST": number,
            "LAST": number,
            "ERRNO": errno.ENOSPC,
        }
        settings = {f"FAULT_{name}": str(value) for name, value in faults.items()}
        return run(*words, env={**os.environ, "LD_PRELOAD": str(shim), **settings}, code=None)

    attempt(0)
    whole, calls = model_bytes(out), log.read_text().splitlines()
    commits = [at for at, call in enumerate(calls, 1) if call == f"rename\t{out}/model.safetensors"]
    chosen = [
        at
        for at in range(commits[0] + 2, commits[1] + 2)
        if "model." in calls[at - 1] or "layer" in calls[at - 1]
    ]
    assert {calls[at - 1].split()[0] for at in chosen} >= {"pwrite", "fsync", "link", "rename"}
    for number in chosen:
        done = attempt(number)
        assert done.returncode == 0 or "No space left" in done.stderr, calls[number - 1]
        assert described(out)[0] >= 1
        run(*words)
        assert model_bytes(out) == whole, calls[number - 1]
