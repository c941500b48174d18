"""PyTorch modules whose weights live in a run's tables, where the servers apply the optimizer."""

from collections.abc import Iterable
from typing import Any

import torch

from ._errors import InvalidError
from ._run import Run

__all__ = ["Embedding", "Parameters"]


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """As torch.nn.Embedding, for any 64-bit ids. Each forward pass pulls its ids' rows, and its
    backward pass pushes their gradients, so it has no parameters for a PyTorch optimizer.
    `options` are those of Run.table()."""

    def __init__(self, run: Run, name: str, dim: int, **options: Any) -> None:
        super().__init__()
        self.table = run.table(name, dim=dim, **{"init_scale": 0.01, **options})
        self.embedding_dim = dim

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows are float32, on the device of `ids`."""
        distinct, places = torch.unique(ids, return_inverse=True)
        keys = distinct.cpu().numpy()
        rows = torch.from_numpy(self.table.pull(keys)).to(ids.device)
        if torch.is_grad_enabled():
            rows.requires_grad_().register_hook(
                lambda gradients: self.table.push(keys, gradients.detach().cpu().numpy())
            )
        return torch.nn.functional.embedding(places, rows)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"


class Parameters:
    """Keeps ordinary parameters in one dense table, in place of a PyTorch optimizer. Every rank
    makes one, and all then have the chief's values, or those of the checkpoint."""

    def __init__(
        self, run: Run, name: str, parameters: Iterable[torch.Tensor], **options: Any
    ) -> None:
        self._parameters = [each for each in parameters if each.requires_grad]
        if not self._parameters:
            raise InvalidError(f'the table "{name}" was given no parameters to train')
        self._sizes = [each.numel() for each in self._parameters]
        self.table = run.table(name, length=sum(self._sizes), **options)
        if run.rank == 0 and run.load()[0] == 0:
            self.table.set(_flatten(self._parameters))
        if run.rank >= 0:
            run.barrier(name)
        self.pull()

    def pull(self) -> None:
        """Replaces the parameters' values with the table's."""
        parts = torch.from_numpy(self.table.pull()).split(self._sizes)
        with torch.no_grad():
            for each, part in zip(self._parameters, parts, strict=True):
                each.copy_(part.view_as(each))

    def push(self) -> None:
        """Pushes the parameters' gradients, and clears them."""
        found = (torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters)
        self.table.push(_flatten(found))
        for each in self._parameters:
            each.grad = None


def _flatten(tensors: Iterable[torch.Tensor]) -> Any:
    return torch.cat([each.detach().reshape(-1).float().cpu() for each in tensors]).numpy()
