"""Two retrieval models in PyTorch: a twin of Muster's two-tower, and SASRec.

Usage: peer_retrieval.py twin|sasrec TRAIN.csv SETTINGS, where the file has a user, an item and a
time, and SETTINGS is JSON with `epochs` and `threads`. The twin also takes the settings of Muster's
model file. Neither writes checkpoints or a model. Prints JSON: each user's top items
among the unseen ones, and the seconds that finding them took.
"""

import csv
import json
import sys
import time
from collections import defaultdict
from typing import Any

import torch
from top_items import TOP
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

MOST_EVENTS = 50
SHARPNESS = 14  # What Muster chooses for Toys.
READ_SHARE = 0.4  # Muster decays only the items that a step reads, and PyTorch decays all.
AVERAGE_DECAY, VALIDATED_USERS = 0.995, 2000
SASREC_DIM, SASREC_BLOCKS, SASREC_DROPOUT, SASREC_NEGATIVES, SASREC_USERS = 64, 2, 0.5, 512, 128


class Log:
    """Each user's items in order of time. Items are numbered from 1, and 0 pads."""

    def __init__(self, path: str) -> None:
        with open(path, newline="") as file:
            _, *rows = csv.reader(file)
        numbers = {"": 0}
        by_user = defaultdict(list)
        for user, item, _ in sorted(rows, key=lambda row: int(row[2])):
            by_user[user].append(numbers.setdefault(item, len(numbers)))
        self.users, self.items = list(by_user), list(numbers)
        self.counts = torch.tensor([len(own) for own in by_user.values()])
        self.events = torch.tensor([item for own in by_user.values() for item in own])
        self.ends = self.counts.cumsum(0)

    def before(self, ends: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The `counts` events before each of `ends`, unpadded: their rows, positions and items."""
        rows = torch.repeat_interleave(counts)
        positions = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]
        return rows, positions, self.events[ends[rows] - 1 - positions]

    def padded(self, users: Tensor, most: int) -> Tensor:
        """[users][events]: the users' latest items, with the latest last."""
        counts = self.counts[users].clamp(max=most)
        rows, positions, items = self.before(self.ends[users], counts)
        out = torch.zeros(len(users), int(counts.max()), dtype=torch.long)
        out[rows, -1 - positions] = items
        return out


def item_vectors(embeddings: Tensor) -> Tensor:
    direction, bias = embeddings.split([embeddings.shape[1] - 1, 1], 1)
    return torch.cat([direction * (1 + direction.square().sum(1, keepdim=True)).rsqrt(), bias], 1)


class Twin(nn.Module):  # type: ignore[misc]
    """src/zoo/two_tower.c with times. Like Muster, it averages its weights, and ranks an item for
    2,000 users after each epoch. It does not stop on those ranks: it takes Muster's epochs."""

    def __init__(self, log: Log, settings: dict[str, Any]) -> None:
        super().__init__()
        dim = int(settings["dim"])
        self.log, self.settings = log, settings
        self.table = nn.Parameter(torch.randn(len(log.items), dim) * float(settings["init-scale"]))
        self.positions = nn.Parameter(-torch.arange(1.0, 1 + MOST_EVENTS).log())
        self.residual = nn.Parameter(torch.zeros(dim, dim))

    def pool(self, counts: Tensor, positions: Tensor, items: Tensor) -> Tensor:
        """A history's sum lacks the softmax's denominator, which the normalisation would undo."""
        x = functional.embedding_bag(
            items,
            self.table,
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=self.positions.exp()[positions],
        )
        direction = functional.normalize(torch.addmm(x, x, self.residual)[:, :-1])
        return SHARPNESS * functional.pad(direction, (0, 1), value=1)

    def of_users(self, users: Tensor) -> Tensor:
        counts = self.log.counts[users].clamp(max=MOST_EVENTS)
        return self.pool(counts, *self.log.before(self.log.ends[users], counts)[1:])

    def of_items(self) -> Tensor:
        return item_vectors(self.table)

    def loss(self, events: Tensor, counts: Tensor, log_chances: Tensor) -> Tensor:
        size = int(self.settings["slice"])
        rows, positions, history = self.log.before(events, counts)
        targets = self.log.events[events]
        users = self.pool(counts, positions, history).unflatten(0, (-1, size))
        items = item_vectors(functional.embedding(targets, self.table)).view_as(users)
        # A row's seen items are masked in their one column of its slice. Repeats count nowhere.
        slices, own = torch.arange(len(events)) // size, torch.arange(len(events)) % size
        columns = torch.full((len(users), len(self.table)), size)
        columns[slices, targets] = own
        shifts = torch.where(columns[slices, targets] == own, -log_chances[targets], -1e4)
        shifts = functional.pad(shifts.view(-1, size), (0, 1)).repeat_interleave(size, 0)
        shifts[rows, columns[slices[rows], history]] = -1e4
        shifts[torch.arange(len(events)), columns[slices, targets]] = -1e4
        shifts[torch.arange(len(events)), own] = 0
        logits = torch.baddbmm(shifts[:, :size].unflatten(0, (-1, size)), users, items.mT)
        return functional.cross_entropy(logits.flatten(0, 1), own, reduction="sum")

    def fit(self) -> None:
        log, settings = self.log, self.settings
        size, batch = int(settings["slice"]), int(settings["batch"])
        starts = (log.ends - log.counts).repeat_interleave(log.counts)
        counts = (torch.arange(len(starts)) - starts).clamp(max=MOST_EVENTS)
        expected = torch.bincount(log.events) * size / len(log.events)
        log_chances = (-torch.expm1(-expected)).log()
        optimizers = (
            torch.optim.Adagrad(
                [self.table],
                float(settings["learning-rate"]),
                weight_decay=float(settings["l2"]) * READ_SHARE,
                initial_accumulator_value=float(settings["accumulator"]),
                fused=True,
            ),
            torch.optim.Adam([self.positions, self.residual], float(settings["dense-rate"])),
        )
        average = AveragedModel(self, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        for _ in range(settings["epochs"]):
            for events in torch.randperm(len(starts))[: len(starts) // size * size].split(batch):
                self.zero_grad()
                self.loss(events, counts[events], log_chances).backward()
                for optimizer in optimizers:
                    optimizer.step()
                average.update_parameters(self)
            with torch.no_grad():
                average.module.rank_last_items(torch.arange(VALIDATED_USERS))
        self.load_state_dict(average.module.state_dict())

    def rank_last_items(self, users: Tensor) -> Tensor:
        ends, counts = self.log.ends[users] - 1, (self.log.counts[users] - 1).clamp(max=MOST_EVENTS)
        rows, positions, seen = self.log.before(ends, counts)
        scores = self.pool(counts, positions, seen) @ self.of_items().T
        scores[rows, seen] = -torch.inf
        return 1 + (scores > scores.gather(1, self.log.events[ends, None])).sum(1)


class Sasrec(nn.Module):  # type: ignore[misc]
    """Kang and McAuley, 2018. A softmax over shared uniform negatives replaces the paper's one
    negative, since it needs far fewer epochs. A batch has users of like length, to pad little."""

    def __init__(self, log: Log, settings: dict[str, Any]) -> None:
        super().__init__()
        self.log, self.epochs = log, settings["epochs"]
        self.table = nn.Parameter(torch.randn(len(log.items), SASREC_DIM) * 0.02)
        self.positions = nn.Parameter(torch.randn(MOST_EVENTS, SASREC_DIM) * 0.02)
        self.first = nn.Sequential(nn.LayerNorm(SASREC_DIM), nn.Dropout(SASREC_DROPOUT))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(SASREC_DIM, 1, SASREC_DIM, SASREC_DROPOUT, batch_first=True)
            for _ in range(SASREC_BLOCKS)
        )

    def forward(self, items: Tensor) -> Tensor:
        length = items.shape[1]
        is_later = torch.ones(length, length, dtype=torch.bool).triu(1)
        hidden = (is_later | (items == 0)[:, None]) & ~torch.eye(length, dtype=torch.bool)
        x: Tensor = self.first(functional.embedding(items, self.table) + self.positions[-length:])
        for block in self.blocks:
            x = block(x, hidden)
        return x

    def of_users(self, users: Tensor) -> Tensor:
        return self.forward(self.log.padded(users, MOST_EVENTS))[:, -1]

    def of_items(self) -> Tensor:
        return self.table

    def fit(self) -> None:
        optimizer = torch.optim.Adam(self.parameters(), 0.002, fused=True)
        for _ in range(self.epochs):
            lengths = self.log.counts + 2 * torch.rand(len(self.log.users))
            batches = lengths.argsort().split(SASREC_USERS)
            for index in torch.randperm(len(batches)).tolist():
                items = self.log.padded(batches[index], MOST_EVENTS + 1)
                is_real = items[:, :-1] != 0
                users, targets = self.forward(items[:, :-1])[is_real], items[:, 1:][is_real]
                drawn = torch.randint(1, len(self.table), (SASREC_NEGATIVES,))
                own, others = functional.embedding(torch.cat([targets, drawn]), self.table).split(
                    [len(targets), len(drawn)]
                )
                logits = torch.cat([(users * own).sum(1, keepdim=True), users @ others.T], 1)
                optimizer.zero_grad()
                functional.cross_entropy(logits, torch.zeros_like(targets)).backward()
                optimizer.step()


def recommend(model: Twin | Sasrec, log: Log) -> dict[str, list[str]]:
    top, items = {}, model.of_items()
    for users in log.counts.argsort().split(512):
        scores = model.of_users(users) @ items.T
        rows, _, seen = log.before(log.ends[users], log.counts[users])
        scores[rows, seen] = scores[:, 0] = -torch.inf
        for user, best in zip(users.tolist(), scores.topk(TOP).indices.tolist(), strict=True):
            top[log.users[user]] = [log.items[item] for item in best]
    return top


def main() -> None:
    kind, path, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    torch.manual_seed(1)
    torch.set_num_threads(settings["threads"])
    torch.set_flush_denormal(True)
    log = Log(path)
    model = Twin(log, settings) if kind == "twin" else Sasrec(log, settings)
    model.fit()
    start, cpu_start = time.perf_counter(), time.process_time()
    with torch.no_grad():
        top = recommend(model.eval(), log)
    spent = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    print(json.dumps({"top": top, "recommending": spent}))


if __name__ == "__main__":
    main()
