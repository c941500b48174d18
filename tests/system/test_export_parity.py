"""The ONNX graph agrees with `predict`, for every model and for random schemas."""

import datetime
import json
import random

import pytest
from exported import assert_like_predict, open_graph
from harness import ZOO, result, write_csv

TRAINING_ROWS, NEW_ROWS = 400, 150
USERS, ITEMS = 25, 30
ONE_HEAD = {"lr", "fm", "two-tower"}


class Schema:
    """Random columns and flags. A column is a function from "is this a new row?" to a cell."""

    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.separator = draw.choice("||;^")
        self.flags = ["--list-separator", self.separator]
        self.missing, self.missing_numbers = ["", "NA", "null", "NaN", "\\N", "nOnE"], ["", "NA"]
        if draw.random() < 0.3:
            self.flags += ["--missing", "-999,absent"]
            self.missing = self.missing_numbers = ["", "-999", "-999.0", "ABSENT"]

    def sometimes_missing(self, cell, spellings=None):
        spellings = spellings or self.missing
        # The exported data may lack some spellings, or all, and new rows still have them.
        known = self.draw.choice([spellings, spellings[-1:], []])

        def cell_or_missing(new):
            choices = spellings if new else known
            return self.draw.choice(choices) if choices and self.draw.random() < 0.1 else cell(new)

        return cell_or_missing

    def value(self, prefix, count, new):
        """New rows also have values that training never saw."""
        return f"{prefix}{self.draw.randrange(count + 3 * new)}"

    def category(self, name):
        prefix, count = self.draw.choice(["v", "é ", "", "=a,"]), self.draw.choice([3, 40])
        self.flags += ["--categorical", name]
        return self.sometimes_missing(lambda new: self.value(prefix, count, new))

    def boolean(self, name):
        usual, other = ["true", "false"], ["TRUE", "False", "yes", "No", "1", "0"]
        return self.sometimes_missing(
            lambda new: self.draw.choice(other if new else usual), self.missing_numbers
        )

    def number(self, name):
        draw = self.draw
        usual = draw.choice(
            [
                lambda: f"{draw.gauss(0, 3):.2f}",
                lambda: str(int(draw.lognormvariate(1, 2))),
                lambda: str(draw.randrange(2)),
                lambda: str(draw.randrange(8) / 10),
                lambda: repr(draw.uniform(1e6, 1e9)),
            ]
        )
        extremes = ["1e30", "-1e30", "inf", "0"]
        self.flags += ["--numeric", name]
        return self.sometimes_missing(
            lambda new: draw.choice(extremes) if new and draw.random() < 0.1 else usual(),
            self.missing_numbers,
        )

    def list_of(self, prefix, count, lengths):
        value = self.sometimes_missing(lambda new: self.value(prefix, count, new))
        forms = [self.separator.join]
        if self.draw.random() < 0.4:
            forms += [repr, json.dumps, lambda values: f"[{','.join(filter(None, values))}]"]

        def cell(new):
            form = self.draw.choice(forms)
            values = [value(new) for _ in range(self.draw.choice(lengths))]
            return form([each for each in values if form is forms[0] or "\\" not in each])

        return cell

    def multi(self, name):
        self.flags += ["--multi", name]
        return self.list_of("t", 12, [0, 1, 2, 5])

    def vector(self, name):
        draw, length = self.draw, self.draw.choice([1, 3, 8])
        forms = [("", self.separator, ""), ("[", ", ", "]"), ("[ ", "  ", "]")]

        def cell(new):
            start, between, end = draw.choice(forms)
            values = (f"{draw.gauss(2, 2 if new else 1):.4g}" for _ in range(length))
            return start + between.join(values) + end

        self.flags += ["--vector", name]
        return self.sometimes_missing(cell)

    def moment(self, forms):
        form = self.draw.choice(forms)
        start = datetime.datetime(self.draw.choice([1999, 2023, 2099]), 12, 1, tzinfo=datetime.UTC)

        def cell(new):
            moment = start + datetime.timedelta(seconds=self.draw.randrange(100 * 86400))
            is_count = isinstance(form, int)
            return str(int(moment.timestamp()) * form) if is_count else moment.strftime(form)

        return cell

    def date(self, name):
        forms = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.250Z", "%H:%M:%S"]
        return self.sometimes_missing(self.moment(forms))

    def columns(self, prefix, count):
        kinds = [self.category, self.number, self.boolean, self.multi, self.vector, self.date]
        names = [f"{prefix}{i}" for i in range(count)]
        self.draw.shuffle(names)
        chosen = self.draw.sample(kinds * 2, count)
        return {name: kind(name) for name, kind in zip(names, chosen, strict=True)}

    def heads(self, model):
        draw, columns = self.draw, {}
        count = 1 if model in ONE_HEAD else draw.choice([2, 3] if model == "mmoe" else [1, 1, 3])
        for name in (f"y{i}" for i in range(count)):
            if draw.random() < 0.6:
                self.flags += ["--label", name]
                columns[name] = lambda new: str(int(draw.random() < 0.3))
            else:
                loss = draw.choice(["squared", "poisson", "tweedie"])
                self.flags += ["--target", name, "--loss", f"{name}={loss}"]
                columns[name] = lambda new: str(int(draw.expovariate(0.2)))
        if "--label" in self.flags and draw.random() < 0.3:
            self.flags += ["--negative-rate", "0.2"]
        return columns

    def events(self, model):
        """The columns of users and items, with histories for a model that needs them."""
        draw = self.draw
        self.flags += ["--user", "user", "--item", "item"]
        columns = {
            "user": self.sometimes_missing(lambda new: self.value("u", USERS, new)),
            "item": self.sometimes_missing(lambda new: self.value("i", ITEMS, new)),
        }
        earlier = self.list_of("i", ITEMS, [0, 1, 4, 70])
        has_time = draw.random() < 0.5
        if has_time:
            self.flags += ["--time", "when"]
            columns["when"] = self.moment([1, 1000, 10**9, "%Y-%m-%d %H:%M:%S"])
            columns["history"] = earlier
        if draw.random() < 0.4 or (model == "din" and not has_time):
            self.flags += ["--sequence", "viewed=item"]
            columns["viewed"] = earlier
        return columns

    def side_table(self, key, count, path):
        """It lacks the first ids, and has two that only new rows have."""
        columns = self.columns(key[0], 3)
        rows = [
            [f"{key[0]}{i}", *(cell(False) for cell in columns.values())]
            for i in range(2, count + 2)
        ]
        return [f"--{key}s", write_csv(path, [[key, *columns], *rows])]


def make_table(columns, count, new):
    return [list(columns), *([cell(new) for cell in columns.values()] for _ in range(count))]


def check(model, seed, directory):
    schema = Schema(f"{model} {seed}")
    draw = schema.draw
    columns = schema.columns("c", draw.randint(2, 8)) | schema.heads(model)
    sides = []
    if model == "din" or draw.random() < 0.6:
        columns |= schema.events(model)
        for key, count in (("user", USERS), ("item", ITEMS)):
            if draw.random() < 0.6:
                sides += schema.side_table(key, count, directory / f"{key}s.csv")
    flags = [*schema.flags, *sides, "--model", model, "--epochs", 3, "--batch", 32, "--holdout", 0]
    flags += ["--numbers", draw.choice(["bins", "smooth", "smooth"]), "--threads", 1]
    flags += ["--min-count", draw.choice([1, 1, 8]), "--learning-rate", 0.2]
    if model != "lr":
        flags += ["--dim", draw.choice([1, 5, 16]), "--init-scale", 0.2]
    table = make_table(columns, TRAINING_ROWS, new=False)
    stored = table[0].index("history") if "history" in columns and draw.random() < 0.5 else -1
    data = write_csv(
        directory / "train.csv", [[c for i, c in enumerate(row) if i != stored] for row in table]
    )
    run, graph = directory / "run", directory / "model.onnx"
    result("train", data, "--out", run, *flags)

    exported = result("export", run, data, *sides, "--onnx", graph)
    assert exported["found_ids"] == exported["ids"] > 0
    table += make_table(columns, NEW_ROWS, new=True)[1:]
    assert_like_predict(open_graph(graph), run, table, directory)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("model", ZOO)
def test_the_graph_agrees_with_predict(model, seed, tmp_path):
    check(model, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 10))
@pytest.mark.parametrize("model", ZOO)
def test_the_graph_agrees_with_predict_on_more_schemas(model, seed, tmp_path):
    check(model, seed, tmp_path)
