"""What can happen to a job. A fault gives None if it finds no victim, and otherwise a Fault."""

import contextlib
import ctypes
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PIDFD_GETFD = 438  # On every architecture.


@dataclass
class Fault:
    victim: str
    # Ends the fault, and gives whether it has hit a live process.
    undo: Callable[[], bool] = lambda: True


def send(pidfd, number):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, number)
        return True
    return False


def pick(processes, draw):
    """One of the living processes of those commands, children too: its id, its name, and a
    descriptor that cannot come to mean another process."""
    process = draw.choice(processes)
    with contextlib.suppress(ProcessLookupError, IndexError):
        pid = draw.choice(process.host.pids())
        return pid, f"{process.name} {pid}", os.pidfd_open(pid)
    return None, None, None


def kill(job, draw):
    pid, name, pidfd = pick(job.processes, draw)
    if pid is None:
        return None
    was_sent = send(pidfd, signal.SIGKILL)
    os.close(pidfd)
    return Fault(name) if was_sent else None


def freeze(job, draw):
    pid, name, pidfd = pick([*job.processes, *job.servers], draw)
    if pid is None:
        return None
    if pid in job.disturbed or not send(pidfd, signal.SIGSTOP):
        os.close(pidfd)
        return None
    job.disturbed.add(pid)

    def thaw():
        send(pidfd, signal.SIGCONT)
        os.close(pidfd)
        job.disturbed.remove(pid)
        return True

    return Fault(name, thaw)


def partition(job, draw):
    process = draw.choice(job.processes)
    host = process.host
    if not job.spans_hosts or host in job.disturbed or not host.pids():
        return None
    job.network.cut(host)
    job.disturbed.add(host)

    def connect():
        job.network.connect(host)
        job.disturbed.remove(host)
        return True

    return Fault(process.name, connect)


def cut_link(job, draw):
    """Borrows one of a process's connections, and shuts it down both ways."""
    pid, victim, pidfd = pick(job.processes, draw)
    if pid is None:
        return None
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        stack.callback(os.close, pidfd)
        names = list(Path(f"/proc/{pid}/fd").iterdir())
        for name in draw.sample(names, len(names)):
            with contextlib.suppress(OSError):
                if not os.readlink(name).startswith("socket:"):
                    continue
                copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, int(name.name), 0)
                if copy >= 0:
                    stack.callback(os.close, copy)
                    link = stack.enter_context(socket.socket(fileno=os.dup(copy)))
                    if link.getpeername() or link.getsockname():  # Fails for a listener.
                        link.shutdown(socket.SHUT_RDWR)
                        return Fault(victim)
    return None


def fill_disk(job, draw):
    """It counts only if a write has failed, which the shim notes in the file."""
    party = draw.choice(job.parties)
    if party.full.exists():
        return None
    party.full.touch()

    def make_room():
        has_hit = party.full.stat().st_size > 0
        party.full.unlink()
        return has_hit

    return Fault(party.name, make_room)


FAULTS = [kill, freeze, partition, cut_link, fill_disk]
