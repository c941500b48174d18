"""`muster serve` under load from wrk, beside the same model in onnxruntime behind FastAPI.

Usage: serve.py [PART...], where a PART is speed, memory, size or export.

Each server has half of the cores, and wrk has the others. A ranking request has 500 candidates,
which give 10 of the click log's 39 columns, and asks for the best 10.
"""

import csv
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from common import MUSTER, ONE_EPOCH, ROOT, RUN, WORK, click_log, free_port, show, timed, train

PLACE = WORK / "serve"
DEEPFM = ("--model", "deepfm", "--hidden", "64,32", *ONE_EPOCH)
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORES = CORES[: max(1, len(CORES) // 2)]
CLIENT_CORES = CORES[len(CORES) // 2 :]
ITEM_COLUMNS = ["i1", "i2", "i3", "c1", "c2", "c3", "c4", "c5", "c6", "c7"]
CANDIDATES = 500
# For each of wrk's threads: enough that a server still has work when wrk is held up for a moment.
CONNECTIONS = {"score": 128, "rank": 16}
SECONDS = 5
DEADLINE_S = 600


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def ask(self, path: str, body: str | None = None) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)
        connection.request("GET" if body is None else "POST", path, body)
        reply = connection.getresponse()
        text = reply.read().decode()
        connection.close()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {text}")
        return text

    def is_up(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args!r} has ended")
        try:
            return bool(self.ask("/openapi.json"))
        except ConnectionError:
            return False

    def metric(self, name: str) -> float:
        lines = self.ask("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def memory_mb(self, field: str) -> float:
        (kib,) = re.findall(
            rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text()
        )
        return int(kib) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        """Of the process and its children."""
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        stats = (Path(f"/proc/{each}/stat").read_text() for each in [str(pid), *children])
        ticks = sum(int(word) for text in stats for word in text.rpartition(")")[2].split()[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")


def pinned(cores: list[int], *words: object) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, words)]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


@contextmanager
def running(port: int, *words: object) -> Iterator[Server]:
    with (PLACE / "servers.log").open("ab") as log:
        process = subprocess.Popen(pinned(SERVER_CORES, *words), stdout=log, stderr=log)
    try:
        server = Server(process, port)
        wait_until(server.is_up)
        yield server
    finally:
        process.terminate()
        process.wait()


@contextmanager
def muster_server(run: Path) -> Iterator[Server]:
    port = free_port()
    with running(port, MUSTER, "serve", run, "--http", f"127.0.0.1:{port}") as server:
        yield server


@contextmanager
def peer_server(graph: Path) -> Iterator[Server]:
    port = free_port()
    words = ["env", f"ONNX_MODEL={graph}", ROOT / "build-fastapi/bin/python", "-m", "uvicorn"]
    words += ["serve_peer:app", "--app-dir", ROOT / "bench", "--no-access-log"]
    with running(port, *words, "--port", port, "--workers", len(SERVER_CORES)) as server:
        yield server


def write_requests() -> None:
    """Writes score.jsonl and rank.jsonl, with a request on each line."""
    with click_log(200_000, part=2).open() as file:
        rows = [
            {
                name.lower(): None if not text else int(text) if name[0] == "I" else text
                for name, text in row.items()
                if name != "label"
            }
            for row in islice(csv.DictReader(file), 100 * CANDIDATES)
        ]
    rankings = [
        {
            "context": {k: v for k, v in rows[first].items() if k not in ITEM_COLUMNS},
            "candidates": [{k: row[k] for k in ITEM_COLUMNS} for row in rows[first:][:CANDIDATES]],
            "top": 10,
        }
        for first in range(0, len(rows), CANDIDATES)
    ]
    singles = [{"rows": [row]} for row in rows[:20_000]]
    (PLACE / "score.jsonl").write_text("".join(json.dumps(each) + "\n" for each in singles))
    (PLACE / "rank.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rankings))


def start_load(server: Server, route: str, seconds: int, rate: float = 0) -> subprocess.Popen[str]:
    """Starts wrk, at full load or at `rate` requests a second."""
    threads = 4 * len(SERVER_CORES) if rate else len(CLIENT_CORES)
    connections = threads if rate else CONNECTIONS[route] * threads
    words = ["wrk", f"-t{threads}", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    words += ["-s", f"{ROOT}/bench/serve.lua", f"http://127.0.0.1:{server.port}/v1/{route}"]
    words += ["--", f"{PLACE}/{route}.jsonl", str(threads), str(rate)]
    return subprocess.Popen(pinned(CLIENT_CORES, *words), stdout=subprocess.PIPE, text=True)


def finish_load(load: subprocess.Popen[str]) -> Any:
    found = json.loads(load.communicate()[0].splitlines()[-1])
    if found["failures"] > 0:
        raise RuntimeError(f"some requests failed: {found}")
    return found


def show_full_load(who: str, server: Server, route: str) -> float:
    """Gives the requests a second."""
    finish_load(start_load(server, route, 1))
    before = server.cpu_seconds()
    found = finish_load(start_load(server, route, SECONDS))
    cpu_us = (server.cpu_seconds() - before) / found["requests"] * 1e6
    rate = float(found["requests"] / found["seconds"])
    show(f"/v1/{route}, {who}: {cpu_us:,.0f} µs of CPU a request", f"{rate:,.0f} requests/s")
    return rate


def check_agreement(ours: Server, peer: Server) -> None:
    with (PLACE / "rank.jsonl").open() as file:
        request = file.readline()
    rankings = [json.loads(each.ask("/v1/rank", request))["ranking"] for each in (ours, peer)]
    if any(abs(a["score"] - b["score"]) > 1e-5 for a, b in zip(*rankings, strict=True)):
        raise RuntimeError(f"the servers disagree: {rankings}")


def trained(name: str, data: Path, *flags: object) -> Path:
    """A model file, which is trained at the first call."""
    model = PLACE / f"{name}.safetensors"
    if not model.exists():
        train(data, *DEEPFM, *flags)
        (RUN / "model.safetensors").rename(model)
        shutil.rmtree(RUN)
    return model


def speed() -> None:
    data = click_log(1_000_000)
    model, graph = trained("first", data), PLACE / "model.onnx"
    timed(MUSTER, "export", model, data, "--onnx", graph)
    with muster_server(model) as ours, peer_server(graph) as peer:
        check_agreement(ours, peer)
        for route, what, target in [("score", "one row", 10), ("rank", "500 candidates", 5)]:
            rate = show_full_load("Muster", ours, route)
            ratio = rate / show_full_load("FastAPI", peer, route)
            show(f"deepfm 64,32, {what}", f"{ratio:.1f} x FastAPI", f"{target} x", ratio >= target)
    os.sync()  # The models that were just written, and the peer, would take turns on the core.
    with muster_server(model) as ours:
        found = finish_load(start_load(ours, "rank", SECONDS, rate / 2))
        quantiles = re.findall(r'rank",quantile="0.(?:5|99)"} (\S+)', ours.ask("/metrics"))
    median, p99 = found["median_us"], found["p99_us"]
    what = f"ranking at half load, {found['requests'] / found['seconds']:,.0f} requests/s"
    show(what, f"{median:,} µs, p99 {p99:,}", "3 x the median", p99 <= 3 * median)
    own_median, own_p99 = (float(seconds) * 1e6 for seconds in quantiles)
    show("the same from a whole request to its reply", f"{own_median:,.0f} µs, p99 {own_p99:,.0f}")


def memory() -> None:
    data, live = click_log(1_000_000), PLACE / "live"
    models = [trained("first", data), trained("second", data, "--seed", 2)]
    live.symlink_to(models[0])
    with muster_server(live) as server:

        def reload() -> None:
            count = int(server.metric("muster_model_reloads_total")) + 1
            (PLACE / "next").symlink_to(models[count % 2])
            (PLACE / "next").replace(live)
            wait_until(lambda: server.metric("muster_model_reloads_total") == count)

        load = start_load(server, "score", DEADLINE_S)
        try:
            for _ in range(2):
                reload()
            before_mb, wanted = server.memory_mb("VmRSS"), server.metric("muster_rows") + 1e6
            for _ in range(100):
                reload()
            wait_until(lambda: server.metric("muster_rows") >= wanted)
            after_mb = server.memory_mb("VmRSS")
        finally:
            load.send_signal(signal.SIGINT)
        what = f"memory over {finish_load(load)['requests']:,} requests and 100 reloads"
    show(what, f"{before_mb:.1f} to {after_mb:.1f} MB", "flat", after_mb <= 1.02 * before_mb)


def size() -> None:
    data, names = PLACE / "ids.csv", [f"c{column}" for column in range(10)]
    with data.open("w") as out:
        out.write(",".join(["label", *names]) + "\n")
        out.writelines(f"{row % 2}" + f",v{row}" * 10 + "\n" for row in range(1_000_000))
    model = trained("large", data, "--categorical", ",".join(names))
    ids = timed(MUSTER, "inspect", model, "--json").result()["ids"]
    file_mb = model.stat().st_size / 1e6
    with muster_server(model) as server:
        ratio = server.memory_mb("VmHWM") / file_mb
    what = f"peak memory to open {ids:,} ids, in a file of {file_mb:,.0f} MB"
    show(what, f"{ratio:.2f} x the file", "1.5 x", ratio <= 1.5)
    model.unlink()


def export() -> None:
    """One column's table is larger than an ONNX file can be."""
    data, graph, ids = PLACE / "wide.csv", PLACE / "wide.onnx", 2_200_000
    with data.open("w") as out:
        out.write("label,user,item\n")
        out.writelines(f"{row % 2},u{row},i{row % 7}\n" for row in range(ids))
    model = trained("wide", data, "--dim", 256, "--init-scale", 0.1, "--batch", 8192)
    done = timed(MUSTER, "export", model, data, "--onnx", graph, "--json")
    weights = Path(done.result()["weights_file"])
    users = [f"u{row}" for row in range(ids + 1000, 0, -1000)]
    request = json.dumps({"rows": [{"user": user, "item": "i1"} for user in [*users, None]]})
    with muster_server(model) as ours, peer_server(graph) as peer:
        scores = [json.loads(it.ask("/v1/score", request))["probability"] for it in (ours, peer)]
    if max(scores[0]) - min(scores[0]) < 0.01:
        raise RuntimeError("the scores are too much alike to show a wrong embedding")
    most = max(abs(one - other) for one, other in zip(*scores, strict=True))
    what = f"onnxruntime's distance from Muster, {weights.stat().st_size / 1e9:.2f} GB of weights"
    show(what, f"{most:.1e}", "1e-5", most <= 1e-5)
    show(
        "peak memory of that export", f"{done.peak_mb * 1e6 / model.stat().st_size:.1f} x the file"
    )
    for path in (model, weights):
        path.unlink()


def main() -> None:
    parts = {"speed": speed, "memory": memory, "size": size, "export": export}
    shutil.rmtree(PLACE, ignore_errors=True)
    PLACE.mkdir(parents=True)
    write_requests()
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
