"""Runs the real command, and makes data for it. Set MUSTER to test another build of it."""

import csv
import io
import json
import math
import os
import random
import re
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MUSTER = Path(os.environ.get("MUSTER", ROOT / "build" / "muster"))
ADULT = ROOT / "examples" / "adult" / "train.csv.zst"
ALL_MODELS = re.findall(r'^ZOO_MODEL\("([^"]+)"', (ROOT / "src/zoo/models.def").read_text(), re.M)
ZOO = [name for name in ALL_MODELS if name != "two-tower"]  # Those that predict labels.
DEADLINE_S = 120  # Only a hang gets near it.


def command(*args):
    return [str(MUSTER), *map(str, args)]


def run(*args, code=0, **keywords):
    """Runs muster to its end and checks its exit code, unless `code` is None."""
    done = subprocess.run(command(*args), capture_output=True, timeout=DEADLINE_S, **keywords)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stderr}"
    return done


class Started(subprocess.Popen):
    """A process whose output goes to files, so that it never blocks on a pipe."""

    def __init__(self, words, stem, **keywords):
        self.out_path, self.log_path = stem.with_suffix(".out"), stem.with_suffix(".log")
        with open(self.out_path, "wb") as out, open(self.log_path, "wb") as log:
            super().__init__(words, stdout=out, stderr=log, **keywords)

    def log(self):
        return self.log_path.read_text()

    def finish(self, code=0):
        """Waits for the end, checks the exit code unless it is None, and gives standard output."""
        self.wait(DEADLINE_S)
        assert code is None or self.returncode == code, f"exit {self.returncode}\n{self.log()}"
        return self.out_path.read_text()


def result(*args, **keywords):
    return json.loads(run(*args, "--json", **keywords).stdout)


def train(data, out, *flags, **keywords):
    return result("train", data, "--label", "label", "--out", out, *flags, **keywords)


def predict(model, *args, **keywords):
    rows = csv.DictReader(io.StringIO(run("predict", model, *args, **keywords).stdout, newline=""))
    return [float(row["probability"]) for row in rows]


def model_bytes(out):
    return (Path(out) / "model.safetensors").read_bytes()


def checkpoint_steps(out):
    return sorted(int(path.name[5:]) for path in Path(out).glob("checkpoints/step-*"))


def wait_until(condition, what):
    deadline = time.monotonic() + DEADLINE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def build_shim(directory):
    library, source = directory / "fault_shim.so", Path(__file__).with_name("fault_shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    return library


def click_rows(count, seed=1):
    """A header and rows whose label depends on each column, and on user and item together."""
    truth, draw = random.Random(0), random.Random(seed)
    users = [(truth.gauss(0, 0.7), truth.gauss(0, 1)) for _ in range(300)]
    items = [(truth.gauss(0, 0.7), truth.gauss(0, 1)) for _ in range(100)]
    cities = {"Oslo": -0.5, "Lima": 0.0, "Pune": 0.5, "": 0.2}
    rows = [["label", "user", "item", "city", "price", "visits"]]
    for _ in range(count):
        user, item = draw.randrange(len(users)), draw.randrange(len(items))
        city, price = draw.choice(list(cities)), draw.uniform(0.5, 99)
        visits = int(draw.lognormvariate(1, 1.5))
        logit = users[user][0] + items[item][0] + users[user][1] * items[item][1]
        logit += cities[city] - price / 50 + math.log1p(visits) / 4
        label = int(draw.random() < 1 / (1 + math.exp(-logit)))
        rows.append([str(label), f"u{user}", f"i{item}", city, f"{price:.2f}", str(visits)])
    return rows


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return path
