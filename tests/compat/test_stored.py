"""What earlier releases stored still opens, whole. store.py made each directory here."""

import json
import shutil
from pathlib import Path

import pytest
from harness import predict, result, run
from parties import ROLES, Pair, finish

MODELS = ["lr", "fm", "deepfm"]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def recorded(stored, name):
    lines = (stored / f"{name}.scores").read_text().split()[1:]
    return pytest.approx([float(line) for line in lines], rel=1e-5)


def training(stored, name, epochs):
    flags = (stored / f"{name}.flags").read_text().split()
    return [*flags, "--epochs", epochs]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_probabilities_and_can_be_trained_on(stored, name):
    data = stored / "clicks.csv"
    assert predict(stored / name, data) == recorded(stored, name)
    going_on = ["--init-from", stored / name, "--learning-rate", 1e-6, "--dense-rate", 1e-9]
    run("train", data, "--out", stored / "next", "--epochs", 1, *going_on)
    assert predict(stored / "next", data) == pytest.approx(predict(stored / name, data), abs=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_gives_its_model_again_and_resumes(stored, name):
    words = ["train", stored / "clicks.csv", "--out", stored / name]
    (stored / name / "model.safetensors").unlink()
    steps = result(*words, *training(stored, name, 2))["resumed_from_step"]
    assert predict(stored / name, stored / "clicks.csv") == recorded(stored, name)
    longer = result(*words, *training(stored, name, 3))
    assert 0 < steps == longer["resumed_from_step"] < longer["steps"]


def test_joined_directories_halves_and_their_checkpoints_still_work(stored, start):
    with Pair(stored, start) as pair:

        def both(guest, host):
            sides = zip(ROLES, (guest, host), strict=True)
            return {role: start(*words, *pair.link(role), cwd=stored) for role, words in sides}

        scoring = both(
            *(["predict", f"{name}.run", f"{name}.joined"] for name in ("guest", "host"))
        )
        scores = [float(line) for line in scoring["leader"].finish().split()[1:]]
        scoring["follower"].finish()
        assert scores == recorded(stored, "parties")
        for epochs in (2, 3):
            guest = ["guest.joined", "--label", "label", *training(stored, "parties", epochs)]
            host = ["host.joined", "--multi", "tags", "--epochs", epochs]
            results = finish(
                both(
                    ["train", *guest, "--out", "guest.run", "--json"],
                    ["train", *host, "--out", "host.run", "--json"],
                )
            )
            assert [(done["resumed_from_step"] > 0, done["epochs"]) for done in results] == [
                (True, epochs)
            ] * 2


def test_a_finished_join_is_still_the_same_join(stored):
    run("keygen", stored / "pair.key")
    words = ["join", "guest.csv", "--id", "id", "--role", "leader", "--out", "guest.joined"]
    report = result(*words, "--listen", "127.0.0.1:1", "--key", "pair.key", cwd=stored)
    manifest = json.loads((stored / "guest.joined" / "_join.json").read_text())
    assert report.items() >= manifest["report"].items()


@pytest.mark.parametrize(
    ("pattern", "version", "words", "message"),
    [
        ("lr/model.safetensors", b'"version":"1', "predict lr clicks.csv", "model format 9"),
        (
            "lr/*/*/manifest.json",
            b'"version":1',
            "train clicks.csv --label label --out lr",
            "checkpoint format 9",
        ),
        ("guest.joined/_join.json", b'"version": 1', "eval lr guest.joined", "join format 9"),
        (
            "guest.run/party.json",
            b'"version": 1',
            "train guest.joined --out guest.run --connect 127.0.0.1:1 --key host.run/secret.key",
            "party format 9",
        ),
    ],
    ids=["model", "checkpoint", "join", "party"],
)
def test_a_newer_format_is_refused_by_name(stored, pattern, version, words, message):
    (path,) = stored.glob(pattern)
    newer = path.read_bytes().replace(version, version[:-1] + b"9", 1)
    path.write_bytes(newer)
    assert message in run(*words.split(), cwd=stored, code=2).stderr
    assert path.read_bytes() == newer
