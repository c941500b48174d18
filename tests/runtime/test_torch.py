"""muster.torch and the examples that use it, in the Python that scripts/setup-torch makes."""

import os
import signal
import subprocess

import numpy as np
import pytest
from harness import DEADLINE_S, ROOT, checkpoint_steps, wait_until
from namespaces import Host
from parties import Pair
from programs import EXAMPLES, program_fixture, said  # noqa: F401

PYTHON = ROOT / "build-torch" / "bin" / "python"


def accuracy(output):
    return float(output.split("accuracy")[1].split()[0])


def test_under_torchrun_server_tables_learn_what_pytorchs_own_optimizer_does(program):
    program.write("""
        import copy, torch, muster.torch
        torch.manual_seed(run.rank)
        options = {"learning_rate": 0.1, "accumulator": 0.5, "exact": True}
        served = muster.torch.Embedding(run, "rows", 4, init_scale=0.5, **options)
        head = torch.nn.Linear(8, 1)
        layers = muster.torch.Parameters(run, "head", head.parameters(), **options)
        with torch.no_grad():
            own = torch.nn.Embedding.from_pretrained(served(torch.arange(20)), freeze=False)
        own_head = copy.deepcopy(head)
        optimizer = torch.optim.Adagrad(
            [own.weight, *own_head.parameters()], lr=0.1, initial_accumulator_value=0.5, eps=0)
        first = own.weight.clone()

        def loss(embedding, head, step, rank):
            ids = torch.tensor(np.random.default_rng([step, rank]).integers(20, size=(16, 2)))
            return (head(embedding(ids).flatten(1)).squeeze(1) - ids[:, 0] % 2).square().sum()

        for step in range(10):
            loss(served, head, step, run.rank).backward()
            layers.push()
            run.barrier("step")
            layers.pull()
            optimizer.zero_grad()
            sum(loss(own, own_head, step, rank) for rank in range(run.size)).backward()
            optimizer.step()
        pairs = (served(torch.arange(20)), own.weight), (head.weight, own_head.weight)
        say([run.size, (first - own.weight).abs().max().item(),
             max((one - other).abs().max().item() for one, other in pairs)])
    """)
    with Host() as host:
        torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc_per_node", 2]
        # Debian's torchrun fails unless it redirects something.
        torchrun += ["--redirects", 2, "--tee", 2, "--log_dir", program.directory / "logs"]
        output = host.run("env", f"MUSTER_OUT={program.out}", *torchrun, program.words[1])
    assert len(said(output)[""]) == 2
    for size, moved, difference in said(output)[""]:
        assert size == 2
        assert moved > 0.1
        assert difference < 1e-4


@pytest.mark.slow
def test_the_embeddings_example_learns_and_survives_a_kill(program):
    program.words = [PYTHON, EXAMPLES / "embeddings.py", "--steps", 700]
    assert accuracy(program.run(2).stdout) > 0.8
    unbroken = dict(np.load(program.out / "model.npz"))
    assert unbroken["users.rows"].shape == (300, 8)

    program.out = program.directory / "broken"
    launcher = program.start(2, "--servers", 1)
    wait_until(lambda: checkpoint_steps(program.out), "a checkpoint")
    os.kill(next(m["pid"] for m in program.members() if m["role"] == "server"), signal.SIGKILL)
    launcher.finish()
    assert "restarting every process" in launcher.log()
    np.testing.assert_equal(dict(np.load(program.out / "model.npz")), unbroken)


@pytest.mark.usefixtures("program")
def test_the_two_party_example_learns_what_neither_party_could_alone(tmp_path):
    with Pair(tmp_path, None) as pair:
        words = [PYTHON, EXAMPLES / "two_parties.py", "--key", pair.key]
        address = f"127.0.0.1:{pair.port}"
        partner = subprocess.Popen([*words, "partner", "--connect", address])
        try:
            output = subprocess.check_output(
                [*words, "labels", "--listen", address], text=True, timeout=DEADLINE_S
            )
            assert partner.wait(DEADLINE_S) == 0
        finally:
            partner.kill()
    assert accuracy(output) > 0.9
