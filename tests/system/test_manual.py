"""The README's commands work, and the manual's links lead somewhere."""

import re
import subprocess

import pytest
from halves import divide
from harness import DEADLINE_S, MUSTER, ROOT, click_rows, write_csv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_block(holding, place, replaced=("", "")):
    """Runs the README's one block of commands that holds some text, in a clone that was built."""
    blocks = re.findall(r"(?:^    .*\n)+", (ROOT / "README.md").read_text(), re.MULTILINE)
    (commands,) = (block for block in blocks if holding in block)
    (place / "build").mkdir(exist_ok=True)
    if not (place / "build" / "muster").exists():
        (place / "build" / "muster").symlink_to(MUSTER)
    script = commands.replace(*replaced) + "wait $!" * ("&\n" in commands)
    done = subprocess.run(
        ["bash", "-ec", script], cwd=place, capture_output=True, text=True, timeout=DEADLINE_S
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_commands_for_one_party(tmp_path):
    header, *rows = click_rows(600)
    rows = [["id", "clicked", *header[1:]], *([i, *row] for i, row in enumerate(rows))]
    for name in ("clicks", "test", "new"):
        write_csv(tmp_path / f"{name}.csv", rows)
    printed = run_block("muster eval run", tmp_path)
    assert re.search(r"^auc .*^id,probability\n0,0\.\d+$", printed, re.MULTILINE | re.DOTALL)
    # Slurm has tests of its own.
    assert re.search(r"^workers +\d", run_block("srun", tmp_path, ("srun", "# srun")), re.MULTILINE)


def test_the_commands_for_two_parties_on_one_host(halves):
    """Word for word but for the port, which another program may have."""
    place = halves.directory / "clone"
    place.mkdir()
    guest, host = divide(click_rows(600))
    guest[0][1] = "y"
    write_csv(place / "guest.csv", guest)
    write_csv(place / "host.csv", host)
    run_block("muster keygen", place, (":7400", f":{halves.port}"))
    assert len((place / "scores.csv").read_text().splitlines()) == 601


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_target(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
