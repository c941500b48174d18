"""Two parties' servers under load from wrk: speed, a killed partner, and a large table.

The rows are the bundled census sample's, with 7 columns at each party.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from common import KEY, MUSTER, ROOT, free_port, show, timed_pair
from quality_data import read, write

from serve import PLACE, Server, finish_load, running, start_load, wait_until

ROWS = 5000
LARGE_ROWS = 2_000_000
SECONDS = 4
PACED_RATE = 1000
MODELS = {"trees": ["--model", "trees", "--trees", 10], "deepfm": []}
FOUND = 'muster_partner_rows_total{outcome="found"}'


def prepare() -> None:
    """Joins, trains each of MODELS, and writes the requests and a large table for the partner."""
    header, *rows = read(ROOT / "examples/adult/train.csv.zst")[: 1 + ROWS]
    table = [["id", *header], *([f"p{number}", *row] for number, row in enumerate(rows))]
    bank, shop = [[row[0], *row[8:]] for row in table], [row[:8] for row in table]
    joining = ["--id", "id", "--match", "plain", "--fresh", "--role"]
    timed_pair(
        [
            ["join", write(PLACE / f"{name}.csv", cells), *joining, *own, "--out", PLACE / name]
            for name, cells, own in (
                ("bank", bank, ["leader", "--keep-unjoined"]),
                ("shop", shop, ["follower"]),
            )
        ]
    )
    for model, flags in MODELS.items():
        timed_pair(
            [
                ["train", PLACE / name, *own, *flags, "--fresh", "--out", PLACE / f"{name}.{model}"]
                for name, own in (("bank", ["--label", "label"]), ("shop", []))
            ]
        )
    requests = ({"rows": [dict(zip(bank[0], row, strict=True))]} for row in bank[1:])
    (PLACE / "score.jsonl").write_text("".join(json.dumps(each) + "\n" for each in requests))
    with (PLACE / "large.csv").open("w") as out:
        lines = [",".join(row[1:]) for row in shop[1:]]
        out.write(",".join(shop[0]) + "\n")
        out.writelines(f"p{number},{lines[number % ROWS]}\n" for number in range(LARGE_ROWS))


@contextmanager
def partner_of(bank: Server, model: str, link: int, *flags: object) -> Iterator[Server]:
    """Its block begins once the bank is linked to it, and its end is a kill."""
    words = [MUSTER, "serve", PLACE / f"shop.{model}", "--key", KEY, *flags]
    words += ["--listen", f"127.0.0.1:{link}"]
    with subprocess.Popen(list(map(str, words)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: bank.metric("muster_party_links") == 1)
            yield Server(process, link)
        finally:
            process.kill()
    wait_until(lambda: bank.metric("muster_party_links") == 0)


def measure(model: str, bank: Server, link: int) -> None:
    with partner_of(bank, model, link) as shop:
        paced = finish_load(start_load(bank, "score", SECONDS, PACED_RATE))
        figure = f"{paced['median_us']:,} µs, {paced['p99_us']:,} µs"
        show(f"{model}: median and p99 at {PACED_RATE:,} requests/s", figure)
        before = [bank.cpu_seconds(), shop.cpu_seconds(), bank.metric(FOUND)]
        full = finish_load(start_load(bank, "score", SECONDS))
        after = [bank.cpu_seconds(), shop.cpu_seconds(), bank.metric(FOUND)]
        ours, theirs, found = (b - a for a, b in zip(before, after, strict=True))
        show("  requests/s that both parties scored, at full load", f"{found / SECONDS:,.0f}")
        figure = f"{ours / full['requests'] * 1e6:.0f}, {theirs / full['requests'] * 1e6:.0f}"
        show("  µs of CPU a request, the label holder's and the partner's", figure)
        load = start_load(bank, "score", SECONDS)
        time.sleep(SECONDS / 4)
    with partner_of(bank, model, link):
        requests = finish_load(load)["requests"]  # It raises if any has failed.
    show("  requests that failed as the partner was killed and restarted", f"0 of {requests:,}")
    with partner_of(bank, model, link, "--rows", PLACE / "large.csv") as shop:
        figure = f"{shop.cpu_seconds():.1f} s, {shop.memory_mb('VmRSS'):.0f} MB"
        show(f"  the partner's start on {LARGE_ROWS:,} rows: CPU and memory", figure)


def main() -> None:
    PLACE.mkdir(parents=True, exist_ok=True)
    prepare()
    for model in MODELS:
        port, link = free_port(), free_port()
        words = ["serve", PLACE / f"bank.{model}", "--http", f"127.0.0.1:{port}", "--key", KEY]
        with running(port, MUSTER, *words, "--connect", f"127.0.0.1:{link}") as bank:
            measure(model, bank, link)


if __name__ == "__main__":
    main()
