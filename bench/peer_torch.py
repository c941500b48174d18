"""DeepFM in PyTorch, written for speed: ids preloaded, and sparse Adagrad by hand.

Usage: peer_torch.py TRAIN.npz TEST.npz SCORES SETTINGS, where SETTINGS is JSON: those of Muster's
model file, `threads`, and perhaps `epochs`. Prints JSON.
"""

import json
import math
import sys
import time

import numpy as np
import torch
from torch import Tensor, nn


class DeepFM:
    def __init__(self, id_count: int, fields: int, settings: dict[str, str], odds: float) -> None:
        dim = int(settings["dim"])
        self.rate, self.l2 = float(settings["learning-rate"]), float(settings["l2"])
        self.table = torch.randn(id_count, 1 + dim)
        self.table *= float(settings["init-scale"])
        self.table[:, 0] = 0
        self.squares = torch.full_like(self.table, float(settings["accumulator"]))
        self.layers = nn.Sequential()
        inputs = fields * dim
        for width in map(int, settings["hidden"].split(",")):
            self.layers.extend([nn.Linear(inputs, width), nn.ReLU(inplace=True)])
            inputs = width
        output = nn.Linear(inputs, 1)
        nn.init.constant_(output.bias, math.log(odds))
        self.layers.append(output)
        self.adam = torch.optim.Adam(self.layers.parameters(), 0.001, fused=True)

    def forward(self, values: Tensor, places: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The embeddings, their sums, and the two parts of the logit. Autograd sees only the
        layers, since the gradients of the rest take fewer passes over memory by hand."""
        cells = places.view(-1)
        embeddings = values[:, 1:].contiguous().index_select(0, cells).view(*places.shape, -1)
        summed, joined = embeddings.sum(1), embeddings.flatten(1)
        own = values[:, 0] - 0.5 * values[:, 1:].square().sum(1)
        pairs = own.index_select(0, cells).view(places.shape).sum(1) + 0.5 * summed.square().sum(1)
        return joined, summed, pairs, self.layers(joined.requires_grad_()).squeeze(1)

    def step(self, ids: Tensor, labels: Tensor) -> None:
        keys, places = torch.unique(ids, sorted=False, return_inverse=True)
        values = self.table.index_select(0, keys)
        joined, summed, pairs, deep = self.forward(values, places)
        errors = torch.sigmoid(pairs + deep.detach()) - labels
        self.adam.zero_grad()
        torch.autograd.backward(deep, errors)
        self.adam.step()
        assert joined.grad is not None
        of_cells = joined.grad.view(*places.shape, -1).add_((errors[:, None] * summed)[:, None])
        cells, spread = places.view(-1), errors.repeat_interleave(places.shape[1])
        linear = errors.new_zeros(len(keys)).index_add_(0, cells, spread)[:, None]
        rest = (-linear * values[:, 1:]).index_add_(0, cells, of_cells.flatten(0, 1))
        gradients = torch.cat([linear, rest], 1).add_(values, alpha=self.l2)
        squares = self.squares.index_select(0, keys).addcmul_(gradients, gradients)
        self.squares.index_copy_(0, keys, squares)
        self.table.index_copy_(
            0, keys, values.addcdiv_(gradients, squares.sqrt_(), value=-self.rate)
        )

    def logits(self, ids: Tensor) -> Tensor:
        keys, places = torch.unique(ids, return_inverse=True)
        with torch.no_grad():
            _, _, pairs, deep = self.forward(self.table[keys], places)
        return pairs + deep


def main() -> None:
    train, test, settings = np.load(sys.argv[1]), np.load(sys.argv[2]), json.loads(sys.argv[4])
    torch.set_num_threads(settings["threads"])
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    ids, labels = torch.from_numpy(train["ids"]), torch.from_numpy(train["labels"]).float()
    share = float(labels.mean())
    model = DeepFM(int(ids.max()) + 1, ids.shape[1], settings, share / (1 - share))
    model.table[0] = 0  # For ids that only the test rows have.
    epochs = int(settings.get("epochs", 1))
    orders = [torch.randperm(len(ids)) for _ in range(epochs)]
    start = time.perf_counter()
    for order in orders:
        for rows in order.split(int(settings["batch"])):
            model.step(ids.index_select(0, rows).long(), labels[rows])
    seconds = (time.perf_counter() - start) / epochs
    parts = torch.from_numpy(test["ids"]).split(8192)
    np.savetxt(sys.argv[3], torch.cat([model.logits(part.long()) for part in parts]).numpy())
    print(json.dumps({"rows_per_second": len(ids) / seconds, "version": torch.__version__}))


if __name__ == "__main__":
    main()
