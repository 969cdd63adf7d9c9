"""What a public docstring must hold."""

import ast
import inspect
import os
import warnings

from numpydoc.docscrape import NumpyDocString, ParseError
from public_api import is_ours, is_property, members


def place(thing):
    thing = inspect.unwrap(thing)
    line = thing.__code__.co_firstlineno if inspect.isfunction(thing) else inspect.getsourcelines(thing)[1]
    return f"{os.path.relpath(inspect.getsourcefile(thing))}:{line}"


def parsed(text):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # numpydoc only warns of an unknown section or a short underline
        return NumpyDocString(inspect.cleandoc(text or ""))


def described(doc, *sections):
    """The names that these sections describe. One entry may be for several, as in `low, high : float`."""
    entries = (entry for section in sections for entry in doc[section] if entry.desc)
    return {name.strip(" *\\") for entry in entries for name in (entry.name or entry.type).split(",")}


def parameter_names(function):
    names = inspect.signature(function).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def gaps(text, parameters=(), returns=False, sections=("Parameters", "Other Parameters")):
    """What the docstring of a function, a method or a class lacks."""
    if not text:
        return ["a docstring"]
    try:
        doc = parsed(text)
    except (ParseError, ValueError, UserWarning) as error:
        return [f"NumPy's format ({str(error).strip().splitlines()[0]})"]
    lacking = [f"the parameter {name}" for name in parameters if name not in described(doc, *sections)]
    lacking += ["a summary"] * (not any(doc["Summary"]))
    lacking += ["Returns"] * (returns and not doc["Returns"] and not doc["Yields"])
    return lacking + ["an example"] * (not any(line.lstrip().startswith(">>>") for line in doc["Examples"]))


def function_gaps(function, text):
    returns = inspect.get_annotations(function).get("return") not in (None, "None", "NoReturn")
    return gaps(text, parameter_names(function), returns)


def op_gaps(op):
    signature = ast.parse(f"def {op.usage}: ...").body[0].args
    return gaps(op.__doc__, [node.arg for node in ast.walk(signature) if isinstance(node, ast.arg)], True)


def class_offenders(name, kind, constructed):
    """Yield each place with what it lacks. A class that users construct documents its parameters too."""
    own_constructor = constructed and inspect.isfunction(kind.__init__)
    parameters = parameter_names(kind) if own_constructor else []
    lacking = gaps(kind.__doc__, parameters, sections=("Parameters", "Other Parameters", "Attributes"))
    listed = set()
    for base in filter(is_ours, kind.__mro__):
        if not any(gap.startswith("NumPy's") for gap in gaps(base.__doc__)):
            listed |= described(parsed(base.__doc__), "Attributes", "Parameters")
    for member, function in members(kind).items():
        if function is None:
            lacking += [f"the attribute {member}"] * (member not in listed)
        elif is_property(kind, member):
            documented = member in listed or function.__doc__ or inspect.getdoc(getattr(kind, member))
            yield function, function.__qualname__, [] if documented else ["a docstring"]
        else:
            yield (
                function,
                function.__qualname__,
                function_gaps(function, inspect.getdoc(getattr(kind, member))),
            )
    yield kind, name, lacking


def offenders(name, thing, constructed=False):
    """One line for each function, class, method or property that lacks something."""
    if inspect.isclass(thing):
        found = class_offenders(name, thing, constructed)
    else:
        found = [(thing, name, function_gaps(thing, thing.__doc__))]
    return [f"{place(where)}: {what} lacks {', '.join(lacking)}" for where, what, lacking in found if lacking]
