"""Shows a call's options to help(), to a notebook's completion and to scikit-learn."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from ._keywords import options_of
from ._spelling import respell

F = TypeVar("F", bound=Callable[..., Any])

# The keywords that are not flags.
_OWN_HELP = {
    "progress": "whether to show progress (in a terminal or a notebook, yes)",
    "on_event": "is called with the kind and the fields of each event, on any thread",
    "random_state": "scikit-learn's name for seed=, which it replaces",
}


def with_options(*commands: str, helps: Mapping[str, str] | None = None) -> Callable[[F], F]:
    """For a function that ends in `**options: Unpack[T]`. Its signature gets each key of T as a
    keyword, and its docstring gets the help that `commands` or `helps` have for each."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, rest = signature.parameters.values()
        (declared,) = get_args(rest.annotation)
        known = {key: info for command in commands for key, info in options_of(command).items()}
        places = {key: at for at, key in enumerate(known)}  # The order is that of --help.
        for name in sorted(declared.__annotations__, key=lambda key: places.get(key, len(known))):
            kind = declared.__annotations__[name].__forward_arg__  # The type's text in the source.
            keyword_only = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, keyword_only, default=None, annotation=kind))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]

        texts = {key: info.help for key, info in known.items()} | _OWN_HELP | dict(helps or {})
        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Parameters", "----------"]
        for name in (each.name for each in parameters if each.name in texts):
            text = respell(texts[name], known).replace("may repeat", "may be several")
            lines += [name, f"    {text}"]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
