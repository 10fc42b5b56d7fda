"""All that a program may be written against, a name a line. A line that goes missing is a break."""

import dataclasses
import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

import pydantic

from chidori_proto.v1 import admin_pb2, branch_pb2, history_pb2, host_call_pb2, runs_pb2
from chidorictl import dispatch
from chidorictl.exits import Exit
from chidorid.children.effects.catalog import child_effects
from chidorid.commands.effect import Exec
from chidorid.config import Config
from chidorid.effects.catalog import own_effects

ROOT = Path(__file__).parents[2]
REQUIRES = " requires "  # Such a line may go, and may come only with a new function.


def names():
    commands = _commands("chidorictl", dispatch.load())
    return {*_python(), *commands, *_exits(), *_protocol(), *_config(), *_variables()}


def _python():
    for module in map(import_module, ("chidori_client", "chidori_client.sync")):
        for name in module.__all__:
            yield from _members(f"python {module.__name__}.{name}", getattr(module, name))


def _members(path, value):
    yield path
    if inspect.isroutine(value):
        yield from _parameters(path, value)
    kind = value if isinstance(value, type) else type(value)
    if not kind.__module__.startswith("chidori_client"):
        return
    if issubclass(kind, BaseException):
        yield from (f"{path} is a {base.__name__}" for base in kind.__mro__[1:-2] if not base.__name__.startswith("_"))
    if dataclasses.is_dataclass(kind):
        yield from (f"{path}.{each.name}" for each in dataclasses.fields(kind) if not each.name.startswith("_"))
    elif kind is value and "__init__" in vars(kind):
        yield from _parameters(path, kind.__init__)
    own = (vars(each) for each in kind.__mro__ if each.__module__.startswith("chidori_client"))
    for name in {name for members in own for name in members if not name.startswith("_")}:
        yield from _members(f"{path}.{name}", inspect.getattr_static(value, name))


def _parameters(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for index, parameter in enumerate(parameters):
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from (f"{path}({name}=)" for name in typing.get_args(parameter.annotation)[0].__annotations__)
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}({index}: {parameter.name})"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}({parameter.name}=)"
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            yield f"{path} defaults {parameter.name}{f' to {parameter.default!r}' * is_plain}"
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}{REQUIRES}{parameter.name}"


def _commands(path, command):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _exits():
    return (f"exit {code.value} {code.name.lower()}" for code in Exit)


def _protocol():
    """`buf breaking` holds the messages."""
    for module in (admin_pb2, branch_pb2, history_pb2, host_call_pb2, runs_pb2):
        services = module.DESCRIPTOR.services_by_name.values()
        yield from (f"rpc {method.full_name}" for service in services for method in service.methods)
    for effect in (*own_effects(None, {}, None), *child_effects(*[None] * 7), Exec):
        function = effect.function
        yield f"function {function}"
        yield from (f"function {function} {key}" for key in _keys(effect.shape))


def _config():
    return (f"config {key}" for key in _keys(Config))


def _variables():
    """Those that are both in the manual and in the code."""

    def named_in(*patterns):
        texts = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
        return {name for text in texts for name in re.findall(r"\bCHIDORI_[A-Z_]+", text)}

    in_code = named_in(
        "daemon/**/*.py", "proto/**/*.py", "common/**/*.py", "clients/python/**/*.py", "clients/ctl/**/*.py"
    )
    return (f"variable {name}" for name in named_in("docs/*.md") & in_code)


def _keys(annotation):
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        for name, field in annotation.model_fields.items():
            key = field.alias or name
            yield from (key, *(f"{key}.{inner}" for inner in _keys(field.annotation)))
    for argument in typing.get_args(annotation):
        yield from _keys(argument)
