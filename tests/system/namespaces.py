"""Hosts made of network namespaces, which can reach each other and nothing else."""

import os
import subprocess
from contextlib import ExitStack, suppress

import pytest
from harness import DEADLINE_S


class Host:
    """A namespace with only loopback. It has no name, and goes when its last process does."""

    def __init__(self, has_ipv4=True):
        self.holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,  # So that it outlives a Ctrl-C, until its pipe is closed.
        )
        if (answer := self.holder.stdout.readline().strip()) != "up":
            self.holder.communicate()
            pytest.skip(f"cannot make a network namespace, which needs root: {answer}")
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        if not has_ipv4:
            self.run("ip", "address", "delete", "127.0.0.1/8", "dev", "lo")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.holder.communicate()

    def pids(self):
        """Of the living processes that have entered it, oldest first unless ids have wrapped."""
        own, found = os.readlink(f"/proc/{self.holder.pid}/ns/net"), []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                found += [int(name)] * (os.readlink(f"/proc/{name}/ns/net") == own)
        return [pid for pid in found if pid not in (self.holder.pid, os.getpid())]

    def named(self, name, names, file):
        """As `enter`, with a host name, and with `names` as /etc/hosts, kept in `file`."""
        file.write_text(names + "\n")
        script = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"'
        return [*self.enter, "unshare", "--uts", "--mount", "sh", "-c", script, name, file]

    def run(self, *words, check=True, **keywords):
        words = [*self.enter, *map(str, words)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_S, **keywords)
        assert not check or done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
        return done.stdout


class Network(ExitStack):
    """Hosts on one bridge, with addresses from a range that is reserved for examples."""

    def __init__(self, has_ipv4=True):
        super().__init__()
        self.has_ipv4 = has_ipv4
        self.switch, self.count = self.enter_context(Host()), 0
        self.switch.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")

    def add_host(self):
        self.count += 1
        host = self.enter_context(Host(self.has_ipv4))
        prefix, suffix = ("192.0.2.", "/24") if self.has_ipv4 else ("2001:db8::", "/64 nodad")
        host.address, host.port = f"{prefix}{self.count}", f"port{self.count}"
        far_end = ["peer", "name", "eth0", "netns", host.holder.pid]
        self.switch.run("ip", "link", "add", host.port, "type", "veth", *far_end)
        self.switch.run("ip", "link", "set", host.port, "up")
        host.run("ip", "address", "add", *f"{host.address}{suffix}".split(), "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        self.connect(host)
        return host

    def connect(self, host):
        self.switch.run("ip", "link", "set", host.port, "master", "switch")

    def cut(self, host):
        """Packets vanish, and neither end is told."""
        self.switch.run("ip", "link", "set", host.port, "nomaster")
