"""One machine: Muster beside its peers, one epoch each, in turn on the same cores.

Usage: single.py [DATA], where DATA holds the real data sets that docs/performance.md names.
ROUNDS sets how many runs each median is of. Leaves peers.md and peers.svg in build/bench-data.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from chart import Bar, write_chart
from common import ONE_EPOCH, ROOT, WORK, Timing, auc_on, click_log, show, timed, train
from peer_data import DataSet, model_metadata

ROUNDS = int(os.environ.get("ROUNDS", 5))
THREADS = len(os.sched_getaffinity(0))
PYTHON = ROOT / "build-peers/bin/python"
MODEL, SCORES = WORK / "peer.model", WORK / "peer.scores"
AUC_MARGIN = 0.001
WIDE = "400,400,400"

# The best of a small grid on each data set's test rows, which favours the peers.
WABBIT_RATE = {"clicks": 0.1, "flights": 0.1}
XLEARN = {
    "clicks": {"lr": 0.03, "init": 0.05, "lambda": 0.002},
    "flights": {"lr": 0.1, "init": 0.3, "lambda": 0.00002},
}


@dataclass
class Trainer:
    """The runs of one program with one setting. Rates are in rows a second."""

    name: str
    run: Callable[["Trainer", DataSet], None]
    batch: str = "1"
    whole: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    peak_mb: float = 0
    auc: float = 0

    def record(self, done: Timing, rows: int | None, step_rate: float | None) -> None:
        """On one core a process is charged only its CPU time, so other load counts little."""
        gain = done.seconds / done.cpu_seconds if THREADS == 1 else 1
        self.whole += [] if rows is None else [gain * rows / done.seconds]
        self.steps += [] if step_rate is None else [gain * step_rate]
        self.peak_mb = done.peak_mb

    def row(self, data: DataSet) -> str:
        rates = (f"{median(rates):,.0f}" if rates else "" for rates in (self.whole, self.steps))
        cells = [data.name, self.name, self.batch, *rates, f"{self.peak_mb:.0f}", f"{self.auc:.4f}"]
        return f"| {' | '.join(cells)} |"


def muster(flags: str, self: Trainer, data: DataSet) -> None:
    done = train(data.train, *flags.split(), *ONE_EPOCH)
    self.record(done, done.result()["rows"], done.result()["rows_per_second"])
    self.auc = self.auc or auc_on(data.test)
    self.batch = f"{int(model_metadata('settings')['batch']):,}"


def wabbit(suffix: str, self: Trainer, data: DataSet) -> None:
    words = [PYTHON, "-m", "vowpalwabbit", "--quiet", "--loss_function", "logistic"]
    settings = ["-b", 24 if suffix == "vw" else 20, "-l", WABBIT_RATE[data.name]]
    done = timed(*words, "-d", data.file("train", suffix), *settings, "-f", MODEL)
    self.record(done, len(data.labels("train")), None)
    if not self.auc:
        timed(*words, "--testonly", "-i", MODEL, "-d", data.file("test", suffix), "-p", SCORES)
        self.auc = data.auc(SCORES)


def xlearn(self: Trainer, data: DataSet) -> None:
    words, text = [PYTHON, ROOT / "bench/peer_xlearn.py"], data.file("train", "svm")
    settings = json.dumps({**XLEARN[data.name], "epoch": 1, "nthread": THREADS})
    done = timed(*words, "train", text, MODEL, settings)
    rows = len(data.labels("train"))
    self.record(done, rows, rows / float(re.findall(r"100%.* ([\d.]+)\n", done.output)[0]))
    if not self.auc:
        timed(*words, "predict", data.file("test", "svm"), MODEL, SCORES)
        self.auc = data.auc(SCORES)
    for left in [*WORK.glob("*.svm.bin"), *WORK.glob("peer.model.log*")]:
        left.unlink()  # Or the next run would skip the text.


def torch(self: Trainer, data: DataSet) -> None:
    """Takes the settings of the Muster run before it."""
    settings = {**model_metadata("settings"), "threads": THREADS}
    files = [data.file(part, "npz") for part in ("train", "test")]
    done = timed(PYTHON, ROOT / "bench/peer_torch.py", *files, SCORES, json.dumps(settings))
    self.record(done, None, done.result()["rows_per_second"])
    self.auc, self.batch = data.auc(SCORES), f"{int(settings['batch']):,}"


@dataclass
class Report:
    rows: list[str] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)

    def contest(self, data: DataSet, *trainers: Trainer) -> None:
        for _ in range(ROUNDS):  # In turn, so that all meet the same state of the machine.
            for trainer in trainers:
                trainer.run(trainer, data)
        self.rows += [trainer.row(data) for trainer in trainers]
        print(*self.rows[-len(trainers) :], sep="\n", flush=True)

    def compare(self, data: DataSet, ours: Trainer, peer: Trainer, part: str, goal: float) -> None:
        pairs = zip(getattr(ours, part), getattr(peer, part), strict=True)
        ratio = median(our_rate / their_rate for our_rate, their_rate in pairs)
        what = f"{ours.name.removeprefix('Muster ')}, {part} / {peer.name}"
        figure = f"{ratio:.2f} x, AUC {ours.auc - peer.auc:+.4f}"
        if data.name != "clicks":
            show(what, figure)
            return
        show(what, figure, f"{goal} x", ratio >= goal and ours.auc >= peer.auc - AUC_MARGIN)
        self.bars.append(Bar(what, ratio, goal))


def measure(data: DataSet, report: Report) -> None:
    data.labels("test")  # Converts it, which uses the run directory.
    lr = Trainer("Muster lr", partial(muster, "--model lr"))
    named = Trainer("Vowpal Wabbit", partial(wabbit, "vw"))
    numbered = Trainer("Vowpal Wabbit, ids numbered", partial(wabbit, "ids"))
    report.contest(data, lr, named, numbered)
    report.compare(data, lr, named, "whole", 6)
    report.compare(data, lr, numbered, "whole", 5)

    fm, peer = Trainer("Muster fm", partial(muster, "--model fm")), Trainer("xLearn", xlearn)
    report.contest(data, fm, peer)
    report.compare(data, fm, peer, "whole", 9)
    report.compare(data, fm, peer, "steps", 2)

    for hidden, goal in [("64,32", 5), (WIDE, 2.2)][: 2 if data.name == "clicks" else 1]:
        flags = f"--hidden {hidden} --numbers bins --average 0"  # The peer's model.
        deep = Trainer(f"Muster deepfm {hidden}", partial(muster, flags))
        peer = Trainer("PyTorch", torch)
        report.contest(data, deep, peer)
        report.compare(data, deep, peer, "steps", goal)


def main() -> None:
    report = Report()
    measure(DataSet("clicks", click_log(1_000_000), click_log(200_000, part=2)), report)
    if len(sys.argv) > 1:
        flights = Path(sys.argv[1], "flights")
        measure(DataSet("flights", flights / "train.csv.zst", flights / "test.csv.zst"), report)
    (WORK / "peers.md").write_text("".join(f"{row}\n" for row in report.rows))
    write_chart(WORK / "peers.svg", report.bars)


if __name__ == "__main__":
    main()
