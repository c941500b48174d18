"""A PyTorch click model whose embeddings and layers live on the servers.

The tables are exact: each step's gradients are added in order of rank at the barrier. So the model
is the same after any process has been killed, and the run has gone back to its last checkpoint.

    muster run -n 4 --servers 1 --out run -- python embeddings.py
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch

import muster
import muster.torch

USERS, ITEMS, DIM, BATCH = 300, 100, 8, 256


def read_batch(*seed: int, rows: int = BATCH) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Users click on items that suit their taste. A real program would read a file here."""
    tastes = np.random.default_rng(0).normal(size=(USERS + ITEMS, 2))
    draw = np.random.default_rng(seed)
    users, items = draw.integers(USERS, size=rows), draw.integers(ITEMS, size=rows)
    logits = 3 * (tastes[users] * tastes[USERS + items]).sum(axis=1)
    clicks = draw.logistic(size=rows) < logits
    return torch.tensor(users), torch.tensor(items), torch.tensor(clicks).float()


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, run: muster.Run) -> None:
        super().__init__()
        options = {"learning_rate": 0.1, "init_scale": 0.1, "exact": True}
        self.users = muster.torch.Embedding(run, "users", DIM, **options)
        self.items = muster.torch.Embedding(run, "items", DIM, **options)
        self.head = torch.nn.Linear(DIM, 1)

    def forward(self, users: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        return self.head(self.users(users) * self.items(items)).squeeze(1)


def export(model: Model, directory: Path) -> None:
    with torch.no_grad():
        users, items, clicks = read_batch(2, rows=10_000)
        print(f"accuracy {((model(users, items) > 0) == clicks).float().mean():.3f}")
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    for table in (model.users.table, model.items.table):
        ids = table.ids()
        arrays |= {f"{table.name}.ids": ids, f"{table.name}.rows": table.pull(ids)}
    np.savez(directory / "model.npz", **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    with muster.join() as run:
        model = Model(run)
        layers = muster.torch.Parameters(
            run, "layers", model.parameters(), optimizer="adam", learning_rate=0.01, exact=True
        )
        done, _ = run.load()
        for step in range(done + 1, steps + 1):
            users, items, clicks = read_batch(1, step, run.rank)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                model(users, items), clicks, reduction="sum"
            )
            loss.backward()  # This pushes the embeddings' gradients.
            layers.push()
            run.barrier("step")
            layers.pull()
            run.metrics.step(step)
            run.metrics.set("loss", loss.item() / BATCH)
            if step % 100 == 0:
                run.save(step)
        if run.rank == 0:  # The others wait at the end of the `with` block, and the servers stay.
            export(model, Path(os.environ["MUSTER_OUT"]))


if __name__ == "__main__":
    main()
