"""DeepFM in PyTorch, tuned for a GPU: ids and table on the device, products in bf16, the network
compiled, and the whole step in one CUDA graph. Its sums are atomic, so it is not repeatable.

Usage: peer_torch_gpu.py TRAIN.npz TEST.npz SCORES SETTINGS [DEVICE], where SETTINGS is JSON: those
of Muster's model file, and `timed-epochs`. It scores the test rows after one epoch, then times so
many more, and prints JSON. With the DEVICE cpu it runs the same step with no compiler or graph.
"""

import json
import math
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

WARM_UP_STEPS = 3  # The compiler and Adam make their state before the graph is captured.


class Trainer:
    """It trains on whatever has been copied into `ids` and `labels`."""

    def __init__(self, ids: Tensor, labels: Tensor, settings: dict[str, str]) -> None:
        self.device, dim, batch = ids.device, int(settings["dim"]), int(settings["batch"])
        self.rate, self.l2 = float(settings["learning-rate"]), float(settings["l2"])
        self.ids, self.labels = ids[:batch].clone(), labels[:batch].clone()
        self.table = torch.randn(int(ids.max()) + 1, 1 + dim, device=self.device)
        self.table *= float(settings["init-scale"])
        self.table[:, 0] = self.table[0] = 0  # Row 0 is for ids that only the test rows have.
        self.squares = torch.full_like(self.table, float(settings["accumulator"]))
        self.sums = torch.zeros_like(self.table)
        self.layers = nn.Sequential()
        inputs = ids.shape[1] * dim
        for width in map(int, settings["hidden"].split(",")):
            self.layers.extend([nn.Linear(inputs, width), nn.ReLU()])
            inputs = width
        output, share = nn.Linear(inputs, 1), float(labels.mean())
        nn.init.constant_(output.bias, math.log(share / (1 - share)))
        self.layers.append(output).to(self.device)
        self.adam = torch.optim.Adam(
            self.layers.parameters(),
            float(settings["dense-rate"]),
            fused=True,
            capturable=ids.is_cuda,
        )
        self.loss: Callable[[Tensor, Tensor], Tensor] = (
            torch.compile(self.summed_loss) if ids.is_cuda else self.summed_loss
        )

    def logits(self, values: Tensor) -> Tensor:
        embeddings = values[:, :, 1:]
        pairs = (embeddings.sum(1).square() - embeddings.square().sum(1)).sum(1) / 2
        deep: Tensor = self.layers(embeddings.flatten(1))
        return values[:, :, 0].sum(1) + pairs + deep.squeeze(1)

    def summed_loss(self, values: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(
            self.logits(values).float(), labels, reduction="sum"
        )

    def step(self) -> None:
        """No shape depends on the ids. Every cell of an id writes the same new row."""
        cells, values = self.ids.flatten(), self.table[self.ids].requires_grad_()
        self.adam.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            loss = self.loss(values, self.labels)
        torch.autograd.backward(loss)
        self.adam.step()
        assert values.grad is not None
        weights = values.detach().flatten(0, 1)
        self.sums.index_add_(0, cells, values.grad.flatten(0, 1))
        gradients = self.sums[cells].add_(weights, alpha=self.l2)
        squares = self.squares[cells].addcmul_(gradients, gradients)
        self.squares[cells] = squares
        self.table[cells] = weights.addcmul(gradients, squares.rsqrt(), value=-self.rate)
        self.sums.index_fill_(0, cells, 0)


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(WARM_UP_STEPS):
            step()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def main() -> None:
    train, test, settings = np.load(sys.argv[1]), np.load(sys.argv[2]), json.loads(sys.argv[4])
    device = [*sys.argv[5:], "cuda"][0]
    torch.manual_seed(1)
    ids = torch.from_numpy(train["ids"]).to(device).long()
    labels = torch.from_numpy(train["labels"]).to(device).float()
    trainer = Trainer(ids, labels, settings)
    step = as_graph(trainer.step) if ids.is_cuda else trainer.step
    batch = len(trainer.ids)
    rows = len(ids) // batch * batch  # A graph has one shape, so a short batch is left out.

    def run_epochs(count: int) -> None:
        for _ in range(count):
            for chosen in torch.randperm(len(ids), device=device)[:rows].split(batch):
                torch.index_select(ids, 0, chosen, out=trainer.ids)
                torch.index_select(labels, 0, chosen, out=trainer.labels)
                step()
        trainer.table[0, 0].item()  # Waits for the GPU.

    run_epochs(1)
    with torch.no_grad():
        parts = torch.from_numpy(test["ids"]).to(device).long().split(8192)
        scores = torch.cat([trainer.logits(trainer.table[part]) for part in parts])
    np.savetxt(sys.argv[3], scores.cpu().numpy())
    start = time.perf_counter()
    run_epochs(settings["timed-epochs"])
    rate = rows * settings["timed-epochs"] / (time.perf_counter() - start)
    print(json.dumps({"rows_per_second": rate, "version": torch.__version__}))


if __name__ == "__main__":
    main()
