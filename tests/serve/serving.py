"""Starts `muster serve`, talks to it, and makes the data and models that its tests use."""

import csv
import http.client
import io
import json
import os
import random
import re
import shutil
import socket

from harness import DEADLINE_S, run, wait_until, write_csv

QUICK = ("--max-steps", 6, "--batch", 64, "--holdout", 0, "--threads", 1)
SMALL = ("--dim", 4, "--hidden", "8,4")
KINDS = ("--multi", "tags", "--vector", "taste", "--categorical", "device")
EVENTS = ("--user", "user", "--item", "item", "--time", "time")
HEADS = ("--label", "label", "--label", "bought", "--target", "spent")
LARGEST_ID = 2**64 - 1
TAGS = ["red", "a|b", 'say "hi"', "back\\slash", "café", "😀"]


class Server:
    """A running `muster serve`. `connect` makes a connection from a host and a port."""

    def __init__(self, process, connect=http.client.HTTPConnection):
        def announcement():
            assert process.poll() is None, process.log()
            return re.search(r"serving model (\w+) as .* at (\w+://.*:(\d+))/", process.log())

        self.process, self.connect_to = process, connect
        self.first_id, self.url, port = wait_until(announcement, "the server").groups()
        self.port = int(port)

    def connect(self):
        return self.connect_to("127.0.0.1", self.port, timeout=DEADLINE_S)

    def socket(self, sent=b""):
        made = socket.create_connection(("127.0.0.1", self.port), timeout=DEADLINE_S)
        made.sendall(sent)
        return made

    def ask(self, path, body=None, headers=None, method=None, connection=None):
        """The reply, with its `body` read. A request with a body is a POST."""
        used = connection or self.connect()
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        used.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        reply = used.getresponse()
        reply.body = reply.read()
        if connection is None:
            used.close()
        return reply

    def json(self, path, body=None, code=200, **keywords):
        reply = self.ask(path, body, **keywords)
        assert reply.status == code, reply.body
        assert reply.headers["Content-Type"] == "application/json"
        return json.loads(reply.body)

    def score(self, rows, **keywords):
        return self.json("/v1/score", {"rows": rows}, **keywords)

    def refusal(self, path, body, code=400, **keywords):
        return self.json(path, body, code, **keywords)["error"]

    def metrics(self):
        lines = self.ask("/metrics").body.decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.process.log().count(text) >= times, f"the log to say {text}")


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.body = reply.read()
    return reply


def post_head(path, size):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()


def make_rows(count, seed=1):
    """Rows with a column of every kind, as a client would hold them."""
    draw = random.Random(seed)
    rows = []
    for index in range(count):
        row = {
            "user": f"u{draw.randrange(12)}",
            "item": draw.randrange(100, 125),
            "time": f"2030-01-{1 + index * 27 // count:02} {draw.randrange(24):02}:00:00",
            "device": LARGEST_ID - draw.randrange(4),
            "city": draw.choice(["Oslo", "São Paulo", "東京", None]),
            "price": draw.choice([None, 0.1, 0.7, round(draw.uniform(0, 99), 2)]),
            "member": draw.random() < 0.5,
            "tags": draw.sample(TAGS, draw.randrange(3)),
            "taste": [round(draw.gauss(0, 1), 3) for _ in range(3)],
        }
        label = int(draw.random() < 0.3 + 0.4 * row["member"])
        bought = int(draw.random() < 0.3)
        rows.append(row | {"label": label, "bought": bought, "spent": draw.randrange(5) * label})
    return rows


def cell(value):
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def save_rows(path, rows):
    return write_csv(path, [list(rows[0]), *([cell(row[k]) for k in rows[0]] for row in rows)])


def fit(out, *flags, rows=None):
    data = save_rows(out.with_suffix(".csv"), rows or make_rows(400))
    run("train", data, "--out", out, *QUICK, *flags)
    return out


def fit_plain(out, *flags, rows=None):
    """A model with one label, and no history."""
    return fit(out, "--label", "label", "--ignore", "bought,spent", *KINDS, *flags, rows=rows)


def fit_everything(out, *flags):
    """A model with a history and both side tables."""
    users = [{"user": f"u{i}", "age": 20 + 3.5 * i, "likes": TAGS[: i % 3]} for i in range(11)]
    items = [{"item": i, "brand": f"b{i % 4}", "look": [i % 3, i % 5]} for i in range(100, 124)]
    sides = ["--users", save_rows(out.with_suffix(".users.csv"), users), "--multi", "likes"]
    sides += ["--items", save_rows(out.with_suffix(".items.csv"), items), "--vector", "look"]
    return fit(out, *KINDS, *EVENTS, *sides, *flags)


def predicted(model, rows):
    """The columns that `muster predict` writes for rows that all have the same keys."""
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *([cell(row[k]) for k in rows[0]] for row in rows)])
    printed = run("predict", model, "-", "--threads", 1, input=text.getvalue().encode()).stdout
    header, *lines = csv.reader(io.StringIO(printed))
    return {name: [float(line[i]) for line in lines] for i, name in enumerate(header)}


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def install(model, directory):
    """Puts a run's model in `directory` in one step, as training does."""
    directory.mkdir(exist_ok=True)
    shutil.copy(model / "model.safetensors", directory / "draft")
    os.replace(directory / "draft", directory / "model.safetensors")
    return directory
