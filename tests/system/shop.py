"""A small log of a shop, with every kind of head and column, and its side tables."""

import csv
import datetime
import io
import math
import random

import numpy as np
from harness import run

START = datetime.datetime(2030, 1, 1)
LOG = ["user", "item", "when", "city", "price", "noise", "look"]
HEADS = ["click", "buy", "share", "spend"]


def shop_rows(count, seed=1, first_day=0):
    """A header and rows in order of time. `price` matters most, and `noise` not at all. `buy` is
    observed only after a click, `share` is a soft label, `spend` a number, and `n` a weight."""
    draw = random.Random(seed)
    rows = [[*HEADS, "n", *LOG]]
    for at in range(count):
        user, item, city = draw.randrange(40), draw.randrange(30), draw.randrange(3)
        price, look = round(draw.uniform(1, 9), 2), [round(draw.gauss(0, 1), 3) for _ in range(3)]
        logit = (5 - price) * 0.6 + (city - 1) * 0.5 + (item % 2 - 0.5) + look[0] * 0.3
        chance = 1 / (1 + math.exp(-logit))
        click = int(draw.random() < chance)
        when = START + datetime.timedelta(days=first_day, minutes=7 * at)
        rows.append(
            [
                click,
                int(draw.random() < chance / 2) if click else "",
                round(chance * draw.random(), 3),
                round(max(0, 20 * chance + draw.gauss(0, 3)), 2),
                draw.choice([0, 0.5, 1, 3]),
                f"u{user}",
                f"i{item}",
                when.isoformat(" "),
                ["Oslo", "Lima", ""][city],
                price if draw.random() < 0.95 else "",
                f"n{draw.randrange(4)}",
                "|".join(map(str, look)),
            ]
        )
    return rows


USERS = [["user", "age", "city"], *([f"u{at}", 18 + at, f"c{at % 3}"] for at in range(38))]
ITEMS = [["item", "genre"], *([f"i{at}", f"g{at % 2}"] for at in range(29))]


def column(rows, name):
    """A column of numbers, with NaN for an empty cell."""
    at = rows[0].index(name)
    return np.array([float(row[at]) if row[at] != "" else np.nan for row in rows[1:]])


def predicted(model, *args):
    """The columns that `predict` writes, by name, as texts."""
    header, *rows = csv.reader(io.StringIO(run("predict", model, *args).stdout, newline=""))
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def numbers(texts):
    return np.array(texts, np.float32).astype(np.float64)
