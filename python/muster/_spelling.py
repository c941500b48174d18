"""The library speaks of flags, as in `--learning-rate`. A caller in Python needs keywords."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._errors import InvalidError
from ._keywords import OptionInfo

# Text in double quotes is the user's, and text in backticks is a command, so flags in them stay.
_QUOTED_OR_FLAG = re.compile(r'"[^"]*"|`[^`]*`|(?<![\w/.-])--([a-z][a-z\d-]*)(?![\w/-]|\.\w)')
_NEXT_WORD = re.compile(r" ('[^']*'|[\w.:=,-]*\w)")
_PLACEHOLDER = re.compile(r"[A-Z][A-Z\d:=,]*")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")


def respell(
    text: str, known: Mapping[str, OptionInfo], given: Mapping[str, Sequence[str]] | None = None
) -> str:
    """Writes the flags in a message as keywords, if they are `known`: `--fresh` as `fresh=True`,
    `--model fm` as `model="fm"`. `given` has the texts that the caller set each keyword to."""
    pieces: list[str] = []
    at = 0
    while found := _QUOTED_OR_FLAG.search(text, at):
        keyword = (found[1] or "").replace("-", "_")
        if keyword not in known:
            pieces.append(text[at : found.end()])
            at = found.end()
            continue
        own = (given or {}).get(keyword, ())
        value, taken = _value_after(known[keyword], own, text[found.end() :])
        pieces.append(f"{text[at : found.start()]}{keyword}={value}")
        at = found.end() + taken
    return "".join(pieces) + text[at:]


def _value_after(info: OptionInfo, given: Sequence[str], rest: str) -> tuple[str, int]:
    """The value of a flag as Python writes it, and how many characters of `rest` it stands for.
    There is none if `rest` goes on with the sentence, as in "--dim takes a number"."""
    if info.placeholder is None:
        return "True", 0
    for own in given:
        if own and re.match(rf" {re.escape(own)}(?!\w)", rest):
            return _literal(own), 1 + len(own)
    if (found := _NEXT_WORD.match(rest)) is None:
        return "", 0
    word = found[1]
    if _PLACEHOLDER.fullmatch(word):
        name, _, value = word.partition("=")
        value = f"[{value.replace(',', ', ')}]" if "," in value else value
        return (f"{{{name}: {value}}}" if value else name), found.end()
    if word.startswith("'"):
        return word, found.end()
    if _NUMBER.fullmatch(word) or word in info.placeholder.split("|"):
        return _literal(word), found.end()
    return "", 0


def _literal(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else f'"{text}"'


@contextlib.contextmanager
def errors_respelled(known: Mapping[str, OptionInfo]) -> Iterator[None]:
    """Respells an InvalidError that leaves the block."""
    try:
        yield
    except InvalidError as raised:
        raised.args = (respell(str(raised), known),)
        raise


def flags_as_keywords(flags: str, known: Mapping[str, OptionInfo]) -> dict[str, Any]:
    """Flags that each have a value, such as those of the winner of `tune=`, as keywords."""
    words = flags.split()
    keywords = (flag.removeprefix("--").replace("-", "_") for flag in words[::2])
    return {
        keyword: _python_value(known[keyword], text)
        for keyword, text in zip(keywords, words[1::2], strict=True)
    }


def _python_value(info: OptionInfo, text: str) -> Any:
    if info.placeholder == "N,N,...":
        return [int(width) for width in text.split(",")]
    with contextlib.suppress(ValueError):
        return int(text) if info.placeholder == "N" else float(text)
    return text
