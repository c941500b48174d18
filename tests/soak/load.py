"""Clients that keep a `muster serve` busy while its run is trained under faults."""

import ctypes
import http.client
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import DEADLINE_S

CLONE_NEWNET = 0x40000000
CLIENTS, PAUSE_S, PORT = 2, 0.02, 8080


class Load:
    """`expected` has the scores of `rows` after each file. Every reply must be one of those, and
    never an earlier one than the client has had."""

    def __init__(self, host, rows, expected):
        self.host, self.body, self.expected = host, json.dumps({"rows": rows}), expected
        self.is_over, self.newest = threading.Event(), -1
        self.pool = ThreadPoolExecutor(CLIENTS)
        self.clients = [self.pool.submit(self.ask) for _ in range(CLIENTS)]

    def ask(self):
        """Gives the count of requests. The thread moves to the server's host first."""
        namespace = os.open(f"/proc/{self.host.holder.pid}/ns/net", os.O_RDONLY)
        assert ctypes.CDLL(None).setns(namespace, CLONE_NEWNET) == 0
        os.close(namespace)
        connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=DEADLINE_S)
        count = seen = 0
        while not self.is_over.wait(PAUSE_S):
            connection.request("POST", "/v1/score", self.body)
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status == 200, f"a request failed: {body}"
            scores = json.loads(body)
            del scores["model"]
            assert scores in self.expected, f"no undisturbed model gives {body}"
            assert scores in self.expected[seen:], "the served model went back"
            self.newest = seen = self.expected.index(scores, seen)
            count += 1
        connection.close()
        return count

    def has_last_model(self):
        """Raises what a client has failed with."""
        for client in self.clients:
            if client.done():
                client.result()
        return self.newest == len(self.expected) - 1

    def end(self):
        """Gives the count of requests."""
        self.is_over.set()
        self.pool.shutdown()
        return sum(client.result() for client in self.clients)
