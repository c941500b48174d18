#!/usr/bin/env python3
"""Checks the layering: a folder of src/ includes only itself and the folders before it, and a front
end only the public headers and its own.

Usage, from the repository's root: scripts/check_includes.py FILE...
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/muster"
LAYERS = (
    PUBLIC,
    "src/base",
    "src/metrics",
    "src/kernel",
    "src/search",
    "src/cell",
    "src/lake",
    "src/listing",
    "src/input",
    "src/splits",
    "src/features",
    "src/columns",
    "src/feature_store",
    "src/dataset",
    "src/table",
    "src/graph",
    "src/zoo",
    "src/forest",
    "src/model",
    "src/gpu",
    "src/checkpoint",
    "src/epoch",
    "src/export",
    "src/net",
    "src/process",
    "src/cluster",
    "src/ps",
    "src/join",
    "src/party",
    "src/encrypted",
    "src/status",
    "src/cache",
    "src/coordinator",
    "src/runtime",
    "src/executor",
    "src/tasks",
    "src/score",
    "src/inherit",
    "src/recommend",
    "src/onnx",
    "src/online",
    "src/serve",
    "src/retrieval",
    "src/trees",
    "src/training_data",
    "src/train",
    "src/tuning",
    "src/follow",
    "src/options",
    "src/commands",
    "src/api",
)
FRONT_ENDS = ("cli", "python")
UNRESTRICTED = ("tests", "bench", "examples", "docs", "packaging", "scripts")

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def folder_of(file: Path) -> str:
    """The folder as the layout names it."""
    return "/".join(file.parent.parts[: 2 if file.parts[0] in ("src", "include") else 1])


def resolve(source: Path, name: str, is_quoted: bool) -> Path | None:
    """The project's file that an include names, or None for a system header."""
    roots = [source.parent] if is_quoted else []
    for root in [*roots, Path("include"), Path("src")]:
        if (root / name).is_file():
            return Path(os.path.relpath(root / name))
    # A generated header is not in the tree, but belongs to the folder that its name gives.
    generated = Path("src", name)
    return generated if is_quoted and folder_of(generated) in LAYERS else None


def violations(source: Path) -> Iterator[str]:
    folder = folder_of(source)
    if folder in UNRESTRICTED:
        return
    if folder not in LAYERS + FRONT_ENDS:
        yield f"{source}: {folder}/ has no place in the layout; add it to {sys.argv[0]}"
        return
    allowed = (PUBLIC, folder) if folder in FRONT_ENDS else LAYERS[: LAYERS.index(folder) + 1]
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        match = INCLUDE.match(line)
        target = resolve(source, match[2], match[1] == '"') if match else None
        if target is not None and folder_of(target) not in allowed:
            yield f"{source}:{number}: {folder}/ may not include {target}"


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    found = [each for name in sys.argv[1:] for each in violations(Path(os.path.relpath(name)))]
    for each in found:
        print(each, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
