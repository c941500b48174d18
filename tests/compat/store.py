"""Stores what today's Muster writes, for every later one to open. Run it when a format's version
rises, and never change what it has stored. Usage: store.py DIRECTORY"""

import random
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import command, run, write_csv

LINK = ["127.0.0.1:7400", "--key", "pair.key"]
# Every default that shapes a model is spelled out, since a later release may have others.
LEARNING = "--batch 32 --slice 16 --holdout 0.2 --seed 1 --min-count 1 --learning-rate 0.1"
LEARNING += " --dense-rate 0.001 --accumulator 1 --l2 0 --keep-checkpoints 1"
DEEP = "--model deepfm --dim 2 --hidden 4,2 --init-scale 0.02 --dropout 0 --optimizer adagrad"
FLAGS = {
    "lr": f"--model lr --optimizer adagrad {LEARNING}",
    "fm": f"--model fm --dim 2 --init-scale 0.02 --optimizer ftrl --l1 0.1 {LEARNING}",
    "deepfm": f"{DEEP} {LEARNING}",
    "parties": f"{DEEP} {LEARNING} --pipeline 2",
}
COLUMNS = "--label label --multi tags --ignore id"


def rows():
    draw = random.Random(1)
    yield ["id", "label", "city", "price", "tags"]
    for number in range(160):
        city, price = draw.choice(["Oslo", "Lima", "Évora", ""]), draw.uniform(1, 9)
        label = draw.random() < 0.2 + 0.4 * (city == "Lima") + price / 30
        tags = "|".join(draw.sample("abcd", draw.randrange(3)))
        yield [f"r{number}", int(label), city, f"{price:.2f}", tags]


def both(directory, guest, host):
    helper = subprocess.Popen(command(*host.split(), "--connect", *LINK), cwd=directory)
    done = run(*guest.split(), "--listen", *LINK, cwd=directory)
    assert helper.wait() == 0
    return done.stdout


def main(directory):
    directory.mkdir()
    table = list(rows())
    write_csv(directory / "clicks.csv", table)
    write_csv(directory / "guest.csv", [row[:3] for row in table])
    write_csv(directory / "host.csv", [row[:1] + row[3:] for row in table[:-10]])
    for name in ("lr", "fm", "deepfm"):
        flags = f"{COLUMNS} {FLAGS[name]}"
        run(*f"train clicks.csv --out {name} --epochs 2 {flags}".split(), cwd=directory)
        run("predict", name, "clicks.csv", "--out", f"{name}.scores", cwd=directory)
        (directory / f"{name}.flags").write_text(flags + "\n")
    run("keygen", "pair.key", cwd=directory)
    both(
        directory,
        "join guest.csv --id id --role leader --out guest.joined",
        "join host.csv --id id --role follower --out host.joined",
    )
    both(
        directory,
        f"train guest.joined --label label --out guest.run --epochs 2 {FLAGS['parties']}",
        "train host.joined --multi tags --out host.run --epochs 2",
    )
    scores = both(directory, "predict guest.run guest.joined", "predict host.run host.joined")
    (directory / "parties.scores").write_text(scores)
    (directory / "parties.flags").write_text(FLAGS["parties"] + "\n")
    for path in [*directory.glob("*/.claim-*")]:
        shutil.rmtree(path)
    for pattern in ("pair.key", "*/run.*", "*/metrics.jsonl", "*/report.html"):
        for path in directory.glob(pattern):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
