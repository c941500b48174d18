"""dcn and din in PyTorch, written for speed: the ids are in memory, each distinct id is looked up
and updated once in a step, and histories are not padded.

Usage: peer_zoo.py TRAIN.npz TEST.npz SCORES SETTINGS, where SETTINGS is JSON: those of Muster's
model file, and `threads`. The files have `labels` and `ids`. For din they also have `history`,
which has each row's earlier items with the latest first and then zeros. The last column of `ids`
is the row's own item. Prints JSON.
"""

import json
import sys
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

CROSS_LAYERS, LEAST_RANK, ATTENTION_UNITS, MATCH_FACTOR, MOST_EVENTS = 2, 16, 16, 8, 50
LATEST_WEIGHT = 0.25


@dataclass
class Batch:
    """The values are a linear weight and then an embedding."""

    cells: Tensor  # [rows][fields][1 + dim]
    events: Tensor  # [events][1 + dim]
    event_rows: Tensor  # [events]
    positions: Tensor  # [events], with 0 for a row's latest


def perceptron(inputs: int, hidden: str) -> nn.Sequential:
    layers = nn.Sequential()
    for width in map(int, hidden.split(",")):
        layers.extend([nn.Linear(inputs, width), nn.ReLU(inplace=True)])
        inputs = width
    return layers.append(nn.Linear(inputs, 1))


class Dcn(nn.Module):  # type: ignore[misc]
    """As the paper has it. src/zoo/dcn.c folds the output's weights into the last cross layer."""

    def __init__(self, fields: int, dim: int, hidden: str) -> None:
        super().__init__()
        width, rank = fields * dim, max(LEAST_RANK, dim)
        self.deep = perceptron(width, hidden)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            for _ in range(CROSS_LAYERS)
        )
        self.output = nn.Linear(width, 1, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        weights, embeddings = batch.cells.split([1, batch.cells.shape[2] - 1], 2)
        x = x0 = embeddings.flatten(1)
        for cross in self.crosses:
            x = torch.addcmul(x, x0, cross(x))
        logits: Tensor = self.deep(x0) + self.output(x) + weights.sum(1)
        return logits.squeeze(1)


class Din(nn.Module):  # type: ignore[misc]
    def __init__(self, fields: int, dim: int, hidden: str) -> None:
        super().__init__()
        self.deep = perceptron((fields + 3) * dim, hidden)
        self.attention = perceptron(3 * dim, str(ATTENTION_UNITS))
        self.positions = nn.Parameter(-torch.arange(1.0, MOST_EVENTS + 1).log())

    def forward(self, batch: Batch) -> Tensor:
        rows, values = batch.event_rows, batch.events

        def by_row(of_events: Tensor, owners: Tensor = rows) -> Tensor:
            zeros = of_events.new_zeros(len(batch.cells), of_events.shape[1])
            return zeros.index_add_(0, owners, of_events)

        counts = torch.bincount(rows, minlength=len(batch.cells)).clamp_(min=1)
        is_latest = (batch.positions == 0).nonzero().squeeze(1)
        pooled = by_row(values) * counts.reciprocal()[:, None]
        latest = LATEST_WEIGHT * by_row(values.index_select(0, is_latest), rows[is_latest])
        cells = torch.cat([batch.cells, pooled[:, None], latest[:, None]], 1)
        weights, embeddings = cells.split([1, cells.shape[2] - 1], 2)

        item, events = batch.cells[:, -1, 1:], values[:, 1:]
        repeated = item.index_select(0, rows)
        scores = self.attention(torch.cat([events * repeated, events, repeated], 1))
        shares = (scores + self.positions.index_select(0, batch.positions)[:, None]).exp()
        summary = by_row(shares * events) / by_row(shares).clamp(min=1e-30)
        deep = self.deep(torch.cat([embeddings.flatten(1), summary], 1))
        pairs = 0.5 * (embeddings.sum(1).square() - embeddings.square().sum(1))
        logits: Tensor = deep + weights[:, :-2].sum(1)  # A history has no linear weight.
        return logits.squeeze(1) + (pairs + MATCH_FACTOR * summary * item).sum(1)


class Trainer:
    def __init__(self, ids: Tensor, labels: Tensor, settings: dict[str, str]) -> None:
        dim = int(settings["dim"])
        self.rate, self.l2 = float(settings["learning-rate"]), float(settings["l2"])
        self.table = torch.randn(int(ids.max()) + 1, 1 + dim) * float(settings["init-scale"])
        self.table[:, 0] = 0
        self.table[0] = 0  # For ids that only the test rows have.
        self.squares = torch.full_like(self.table, float(settings["accumulator"]))
        kind = Din if settings["model"] == "din" else Dcn
        self.model = kind(ids.shape[1], dim, settings["hidden"])
        *_, bias = self.model.deep.parameters()
        nn.init.constant_(bias, float(labels.mean().logit()))
        rate = float(settings["dense-rate"])
        self.adam = torch.optim.Adam(self.model.parameters(), rate, fused=True)

    def logits(self, ids: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Also gives the distinct ids, and their values."""
        event_rows, positions = history.nonzero(as_tuple=True)
        wanted = torch.cat([ids.view(-1), history[event_rows, positions]]).long()
        keys, places = torch.unique(wanted, sorted=False, return_inverse=True)
        values = self.table.index_select(0, keys).requires_grad_()
        cells = values.index_select(0, places[: ids.numel()]).view(*ids.shape, -1)
        events = values.index_select(0, places[ids.numel() :])
        return self.model(Batch(cells, events, event_rows, positions)), keys, values

    def step(self, ids: Tensor, history: Tensor, labels: Tensor) -> None:
        logits, keys, values = self.logits(ids, history)
        self.adam.zero_grad()
        torch.autograd.backward(logits, logits.detach().sigmoid() - labels)
        self.adam.step()
        assert values.grad is not None
        held = values.detach()
        gradients = values.grad.add_(held, alpha=self.l2)
        squares = self.squares.index_select(0, keys).addcmul_(gradients, gradients)
        self.squares.index_copy_(0, keys, squares)
        self.table.index_copy_(0, keys, held.addcdiv_(gradients, squares.sqrt_(), value=-self.rate))


def load(path: str) -> tuple[Tensor, Tensor, Tensor]:
    """The ids, the histories and the labels."""
    file = np.load(path)
    ids = torch.from_numpy(file["ids"])
    history = torch.from_numpy(file["history"]) if "history" in file else ids[:, :0]
    return ids, history, torch.from_numpy(file["labels"]).float()


def main() -> None:
    settings = json.loads(sys.argv[4])
    torch.set_num_threads(settings["threads"])
    torch.set_flush_denormal(True)
    torch.manual_seed(int(settings["seed"]))
    columns = load(sys.argv[1])
    trainer = Trainer(columns[0], columns[2], settings)
    order = torch.randperm(len(columns[0]))
    start, cpu_start = time.perf_counter(), time.process_time()
    for rows in order.split(int(settings["batch"])):
        trainer.step(*(column.index_select(0, rows) for column in columns))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    ids, history, _ = load(sys.argv[2])
    with torch.no_grad():
        parts = zip(ids.split(8192), history.split(8192), strict=True)
        np.savetxt(sys.argv[3], torch.cat([trainer.logits(*part)[0] for part in parts]).numpy())
    print(json.dumps({"rows": len(order), "seconds": seconds, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    main()
