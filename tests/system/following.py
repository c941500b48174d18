"""Lands files for `train --follow`, and watches what it makes of them."""

import json
import math
import signal
from pathlib import Path

from harness import click_rows, model_bytes, run, wait_until, write_csv

STOPPED = 128 + signal.SIGTERM
BATCH = 50
SMALL = ["--dim", 4, "--hidden", 8, "--batch", BATCH, "--slice", 25]


def land(directory, name, content):
    """As a writer should: under a hidden name, and then renamed. `content` is rows or bytes."""
    path = Path(directory) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content) if isinstance(content, bytes) else write_csv(draft, content)
    return draft.rename(path)


def numbered(count, rows=200, make=click_rows):
    """Files by name, each with rows of its own."""
    return {f"{number:03}.csv": make(rows, number) for number in range(1, count + 1)}


def steps_of(files, batch=BATCH):
    return sum(math.ceil((len(rows) - 1) / batch) for rows in files.values())


def follow_words(directory, out, *flags):
    return ["train", directory, "--follow", "--label", "label", "--out", out, *flags]


def cursor(out):
    path = Path(out) / "follow.json"
    return json.loads(path.read_text()) if path.exists() else {"files": 0, "recent": []}


def set_aside(out):
    """The reason for each file that is."""
    decisions = cursor(out)["recent"]
    return {each["file"]: each["set_aside"] for each in decisions if "set_aside" in each}


def wait_for(process, condition, what):
    wait_until(lambda: condition() or process.poll() is not None, what)
    assert process.poll() is None, process.log()


def wait_for_files(process, out, count):
    wait_for(process, lambda: cursor(out)["files"] >= count, f"{count} files")


def stop(process):
    process.terminate()
    process.finish(STOPPED)


def undisturbed(place, files, *flags):
    """The model of one thread that finds all of `files` at once, and is never stopped."""
    for name, rows in files.items():
        land(place / "calm-in", name, rows)
    length = ["--max-steps", steps_of(files), "--threads", 1]
    run(*follow_words(place / "calm-in", place / "calm", *flags, *length))
    return model_bytes(place / "calm")
