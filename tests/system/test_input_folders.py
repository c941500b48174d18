"""Partition folders such as city=Oslo give their files columns."""

import json
import shutil
from urllib.parse import quote

import pytest
from harness import ROOT, model_bytes, run
from parties import PLAIN, Pair
from tables import ROWS, fields, fit, fitted, parse, save, spell, with_column

CITIES = {"Oslo": 'São "P"/1=%, x', "Lima": "_a b", "Pune": "7.0", "": ""}
AWKWARD = with_column(ROWS, "city", CITIES.get)


def partitioned(root, rows, *names):
    """Writes the rows as Hive would, and gives them in the order in which they will be read."""
    header, groups = rows[0], {}
    for row in rows[1:]:
        values = (quote(row[header.index(name)], safe=" ") for name in names)
        folders = (value or "__HIVE_DEFAULT_PARTITION__" for value in values)
        groups.setdefault(tuple(map("{}={}".format, names, folders)), []).append(row)
    for folders, group in groups.items():
        own = [
            [cell for name, cell in zip(header, row, strict=True) if name not in names]
            for row in [header, *group]
        ]
        save(root.joinpath(*folders, "part-0.csv"), own)
    return [header, *(row for folders in sorted(groups) for row in groups[folders])]


@pytest.mark.parametrize("names", [["city"], ["label"], ["visits", "city", "label"]])
def test_folders_give_the_model_and_scores_of_the_same_columns_in_a_file(names, tmp_path):
    data, model = tmp_path / "data", tmp_path / "clean"
    whole = save(tmp_path / "whole.csv", partitioned(data, AWKWARD, *names))
    assert fitted(tmp_path / "run", data) == fitted(model, whole)
    for words in (["predict", "--keep", "city,label,user"], ["eval", "--group", "city", "--json"]):
        assert run(*words, model, data).stdout == run(*words, model, whole).stdout


def test_folders_hold_in_files_long_enough_to_be_skimmed(tmp_path):
    rows = [["label", "day", "text"]]
    rows += [[str(i % 2), str(i % 3), f"{i % 11}" + "x" * 150] for i in range(70_000)]
    whole = spell(partitioned(tmp_path / "data", rows, "day"))
    clean = fitted(tmp_path / "clean", "-", "--threads", 1, input=whole)
    assert fitted(tmp_path / "run", tmp_path / "data", "--threads", 3) == clean


@pytest.mark.parametrize("named", ["", "/a=1/", "/a=1/_b=2", "/a=1/./_b=2//part.csv"])
def test_only_the_folders_at_the_end_of_a_named_path_count(named, tmp_path):
    save(tmp_path / "seed=3" / "data" / "a=1" / "_b=2" / "part.csv", ROWS)
    fit(tmp_path / "run", f"{tmp_path}/seed=3/data{named}")
    assert len(fields(tmp_path / "run")) == len(ROWS[0]) - 1 + 2
    assert "a" in fields(tmp_path / "run")
    assert "seed" not in fields(tmp_path / "run")


def test_a_column_in_the_file_comes_before_its_folder(tmp_path):
    data = save(tmp_path / "City=Oslo" / "part.csv", ROWS)
    assert "disagree" in fit(tmp_path / "run", data).stderr
    assert model_bytes(tmp_path / "run") == fitted(tmp_path / "clean", "-", input=spell(ROWS))
    save(data, with_column(ROWS, "city", lambda _: "Oslo"))
    assert "disagree" not in fit(tmp_path / "agreed", data).stderr


@pytest.mark.parametrize("plain", ["a.csv", "z.csv"])
def test_a_folder_that_some_files_lack_gives_no_column_and_says_so(plain, tmp_path):
    save(tmp_path / "data" / "day=1" / "part.csv", ROWS)
    save(tmp_path / "data" / plain, ROWS)
    said = fit(tmp_path / "run", tmp_path / "data").stderr
    assert f'for column "day" and {tmp_path / "data" / plain} is not' in said
    assert "day" not in fields(tmp_path / "run")


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("label=0/label=1", 'two of its folders give column "label" different values'),
        ("label=%FF", "is not named in UTF-8"),
        ("label=maybe", 'line 2, column "label" from its folder: expected a label'),
    ],
)
def test_a_bad_folder_is_named(folders, cause, tmp_path):
    save(tmp_path / "data" / folders / "part.csv", [row[1:] for row in ROWS])
    assert cause in fit(tmp_path / "run", tmp_path / "data", code=2).stderr


def test_bad_rows_are_skipped_under_folders(tmp_path):
    whole = spell(partitioned(tmp_path / "data", ROWS, "city"))
    part = tmp_path / "data" / "city=Lima" / "part-0.csv"
    lines = part.read_bytes().splitlines(keepends=True)
    part.write_bytes(b"".join([*lines[:5], b"1\n", b"z,u1,i1,2,3\n", *lines[5:]]))
    done = fit(tmp_path / "run", tmp_path / "data", "--skip-bad-rows", "--json")
    assert json.loads(done.stdout)["skipped_rows"] == 2
    assert "line 6" in done.stderr
    assert model_bytes(tmp_path / "run") == fitted(tmp_path / "clean", "-", input=whole)


def test_a_join_writes_the_columns_of_folders(tmp_path, start):
    rows = [["id", "label", "city"], *([f"u{i}", str(i % 2), f"c {i % 3}"] for i in range(30))]
    partitioned(tmp_path / "leader.csv", rows, "city")
    with Pair(tmp_path, start) as pair:
        pair.tables = {"leader": rows}
        save(pair.data("follower"), rows)
        pair.join(*PLAIN)
        assert sorted(pair.rows("leader")) == sorted(rows[1:])


def test_a_run_of_the_first_release_takes_no_column_from_folders(tmp_path):
    stored = ROOT / "tests" / "compat" / "format-1"
    data = save(tmp_path / "day=1" / "clicks.csv", (stored / "clicks.csv").read_bytes())
    out = shutil.copytree(stored / "lr", tmp_path / "run")
    (out / "model.safetensors").unlink()
    run("train", data, *(stored / "lr.flags").read_text().split(), "--out", out)
    assert fields(out) == fields(stored / "lr")
    assert parse(run("predict", out, data, "--keep", "day").stdout)[1][0] == "1"


@pytest.mark.parametrize("pattern", ["*/*", "*/*/*.csv"])
def test_folders_in_which_named_paths_differ_count(pattern, tmp_path):
    data = tmp_path / "seed=3" / "data"
    for day in (1, 12):
        save(data / f"day={day}" / "2030" / "part.csv", ROWS)
    assert fitted(tmp_path / "run", *sorted(data.glob(pattern))) == fitted(tmp_path / "all", data)
    assert "day" in fields(tmp_path / "run")
    scored = run("predict", tmp_path / "run", data / "day=12" / "2030", "--keep", "day").stdout
    assert parse(scored)[1][0] == "12"


def test_a_column_that_only_later_files_have_gets_one_warning(tmp_path):
    data = tmp_path / "data"
    save(data / "1.csv", [row[:-1] for row in ROWS])
    later = [save(data / name, ROWS) for name in ("2.csv", "3.csv")]
    said = fit(tmp_path / "run", data).stderr
    assert said.count("is not read") == 1
    assert f'column "{ROWS[0][-1]}" of {later[0]} is not read' in said
    assert "is not read" not in fit(tmp_path / "chosen", data, "--features", "user").stderr
    assert "is not read" not in run("predict", tmp_path / "run", data).stderr


@pytest.mark.parametrize("operand", ["", "*", "*/part.csv"])
def test_rows_behind_a_link_are_read_once(tmp_path, operand):
    logs = tmp_path / "logs"
    for name in ("logs/a/part.csv", "logs/lost+found/part.csv", "elsewhere/part.csv"):
        save(tmp_path / name, ROWS)
    (logs / "a" / "newest.csv").symlink_to("part.csv")
    (logs / "latest").symlink_to("a")
    (logs / "other").symlink_to("../elsewhere")
    flags = ["--label", "label", "--holdout", 0, "--max-steps", 1, "--json"]
    done = run("train", logs / operand, "--out", tmp_path / "run", *flags)
    assert json.loads(done.stdout)["rows"] == 2 * (len(ROWS) - 1)
    assert "behind symbolic links" in done.stderr
