"""Small tables as bytes, and what muster makes of them. For the tests of input."""

import csv
import io
import json
import struct
import subprocess

from harness import click_rows, model_bytes, run

QUICK = ("--model", "lr", "--epochs", 1, "--holdout", 0)
ROWS = click_rows(400)  # label, user, item, city, price, visits


def spell(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue().encode()


def save(path, content):
    """Writes bytes as they are, or rows as plain CSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else spell(content))
    return path


def zstd(content):
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


def with_column(rows, name, change):
    at = rows[0].index(name)
    return [rows[0], *([*row[:at], change(row[at]), *row[at + 1 :]] for row in rows[1:])]


def with_cell(rows, line, name, text):
    row = list(rows[line - 1])
    row[rows[0].index(name)] = text
    return [*rows[: line - 1], row, *rows[line:]]


def fit(out, *args, **keywords):
    """Trains a small model on the column `label`, and gives the finished process. Flags among
    `args` override the usual ones."""
    return run("train", *QUICK, *args, "--label", "label", "--out", out, **keywords)


def fitted(out, *args, **keywords):
    fit(out, *args, **keywords)
    return model_bytes(out)


def schema_of(out):
    content = model_bytes(out)
    (size,) = struct.unpack_from("<Q", content)
    return json.loads(json.loads(content[8 : 8 + size])["__metadata__"]["schema"])


def fields(out):
    """The fields of a model's schema, by name."""
    return {field["name"]: field for field in schema_of(out)["fields"]}


def scores(out, data, *flags):
    """The first column that `predict` writes, and its messages."""
    done = run("predict", out, data, *flags)
    return [float(row[0]) for row in parse(done.stdout)[1:]], done.stderr


def parse(text):
    return list(csv.reader(io.StringIO(text, newline="")))
