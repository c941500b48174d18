"""How long training stands still for a checkpoint of 8 million ids, and how much a delta writes.

Every cell of the data is an id of its own, so an epoch changes the whole table and a hundredth of
an epoch changes a hundredth of it. Usage: checkpoints.py [threads|cluster]
"""

import json
import sys
from pathlib import Path
from typing import Any

from common import MUSTER, RUN, WORK, Timing, show, timed, train

COLUMNS, BATCH, EPOCH = 8, 1000, 1000  # The last is in steps.
LEARNING = ("--model", "fm", "--min-count", 1, "--batch", BATCH, "--holdout", 0, "--epochs", 9)
LAYOUTS = {"threads": (), "cluster": ("--servers", 2, "--workers", 1)}


def distinct_ids() -> Path:
    path = WORK / f"distinct-{COLUMNS}-{BATCH * EPOCH}.csv"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        header = ",".join(["label", *(f"c{column}" for column in range(COLUMNS))])
        rows = (f"{int(row % 3 == 0)}{f',v{row:x}' * COLUMNS}\n" for row in range(BATCH * EPOCH))
        path.write_text(header + "\n" + "".join(rows))
    return path


def samples(name: str, after: int) -> list[Any]:
    lines = map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["name"] == name and line["step"] > after]


def go_on(steps: int, *flags: object) -> Timing:
    words = [distinct_ids(), "--label", "label", "--out", RUN, *LEARNING, "--max-steps", steps]
    return timed(MUSTER, "train", *words, *flags)


def measure(name: str) -> None:
    layout = LAYOUTS[name]
    first = train(distinct_ids(), *LEARNING, "--max-steps", EPOCH, *layout)
    full_seconds = samples("checkpoint_seconds", 0)[-1]["sum"]
    table_bytes = samples("checkpoint_bytes", 0)[-1]["value"]
    what = f"{name}: a full save of {first.result()['ids']:,} ids, standing still"
    show(what, f"{full_seconds:.2f} s, {table_bytes / 1e9:.2f} GB")

    # The save after the second epoch is of a whole new base, and the third changes every entry.
    second = go_on(3 * EPOCH, "--checkpoint-every", f"{2 * EPOCH}steps", *layout)
    snapshot = samples("checkpoint_seconds", EPOCH)[0]["max"]
    calm = [each for each in samples("step_seconds", EPOCH) if each["step"] <= 2 * EPOCH]
    saving = samples("step_seconds", 2 * EPOCH)
    longest, usual = (max(each["max"] for each in steps) for steps in (saving, calm))
    slowdown = sum(each["sum"] for each in saving) / sum(each["sum"] for each in calm)
    share = max(snapshot, longest) / full_seconds
    show("  the pause for a snapshot", f"{snapshot * 1e3:.1f} ms")
    show(
        "  the longest step while it is written, and before",
        f"{longest * 1e3:.1f}, {usual * 1e3:.1f} ms",
    )
    show("  the longer of the two, over a full save", f"{share:.1%}", "2%", share < 0.02)
    show("  that epoch's steps over those of the one before", f"{slowdown:.2f} x the time")
    if not layout:
        show(
            "  peak memory, and with no save while training",
            f"{second.peak_mb:.0f}, {first.peak_mb:.0f} MB",
        )

    go_on(3 * EPOCH + EPOCH // 100, *layout)
    older, newer = sorted((RUN / "checkpoints").iterdir())
    kept = {path.stat().st_ino for path in older.iterdir()}
    written = sum(path.stat().st_size for path in newer.iterdir() if path.stat().st_ino not in kept)
    share = written / table_bytes
    show("  written after 1% of the ids changed", f"{share:.2%} of the table", "5%", share < 0.05)


def main() -> None:
    for name in sys.argv[1:] or LAYOUTS:
        measure(name)


if __name__ == "__main__":
    main()
