"""What can happen to a job. Each fault gives what undoes it, or None if it found no victim."""

import contextlib
import ctypes
import os
import signal
import socket
from pathlib import Path

PIDFD_GETFD = 438  # On every architecture.


def nothing():
    pass


def send(pidfd, number):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, number)
        return True


def pick(job, draw):
    """A process's id, and a descriptor that cannot come to mean another process."""
    with contextlib.suppress(ProcessLookupError, IndexError):
        pid = draw.choice(job.pids())
        return pid, os.pidfd_open(pid)
    return None, None


def kill(job, draw):
    _, pidfd = pick(job, draw)
    if pidfd is None:
        return None
    was_sent = send(pidfd, signal.SIGKILL)
    os.close(pidfd)
    return nothing if was_sent else None


def freeze(job, draw):
    _, pidfd = pick(job, draw)
    if pidfd is None:
        return None
    send(pidfd, signal.SIGSTOP)

    def thaw():
        send(pidfd, signal.SIGCONT)
        os.close(pidfd)

    return thaw


def partition(job, draw):
    hosts = [process.host for process in job.processes]
    if len(hosts) == 1:
        return None
    host, network = draw.choice(hosts), job.parties[0].network
    network.cut(host)
    return lambda: network.connect(host)


def cut_link(job, draw):
    """Borrows one of a process's connections, and shuts it down both ways."""
    pid, pidfd = pick(job, draw)
    if pidfd is None:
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
                        return nothing
    return None


def fill_disk(job, draw):
    full = draw.choice(job.parties).full
    full.touch()
    return lambda: full.unlink(missing_ok=True)


FAULTS = [kill, freeze, partition, cut_link, fill_disk]
