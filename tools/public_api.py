"""List vkkit's public API, for the reference and for the test that all of it is documented."""

import functools
import inspect
import re
import sys
import typing

import vkkit

MODULES = (vkkit, vkkit.build, vkkit.ggml, vkkit.testing)


def exported():
    """The public functions and classes, by the names under which users call them."""
    found = {
        f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__
    }
    found["vkkit.ops.names"] = vkkit.ops.names
    return {name: thing for name, thing in found.items() if callable(thing)}


def library_ops():
    return {f"vkkit.ops.{name}": getattr(vkkit.ops, name) for name in vkkit.ops.names()}


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.partition(".")[0] == "vkkit"


def members(kind):
    """The public members that vkkit's own classes give to `kind`. A plain attribute has the value None."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys([*inspect.get_annotations(base), *assigned_attributes(base)])
        found |= {name: function_of(value) for name, value in vars(base).items()}
    return {name: found[name] for name in sorted(found) if not name.startswith("_") or name == "__call__"}


def assigned_attributes(kind):
    """The attributes that the class's own constructor sets."""
    constructor = vars(kind).get("__init__")
    written = inspect.isfunction(constructor) and constructor.__code__.co_filename.endswith(".py")
    lines = inspect.getsource(constructor).splitlines() if written else []
    targets = (line.partition(" = ")[0] for line in lines if " = " in line)
    return [name for target in targets for name in re.findall(r"\bself\.(\w+)(?=[,:]|$)", target)]


def function_of(member):
    """The function behind a method or a property, or else None."""
    for wrapped in ("fget", "func", "__func__"):
        member = getattr(member, wrapped, member)
    return member if inspect.isfunction(inspect.unwrap(member)) else None


def is_property(kind, name):
    return isinstance(inspect.getattr_static(kind, name, None), property | functools.cached_property)


def classes_in(annotation, module):
    """vkkit's classes in an annotation, which may be text, and may name what only type checkers import."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        for word in re.findall(r"\b[A-Z]\w*", annotation):
            named = vars(sys.modules[module]).get(word) or class_named(word)
            yield from () if isinstance(named, str) else classes_in(named, module)
    elif is_ours(annotation):
        yield annotation
    else:
        for argument in typing.get_args(annotation):
            yield from classes_in(argument, module) if not isinstance(argument, str) else ()


def class_named(name):
    """No two of vkkit's classes share a name."""
    loaded = [module for key, module in sys.modules.items() if key.startswith("vkkit.")]
    return next(filter(is_ours, (vars(module).get(name) for module in loaded)), None)


def classes_given_by(thing):
    """The classes that a function returns, or that a class's public members hold or return."""
    if not inspect.isclass(thing):
        yield from classes_in(inspect.get_annotations(thing).get("return"), thing.__module__)
        return
    public = members(thing)
    for base in filter(is_ours, thing.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            yield from classes_in(annotation, base.__module__) if name in public else ()
    for function in filter(None, public.values()):
        yield from classes_given_by(function)


def reached():
    """The classes that have no public name, but that public functions and attributes give, by their names."""
    known = list(exported().values())
    count = len(known)
    for thing in known:  # it grows on the way
        known += [kind for kind in dict.fromkeys(classes_given_by(thing)) if kind not in known]
    return {kind.__name__: kind for kind in sorted(known[count:], key=lambda kind: kind.__name__)}
