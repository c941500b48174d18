"""`train --follow`: its memory over 1,000 files of fresh ids, its quality beside a batch run on the
same rows, and how fast it learns a change late in a long stream."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import ONE_EPOCH, RUN, WORK, auc_on, click_log, show, timed, train_words

INBOX = WORK / "inbox"
FRESH_FILES, FRESH_ROWS, EXPIRE_AFTER = 1000, 5000, 50
LOG_FILES, LOG_ROWS = 10, 100_000
STREAM_ROWS, CHANGE_EVERY, FILES_TO_RECOVER = 10_000, 500, 10


def land(number: int, text: str) -> Path:
    draft = INBOX / ".draft"
    draft.write_text(text)
    return draft.rename(INBOX / f"{number:06}.csv")


def empty_inbox() -> None:
    shutil.rmtree(INBOX, ignore_errors=True)
    INBOX.mkdir(parents=True)


def consumed_files() -> int:
    cursor = RUN / "follow.json"
    return int(json.loads(cursor.read_text())["files"]) if cursor.exists() else 0


def follow(count: int, make: Callable[[int], str], *flags: object) -> list[float]:
    """Lands files one by one, and deletes each once it is consumed. Gives the trainer's resident
    megabytes after each."""
    empty_inbox()
    resident = []
    words = train_words(INBOX, "--follow", "--threads", 1, *flags)
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as trainer:
        try:
            for number in range(1, count + 1):
                path = land(number, make(number))
                while consumed_files() < number:
                    if trainer.poll() is not None:
                        raise RuntimeError(f"{words} has ended")
                    time.sleep(0.002)
                path.unlink()
                pages = Path(f"/proc/{trainer.pid}/statm").read_text().split()[1]
                resident.append(int(pages) * 4096 / 1e6)
        finally:
            trainer.terminate()
    return resident


def file_events() -> list[Any]:
    lines = map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines())
    return [line["fields"] for line in lines if line["name"] == "file"]


def fresh_ids(number: int) -> str:
    rows = (f"{at % 2},v{number}x{at},k{at % 7}\n" for at in range(FRESH_ROWS))
    return "label,visitor,kind\n" + "".join(rows)


def measure_memory() -> None:
    flags = ["--model", "fm", "--categorical", "visitor", "--expire-after", EXPIRE_AFTER]
    resident = follow(FRESH_FILES, fresh_ids, *flags)
    early, late = max(resident[100:300]), max(resident[-200:])
    what = "resident memory, files 101 to 300 and the last 200 of 1,000"
    show(what, f"{early:.0f} and {late:.0f} MB", "within 10%", late <= 1.1 * early)
    ids = max(event["ids"] for event in file_events())
    show("most ids in the model, and all that came", f"{ids:,} of {FRESH_FILES * FRESH_ROWS:,}")
    show("follow.json at the end", f"{(RUN / 'follow.json').stat().st_size / 1e3:.0f} kB")


def fresh_users(number: int) -> str:
    when = 1_700_000_000 + 3600 * number
    rows = (f"{at % 2},v{number}x{at},k{at % 7},{when + at}\n" for at in range(FRESH_ROWS))
    return "label,visitor,kind,when\n" + "".join(rows)


def measure_events() -> None:
    flags = ["--user", "visitor", "--item", "kind", "--time", "when", "--model", "fm"]
    resident = follow(FRESH_FILES, fresh_users, *flags, "--expire-after", EXPIRE_AFTER)
    early, late = max(resident[100:300]), max(resident[-200:])
    what = "the same memory, when the ids are users with histories"
    show(what, f"{early:.0f} and {late:.0f} MB", "within 10%", late <= 1.1 * early)
    stored = sum(path.stat().st_size for path in (RUN / "feature-store").glob("*/*"))
    show("their events on the disk at the end", f"{stored / 1e6:.1f} MB")


def measure_quality() -> None:
    header, *rows = click_log(LOG_FILES * LOG_ROWS).read_text().splitlines(keepends=True)
    parts = [header + "".join(rows[at : at + LOG_ROWS]) for at in range(0, len(rows), LOG_ROWS)]
    test = click_log(200_000, 2)
    for model in ("lr", "fm", "deepfm"):
        follow(LOG_FILES, lambda number: parts[number - 1], "--model", model)
        progressive, followed = file_events()[-1]["valid_auc"], auc_on(test)
        timed(*train_words(click_log(LOG_FILES * LOG_ROWS), "--model", model, *ONE_EPOCH))
        batch = auc_on(test)
        show(f"{model}: progressive AUC of the tenth file", f"{progressive:.4f}")
        what = f"{model}: test AUC, followed and after one batch epoch"
        show(what, f"{followed:.4f} and {batch:.4f}", "within 0.003", followed > batch - 0.003)


def changing_log(number: int) -> str:
    """Rows of 20 shelves and 20 pages, whose effects are drawn anew every CHANGE_EVERY files."""
    effects = np.random.default_rng((number - 1) // CHANGE_EVERY).normal(0, 0.7, (2, 20))
    draw = np.random.default_rng([1, number])
    shelves, pages = draw.integers(20, size=(2, STREAM_ROWS))
    chances = 1 / (1 + np.exp(1 - effects[0, shelves] - effects[1, pages]))
    labels = draw.random(STREAM_ROWS) < chances
    rows = (
        f"{y:d},s{a},p{b}\n"
        for y, a, b in zip(*(each.tolist() for each in (labels, shelves, pages)), strict=True)
    )
    return "label,shelf,page\n" + "".join(rows)


def measure_recovery() -> None:
    follow(CHANGE_EVERY + 60, changing_log, "--model", "lr")
    losses = [event["valid_logloss"] for event in file_events()][CHANGE_EVERY:]
    best = float(np.mean(losses[-10:]))
    files = next(at for at, loss in enumerate(losses) if loss - best < (losses[0] - best) / 10)
    what = "files to make up 90% of a change after 5 million rows"
    show(what, str(files), f"at most {FILES_TO_RECOVER}", files <= FILES_TO_RECOVER)


if __name__ == "__main__":
    measure_memory()
    measure_events()
    measure_quality()
    measure_recovery()
