"""What the benchmarks share: their data, timing a whole process, and the table of results."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from make_clicks import write_log

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
MUSTER = BUILD / "muster"
WORK = BUILD / "bench-data"
RUN = WORK / "run"
KEY = WORK / "pair.key"
ONE_EPOCH = ("--epochs", 1, "--holdout", 0)


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float = 0

    def result(self) -> Any:
        return json.loads(self.output)


def click_log(rows: int, part: int = 1) -> Path:
    path = WORK / f"clicks-{part}-{rows}.csv"
    if not path.exists():
        print(f"writing {path.name}", file=sys.stderr)
        WORK.mkdir(parents=True, exist_ok=True)
        write_log(path, rows, part)
    return path


def timed(*words: object) -> Timing:
    """Runs a process to its end. Fails with its messages unless it succeeds."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        # A child's peak starts from its parent's, so a small program in between measures it.
        meter = ["/usr/bin/time", "--format", "%U %S %M"]
        start = time.perf_counter()
        code = subprocess.call([*meter, *map(str, words)], stdout=out, stderr=log)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        messages = log.read()
        if code != 0:
            raise RuntimeError(f"{words} failed:\n{messages}")
        user, system, peak_kib = map(float, messages.split()[-3:])
        return Timing(seconds, peak_kib * 1024 / 1e6, out.read(), user + system)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def timed_pair(
    sides: Sequence[Sequence[object]], ports: tuple[int, int] | None = None, program: Path = MUSTER
) -> list[Timing]:
    """Runs two parties at once. The first listens on one port, and the second dials the other."""
    if not KEY.exists():
        timed(MUSTER, "keygen", KEY)
    ends = zip(sides, ("--listen", "--connect"), ports or [free_port()] * 2, strict=True)
    commands = [[*words, way, f"127.0.0.1:{port}", "--key", KEY] for words, way, port in ends]
    with ThreadPoolExecutor(len(commands)) as threads:
        return list(threads.map(lambda words: timed(program, *words, "--json"), commands))


def train_words(data: Path, *flags: object) -> list[str]:
    """The command for a new run in RUN, which this empties."""
    shutil.rmtree(RUN, ignore_errors=True)
    os.sync()  # So that no earlier run's writes are charged to this one.
    words = [MUSTER, "train", data, "--label", "label", "--out", RUN, "--json", *flags]
    return [str(word) for word in words]


def train(data: Path, *flags: object) -> Timing:
    return timed(*train_words(data, *flags))


def auc_on(data: Path) -> float:
    return float(timed(MUSTER, "eval", RUN, data, "--json").result()["auc"])


def show(what: str, figure: str, target: str = "", is_met: bool = True) -> None:
    verdict = f"{target}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"{what:<62} {figure:>24}  {verdict}".rstrip(), flush=True)
