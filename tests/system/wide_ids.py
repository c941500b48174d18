"""Files for a followed run whose model is just large enough to get deltas."""

import json

from following import follow_words, land
from harness import result

IDS, DIM = 4200, 256
LEARNING = ["--model", "fm", "--dim", DIM, "--batch", 8192, "--slice", 1024, "--min-count", 1]


def rows_of(users):
    return [["label", "user"], *([int(user % 3 == 0), f"u{user}"] for user in users)]


def land_users(inbox, number, users):
    """Each file takes one step."""
    land(inbox, f"{number:03}.csv", rows_of(users))


def words_for(inbox, out, *flags):
    return follow_words(inbox, out, *LEARNING, "--threads", 1, *flags)


def described(run):
    """How many files the model has learned, its ID, and its count of deltas."""
    found = result("inspect", run)
    return found["follow"]["files"], found["checksum"], found["deltas"]


def header_of(path):
    with path.open("rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))["__metadata__"]


def event_rows(users, day):
    """Each user has an event, and a row with no user is the only negative one."""
    when = 1_700_000_000 + 86400 * day
    rows = ([1, f"u{user}", f"i{(user + day) % 8}", when] for user in users)
    return [["label", "user", "item", "when"], *rows, [0, "", "i0", when]]


def items_table(place, count):
    rows = ([f"i{item}", f"c{item % 3}"] for item in range(count))
    return land(place, "items.csv", [["item", "colour"], *rows])


def event_words(inbox, out, table, *flags):
    """With histories, whose items bring their columns."""
    history = ["--user", "user", "--item", "item", "--time", "when", "--items", table]
    return words_for(inbox, out, *history, *flags)
