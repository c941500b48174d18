"""A log of events in which each user keeps to one genre, and two-tower models that learn it."""

import csv
import io
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import run, write_csv

GENRES, PER_GENRE, USERS = 6, 20, 400
COLUMNS = ("--user", "Buyer ID", "--item", "sku")
QUICK = ("--epochs", 4, "--dim", 8, "--batch", 128, "--holdout", 0, "--threads", 1)
# Ids that CSV must quote, that a spreadsheet would run, or that are hashed in another spelling.
ODD_ITEMS = {0: 'the "best", by far', 1: "=1+1", 2: "7.0", 3: "東京", 4: "007"}
# They are only in the table of items, where they have equal columns.
NEW_ITEMS = ["new-a", "new-b", "new-c"]


def item_name(number):
    return ODD_ITEMS.get(number, f"i{number}")


ITEMS = [item_name(number) for number in range(GENRES * PER_GENRE)]
GENRE_OF = {name: number // PER_GENRE for number, name in enumerate(ITEMS)}


def make_histories():
    """Each user's distinct items, oldest first. User 0 has more than a tower with times reads."""
    draw = random.Random(1)
    histories = {}
    for user in range(USERS):
        items = []
        while len(items) < (70 if user == 0 else draw.randrange(4, 12)):
            genre = user % GENRES if user > 0 and draw.random() < 0.9 else draw.randrange(GENRES)
            item = ITEMS[genre * PER_GENRE + int(draw.random() ** 2 * PER_GENRE)]
            items += [item] * (item not in items)
        histories[f"u{user}"] = items
    return histories


def event_rows():
    """A header, and every event of make_histories()."""
    events = [
        [user, item, at]
        for user, items in make_histories().items()
        for at, item in enumerate(items)
    ]
    return [["user", "item", "time"], *events]


@dataclass
class Trained:
    """A model that has learned all but the last item of each user."""

    run: Path
    has_times: bool
    histories: dict
    last_items: dict
    items: list

    def recommend(self, *args, **keywords):
        """Each user's (item, score) pairs, best first. A popular item's score is None."""
        return read_lists(run("recommend", self.run, *args, **keywords).stdout)

    def popularity(self):
        return Counter(item for items in self.histories.values() for item in items)


def read_table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def read_lists(text):
    lists = {}
    for row in read_table(text):
        found = lists.setdefault(row.get("user"), [])
        found.append((row["item"], float(row["score"]) if row["score"] else None))
        assert int(row["rank"]) == len(found)
    return lists


def items_of(found):
    return [item for item, _ in found]


def train_towers(directory, has_times):
    """The model with times also has both side tables."""
    whole = make_histories()
    histories = {user: items[:-1] for user, items in whole.items()}
    events = [[user, item, at] for user in histories for at, item in enumerate(histories[user])]
    log = write_csv(directory / "events.csv", [["Buyer ID", "sku", "at"], *events])
    flags = []
    if has_times:
        users = [[f"u{i}", f"club{i % GENRES}", 20 + i % 47] for i in range(USERS)]
        items = [[name, f"g{GENRE_OF[name]}", f"t{i % 7}|t{i % 3}"] for i, name in enumerate(ITEMS)]
        items += [[name, "g1", "t1"] for name in NEW_ITEMS]
        flags += ["--time", "at", "--multi", "tags", "--users"]
        flags += [write_csv(directory / "users.csv", [["Buyer ID", "club", "age"], *users])]
        flags += ["--items", write_csv(directory / "items.csv", [["sku", "genre", "tags"], *items])]
    run("train", log, *COLUMNS, *QUICK, *flags, "--out", directory / "run")
    last_items = {user: items[-1] for user, items in whole.items()}
    known = sorted({item for _, item, _ in events} | set(ITEMS + NEW_ITEMS if has_times else []))
    return Trained(directory / "run", has_times, histories, last_items, known)
