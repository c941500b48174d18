"""What a directory would hold after a power cut at each call of a process under fault_shim.c."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path


class Disk(ExitStack):
    """Knows the content of each file, and the names in each directory, as they were last synced."""

    def __init__(self, root):
        super().__init__()
        self.root, self.synced = root, {}

    def node(self, path):
        """Holds it open, so that its number is never used again."""
        descriptor = os.open(path, os.O_PATH)
        self.callback(os.close, descriptor)
        return os.fstat(descriptor).st_ino, path.is_dir()

    def sync(self, path):
        names = path.is_dir() and {child.name: self.node(child) for child in path.iterdir()}
        self.synced[self.node(path)] = names if path.is_dir() else path.read_bytes()

    def only_synced(self, node=None, prefix=Path()):
        """Gives each name, with a file's content or None."""
        for name, child in self.synced.get(node or self.node(self.root), {}).items():
            yield prefix / name, None if child[1] else self.synced.get(child, b"")
            if child[1]:
                yield from self.only_synced(child, prefix / name)

    def every_name(self):
        """Many file systems keep names in a journal, and so may have one without its content."""
        for path in sorted(self.root.rglob("*")):
            node = path.stat().st_ino, False
            yield path.relative_to(self.root), None if path.is_dir() else self.synced.get(node, b"")

    def wrecks(self):
        return [tuple(self.only_synced()), tuple(self.every_name())]


def stepping(shim, root, log):
    """The environment in which a process freezes after each call that changes `root`."""
    settings = {"DIRECTORY": root, "LOG": log, "FIRST": 1, "LAST": 1 << 60, "IN_TURN": 1}
    settings["SIGNAL"] = int(signal.SIGSTOP)
    environment = {f"FAULT_{name}": str(value) for name, value in settings.items()}
    return {**os.environ, "LD_PRELOAD": str(shim), **environment}


def follow(process, disk, log):
    """Gives each call's name and path while the process is frozen after it."""
    while (
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT).si_code
        == os.CLD_STOPPED
    ):
        name, path = log.read_text().splitlines()[-1].split("\t")
        if name == "fsync":
            disk.sync(Path(path))
        yield name, Path(path)
        process.send_signal(signal.SIGCONT)


def without_drafts(wreck):
    """Wrecks that differ only within a claim are alike, since the next owner removes it unread."""
    return frozenset(entry for entry in wreck if ".claim" not in str(entry[0]))


def restore(wreck, root):
    shutil.rmtree(root)
    root.mkdir()
    for name, content in wreck:
        if content is None:
            (root / name).mkdir()
        else:
            (root / name).write_bytes(content)
