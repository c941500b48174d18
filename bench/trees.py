"""Boosted trees beside LightGBM, and between two parties: quality, time and what leaks.

Usage: trees.py DATA [alone|parties|divisions|growth]...
LightGBM's figures are kept in the work directory, so it runs once for each table.
"""

import contextlib
import json
import shutil
import socket
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
from common import (
    BUILD,
    MUSTER,
    ROOT,
    WORK,
    Timing,
    auc_on,
    free_port,
    show,
    timed,
    timed_pair,
    train,
)
from numpy.typing import NDArray
from quality_data import Rows, Table, credit, read, write
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

PLACE = WORK / "trees"
PARTIES = {"guest": "leader", "host": "follower"}  # The guest holds the label.
ANSWERS = 10  # A kind of message, from src/party/exchange.h.
TREES = 30
KNOWN_ROWS = 300
DRAWS = 10  # Of the known rows.
MOST_GUESSED_VALUES = 12
ADULT_ROWS = 6000
STRONG = ("age", "marital_status", "relationship", "education", "education_num", "capital_gain")
# The guest's columns of adult, and of how many positive training rows one is kept.
DIVISIONS = {
    "strong guest": (STRONG, 1),
    "strong host": (("race", "sex", "native_country", "workclass", "fnlwgt"), 1),
    "rare labels": (("age", "relationship", "hours_per_week", "sex"), 10),
}

Matrix = NDArray[np.float64]


def lightgbm(table: Table) -> dict[str, float]:
    kept = PLACE / f"lightgbm-{table.name}.json"
    if not kept.exists():
        peer = [ROOT / "build-trees/bin/python", ROOT / "bench/peer_trees.py"]
        flags = [*table.flags, "--only", "LightGBM", "--threads", 1]
        kept.write_text(timed(*peer, table.train, table.test, *flags).output)
    figures: dict[str, float] = json.loads(kept.read_text())["LightGBM"]
    return figures


def alone(data: Path) -> None:
    for table in (
        Table("adult", data / "adult/train.csv", data / "adult/test.csv"),
        credit(data),
        Table("flights", data / "flights/train.csv.zst", data / "flights/test.csv.zst"),
    ):
        peer = lightgbm(table)
        seconds = train(table.train, "--model", "trees", "--threads", 1).cpu_seconds
        auc, ratio = auc_on(table.test), seconds / peer["cpu_seconds"]
        figure = f"{auc:.4f}, {peer['auc']:.4f}"
        show(f"{table.name}: AUC, and LightGBM's", figure, "within .002", auc > peer["auc"] - 0.002)
        figure = f"{seconds:.2f} s, {ratio:.2f} x"
        show("  the whole process, over LightGBM's fitting", figure, "at most 1.5", ratio <= 1.5)


def join_tables(tables: Sequence[Rows], part: str) -> None:
    sides = []
    for (name, role), rows in zip(PARTIES.items(), tables, strict=True):
        words = ["join", write(PLACE / f"{name}.csv", rows), "--id", "id", "--fresh"]
        sides.append(
            [*words, "--role", role, "--match", "plain", "--out", PLACE / f"{name}.{part}"]
        )
    timed_pair(sides)


def join(data: Path, part: str, copies: int = 1) -> None:
    """Joins the credit pair's rows for the "test", or for any other part the rest."""
    tables = []
    for name in PARTIES:
        header, *rows = read(data / "credit" / f"{name}.csv")
        rows = [row for row in rows if (int(row[0]) % 5 == 0) == (part == "test")]
        rows = [[f"{copy}-{row[0]}", *row[1:]] for copy in range(copies) for row in rows]
        tables.append([header, *rows])
    join_tables(tables, part)


def join_adult(table: Rows, guests_columns: Sequence[str], part: str) -> None:
    """Gives the guest the label, which is the last column, and the host what the guest lacks."""
    header, *rows = table
    guests = [-1, *(header.index(name) for name in guests_columns)]
    hosts = [at for at in range(len(header) - 1) if at not in guests]
    named = [("id", [*header[:-1], "y"]), *((str(n), row) for n, row in enumerate(rows))]
    tables = [[[n, *(row[at] for at in own)] for n, row in named] for own in (guests, hosts)]
    join_tables(tables, part)


def training_words(part: str, *flags: object) -> list[list[object]]:
    sides = []
    for name, own in ("guest", ["--label", "y"]), ("host", []):
        shutil.rmtree(PLACE / f"{name}.run", ignore_errors=True)
        words = ["train", PLACE / f"{name}.{part}", "--out", PLACE / f"{name}.run"]
        sides.append([*words, *own, "--model", "trees", *flags])
    return sides


@contextlib.contextmanager
def recorded() -> Iterator[tuple[tuple[int, int], list[bytearray]]]:
    """Gives the ports for timed_pair(), and what the listener and the dialler have sent."""
    port, sent = free_port(), [bytearray(), bytearray()]

    def carry(source: socket.socket, target: socket.socket, record: bytearray) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                record += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve(server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = server.accept()[0]
                with (
                    near,
                    contextlib.suppress(OSError),
                    socket.create_connection(("127.0.0.1", port)) as far,
                ):
                    back = threading.Thread(target=carry, args=(far, near, sent[0]))
                    back.start()
                    carry(near, far, sent[1])
                    back.join()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        yield (port, server.getsockname()[1]), sent


def recorded_answers(sent: bytearray, rows: int) -> Matrix:
    """[rows][questions], from what the host has sent."""
    words = -(-rows // 32)
    header, at, columns = struct.pack("<HHI", ANSWERS, 0, words), 0, []
    while (at := sent.find(header, at + 1)) >= 0:
        body = np.frombuffer(sent[at + 16 : at + 16 + 4 * words], np.uint8)
        columns.append(np.unpackbits(body, bitorder="little")[:rows])
    return np.array(columns, np.float64).reshape(-1, rows).T


def as_numbers(column: Sequence[str]) -> Matrix:
    """[rows][1] for standardized numbers, and [rows][values] of 0 and 1 for a category."""
    try:
        numbers = np.array(column, np.float64)[:, None]
    except ValueError:
        return np.array(np.array(column)[:, None] == np.unique(column), np.float64)
    return np.array((numbers - numbers.mean()) / numbers.std())


def joined_cells(name: str) -> Matrix:
    """One party's training rows in the order of the join, without their ids."""
    rows: Rows = []
    for block in sorted((PLACE / f"{name}.train").glob("block-*")):
        rows += read(block)[1:]
    return np.hstack([as_numbers(column) for column in list(zip(*rows, strict=True))[1:]])


def best_guess(inputs: Sequence[Matrix], truth: Matrix, by_auc: bool, draws: int = 1) -> float:
    """How well a party that knows the truth of some rows guesses that of the others, with the best
    of three learners and of these inputs. It is the AUC, or else the share that is right."""
    codes = np.unique(truth, return_inverse=True)[1]

    def score(learner: LogisticRegression, cells: Matrix, seed: int) -> float:
        known, rest = np.split(np.random.default_rng(seed).permutation(len(codes)), [KNOWN_ROWS])
        learner.fit(cells[known], codes[known])
        if by_auc:
            return float(roc_auc_score(codes[rest], learner.predict_proba(cells[rest])[:, 1]))
        return float(learner.score(cells[rest[:3000]], codes[rest[:3000]]))

    learners = [
        LogisticRegression(C=0.03, max_iter=1000),
        LogisticRegression(C=1, max_iter=1000),
        ExtraTreesClassifier(50, min_samples_leaf=5 if by_auc else 1, random_state=0),
    ]
    return max(
        mean(score(one, cells, n) for n in range(draws)) for one in learners for cells in inputs
    )


def show_label_leak(answers: Matrix) -> None:
    """Besides ciphertexts, the host receives only splits of its own columns. Its answers are those
    splits, row by row."""
    labels, host = joined_cells("guest")[:, 0], joined_cells("host")
    show("  questions that the host answered", f"{answers.shape[1]}")
    without = best_guess([host], labels, by_auc=True, draws=DRAWS)
    found = best_guess(
        [host, answers, np.hstack([host, answers])], labels, by_auc=True, draws=DRAWS
    )
    what = "  the host's AUC for the labels, without the link and with it"
    show(what, f"{without:.3f}, {found:.3f}", "gains under .02", found - without < 0.02)


def show_column_leaks(answers: Matrix) -> None:
    guest, host = joined_cells("guest")[:, 1:], joined_cells("host")
    views = [host, np.hstack([host, answers])]
    halves = [(column > np.median(column)).astype(np.float64) for column in guest.T]
    gains = [[best_guess([cells], half, by_auc=True) for cells in views] for half in halves]
    without, found = max(gains, key=lambda pair: pair[1] - pair[0])
    show("  for the upper half of the guest's most exposed column", f"{without:.3f}, {found:.3f}")

    for number, column in enumerate(host.T):
        if len(np.unique(column)) <= MOST_GUESSED_VALUES:
            without = best_guess([guest], column, by_auc=False)
            found = best_guess([guest, answers, np.hstack([guest, answers])], column, by_auc=False)
            what = f"cells of the host's x{number} that the guest guesses, without and with"
            show(what, f"{without:.0%}, {found:.0%}")


def train_and_score() -> tuple[list[Timing], list[bytearray], dict[str, float]]:
    """Gives each party's timing and what it sent, and the result of `eval`."""
    sides = training_words("train", "--trees", TREES, "--holdout", 0)
    with recorded() as (ports, sent):  # Without TLS, so that the record can be read.
        timings = timed_pair(sides, ports, BUILD / "muster_without_tls")
    scoring = [["eval", PLACE / f"{name}.run", PLACE / f"{name}.test"] for name in PARTIES]
    return timings, sent, timed_pair(scoring)[0].result()


def parties(data: Path) -> None:
    for part in "train", "test":
        join(data, part)
    timings, sent, scored = train_and_score()
    figure = f"{scored['auc']:.4f}, {scored['auc_alone']:.4f}"
    show("credit pair: AUC, and the guest's alone", figure, "at least .787", scored["auc"] >= 0.787)
    guest, host = (timing.cpu_seconds for timing in timings)
    what = f"  processor seconds for {TREES} trees, the guest's and the host's"
    show(what, f"{guest:.1f} + {host:.1f}", "at most 60", guest + host <= 60)
    show("  MB sent by the guest, and by the host", ", ".join(f"{len(s) / 1e6:.1f}" for s in sent))
    answers = recorded_answers(sent[1], len(joined_cells("host")))
    show_label_leak(answers)
    show_column_leaks(answers)


def divisions(data: Path) -> None:
    """Deals the columns of some of adult's rows to the two parties in several ways."""
    header, *rows = read(data / "adult/train.csv")
    test = data / "adult/test.csv"
    for name, (columns, spacing) in DIVISIONS.items():
        kept = [row for n, row in enumerate(rows) if row[-1] == "0" or n % spacing == 0]
        table = [header, *kept[:ADULT_ROWS]]
        pooled = lightgbm(Table(f"adult-{spacing}", write(PLACE / "pooled.csv", table), test))
        join_adult(table, columns, "train")
        join_adult(read(test), columns, "test")
        _, sent, scored = train_and_score()
        figure = f"{scored['auc']:.3f}, {scored['auc_alone']:.3f}, {pooled['auc']:.3f}"
        show(f"adult, {name}: AUC, the guest's alone, and LightGBM's on both tables", figure)
        show_label_leak(recorded_answers(sent[1], ADULT_ROWS))


def growth(data: Path) -> None:
    def cost(timings: Sequence[Timing]) -> list[float]:
        return [sum(t.cpu_seconds for t in timings), *(t.peak_mb for t in timings)]

    costs = []
    for copies in 1, 10:
        join(data, "copies", copies)
        timings = timed_pair(training_words("copies", "--trees", 2, "--holdout", 0), program=MUSTER)
        costs.append(cost(timings))
        busy = costs[-1][0] / timings[0].seconds
        show(f"{copies} x the rows, 2 trees: busy cores", f"{busy:.1f}")
    names = "processor seconds of both", "the guest's peak MB", "the host's peak MB"
    for name, small, large in zip(names, *costs, strict=True):
        show(f"  {name}", f"{small:.1f}, {large:.1f}", "at most 11 x", large <= 11 * small)


def main() -> None:
    if len(sys.argv) < 2:
        print("trees: left out, since it needs the directory DATA", file=sys.stderr)
        return
    PLACE.mkdir(parents=True, exist_ok=True)
    for part in alone, parties, divisions, growth:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
