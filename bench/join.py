"""Two parties on one host: the private join beside libsodium alone, and the plain join at size."""

import random
import shutil
from pathlib import Path
from statistics import median

from common import BUILD, WORK, Timing, show, timed, timed_pair

PRIVATE_IDS = 30_000
ROLES = ("leader", "follower")


def table(role: str, ids: int) -> Path:
    """Shuffled ids, of which the two roles share nine tenths, and three columns."""
    path = WORK / f"{role}-{ids}.csv"
    if not path.exists():
        first = ROLES.index(role) * ids // 10
        order = random.Random(role).sample(range(first, first + ids), ids)
        with path.with_suffix(".draft").open("w") as out:
            out.write("id,kind,count,amount\n")
            out.writelines(f"u{i:011},k{i % 97},{i % 1013},{i % 7919 / 8}\n" for i in order)
        path.with_suffix(".draft").rename(path)
    return path


def join(ids: int, *flags: object) -> Timing:
    """Runs both parties at once. Gives the longer time and the higher peak."""
    commands = []
    for role in ROLES:
        out = WORK / f"{role}.joined"
        shutil.rmtree(out, ignore_errors=True)
        commands.append(
            ["join", table(role, ids), "--id", "id", "--role", role, "--out", out, *flags]
        )
    both = timed_pair(commands)
    if any(side.result()["joined"] != ids - ids // 10 for side in both):
        raise RuntimeError("the join is wrong")
    return Timing(max(side.seconds for side in both), max(side.peak_mb for side in both), "")


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    rounds = [
        (timed(BUILD / "bench" / "curve", 2 * PRIVATE_IDS).seconds, join(PRIVATE_IDS).seconds)
        for _ in range(3)
    ]
    alone, private = (median(seconds) for seconds in zip(*rounds, strict=True))
    show("private join of 30,000 ids a side", f"{private:.2f} s")
    show("  share of libsodium's rate", f"{alone / private:.0%}", "85%", alone / private >= 0.85)
    seconds = median(join(1_000_000, "--match", "plain").seconds for _ in range(3))
    show("plain join of 1 million ids a side", f"{seconds:.2f} s", "3 s", seconds <= 3)
    done = join(10_000_000, "--match", "plain", "--max-memory", "512M")
    figure, fits = f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB", done.peak_mb * 1e6 <= 2**29
    show("plain join of 10 million ids a side, --max-memory 512M", figure, "512 MiB", fits)


if __name__ == "__main__":
    main()
