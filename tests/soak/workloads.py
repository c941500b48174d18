"""What a job can be asked to train. Each workload draws its flags from the run's seed, and is
small, so that the processor's time goes to faults."""

import csv
import itertools
import os
import random
import re
from collections import Counter

from following import cursor, land
from halves import Halves
from harness import ZOO, Started, command, model_bytes, run, wait_until, write_csv
from job import Party, Process
from load import PORT, Load
from parties import ROLES
from shop import HEADS, ITEMS, USERS, predicted, shop_rows
from wide_ids import rows_of

CLUSTERS = ["hosts", "hosts", "hosts", "children", "teams", "workers"]
LAYOUTS = [*CLUSTERS, "threads"]
STEPS = ["--batch", 128, "--slice", 32]
# A small rate keeps validation improving, so that the model is of a late step.
SCHEDULE = [*STEPS, "--learning-rate", 0.002, "--eval-every", 50, "--epochs", 10]
NETWORK = ["--dim", 4, "--hidden", "8,4"]
SHAPES = {
    "lr": ["--optimizer", "ftrl"],
    "fm": ["--dim", 4],
    "deepfm": [*NETWORK, "--dropout", 0.1],
}
WIDE = ["--label", "label", "--model", "fm", "--dim", 256, "--min-count", 1]  # For deltas.
WIDE_IDS = 4400


class Inputs:
    """The files that all runs read."""

    def __init__(self, directory):
        self.directory, self.numbers = directory, itertools.count()
        self.shop, self.wide = directory / "shop", directory / "wide"
        for number in range(1, 13):
            land(self.shop, f"{number:03}.csv", shop_rows(400, number, first_day=2 * number))
            users = random.Random(number).sample(range(WIDE_IDS + 200), 300)
            land(self.wide, f"{number:03}.csv", rows_of(users if number > 1 else range(WIDE_IDS)))
        self.sides = ["--user", "user", "--item", "item", "--time", "when"]
        self.sides += ["--users", write_csv(directory / "users.csv", USERS)]
        self.sides += ["--items", write_csv(directory / "items.csv", ITEMS)]
        with Halves(directory, self.start) as self.halves:
            self.halves.join_clicks(4000).join_clicks(300, "few")

    def start(self, *words):
        return Started(command(*words), self.directory / f"log{next(self.numbers)}")

    def zoo_flags(self, model):
        """Those that say what `model` learns from the shop's files."""
        flags = ["--model", model, "--label", "click", *SHAPES.get(model, NETWORK)]
        if model == "mmoe":
            flags += ["--label", "buy", "--target", "spend", "--weight", "n", "--ignore", "share"]
        else:
            flags += ["--ignore", ",".join(HEADS[1:])]
        return [*flags, "--vector", "look", *self.sides * (model in ("din", "mmoe", "dcn"))]


class Workload:
    """`flags` decide the bytes, and `saving` and `layouts` must not."""

    saving = ("--checkpoint-every", "20steps")
    needs_store = False

    def __init__(self, inputs, draw):
        self.inputs, self.data, self.layouts = inputs, inputs.shop, [draw.choice(LAYOUTS)]
        self.tally = Counter()  # What the job was seen to do.
        self.flags = self.choose(draw)

    def plan(self, job, words, layouts, shim):
        job.parties = [Party(ROLES[0], job)]
        job.parties[0].plan(["train", self.data, *words], layouts[0], shim)

    def undisturbed(self, job, lane):
        """What `check` expects."""
        Workload.plan(self, job, self.flags, ["one thread"], lane.shim)
        return lane.run_calmly(job)

    def begin(self, job, lane, expected):
        self.plan(job, [*self.flags, *self.saving], self.layouts, lane.shim)

    def tend(self, job):
        """Is called all through the job."""

    def check(self, job, expected):
        assert [model_bytes(party.out) for party in job.parties] == expected, "the bytes differ"

    def count_taken(self, job, tasks):
        log = job.parties[0].coordinator.log_path.read_text(errors="replace")
        counts = re.findall(rf"took (\d+) of \d+ {tasks}", log)
        self.tally[f"{tasks} on workers"] += sum(map(int, counts))

    def end(self):
        """Is called after a failure too."""


class Zoo(Workload):
    def choose(self, draw):
        return [*self.inputs.zoo_flags(draw.choice(ZOO)), *SCHEDULE, "--min-count", 2]


class KeptRows(Zoo):
    """Workers encode the input and read their own rows. A full disk may leave a run without them.
    The coordinator has one thread, or it would do the encoding itself."""

    saving = (*Zoo.saving, "--cache", "on", "--threads", 1)

    def choose(self, draw):
        self.layouts = [draw.choice(CLUSTERS)]
        return [*super().choose(draw), "--shuffle", draw.choice(["rows", "runs"])]

    def check(self, job, expected):
        super().check(job, expected)
        self.tally["runs with kept rows"] += (job.parties[0].out / "segments").exists()
        self.count_taken(job, "splits")


class S3(Zoo):
    needs_store = True

    def begin(self, job, lane, expected):
        store, prefix = lane.store_for(job), job.directory.name
        for path in sorted(self.data.iterdir()):
            store.put(f"{prefix}/{path.name}", path)
        self.data = f"s3://logs/{prefix}"
        super().begin(job, lane, expected)


class TwoTower(Workload):
    def choose(self, draw):
        columns = draw.choice([self.inputs.sides[:4], self.inputs.sides])
        return ["--model", "two-tower", *columns, "--dim", 8, *SCHEDULE]


class Trees(Workload):
    saving = ("--checkpoint-every", "5steps")

    def choose(self, draw):
        self.layouts = ["threads"]
        head = draw.choice([["--label", "click"], ["--target", "spend"]])
        flags = ["--model", "trees", "--trees", 150, "--learning-rate", 0.02]
        return [*flags, *head, "--features", "user,item,city,price"]


class Deltas(Workload):
    saving = ("--checkpoint-every", "4steps")

    def choose(self, draw):
        self.data = self.inputs.wide
        flags = [*WIDE, "--batch", 32, "--slice", 16, "--holdout", 0, "--max-steps", 200]
        self.seen = set()
        return [*flags, "--average", draw.choice([0, 0.2])]

    def tend(self, job):
        for _, _, names in os.walk(job.parties[0].out / "checkpoints"):
            self.seen |= {name for name in names if name.startswith("delta-")}

    def check(self, job, expected):
        super().check(job, expected)
        assert self.seen, "no delta was written"
        self.tally["checkpoint deltas"] += len(self.seen)


class Tuning(Workload):
    def choose(self, draw):
        self.layouts = [draw.choice(CLUSTERS)]
        flags = self.inputs.zoo_flags(draw.choice(["fm", "deepfm"]))
        return [*flags, *STEPS, "--epochs", 3, "--tune", 7]

    def check(self, job, expected):
        super().check(job, expected)
        self.count_taken(job, "trials")


class Follow(Workload):
    """Files arrive as it trains and are deleted once consumed, while a server answers requests."""

    saving = ("--checkpoint-every", "5steps")
    batch = 32

    def choose(self, draw):
        return [*self.inputs.zoo_flags(draw.choice(ZOO)), *self.following(draw)]

    def following(self, draw):
        self.files, self.load, self.server = sorted(self.data.iterdir()), None, None
        self.ahead, self.landed = draw.choice([1, 3]), 0
        sizes = [len(path.read_text().splitlines()) - 1 for path in self.files]
        self.ends = list(itertools.accumulate(-(-size // self.batch) for size in sizes))
        with self.files[-1].open() as file:
            self.rows = list(csv.DictReader(file))[:20]
        return ["--follow", "--batch", self.batch, "--slice", self.batch // 2, "--expire-after", 6]

    def undisturbed(self, job, lane):
        """The bytes of one run, and the scores of another that is stopped after each file."""
        words, scores = ["train", self.data, *self.flags, "--threads", 1], []
        table = [list(self.rows[0]), *(row.values() for row in self.rows)]
        asked = write_csv(job.directory / "asked.csv", table)
        whole, by_file = job.directory / "whole", job.directory / "by-file"
        run(*words, "--out", whole, "--max-steps", self.ends[-1])
        for step in self.ends:
            run(*words, "--out", by_file, "--max-steps", step)
            outputs = predicted(by_file, asked, "--threads", 1).items()
            scores.append({name: list(map(float, cells)) for name, cells in outputs})
        return [model_bytes(whole)], scores

    def begin(self, job, lane, expected):
        self.scores, self.data = expected[1], self.make_inbox(job, lane)
        words = [*self.flags, *self.saving, "--max-steps", self.ends[-1]]
        self.plan(job, words, self.layouts, lane.shim)
        words = ["serve", job.parties[0].out, "--http", f"127.0.0.1:{PORT}", "--threads", 2]
        self.server = Process("serve", next(job.hosts), words, job.directory, job.environment)

    def make_inbox(self, job, lane):
        (job.directory / "inbox").mkdir()
        return job.directory / "inbox"

    def land(self, path):
        land(self.data, path.name, path.read_bytes())

    def delete(self, path):
        (self.data / path.name).unlink(missing_ok=True)

    def tend(self, job):
        consumed = cursor(job.parties[0].out)["files"]
        while self.landed < min(consumed + self.ahead, len(self.files)):
            self.land(self.files[self.landed])
            self.landed += 1
        for path in self.files[:consumed]:
            self.delete(path)
        if consumed > 0 and not job.servers:
            job.servers.append(self.server)
            self.server.start()
        if job.servers:
            assert self.server.code() is None, f"serve has ended\n{self.server.last_log()}"
            if not self.load and "serving model" in self.server.last_log():
                self.load = Load(self.server.host, self.rows, self.scores)
        return self.load and self.load.has_last_model()

    def check(self, job, expected):
        super().check(job, expected[0])
        wait_until(lambda: self.tend(job), "serve to take the last model")
        assert "warning" not in self.server.last_log(), self.server.last_log()
        assert cursor(job.parties[0].out)["set_aside"] == 0, "a file was set aside"

    def end(self):
        if self.load:
            self.tally["requests"] += self.load.end()


class FollowWide(Follow):
    """Its model is large enough for its updates to be deltas."""

    saving = ("--checkpoint-every", "2steps")
    batch = 128

    def choose(self, draw):
        self.data, self.seen = self.inputs.wide, set()
        return [*WIDE, *self.following(draw)[:-1], 11]

    def tend(self, job):
        for _, _, names in os.walk(job.parties[0].out / "model.layers"):
            self.seen |= set(names[1:])
        return super().tend(job)

    def check(self, job, expected):
        super().check(job, expected)
        assert self.seen, "no model was a delta"
        self.tally["model deltas"] += len(self.seen)


class FollowS3(Follow):
    needs_store = True

    def make_inbox(self, job, lane):
        self.store, self.prefix = lane.store_for(job), job.directory.name
        return f"s3://logs/{self.prefix}"

    def land(self, path):
        self.store.put(f"{self.prefix}/{path.name}", path)

    def delete(self, path):
        pass


class TwoParties(Workload):
    joined = "joined"

    def choose(self, draw):
        self.layouts = draw.choices(LAYOUTS, k=2)
        model = draw.choice(["lr", "fm", "deepfm", "wide-deep"])
        shape = SHAPES.get(model, NETWORK)
        return ["--model", model, *shape, *SCHEDULE, "--pipeline", draw.choice([1, 4])]

    def plan(self, job, words, layouts, shim):
        halves, parties = self.inputs.halves, [Party(role, job) for role in ROLES]
        address = f"{parties[0].home.address}:7400"
        links = [["--label", "label", "--listen", address], ["--connect", address]]
        for party, link, layout in zip(parties, links, layouts, strict=True):
            own = [halves.run(party.name, self.joined), "--secret", halves.secret(party.name)]
            party.plan(["train", *own, "--key", halves.key, *link, *words], layout, shim)
        job.parties = parties

    def undisturbed(self, job, lane):
        self.plan(job, self.flags, ["one thread"] * 2, lane.shim)
        return lane.run_calmly(job)


class EncryptedTrees(TwoParties):
    saving = ("--checkpoint-every", "1steps")
    joined = "few"

    def choose(self, draw):
        self.layouts = ["threads"] * 2
        flags = ["--model", "trees", "--trees", 12, "--depth", draw.choice([2, 3])]
        return [*flags, "--learning-rate", 0.05, "--eval-every", 3, "--patience", 4]


WORKLOADS = {
    "zoo": Zoo,
    "two-parties": TwoParties,
    "follow": Follow,
    "kept-rows": KeptRows,
    "deltas": Deltas,
    "tuning": Tuning,
    "follow-wide": FollowWide,
    "two-tower": TwoTower,
    "s3": S3,
    "trees": Trees,
    "encrypted-trees": EncryptedTrees,
    "follow-s3": FollowS3,
}
