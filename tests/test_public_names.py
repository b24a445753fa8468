"""What is released stays. Add a line to the snapshot for a new name; never take one away."""

import functools
import importlib
import inspect
from pathlib import Path

import click

import mcptoolforge
from mcptoolforge._catalog.prompts import PromptOptions
from mcptoolforge._catalog.resources import ResourceOptions
from mcptoolforge._cli import main
from mcptoolforge._run.settings import Options
from mcptoolforge._tools.options import WriteOptions

SNAPSHOT = Path(__file__).with_name("public_names.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "settings.md"
PACKAGE = Path(mcptoolforge.__file__).parent


def exported():
    yield "mcptoolforge", "OpenTelemetry", mcptoolforge.OpenTelemetry
    for file in ["", *(f".{file.stem}" for file in PACKAGE.glob("[a-z]*.py"))]:
        module = importlib.import_module("mcptoolforge" + file)
        for name in module.__all__:
            yield module.__name__, name, getattr(module, name)


def described(path, value):
    """The name, and each parameter of a function or member of a class."""
    yield path
    if inspect.isfunction(value):
        for name in inspect.signature(value).parameters.keys() - {"self", "cls"}:
            yield f"{path}({name})"
    elif inspect.isclass(value) and not path.startswith("mcptoolforge.errors."):
        owners = [each for each in value.__mro__ if each.__module__.startswith("mcptoolforge")]
        fields = {name for each in owners for name in inspect.get_annotations(each)}
        for name in fields | {name for each in owners for name in vars(each)}:
            if not name.startswith("_"):
                yield from described(f"{path}.{name}", getattr(value, name, None))
        yield from described(path, value.__init__)


def public_names():
    for module, name, value in exported():
        yield from described(f"{module}.{name}", value)
    kinds = {"setting": Options, "tool": WriteOptions}
    for kind, options in (kinds | {"resource": ResourceOptions, "prompt": PromptOptions}).items():
        yield from (f"{kind} option {name}" for name in options.__annotations__)
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            yield from (f"$ {name} {flag}" for flag in parameter.opts + parameter.secondary_opts)


def test_the_public_names_are_those_of_the_snapshot():
    assert set(public_names()) == set(SNAPSHOT.read_text().splitlines())


def undocumented(path, value):
    """Inherited text does not count, and neither does the signature that a dataclass is given."""
    is_method = isinstance(value, property | functools.cached_property | classmethod | staticmethod)
    if is_method or inspect.isfunction(value) or inspect.isclass(value):
        text = value.__doc__
        if not text or text.startswith(path.rpartition(".")[2] + "("):
            yield path
    for owner in value.__mro__ if inspect.isclass(value) else ():
        if owner.__module__.startswith("mcptoolforge"):
            for name, member in vars(owner).items():
                if not name.startswith("_") and not inspect.isclass(member):
                    yield from undocumented(f"{path}.{name}", member)


def test_every_public_function_and_class_has_a_docstring():
    paths = ((f"{module}.{name}", value) for module, name, value in exported())
    assert [path for each in paths for path in undocumented(*each)] == []


def test_the_reference_lists_every_name():
    text = REFERENCE.read_text(encoding="utf-8")
    members = [name for name in vars(mcptoolforge.MCPServer) if not name.startswith("_")]
    names = [*(name for _, name, _ in exported()), *members]
    assert [name for name in names if name not in text] == []
