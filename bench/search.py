"""The search for each query's ten best items, beside faiss: exact, and through an index.

Run it with build-retrieval/bin/python, which bench/setup-retrieval makes.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from common import BUILD, show, timed
from numpy.typing import NDArray

DIM = 64
TOP = 10
RECALL = 0.95
SAMPLE_QUERIES = 1000
HIT = np.dtype([("item", "<u4"), ("score", "<f4")])

Vectors = NDArray[np.float32]
Items = NDArray[np.int64]


def embeddings(count: int, seed: int) -> Vectors:
    """Unit vectors around 5,000 topics of uneven size, which lie around 50 genres. The topics are
    the same for every seed."""
    fixed = np.random.default_rng(0)
    genres = fixed.standard_normal((50, DIM), np.float32)
    topics = genres[fixed.integers(50, size=5000)] + fixed.standard_normal((5000, DIM), np.float32)
    shares = fixed.lognormal(size=len(topics))
    random = np.random.default_rng(seed)
    vectors: Vectors = random.standard_normal((count, DIM), np.float32)
    vectors *= 1.3
    vectors += topics[random.choice(len(topics), count, p=shares / shares.sum())]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def run_muster(mode: str, items: Vectors, queries: Vectors, threads: int) -> tuple[Any, Items]:
    """The JSON that bench/search.c prints, and the items that it found."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        files = [Path(folder, name) for name in ("items", "queries", "hits")]
        items.tofile(files[0])
        queries.tofile(files[1])
        report = timed(BUILD / "bench/search", mode, *files, threads).result()
        return report, np.fromfile(files[2], HIT)["item"].astype(np.int64).reshape(-1, TOP)


def recall_of(found: Items, best: Items) -> float:
    return float((found[:, :, None] == best[:, None, :]).any(axis=1).mean())


def flat_index(items: Vectors) -> Any:
    index = faiss.IndexFlatIP(DIM)
    index.add(items)
    return index


class Comparison:
    """Runs Muster and faiss on the same threads, and times both by the same clock."""

    def __init__(self, threads: int, uses_cpu_time: bool) -> None:
        self.threads = threads
        self.clock: Callable[[], float] = time.process_time if uses_cpu_time else time.perf_counter
        self.clock_name = "cpu_seconds" if uses_cpu_time else "seconds"

    def exact(self, item_count: int, query_count: int) -> None:
        items, queries = embeddings(item_count, seed=1), embeddings(query_count, seed=2)
        report, found = run_muster("exact", items, queries, self.threads)
        ours = report["search"][self.clock_name]
        faiss.omp_set_num_threads(self.threads)
        index = flat_index(items)
        start = self.clock()
        best = index.search(queries, TOP)[1]
        theirs = self.clock() - start

        what = f"top 10 for {query_count:,} queries among {item_count:,} items"
        show(what, f"{ours:.2f} s, faiss {theirs:.2f} s")
        show("  speed over faiss's flat index", f"{theirs / ours:.2f} x", "1 x", ours <= theirs)
        shared = recall_of(found, best)  # Near ties may differ, since the sums' orders do.
        show("  share of faiss's items found", f"{shared:.5f}", "0.999", shared >= 0.999)

    def one_at_a_time(self, index: Any, queries: Vectors) -> tuple[float, Items]:
        """The mean seconds of a call to faiss with one query, and the items that it found."""
        rows = np.split(queries, len(queries))
        start = self.clock()
        found = [index.search(row, TOP)[1] for row in rows]
        return (self.clock() - start) / len(queries), np.concatenate(found)

    def faiss_ivf(self, items: Vectors, lists: int, queries: Vectors, best: Items) -> float:
        """The seconds for one query, with the fewest probes that reach the recall."""
        faiss.omp_set_num_threads(self.threads)
        index = faiss.index_factory(DIM, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
        index.cp.max_points_per_centroid = 64  # The default, 256, takes minutes to build.
        start = self.clock()
        index.train(items)
        index.add(items)
        build_seconds = self.clock() - start

        low, high = 0, lists  # `low` probes are too few, and `high` are enough.
        while high - low > 1:
            index.nprobe = min(2 * low + 1, (low + high) // 2)
            if recall_of(index.search(queries, TOP)[1], best) >= RECALL:
                high = index.nprobe
            else:
                low = index.nprobe
        index.nprobe = high

        faiss.omp_set_num_threads(1)
        seconds, found = self.one_at_a_time(index, queries)
        seconds -= self.one_at_a_time(flat_index(items[:1]), queries)[0]  # Python's share.
        recall = recall_of(found, best)
        what = f"  faiss: {high} of {lists} lists, recall {recall:.3f}"
        show(f"{what}, built in {build_seconds:.1f} s", f"{seconds * 1e6:.0f} µs")
        return seconds

    def indexed(self, item_count: int) -> None:
        items, queries = embeddings(item_count, seed=1), embeddings(2 * SAMPLE_QUERIES, seed=2)
        report, found = run_muster("index", items, queries, self.threads)
        unseen = queries[SAMPLE_QUERIES:]
        ours = report["search"][self.clock_name] / len(unseen)
        faiss.omp_set_num_threads(self.threads)
        best = flat_index(items).search(unseen, TOP)[1]

        show(f"one query among {item_count:,} items", f"{ours * 1e6:.0f} µs")
        what = f"  {report['probes']} of {report['lists']} lists, {report['scanned']:.1%} scanned"
        show(what, f"built in {report['build'][self.clock_name]:.1f} s")
        show("  recall@10 on the sample queries", f"{report['recall']:.3f}")
        recall = recall_of(found, best)
        show("  recall@10 on other queries", f"{recall:.3f}", f"{RECALL}", recall >= RECALL)
        root = math.isqrt(item_count)
        theirs = min(self.faiss_ivf(items, times * root, unseen, best) for times in (1, 2, 4))
        ratio = ours / theirs
        show("  time over faiss's fastest IVF", f"{ratio:.2f} x", "1.5 x", ratio <= 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--queries", type=int, default=100_000, help="of the exact search")
    parser.add_argument("--items", type=int, default=100_000, help="of the exact search")
    parser.add_argument("--indexed-items", type=int, default=1_000_000, help="0 skips the index")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    flags = parser.parse_args()
    comparison = Comparison(flags.threads, flags.cpu_time)
    comparison.exact(flags.items, flags.queries)
    if flags.indexed_items > 0:
        comparison.indexed(flags.indexed_items)


if __name__ == "__main__":
    main()
