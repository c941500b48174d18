"""The README's and the tutorial's commands work, and the manual's links lead somewhere."""

import json
import re
import subprocess

import pytest
from halves import divide
from harness import DEADLINE_S, MUSTER, ROOT, click_rows, write_csv
from namespaces import Host

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def run_in_clone(script, place, enter=()):
    """Runs commands in what looks like a clone that was built, and ends what they leave running."""
    if not (place / "build").exists():
        (place / "build").mkdir()
        (place / "build" / "muster").symlink_to(MUSTER)
        (place / "examples").symlink_to(ROOT / "examples")
    words = [*enter, "timeout", str(DEADLINE_S), "bash", "-ec"]
    words.append(f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}")
    done = subprocess.run(words, cwd=place, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def readme_block(holding):
    """The README's one block of commands that holds some text."""
    blocks = re.findall(r"(?:^    .*\n)+", (ROOT / "README.md").read_text(), re.MULTILINE)
    (commands,) = (block for block in blocks if holding in block)
    return commands


def run_block(holding, place, replaced=("", "")):
    commands = readme_block(holding)
    return run_in_clone(commands.replace(*replaced) + "wait $!" * ("&\n" in commands), place)


def test_the_tutorial_word_for_word(tmp_path):
    """In a network of its own, where the page's ports are free."""
    page = (ROOT / "docs" / "tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    with Host() as host:
        printed = run_in_clone("export no_proxy='*'\n" + script, tmp_path, host.enter)
    for name in ("recall", "ndcg", "auc"):
        shown, got = (re.search(rf"^{name} +(\S+)$", text, re.M)[1] for text in (page, printed))
        assert float(got) == pytest.approx(float(shown), abs=0.02), name
    known, visitor, ranked, updated = map(json.loads, re.findall(r'^\{"model.*', printed, re.M))
    assert [known["popular"], visitor["popular"]] == [False, False]
    assert [entry["index"] for entry in ranked["ranking"]] == [1, 0]
    assert updated["model"] != known["model"] == visitor["model"]


def test_the_commands_for_recommending(tmp_path):
    events = [[f"u{u}", f"i{(u + t) % 30}", t] for u in range(60) for t in range(6)]
    write_csv(tmp_path / "events.csv", [["user", "item", "time"], *events])
    ask = "curl -s --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused"
    ask += """ 127.0.0.1:8080/v1/recommend -d '{"user": "u0"}'"""
    with Host() as host:
        commands = readme_block("muster recommend").rstrip()
        lines = run_in_clone(f"{commands} &\n{ask}", tmp_path, host.enter).splitlines()
    (reply,) = (line for line in lines if line.startswith("{"))
    served = [entry["item"] for entry in json.loads(reply)["items"]]
    assert len(served) == 10
    assert served == [line.split(",")[2] for line in lines if line.startswith("u0,")]


def test_the_commands_for_one_party(tmp_path):
    header, *rows = click_rows(600)
    rows = [["id", "clicked", *header[1:]], *([i, *row] for i, row in enumerate(rows))]
    for name in ("clicks", "test", "new"):
        write_csv(tmp_path / f"{name}.csv", rows)
    printed = run_block("muster eval", tmp_path)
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
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
