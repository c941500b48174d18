"""One PyTorch model across two parties, over the bridge.

Each party has its own columns of the same rows, as after `muster join`, and its own first layers.
The partner sends its activations, and the party with the labels returns their gradients. No raw
value crosses, but both can reveal something of the data: see docs/privacy.md.

    muster keygen pair.key
    python two_parties.py labels --listen 0.0.0.0:7400 --key pair.key
    python two_parties.py partner --connect hosta:7400 --key pair.key
"""

import argparse

import numpy as np
import torch
from torch import nn

import muster

COLUMNS, HIDDEN, BATCH, STEPS = 4, 16, 256, 300


def read_batch(step: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Both halves and the labels, which neither half tells anything of alone. A real party would
    read only its own."""
    ours, theirs = np.random.default_rng(step).normal(size=(2, BATCH, COLUMNS)).astype(np.float32)
    labels = (ours[:, 0] * theirs[:, 0] > 0).astype(np.float32)
    return torch.from_numpy(ours), torch.from_numpy(theirs), torch.from_numpy(labels)


def hold_labels(bridge: muster.Bridge) -> None:
    bottom = nn.Sequential(nn.Linear(COLUMNS, HIDDEN), nn.ReLU())
    top = nn.Sequential(nn.Linear(2 * HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
    optimizer = torch.optim.Adam([*bottom.parameters(), *top.parameters()], lr=0.01)
    for step in range(STEPS):
        columns, _, labels = read_batch(step)
        received = torch.from_numpy(bridge.receive("activations", step)).requires_grad_()
        logits = top(torch.cat([bottom(columns), received], dim=1)).squeeze(1)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        bridge.send("gradients", step, received.grad.numpy())
        optimizer.step()
    print(f"accuracy {((logits > 0) == labels).float().mean():.3f}")


def be_partner(bridge: muster.Bridge) -> None:
    bottom = nn.Sequential(nn.Linear(COLUMNS, HIDDEN), nn.ReLU())
    optimizer = torch.optim.Adam(bottom.parameters(), lr=0.01)
    for step in range(STEPS):
        _, columns, _ = read_batch(step)
        activations = bottom(columns)
        bridge.send("activations", step, activations.detach().numpy())
        optimizer.zero_grad()
        activations.backward(torch.from_numpy(bridge.receive("gradients", step)))
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("role", choices=["labels", "partner"])
    parser.add_argument("--listen")
    parser.add_argument("--connect")
    parser.add_argument("--key", required=True)
    given = parser.parse_args()
    with muster.Bridge(key=given.key, listen=given.listen, connect=given.connect) as bridge:
        (hold_labels if given.role == "labels" else be_partner)(bridge)


if __name__ == "__main__":
    main()
