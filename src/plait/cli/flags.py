"""Flags made from the fields of dataclasses, in the form that Typer reads from a function's signature."""

from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature, signature
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typer import Option

from plait.tasks.base.options import Flag, Options
from plait.tasks.base.settings import annotations_of, type_and_flag

OPTIONS = annotations_of(Options)


def flag_name(name: str, field_type: Any = None) -> str:
    flag = type_and_flag(field_type or OPTIONS.get(name))[1]
    return flag.name if flag and flag.name else "--" + name.replace("_", "-")


def annotation(field_type: Any, name: str = "", panel: str | None = None) -> Any:
    """A number, a choice or a Boolean keeps its type. Anything else is given as text, such as a file's name."""
    kind, flag = type_and_flag(field_type)
    flag = flag or Flag()
    kinds = set(get_args(kind)) - {NoneType} if get_origin(kind) in (Union, UnionType) else {kind}
    only: Any = kinds.pop() if len(kinds) == 1 else str
    shown = list[str] if flag.repeats else only if only in (bool, int, float) or get_origin(only) is Literal else str
    # Typer gives a Boolean that is not named here a second flag, with --no-.
    names = [flag_name(name, field_type)] if flag.name or kind is bool else []
    option = Option(*names, help=flag.help, metavar=flag.metavar, min=flag.min, max=flag.max, rich_help_panel=panel)
    return Annotated[shown | None, option]


def shared(name: str) -> Any:
    """For a command that has one of the `Options` among its own flags."""
    return annotation(OPTIONS[name], name)


def parameter(name: str, field_type: Any, default: Any = None, panel: str | None = None) -> Parameter:
    if (flag := type_and_flag(field_type)[1]) and flag.default is not None:
        default = flag.default
    shown = default if isinstance(default, str | int | float) else None
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation(field_type, name, panel), default=shown)


def chosen_options(*names: str, reworded: Mapping[str, Flag] = {}) -> list[Parameter]:
    types = {name: OPTIONS[name] for name in names} | {name: Annotated[str, flag] for name, flag in reworded.items()}
    return [
        parameter(name, field_type, False if getattr(Options, name) is False else None)
        for name, field_type in types.items()
        if type_and_flag(field_type)[1]
    ]


def with_flags(**groups: Iterable[Parameter]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add groups of flags to a command. Under each group's name, it gets a dict of those that have a value."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def gathered(**flags: Any) -> None:
            for group, members in groups.items():
                values = ((member, flags.pop(member.name)) for member in members)
                flags[group] = {member.name: value for member, value in values if _is_set(member, value)}
            command(**flags)

        fixed = [fixed for fixed in signature(command).parameters.values() if fixed.name not in groups]
        parameters = [*fixed, *(member for members in groups.values() for member in members)]
        parameters.sort(key=lambda parameter: parameter.name in ("threads", "cluster"))
        gathered.__signature__ = Signature([flag.replace(kind=Parameter.KEYWORD_ONLY) for flag in parameters])  # type: ignore[attr-defined]
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        gathered.__name__, gathered.__doc__ = command.__name__, command.__doc__
        return gathered

    return decorate


def _is_set(flag: Parameter, value: Any) -> bool:
    return value not in (None, []) and not (isinstance(value, bool) and value is flag.default)


# The fields of `Reading`.
READING = [
    parameter(name, Annotated[kind, Flag(text, metavar)], panel="Tables of numbers")
    for name, kind, text, metavar in [
        ("delimiter", str, "Between cells, or tab. By default the file decides.", "MARK"),
        ("decimal", Literal[".", ","], "The decimal mark, where 1.248 could be either number.", None),
        ("header", bool | None, "Whether a first line of numbers names the columns.", None),
        ("time", str, "The column that orders the rows. By default that of dates.", "NAME"),
        ("date_order", Literal["dmy", "mdy", "ymd"], "For dates such as 01/02/2024.", None),
        ("step", str, "As 15minutes, day, business-day, month or 0.5; or row. By default the usual gap.", "LENGTH"),
    ]
]
