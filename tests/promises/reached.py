"""Describe the values that users reach through results, compiled kernels, devices and the debugger.

Their classes have no public names, so each attribute is known by an expression that reaches it. At a release,
run this file as a module with that release on the path, and save what it prints as reached-COMMIT.json.
"""

import collections
import inspect
import json
from collections.abc import Mapping
from pathlib import Path

from promises.surface import members, parameters
from promises.write_stored import RACE, SHIFT, copy_case

import vkkit

TESTS = Path(__file__).parents[1]


def roots():
    """Real values by name. The results are stored ones, which are the same on every machine."""
    files = [*TESTS.glob("results/version_1/*.json"), *TESTS.glob("promises/stored-1949158/results/*.json")]
    kernel = vkkit.Kernel(source=SHIFT)
    debugger = vkkit.debug(vkkit.Kernel(source=RACE), copy_case(64))
    try:
        vkkit.Kernel(source="#version 450\nvoid main() { oops; }").compile()
    except vkkit.CompileError as error:
        diagnostics = error.diagnostics
    return {path.stem: vkkit.read(path) for path in sorted(files)} | {
        "compiled": kernel.compile(),
        "diagnostics": diagnostics,
        "memory": vkkit.device("vulkan").memory,
        "debugger": debugger,
        "trace": debugger.trace("dst", 1),
        "dtype": vkkit.empty(1, "f32").dtype,
    }


def names_of(value):
    own = (name for name in getattr(value, "__dict__", ()) if not name.startswith("_"))
    return sorted({*members(type(value)), *own})


def walk(values):
    """Yield each of vkkit's classes once, as the shortest expression for an instance, and that instance."""
    queue, seen = collections.deque(values.items()), set()
    while queue:
        path, value = queue.popleft()
        if type(value).__module__.startswith("vkkit"):
            if type(value) not in seen:
                seen.add(type(value))
                yield path, value
            if isinstance(value, vkkit.Kernel | vkkit.Chain) or path.count(".") > 6:
                continue
            for name in names_of(value):
                if not inspect.isfunction(inspect.getattr_static(type(value), name, None)):
                    try:
                        queue.append((f"{path}.{name}", getattr(value, name)))
                    except vkkit.Error:  # such as the one median of a timing that has several cases
                        continue
        elif isinstance(value, Mapping):
            queue.extend((f"{path}[{key!r}]", part) for key, part in value.items())
        elif isinstance(value, list | tuple):
            queue.extend((f"{path}[{place}]", part) for place, part in enumerate(value[:4]))


def attributes(value):
    """The public attributes of a value, with the parameters of those that are methods."""
    for name in names_of(value):
        found = inspect.getattr_static(type(value), name, None)
        yield name, parameters(found) if inspect.isfunction(found) else []


if __name__ == "__main__":
    lines = (f"{json.dumps(path)}: {json.dumps(dict(attributes(value)))}" for path, value in walk(roots()))
    print("{\n" + ",\n".join(lines) + "\n}")
