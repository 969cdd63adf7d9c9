"""Describe the public surface of the vkkit that is imported: names, members, parameters and flags.

At a release, run this file with that release on the path, and save what it prints as surface-COMMIT.json.
"""

import dataclasses
import inspect
import json

import click

import vkkit
import vkkit.cli

PLAIN = (type(None), bool, int, float, str)


def parameters(function):
    """Each public parameter's name, kind and default. A default that JSON lacks is noted as "optional"."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception that keeps the built-in constructor
        return []
    return [
        [p.name, p.kind.name]
        + ([] if p.default is p.empty else [p.default if isinstance(p.default, PLAIN) else "optional"])
        for p in found
        if not p.name.startswith("_") and p.name != "self"
    ]


def members(kind):
    """The public attributes that vkkit's own classes give to `kind`."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("vkkit")]
    names = {name for base in own for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return sorted(name for name in names if not name.startswith("_") or name in ("__bool__", "__call__"))


def describe(name, thing):
    yield name, parameters(thing) if callable(thing) else []
    for member in members(thing) if inspect.isclass(thing) else ():
        value = getattr(thing, member, None)
        yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) and callable(value) else []


def flags(name, command):
    yield name, []
    for option in command.params:
        yield from ((f"{name} {flag}", []) for flag in option.opts + option.secondary_opts if flag[0] == "-")
    context = click.Context(command)
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(f"{name} {child}", command.get_command(context, child))


def surface():
    found = {}
    for module in (vkkit, vkkit.build, vkkit.ggml, vkkit.testing):
        for name in module.__all__:
            found.update(describe(f"{module.__name__}.{name}", getattr(module, name)))
    found.update(describe("vkkit.Op", type(vkkit.ops.add)))
    found.update(describe("vkkit.DeviceInfo", type(vkkit.device("sim").info)))
    found.update(describe("vkkit.ops.add.tuned", type(vkkit.ops.add.tuned)))
    found.update({f"vkkit.ops.{getattr(vkkit.ops, name).usage}": [] for name in vkkit.ops.names()})
    command = next(value for value in vars(vkkit.cli).values() if isinstance(value, click.Group))
    return found | dict(flags("$ vkkit", command))


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in surface().items()) + "\n}")
