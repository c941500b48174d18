"""Two parties on loopback, a proxy to put between them, and readers of what they write."""

import contextlib
import json
import random
import select
import socket
import subprocess
import threading
import time

from harness import DEADLINE_S, run, write_csv
from tables import parse

ROLES = ("leader", "follower")
PLAIN = ("--match", "plain")


def other(role):
    return ROLES[role == "leader"]


def table(numbers, column, seed=0):
    """A header and shuffled rows, whose cells follow from the id."""
    rows = [[f"u{number}", f"{column}{number % 7}", str(number % 2)] for number in numbers]
    random.Random(seed).shuffle(rows)
    return [["id", column, "label" if column == "city" else "odd"], *rows]


def overlapping(count, seed=0):
    """Tables of `count` ids each, which share a third of them or so."""
    draw = random.Random(count)
    leader, follower = (draw.sample(range(3 * count), count) for _ in ROLES)
    return table(leader, "city", seed), table(follower, "shop", seed + 1)


class Pair:
    """The files and the commands of both parties, in one directory."""

    def __init__(self, directory, start):
        self.directory, self.starter, self.key = directory.resolve(), start, directory / "pair.key"
        run("keygen", self.key)
        # Bound and not listening: nobody else is given this port, and muster can still take it.
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.port = self.dialled_port = self.holder.getsockname()[1]
        self.listener = "leader"

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.holder.close()

    def data(self, role):
        return self.directory / f"{role}.csv"

    def out(self, role):
        return self.directory / f"{role}.joined"

    def write(self, leader, follower):
        self.tables = dict(zip(ROLES, (leader, follower), strict=True))
        for role, rows in self.tables.items():
            write_csv(self.data(role), rows)

    def link(self, role):
        if role == self.listener:
            return ["--listen", f"127.0.0.1:{self.port}", "--key", self.key]
        return ["--connect", f"127.0.0.1:{self.dialled_port}", "--key", self.key]

    def words(self, role, *flags):
        """Later flags replace these."""
        link, files = self.link(role), ["--out", self.out(role), "--json"]
        return ["join", self.data(role), "--id", "id", "--role", role, *link, *files, *flags]

    def start(self, role, *flags, **keywords):
        return self.starter(*self.words(role, *flags), **keywords)

    def start_both(self, *flags, leader=(), follower=()):
        return {
            "leader": self.start("leader", *flags, *leader),
            "follower": self.start("follower", *flags, *follower),
        }

    def join(self, *flags, **own_flags):
        """Gives the leader's report and the follower's."""
        return finish(self.start_both(*flags, **own_flags))

    def refuse(self, *flags, **own_flags):
        """Gives the leader's log and the follower's, after both have exited with 2."""
        started = self.start_both(*flags, **own_flags).values()
        for process in started:
            process.finish(2)
        return [process.log() for process in started]

    def block_paths(self, role):
        return sorted(self.out(role).glob("block-*"))

    def blocks(self):
        return [[path.read_bytes() for path in self.block_paths(role)] for role in ROLES]

    def rows(self, role):
        """As another tool reads them."""
        rows = []
        for path in self.block_paths(role):
            text = subprocess.run(["zstd", "-dc", path], capture_output=True, check=True).stdout
            header, *body = parse(text.decode())
            assert header == self.tables[role][0]
            rows += body
        return rows

    def check_intersection(self):
        """Both sides hold their own rows of just the shared ids, in one order. Gives the count."""
        by_id = {role: {row[0]: row for row in self.tables[role][1:]} for role in ROLES}
        order = [row[0] for row in self.rows("leader")]
        assert sorted(order) == sorted(by_id["leader"].keys() & by_id["follower"].keys())
        for role in ROLES:
            assert self.rows(role) == [by_id[role][name] for name in order]
        return len(order)

    def exponent(self, role):
        return self.out(role) / "_work" / "exponent.key"

    def saved_rounds(self, role):
        try:
            return json.loads((self.out(role) / "_work" / "progress.json").read_text())["rounds"]
        except FileNotFoundError:
            return 0

    @contextlib.contextmanager
    def proxied(self, **faults):
        proxy = Proxy(self.port, **faults)
        self.dialled_port = proxy.server.getsockname()[1]
        proxy.start()
        try:
            yield proxy
        finally:
            proxy.should_end.set()
            proxy.join()
            proxy.server.close()
            self.dialled_port = self.port


def finish(started):
    return [json.loads(started[role].finish()) for role in ROLES]


class Proxy(threading.Thread):
    """Carries one connection at a time to a port on loopback. It cuts each after the next count of
    bytes in `cuts`, and carries nothing while `holds()`."""

    POLL_S = 0.005

    def __init__(self, port, cuts=(), holds=lambda: False):
        super().__init__()
        self.port, self.cuts, self.holds = port, list(cuts), holds
        self.carried = 0
        self.captured = []
        self.server = socket.create_server(("127.0.0.1", 0))
        self.should_end = threading.Event()
        self.deadline = time.monotonic() + DEADLINE_S

    def readable(self, sockets):
        """Gives none at the end."""
        while not self.should_end.is_set() and time.monotonic() < self.deadline:
            ready = select.select(sockets, [], [], self.POLL_S)[0]
            if ready and not self.holds():
                return ready
            if ready:
                self.should_end.wait(self.POLL_S)
        return []

    def run(self):
        while self.readable([self.server]):
            with (
                contextlib.suppress(OSError),
                self.server.accept()[0] as near,
                socket.create_connection(("127.0.0.1", self.port), DEADLINE_S) as far,
            ):
                near.settimeout(DEADLINE_S)
                self.carry({near: far, far: near})

    def carry(self, onward):
        for end in onward:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while onward and (ready := self.readable(list(onward))):
            data = ready[0].recv(min([65536, *self.cuts[:1]]))
            if not data:
                onward.pop(ready[0]).shutdown(socket.SHUT_WR)
                continue
            onward[ready[0]].sendall(data)
            self.carried += len(data)
            self.captured.append((ready[0].fileno(), data))
            if self.cuts:
                self.cuts[0] -= len(data)
                if self.cuts[0] == 0:
                    self.cuts.pop(0)
                    return
