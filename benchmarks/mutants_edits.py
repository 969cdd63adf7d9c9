"""Small wrong edits of GLSL source, made mechanically. See mutants.py."""

import re
from typing import NamedTuple

SWAPS = {
    "+": "-", "-": "+", "*": "/ +", "/": "* %", "%": "/", "<<": ">>", ">>": "<<", "&": "|", "|": "&",
    "^": "|", "&&": "||", "||": "&&", "==": "!=", "!=": "==", "+=": "= -=", "-=": "+=", "*=": "=", "|=": "=",
}  # fmt: skip
BOUNDS = {"<": ["<=", "+ 1 <"], "<=": ["<"], ">": [">="], ">=": [">", "+ 1 >="]}
FUNCTIONS = {
    "min": "max", "max": "min", "floor": "trunc roundEven", "ceil": "trunc", "trunc": "floor", "exp": "exp2",
    "roundEven": "floor trunc", "log": "log2", "inversesqrt": "sqrt", "sin": "cos", "all": "any",
    "atomicMax": "atomicMin", "subgroupMax": "subgroupMin",
}  # fmt: skip
DROPPED_CALLS = ("abs", "min", "max", "clamp", "sign", "roundEven", "workgroup_sum", "workgroup_max")
# A parameter that a shader ignores is in effect a constant: the usual value, or one that has no effect.
PARAMETERS = {
    "eps": "1e-6 0.0", "scalar": "1.7", "factor": "1.0 -1.3", "bias": "0.0 0.25", "scale": "1.0 0.7",
    "start": "0.0", "step": "1.0 0.75", "value": "0.0", "freq_base": "10000.0", "freq_scale": "1.0 0.9",
    "dims": "x_shape.x", "groups": "32", "stride": "stride.xx", "padding": "padding.yy",
    "dilation": "dilation.xx", "window": "window.yx",
}  # fmt: skip
NEIGHBOURS = {"x": "y", "y": "z", "z": "w", "w": "z"}
NOT_CODE = re.compile(r"\s*(#(?!define \w+\()|layout|$)")


class Edit(NamedTuple):
    kind: str
    line: int  # from 1
    old: str  # the whole line
    new: str


def closing(code, start):
    """The index after the bracket that closes the one at `start`, or None if the line ends first."""
    depth = 0
    for i in range(start, len(code)):
        depth += (code[i] in "([") - (code[i] in ")]")
        if not depth:
            return i + 1
    return None


def operand_end(code, start):
    """The index after the name, number, call or bracket at `start`, with its members and subscripts."""
    while start is not None and (found := re.match(r"[\w.]+|[(\[]", code[start:])):
        start = closing(code, start) if found[0] in "([" else start + found.end()
    return start


def arguments(text):
    depth, parts = 0, [""]
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        parts += [""] if letter == "," and not depth else [parts.pop() + letter]
    return parts


def other_numbers(text):
    if text.startswith("0x"):
        value = int(text.rstrip("u"), 16)
        return [f"0x{other:X}u" for other in (value & value - 1, value >> 1)]
    if re.fullmatch(r"\d+u?", text):
        value = int(text.rstrip("u"))
        return [f"{other}{'u' * text.endswith('u')}" for other in (value + 1, value - 1) if other >= 0]
    value = float(text)
    return [repr(other) for other in ((value * 1.01, value / 2, value * 1e-6) if value else (1.0, 1e-4))]


def replacements(code, parameters):
    """Yield the kind, the span and the new text of each edit of one line."""
    for found in re.finditer(r"(?<= )[-+*/%<>&|^=!]{1,2}(?= )", code):
        yield from (("operator", found.span(), new) for new in SWAPS.get(found[0], "").split())
        yield from (("bound", found.span(), new) for new in BOUNDS.get(found[0], ()))
        if found[0] in SWAPS and "=" not in found[0] and (end := operand_end(code, found.end() + 1)):
            yield "dropped term", (found.start() - 1, end), ""
    for found in re.finditer(r"(?<![\w.])(0x[\dA-F]+u?|\d+\.\d+(e-?\d+)?|\d+u?)", code):
        yield from (("constant", found.span(), new) for new in other_numbers(found[0]))
    for found in re.finditer(r"(?<![\w)\]])-(?=[a-zA-Z])", code):
        yield "operator", found.span(), ""
    for found in re.finditer(r"\b(\w+) ?\(", code):
        name, end = found[1], closing(code, found.end() - 1)
        yield from (("function", found.span(1), new) for new in FUNCTIONS.get(name, "").split())
        if end is None:
            continue
        span, inside = (found.start(), end), code[found.end() : end - 1]
        if name in DROPPED_CALLS:
            yield from (("dropped term", span, f"({kept})") for kept in arguments(inside)[:2])
        if name == "if":
            yield from (("condition", span, f"if ({fixed})") for fixed in ("true", "false"))
        if name in ("LOAD", "LOAD_QUAD"):
            yield from (("range", span, f"clamp({code[slice(*span)]}, -{top}, {top})") for top in (50.0, 6e4))
        if name == "LOAD":
            yield "range", span, f"round_to_f16({code[slice(*span)]})"
    for found in re.finditer(r"(?<=[=(] )[^=?(]+(?= \? )|(?<=return )[^?(]+(?= \? )", code):
        yield from (("condition", found.span(), fixed) for fixed in ("true", "false"))
    if found := re.fullmatch(r"\s+([\w.\[\]]+ [-+*|]?= .*|\w+\(.*\));\s*", code):
        yield "dropped statement", found.span(1), ""
    for found in re.finditer(r"(?<![\w.])\w+", code):
        if found[0] in parameters:
            yield from (("parameter", found.span(), f"({new})") for new in PARAMETERS[found[0]].split())
        if tensor := re.fullmatch(r"(\w+)_(view|shape)", found[0]):
            yield "wrong tensor", found.span(), f"{'x' if tensor[1] != 'x' else 'dst'}_{tensor[2]}"
    for found in re.finditer(r"(?<=[\w\]]\.)[xyzw]{1,3}\b", code):
        yield "component", found.span(), NEIGHBOURS.get(found[0], found[0][::-1])


def edits_of(source, parameters=()):
    """Every edit of a file. `parameters` are the push constants that it may read. Some will not compile."""
    found = {}
    for number, line in enumerate(source.splitlines(), 1):
        code = line.split("//")[0]
        if not NOT_CODE.match(code) and not re.fullmatch(r"\s+(uvec\d|View|float|uint) \w+;\s*", code):
            for kind, (start, end), text in replacements(code, PARAMETERS.keys() & set(parameters)):
                new = line[:start] + text + line[end:]
                if new != line:
                    found.setdefault((number, new), Edit(kind, number, line, new))
    return list(found.values())
