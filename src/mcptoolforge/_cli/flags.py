"""Makes click's options from the declarations of settings."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from mcptoolforge._run.declarations import STRINGS, Flag, SettingDeclaration

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def options_for(settings: Mapping[str, SettingDeclaration]) -> list[Decorator]:
    return [_option(each, each.flag) for each in settings.values() if each.flag]


def adding(options: Sequence[Decorator]) -> Decorator:
    """One decorator that adds all these options, in this order."""
    return lambda command: functools.reduce(
        lambda so_far, add: add(so_far), reversed(options), command
    )


def _option(setting: SettingDeclaration, flag: Flag) -> Decorator:
    name = setting.name.replace("_", "-")
    if setting.type is bool:
        return click.option(f"--{name}/--no-{name}", default=None, help=flag.help)
    if setting.choices:
        return click.option(f"--{name}", type=click.Choice(setting.choices), help=flag.help)
    if setting.must is STRINGS:
        return list_option(*filter(None, [f"--{name}", flag.alias]), help=flag.help)
    if setting.type is int:
        check = functools.partial(_checked, setting)
        return click.option(f"--{name}", type=int, metavar="N", callback=check, help=flag.help)
    return click.option(
        f"--{name}", metavar=flag.metavar, multiple=flag.is_repeatable, help=flag.help
    )


def _checked(
    setting: SettingDeclaration, ctx: click.Context, option: click.Parameter, value: Any
) -> Any:
    if value is None or setting.must.fits(value):
        return value
    raise click.BadParameter(f"it must be {setting.must.be}, not {value}.")


def _split_commas(ctx: click.Context, option: click.Parameter, values: Sequence[str]) -> Any:
    """For a flag that may be repeated, and may hold several values with commas between."""
    items = [item.strip() for value in values for item in value.split(",") if item.strip()]
    if values and not items:
        raise click.BadParameter("it is empty.")
    return items or None


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def list_option(*flags: str, help: str) -> Callable[..., Any]:
    return click.option(*flags, metavar="A,B", multiple=True, callback=_split_commas, help=help)
