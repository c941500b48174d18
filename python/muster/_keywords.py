"""The library's table of options, as keywords: which ones a command has, and their values' text."""

import ctypes
import datetime
import difflib
import functools
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ._errors import InvalidError
from ._library import declare

# What other libraries call some of the options. They are only suggested, and never accepted.
_SYNONYMS = {
    "batch": ("batch_size",),
    "categorical": ("cat_features", "categorical_feature", "categorical_features"),
    "dim": ("embedding_dim", "embedding_size", "factors", "n_components"),
    "epochs": ("max_iter", "n_epochs", "num_epochs", "n_estimators", "iterations"),
    "hidden": ("hidden_layer_sizes", "hidden_units", "layers"),
    "holdout": ("validation_fraction", "validation_split"),
    "l2": ("alpha", "reg_lambda", "weight_decay"),
    "learning_rate": ("lr", "eta", "learning_rate_init"),
    "loss": ("objective",),
    "patience": ("early_stopping", "early_stopping_rounds", "n_iter_no_change"),
    "progress": ("verbose", "verbosity", "silent"),
    "seed": ("random_state", "random_seed"),
    "threads": ("n_jobs", "nthread", "num_threads", "thread_count"),
    "top": ("k", "n", "top_k"),
    "valid": ("eval_set", "validation_data"),
    "weight": ("sample_weight",),
}


@dataclass(frozen=True)
class OptionInfo:
    """A muster_option_info."""

    name: str  # That of the flag, without its dashes.
    placeholder: str | None  # Such as "N" or "rfc|none". None for a switch.
    help: str

    @property
    def may_repeat(self) -> bool:
        return "may repeat" in self.help


class _COptionInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_char_p) for name in ("name", "value", "group", "help"))


_option_at = declare(
    "muster_option_at", ctypes.POINTER(_COptionInfo), ctypes.c_char_p, ctypes.c_size_t
)


@functools.cache
def options_of(command: str) -> dict[str, OptionInfo]:
    """A command's options, by their keywords."""
    found: list[OptionInfo] = []
    while pointer := _option_at(command.encode(), len(found)):
        name, value, text = pointer.contents.name, pointer.contents.value, pointer.contents.help
        found.append(OptionInfo(name.decode(), value and value.decode(), text.decode()))
    return {info.name.replace("-", "_"): info for info in found}


def refuse_unknown(call: str, keywords: Iterable[str], known: Collection[str]) -> None:
    """Raises for the first of `keywords` that muster's `call` lacks, and suggests the nearest."""
    for keyword in keywords:
        if keyword in known:
            continue
        nearest = [name for name in known if keyword in _SYNONYMS.get(name, ())]
        nearest = nearest or difflib.get_close_matches(keyword.lower(), known, n=1, cutoff=0.7)
        nearest = nearest or [name for name in known if name.startswith(f"{keyword}_")]
        advice = f"did you mean {nearest[0]}=?" if nearest else f"help(muster.{call}) lists them"
        raise InvalidError(f"{call} has no option {keyword}; {advice}")


def _option_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(milliseconds=1)}ms"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _list_item(text: str) -> str:
    """One of several texts that commas will separate."""
    return f'"{text}"' if "," in text else text


def _pair_texts(placeholder: str, name: object, value: object) -> list[str]:
    """One entry of a dict, for an option that takes NAME=VALUE, NAME=A,B, or NAME=RULE once for
    each of several rules."""
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    if placeholder.endswith("=A,B"):
        return [f"{name}=" + ",".join(_list_item(_option_text(item)) for item in values)]
    if placeholder.endswith("=RULE"):
        return [f"{name}={rule}" for rule in values]
    return [f"{name}={_option_text(value)}"]


def option_texts(keyword: str, info: OptionInfo, value: object) -> list[str | None]:
    """What to set an option to, once for each item."""
    if value is None:
        return []
    if info.placeholder is None:
        if value not in (True, False):
            raise InvalidError(f"{keyword} takes True or False, not {value!r}")
        return [None] if value else []
    if isinstance(value, str) or not isinstance(value, Iterable):
        if info.placeholder in ("N", "K") and isinstance(value, float) and value.is_integer():
            value = int(value)  # Searches give 8.0 for 8, and people write 1e6.
        return [_option_text(value)]
    if isinstance(value, Mapping) and info.may_repeat:
        return [text for pair in value.items() for text in _pair_texts(info.placeholder, *pair)]
    items = [_option_text(item) for item in value]
    if info.placeholder.startswith("N,"):
        return [",".join(items)]
    if not items and keyword in ("missing", "features"):
        return [""]  # For these an empty list is not the default, so C must hear of it.
    if info.placeholder.startswith("A,"):
        return [_list_item(item) for item in items]
    if info.may_repeat:
        return list(items)
    raise InvalidError(f"{keyword} takes one value, not {value!r}")
