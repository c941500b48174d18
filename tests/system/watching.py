"""Reads a run's page, report and metrics, and makes data whose names try to be more than text."""

import json
import random
import re
import shutil
import urllib.request
from collections import Counter

from harness import DEADLINE_S, ROOT, checkpoint_steps, click_rows, wait_until, write_csv
from runs import checkpoint_path

HTTP = ["--http", "127.0.0.1:0"]
OFTEN = ["--metrics-every", "20ms"]
MARKUP = "</script><img/src=x/onerror=alert(1)>"
SYNTAX = 'a"b\\c{d}=e|f:g#h.é'  # For the sinks.
PRIVATE = "private-"  # Starts each cell of the column `user`.
HEADS = ["--label", "label", "--label", MARKUP, "--target", "spent"]  # For write_heads().
EVENTS = ["--user", "user", "--item", "item", "--time", "time"]  # For write_events().
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
METRIC_ROW = re.compile(
    r"^\| (`.*?`) \| (counter|gauge|timer|event) \|[^|]*\|([^|]*)\|", re.MULTILINE
)


def fetch(url, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    with DIRECT.open(request, timeout=DEADLINE_S) as answer:
        return answer.read().decode()


def page_url(process):
    def find():
        assert process.poll() is None, process.log()
        return re.search(r"watch this run at (\S+)\n", process.log())

    return wait_until(find, "the page's address")[1]


def wait_for_state(url, condition, what):
    def look():
        state = json.loads(fetch(url + "state.json"))
        return condition(state) and state

    return wait_until(look, what)


def own_file(out, name):
    """In a join's directory, its name starts with an underscore."""
    [path] = out.glob(f"*{name}")
    return path


def report_state(out):
    text = own_file(out, "report.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text, re.DOTALL)[1])


def samples_in(out):
    return [json.loads(line) for line in own_file(out, "metrics.jsonl").read_text().splitlines()]


def select(samples, name, **tags):
    return [it for it in samples if it["name"] == name and tags.items() <= it["tags"].items()]


def last_value(samples, name, **tags):
    found = select(samples, name, **tags)
    return found[-1]["value"] if found else None


def check_documented(samples):
    listed = {
        (name, kind): set(re.findall(r"`(\w+)`", tags))
        for names, kind, tags in METRIC_ROW.findall((ROOT / "docs/watching.md").read_text())
        for name in re.findall(r"`(\w+)`", names)
    }
    for sample in samples:
        assert listed.get((sample["name"], sample["type"])) == sample["tags"].keys(), sample


def doubled_steps(samples):
    """Of the curves that belong to steps."""
    curves = (it for it in samples if it["name"] in ("logloss", "auc", "rows_per_second"))
    counts = Counter((it["name"], it["tags"].get("split"), it["step"]) for it in curves)
    return [point for point, count in counts.items() if count > 1]


def forget_checkpoints_after(out, step):
    """Leaves the run as a kill before those saves would."""
    for saved in checkpoint_steps(out):
        if saved > step:
            shutil.rmtree(checkpoint_path(out, saved))


def warnings_in(log):
    return [line for line in log.splitlines() if line.startswith("warning:")]


def write_awkward(path, count=4000):
    """Row i happened i minutes into 2030, and its cell under SYNTAX is SYNTAX and i % 3."""
    _, *rows = click_rows(count)
    return write_csv(
        path,
        [
            ["label", "user", MARKUP, SYNTAX, "when"],
            *(
                [label, PRIVATE + user, item, f"{SYNTAX}{i % 3}", 1893456000 + 60 * i]
                for i, (label, user, item, *_) in enumerate(rows)
            ),
        ],
    )


def write_events(path, users=150):
    """Each user keeps to one of five shelves of items."""
    draw = random.Random(1)
    rows = (
        [f"u{user}", f"i{user % 5}-{item}", 1893456000 + 3600 * turn + user]
        for user in range(users)
        for turn, item in enumerate(draw.sample(range(16), 8))
    )
    return write_csv(path, [["user", "item", "time"], *rows])


def write_heads(path, seed, count=2000):
    """All heads depend on `strong`, and `label` a little on `weak`. Two columns need a look."""
    draw = random.Random(seed)
    rows = [["label", MARKUP, "spent", "noise", "weak", "strong", "serial", "tags"]]
    for i in range(count):
        noise, weak, strong = (draw.randrange(4) for _ in range(3))
        chances = [0.02 + 0.2 * strong + 0.1 * weak, 0.5 - 0.1 * strong]
        heads = [*(int(draw.random() < it) for it in chances), round(draw.gauss(9 * strong, 5), 1)]
        rows.append([*heads, noise, weak, strong, f"{PRIVATE}{seed}-{i}", f"{PRIVATE}|{noise}"])
    return write_csv(path, rows)
