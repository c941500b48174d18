"""The zoo's models in PyTorch, as their papers write them, with none of Muster's shortcuts.

Usage: torch_twins.py DUMP_MODEL NAME... Fails unless each model's logits, loss and gradients are
its twin's. It runs in the Python that scripts/setup-torch makes.
"""

import json
import subprocess
import sys
from dataclasses import dataclass

import torch


@dataclass
class Inputs:
    w: torch.Tensor  # [rows][fields] linear weights
    v: torch.Tensor  # [rows][fields][dim] embeddings
    sequences: list  # For each sequence and row, [events + 1][dim]. The row's own item is last.


# In each twin, p has the dense tensors by name. Each gives [rows][heads].


def perceptron(x, p, first_weight=None):
    weight, layer = p["hidden.0.weight"] if first_weight is None else first_weight, 0
    while f"hidden.{layer}.bias" in p:
        x = torch.relu(x @ weight + p[f"hidden.{layer}.bias"])
        layer += 1
        weight = p.get(f"hidden.{layer}.weight", p["output.weight"])
    return x @ weight


def pairwise_dots(v):
    later, earlier = torch.tril_indices(v.shape[1], v.shape[1], -1)
    return (v[:, later] * v[:, earlier]).sum(2)


def for_heads(term, p):
    return term[:, None] * p.get("shared.weight", 1) + p["output.bias"]


def lr(given, p):
    return for_heads(given.w.sum(1), p)


def fm(given, p):
    return for_heads(given.w.sum(1) + pairwise_dots(given.v).sum(1), p)


def deepfm(given, p):
    return fm(given, p) + perceptron(given.v.flatten(1), p)


def wide_deep(given, p):
    return lr(given, p) + perceptron(given.v.flatten(1), p)


def dcn(given, p):
    """The second cross layer's U has taken in the output's weights, so that layer is summed."""
    x0 = given.v.flatten(1)
    x1 = x0 * (x0 @ (p["cross.0.v.weight"] @ p["cross.0.u.weight"]) + p["cross.0.bias"]) + x0
    heads, low = len(p["output.bias"]), x1 @ p["cross.1.v.weight"]
    pairs = zip(
        p["cross.1.m.weight"].chunk(heads, 1), p["cross.1.m.bias"].chunk(heads), strict=True
    )
    crossed = [(x0 * (low @ u.T)).sum(1) + low @ bias for u, bias in pairs]
    return wide_deep(given, p) + torch.stack(crossed, 1)


def dlrm(given, p):
    inputs = torch.cat([given.v.flatten(1), pairwise_dots(given.v)], 1)
    weight = torch.cat([p["hidden.0.weight"], p["hidden.0.dots.weight"]])
    return lr(given, p) + perceptron(inputs, p, weight)


def attend(items, p, name):
    """The summary of one row's events."""
    events, own = items[:-1], items[-1].expand_as(items[:-1])
    weight = torch.cat([p[f"{name}.{part}.weight"] for part in ("product", "event", "item")])
    units = torch.relu(torch.cat([events * own, events, own], 1) @ weight + p[f"{name}.bias"])
    scores = units @ p[f"{name}.score.weight"] + p[f"{name}.position.weight"][: len(events)].flip(0)
    return (torch.softmax(scores, 0) * events).sum(0)


def with_histories(given, p, layer):
    """The first layer's inputs and weights, and the sum of the histories' matches."""
    inputs, weights, matches = [given.v.flatten(1)], [p[f"{layer}.weight"]], 0
    for number, rows in enumerate(given.sequences):
        inputs.append(torch.stack([attend(items, p, f"attention.{number}") for items in rows]))
        weights.append(p[f"{layer}.history.{number}.weight"])
        matches += 8 * (inputs[-1] * torch.stack([items[-1] for items in rows])).sum(1)
    return torch.cat(inputs, 1), torch.cat(weights), matches


def din(given, p):
    inputs, weight, matches = with_histories(given, p, "hidden.0")
    return for_heads(given.w.sum(1) + pairwise_dots(given.v).sum(1) + matches, p) + perceptron(
        inputs, p, weight
    )


def mmoe(given, p):
    heads = len(p["output.bias"])
    inputs, weight, matches = with_histories(given, p, "experts")
    gates = (given.v.flatten(1) @ p["gates.weight"] + p["gates.bias"]).chunk(heads, 1)
    experts = torch.relu(inputs @ weight + p["experts.bias"]).unflatten(1, (gates[0].shape[1], -1))
    logits = []
    for head, gate in enumerate(gates):
        own = {name: p[name].chunk(heads)[head] for name in p if name.startswith(("tow", "out"))}
        x = (torch.softmax(gate, 1)[:, :, None] * experts).sum(1)
        x = torch.relu(x @ own["towers.1.weight"] + own["towers.1.bias"])
        logits.append(x @ own["output.weight"])
    shared = given.w.sum(1) + pairwise_dots(given.v).sum(1) + matches
    return for_heads(shared, p) + torch.cat(logits, 1)


def two_tower(given, p):
    """Gives [rows][2 * dim]: each row's user and item. The last number of an item is its bias."""
    users = []
    for items in given.sequences[0]:
        events = items[:-1]
        scores = p.get("user.position.weight", torch.zeros(50, 1).double())[: len(events)].flip(0)
        users.append((torch.softmax(scores, 0) * events).sum(0))
    x = torch.stack(users) + given.v[:, :-2].sum(1)
    x = x + x @ p["user.residual.weight"]
    own = torch.stack([items[-1] for items in given.sequences[0]])
    unit = torch.nn.functional.normalize
    item = own[:, :-1] / (1 + own[:, :-1].square().sum(1, keepdim=True)).sqrt()
    return torch.cat([3 * unit(x[:, :-1]), 3 + 0 * x[:, -1:], item, own[:, -1:]], 1)


def sampled_softmax(vectors, rows):
    """One softmax for each row, over its own item and the other rows' that it does not mask."""
    users, items = vectors.chunk(2, 1)
    keys = [row["cells"][-1][-1] for row in rows]
    firsts = [keys.index(key) for key in dict.fromkeys(keys)]
    loss = 0
    for at, row in enumerate(rows):
        if row["mask"] is not None:
            user, mask = users[at], row["mask"]
        negatives = [first for bit, first in enumerate(firsts) if not mask >> bit & 1]
        logits = [user @ items[at], *(user @ items[n] - rows[n]["log_chance"] for n in negatives)]
        loss -= row["weight"] * torch.log_softmax(torch.stack(logits), 0)[0]
    return loss


def logistic(logits, rows):
    labels, weights = (doubles([row[key] for row in rows]) for key in ("labels", "weight"))
    return torch.nn.functional.binary_cross_entropy_with_logits(
        logits, labels, weights[:, None] * (labels >= 0), reduction="sum"
    )


# The counts of heads and of sequences that each model is checked with.
ONE_HEAD = [(1, 0), (1, 1)]
ANY = [(1, 0), (3, 0), (1, 1), (3, 2)]
TWINS = {
    "lr": (lr, ONE_HEAD),
    "fm": (fm, ONE_HEAD),
    "deepfm": (deepfm, ANY),
    "wide-deep": (wide_deep, ANY),
    "dcn": (dcn, ANY),
    "dlrm": (dlrm, ANY),
    "din": (din, [(1, 1), (3, 2)]),
    "mmoe": (mmoe, ANY),
    "two-tower": (two_tower, ONE_HEAD),  # Without times, and with them.
}


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def look_up(table, rows, sequences):
    """Each sequence is also two fields: the mean of its events, and a quarter of the latest one.
    Where ids have embeddings, those fields have no linear weight."""
    plain = len(rows[0]["cells"]) - sequences
    kept = torch.ones_like(table[0])
    kept[0] = len(kept) == 1
    values = []
    for row in rows:
        fields = [table[cell].sum(0) / max(len(cell), 1) ** 0.5 for cell in row["cells"][:plain]]
        for keys in row["cells"][plain:]:
            fields.append(kept * table[keys[:-1]].sum(0) / max(len(keys) - 1, 1))
            fields.append(kept * table[keys[-2:-1]].sum(0) / 4)
        values.append(torch.stack(fields))
    stacked = torch.stack(values)
    items = [[table[row["cells"][plain + at], 1:] for row in rows] for at in range(sequences)]
    return Inputs(w=stacked[:, :, 0], v=stacked[:, :, 1:], sequences=items)


def check(name, twin, sequences, dumped):
    table, dense = (doubles(dumped[key]).requires_grad_() for key in ("table", "dense"))
    named = {
        key: dense[entry["data_offsets"][0] // 4 : entry["data_offsets"][1] // 4].view(
            entry["shape"]
        )
        for key, entry in dumped["tensors"].items()
        if not key.startswith("ids.")
    }
    rows = dumped["rows"]
    has_towers = twin is two_tower
    logits = twin(look_up(table, rows, 1 if has_towers else sequences), named)
    loss = (sampled_softmax if has_towers else logistic)(logits, rows)
    loss.backward()
    found = {
        "logits": logits.flatten(),
        "loss": loss,
        "table_gradients": table.grad,
        "dense_gradients": dense.grad,
    }
    for key, wanted in found.items():
        error = (doubles(dumped[key]) - wanted).abs().max() / wanted.abs().max()
        assert error < 5e-5, f"{name}: {key} is off by {error:.2g} of its largest value"
    least = 0.2 if has_towers else 0.5  # Most of their weights are for positions that no row has.
    assert (dense.grad != 0).float().mean() > least, f"{name}: too many units are dead to tell"


if __name__ == "__main__":
    for model in filter(TWINS.__contains__, sys.argv[2:]):
        function, cases = TWINS[model]
        for head_count, sequence_count in cases:
            words = [model, str(head_count), str(sequence_count)]
            text = subprocess.check_output([sys.argv[1], *words])
            check(" ".join(words), function, sequence_count, json.loads(text))
        print(model)
