"""Two parties on one host: the private join beside libsodium and spu, and the plain one at size."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import Any

from common import BUILD, MUSTER, ROOT, WORK, Timing, free_port, show, timed, timed_pair

PRIVATE_IDS = 30_000
SPU_IDS = 100_000  # Enough that fixed costs are little of either program's time.
OVERHEAD_IDS = 1_000_000
ROLES = ("leader", "follower")
SPU = ROOT / "build-spu" / "bin" / "python"
ACCELERATED = ROOT / "build-crypto-mb" / "muster"  # Made only for a processor with IFMA.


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


def join(ids: int, *flags: object, program: Path = MUSTER, way: str = "new") -> Timing:
    """Runs both parties at once. Gives the longer time, the higher peak and the mean CPU time.

    `way` is "new", "kept" for blinded sets, or "old" for the protocol of release 0.1.
    """
    commands = []
    for role in ROLES:
        out = WORK / f"{role}.joined"
        shutil.rmtree(out, ignore_errors=True)
        own = ["--blinded-set", WORK / f"{role}.blinded"] if way == "kept" else []
        if way == "old":  # What that release leaves when it is killed at the start of a match.
            (out / "_work").mkdir(parents=True)
            for name in ("exponent.key", "ours.bin", "theirs.bin"):
                (out / "_work" / name).touch()
        commands.append(
            ["join", table(role, ids), "--id", "id", "--role", role, "--out", out, *own, *flags]
        )
    both = timed_pair(commands, program=program)
    if any(side.result()["joined"] != ids - ids // 10 for side in both):
        raise RuntimeError("the join is wrong")
    return Timing(
        max(side.seconds for side in both),
        max(side.peak_mb for side in both),
        "",
        mean(side.cpu_seconds for side in both),
    )


def spu_seconds(ids: int, *stand_in: Path) -> float:
    """The mean processor time of a party's ECDH intersection, without the start of Python."""
    ports = [free_port() for _ in ROLES]

    def run(rank: int) -> Any:
        files = [table(ROLES[rank], ids), WORK / f"spu-{rank}.csv", WORK / f"spu-{rank}.json"]
        timed(SPU, ROOT / "bench" / "peer_spu.py", rank, *ports, *files, *stand_in)
        return json.loads(files[-1].read_text())

    with ThreadPoolExecutor(len(ROLES)) as threads:
        both = list(threads.map(run, range(len(ROLES))))
    if any(side["joined"] != ids - ids // 10 for side in both):
        raise RuntimeError("spu's join is wrong")
    return float(mean(side["cpu_seconds"] for side in both))


def per_million(cpu_seconds: float, ids: int) -> str:
    return f"{cpu_seconds * 1e6 / ids:.1f} s a million ids"


def measure_private() -> None:
    rounds = [
        (
            timed(BUILD / "bench" / "curve", 2 * PRIVATE_IDS).cpu_seconds / len(ROLES),
            join(PRIVATE_IDS, way="old").cpu_seconds,
            join(PRIVATE_IDS).cpu_seconds,
        )
        for _ in range(5)
    ]
    alone, _, new = (median(seconds) for seconds in zip(*rounds, strict=True))
    ratio = median(ours / old for _, old, ours in rounds)
    show("private join, a party's processor time", per_million(new, PRIVATE_IDS))
    show("  over that of release 0.1's protocol", f"{ratio:.3f} x", "0.6 x", ratio <= 0.6)
    show("  share of libsodium's rate", f"{alone / new:.0%}", "85%", alone / new >= 0.85)


def measure_blinded_sets() -> None:
    for role in ROLES:
        (WORK / f"{role}.blinded").unlink(missing_ok=True)
    first = join(PRIVATE_IDS, way="kept").cpu_seconds
    later = join(PRIVATE_IDS + PRIVATE_IDS // 100, way="kept").cpu_seconds
    show("  with blinded sets and 1% more ids, over the first join", f"{later / first:.2f} x")


def measure_beside_spu() -> None:
    has_ifma = ACCELERATED.exists()
    theirs = spu_seconds(SPU_IDS)
    ours = join(SPU_IDS, program=ACCELERATED if has_ifma else MUSTER).cpu_seconds
    if not has_ifma:
        show("crypto_mb is not timed, since this processor lacks AVX-512 IFMA", "")
    show("spu's ECDH, a party's processor time", per_million(theirs, SPU_IDS))
    show(
        f"  Muster's over that, {'with crypto_mb' if has_ifma else 'on a processor without IFMA'}",
        f"{ours / theirs:.2f} x",
        "1.25 x" if has_ifma else "",
        ours <= 1.25 * theirs,
    )


def measure_without_multiplication() -> None:
    """With IFMA both call crypto_mb twice for each id, so the ratio lies between this and 1."""
    rounds = [
        (
            join(OVERHEAD_IDS, program=BUILD / "bench" / "muster_without_multiplication"),
            spu_seconds(OVERHEAD_IDS, BUILD / "bench" / "libno_multiplication.so"),
        )
        for _ in range(5)
    ]
    ours = median(done.cpu_seconds for done, _ in rounds)
    theirs = median(seconds for _, seconds in rounds)
    ratio = median(done.cpu_seconds / seconds for done, seconds in rounds)
    show("the path for IFMA without its multiplications, Muster", per_million(ours, OVERHEAD_IDS))
    show("  spu", per_million(theirs, OVERHEAD_IDS))
    show("  Muster's over spu's", f"{ratio:.2f} x", "1.25 x", ratio <= 1.25)


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    measure_private()
    measure_blinded_sets()
    measure_beside_spu()
    measure_without_multiplication()
    seconds = median(join(1_000_000, "--match", "plain").seconds for _ in range(3))
    show("plain join of 1 million ids a side", f"{seconds:.2f} s", "3 s", seconds <= 3)
    done = join(10_000_000, "--match", "plain", "--max-memory", "512M")
    figure, fits = f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB", done.peak_mb * 1e6 <= 2**29
    show("plain join of 10 million ids a side, --max-memory 512M", figure, "512 MiB", fits)


if __name__ == "__main__":
    main()
