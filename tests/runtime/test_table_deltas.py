"""A program whose tables are large saves only the rows that changed."""

import json

from harness import checkpoint_steps
from programs import program_fixture  # noqa: F401
from runs import checkpoint_path

# The first save is of 5 MB. Each later one follows a push, a set, and every fifth time a new table.
BODY = """
    def table(name):
        return run.table(name, dim=256, optimizer="adam", init_scale=0.1)

    first, last = (run.load() or [0])[0], int(os.environ["STEPS"])
    for step in range(first, last):
        ids = np.arange(1700) if step == 0 else np.arange(9) * 190 + step
        table("large").push(ids, table("large").pull(ids) + 1)
        table(f"small{step // 5}").set([step, 0], np.full((2, 256), step, np.float32))
        run.save(step + 1, b"state")
    tables = [table(name) for name in ["large", *(f"small{n}" for n in range((last + 4) // 5))]]
    with open(HERE / "pulled", "wb") as out:
        out.writelines(each.ids().tobytes() + each.pull(each.ids()).tobytes() for each in tables)
"""


def test_deltas_resume_on_other_servers_and_are_merged(program, monkeypatch):
    program.write(BODY)
    monkeypatch.setenv("STEPS", "21")
    program.run(1)
    unbroken = (program.directory / "pulled").read_bytes()

    for steps, deltas, flags in [(7, 6, ["--fresh", "--servers", 3]), (20, 3, []), (21, 4, [])]:
        monkeypatch.setenv("STEPS", str(steps))
        program.run(1, *flags)
        assert checkpoint_steps(program.out) == [steps - 1, steps]
        saved = json.loads((checkpoint_path(program.out, steps) / "manifest.json").read_text())
        assert len(saved["deltas"]) == deltas
        base, newest = (
            sum(shard["size"] for shard in layer["shards"])
            for layer in (saved, saved["deltas"][-1])
        )
        assert newest < 0.05 * base
    assert (program.directory / "pulled").read_bytes() == unbroken
