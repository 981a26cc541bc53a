"""Rewrites the commands' signatures, from which typer makes their options."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal, get_args

Command = Callable[..., None]


@dataclass(frozen=True)
class AutoOr:
    """Marks an option whose values are "auto" and whatever `names` gives when the command line is parsed."""

    names: Callable[[], Iterable[str]]


def expand_option_groups(command: Command) -> Command:
    """Show typer the fields of a command's dataclass parameters, as options of the command itself."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def call(**values: Any) -> None:
        built = {
            name: groups[name](**{field: values.pop(field) for field in fields[name]}) for name in groups
        }
        command(**values, **built)

    flat = [p for name in own for p in (fields[name].values() if name in groups else [own[name]])]
    return _with_parameters(functools.wraps(command)(call), flat)


def with_current_choices(command: Command) -> Command:
    """A copy of the command in which each `AutoOr` option has today's choices, for typer to list and enforce."""

    def call(**values: Any) -> None:
        command(**values)

    parameters = map(_with_choices, inspect.signature(command).parameters.values())
    return _with_parameters(functools.wraps(command)(call), list(parameters))


def _with_choices(parameter: inspect.Parameter) -> inspect.Parameter:
    match get_args(parameter.annotation):
        case (_, option, AutoOr(names)):
            choices: Any = Literal[("auto", *names())]
            return parameter.replace(annotation=Annotated[choices, option])
    return parameter


def _with_parameters(command: Any, parameters: list[inspect.Parameter]) -> Command:
    command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    rewritten: Command = command
    return rewritten
