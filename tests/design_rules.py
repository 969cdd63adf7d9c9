"""Rules of the design, read off the source. Each takes a package's folder and yields its offenders."""

import ast
import collections
import functools
import graphlib
import itertools
import sys

BACKENDS = {"wgpu", "vulkan", "sim"}
# These take the name of a Python package or a shared library, and two of those are spelled like back ends.
NOT_ABOUT_BACKENDS = {"version", "import_module", "find_spec", "find_library"}
NAMED_TUPLE_API = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
BY_NAME = {"getattr", "setattr", "hasattr", "delattr", "attrgetter", "methodcaller", "__setattr__"}


@functools.cache
def modules(root):
    """The syntax tree of each file, by its path from the folder above `root`."""
    paths = sorted(path for path in root.rglob("*.py") if "node_modules" not in path.parts)
    return {path.relative_to(root.parent): ast.parse(path.read_bytes()) for path in paths}


def name_parts(path):
    return tuple(part for part in path.with_suffix("").parts if part != "__init__")


def package_of(parts):
    """A module at the top counts as a package, and so does the simulator."""
    return ".".join(parts[:3] if tuple(parts[1:3]) == ("runtime", "sim") else parts[:2])


def is_private(name):
    """Names such as `__len__` and `_repr_html_` belong to protocols."""
    return name.startswith("_") and not name.endswith("_") and name not in NAMED_TUPLE_API


def called_name(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def imports(path, tree):
    """Yield the line and the parts of the dotted name of all that a file imports, wherever it does so."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, tuple(alias.name.split("."))) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parts[: -node.level] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            yield from ((node.lineno, (*base, alias.name)) for alias in node.names)


def member_names(tree):
    """The names that a file gives to its classes' members and to parameters."""
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(body=body):
                yield from declared_names(body)
            case ast.arg(arg=name) | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def declared_names(statements):
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def used_names(tree):
    imported = {alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=module)) if module in sys.stdlib_module_names & imported:
                continue  # such as os._exit
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                yield node.end_lineno if isinstance(node, ast.Attribute) else node.lineno, name
            case ast.Call(args=arguments) if called_name(node) in BY_NAME:
                texts = (found.value for found in arguments if isinstance(found, ast.Constant))
                yield from ((node.lineno, text) for text in texts if isinstance(text, str))
            case ast.Subscript(slice=ast.Constant(value=str(name)), value=table):
                if ast.unparse(table).endswith("__dict__") or ast.unparse(table).startswith("vars("):
                    yield node.lineno, name


def foreign_private_names(root):
    """Types are not inferred, so a private name is taken as a package's own if that package defines it.

    A class's member goes before a module's function or variable of the same name.
    """
    of_members, of_modules = collections.defaultdict(set), collections.defaultdict(set)
    for path, tree in modules(root).items():
        for table, names in ((of_members, member_names(tree)), (of_modules, declared_names(tree.body))):
            for name in filter(is_private, names):
                table[name].add(package_of(name_parts(path)))
    owners = of_modules | of_members
    for path, tree in modules(root).items():
        here = package_of(name_parts(path))
        for line, name in sorted(set(used_names(tree))):
            if name in owners and here not in owners[name]:
                yield f"{path}:{line}: {name} is private to {' or '.join(sorted(owners[name]))}"
        for line, parts in imports(path, tree):
            if parts[0] == root.name and package_of(parts) != here and any(map(is_private, parts)):
                yield f"{path}:{line}: imports {'.'.join(parts)}, which is private"


def shared_class_names(root):
    """`Run` and `_Run` count as one name."""
    places = collections.defaultdict(list)
    for path, tree in modules(root).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path}:{node.lineno}")
    for name, found in sorted(places.items()):
        if len(found) > 1:
            yield f"{', '.join(found)}: each is a class named {name}"


def named_backends(root):
    """A string counts wherever it stands, since one that is put in a constant is compared or passed later."""
    for path, tree in modules(root).items():
        if path.parts[1] == "runtime":
            continue
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        others = {found for call in calls if called_name(call) in NOT_ABOUT_BACKENDS for found in call.args}
        for table in (node for node in ast.walk(tree) if isinstance(node, ast.Dict)):
            # One such key among others names something else, as "vulkan" does among the profiles of limits.
            keys = [key for key in table.keys if getattr(key, "value", None) in BACKENDS]
            others.update(keys if len(keys) == 1 < len(table.keys) else ())
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node.value in BACKENDS and node not in others:
                yield f"{path}:{node.lineno}: names the back end {node.value!r}"


def module_circles(root):
    """import-linter compares siblings, so it misses a circle through a package's own `__init__.py`.

    The top `__init__.py` is left out: it loads each public name on first use, and holds no code of its own.
    """
    files = {name_parts(path): path for path in modules(root)}
    graph = {}
    for name, path in files.items():
        found = imports(path, modules(root)[path]) if len(name) > 1 else ()
        targets = ((line, parts if parts in files else parts[:-1]) for line, parts in found)
        graph[name] = {target: line for line, target in targets if target in files and target != name}
    while True:
        try:
            return graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        steps = itertools.pairwise(circle)
        yield " -> ".join(f"{files[name]}:{graph[name][target]}" for name, target in steps) + " -> the first"
        del graph[circle[0]][circle[1]]
