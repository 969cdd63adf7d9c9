"""`debugPrintfEXT`, with the formats and the limits that it has under the Khronos validation layer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from vkkit.runtime.observation import MORE_PRINTED, MOST_PRINTED_BYTES, MOST_PRINTED_LINES
from vkkit.runtime.sim.code import Action, SpirvOp
from vkkit.runtime.sim.lanes import Value, data_of, in_lane, origin_of, signed, unsigned
from vkkit.runtime.sim.machine import Machine

INSTRUCTION_SET = "NonSemantic.DebugPrintf"
# Groups: the width and precision, the number of components, and the conversion.
_SPECIFIER = re.compile(r"%%|%(\d{0,3}(?:\.\d{1,3})?)(?:v([234]))?(ul|l[udx]|[diuoxXaAeEfFgGp])|%")
_AS_IN_PYTHON = {"lu": "d", "ld": "d", "lx": "x", "ul": "x", "u": "d", "p": "#x"}


def translate(op: SpirvOp) -> Action:
    """Each active invocation prints a line. Printing an undefined value is no fault: it reads "undefined"."""
    strings = {found.words[0]: found.text(1) for found in op.context.module.all("String")}
    text, arguments = strings[op.operands[2]].rstrip("\n"), op.operands[3:]
    specifiers = [found for found in _SPECIFIER.finditer(text) if found[0] != "%%"]
    if problem := next(_problems(specifiers, [len(op.context.type_of[one].dtypes) for one in arguments]), ""):
        text, arguments = f"{op.site}: debugPrintfEXT prints nothing, as {problem}".replace("%", "%%"), ()

    def action(m: Machine) -> None:
        recorder, values = m.recorder, [m.values[argument] for argument in arguments]
        for lane in m.mask.lanes.tolist():
            if recorder.printed_lines > MOST_PRINTED_LINES:
                return
            line = _line(text, iter(values), lane)
            recorder.printed_lines += 1
            recorder.printed_bytes += len(line)
            if recorder.printed_lines > MOST_PRINTED_LINES or recorder.printed_bytes > MOST_PRINTED_BYTES:
                line, recorder.printed_lines = MORE_PRINTED, MOST_PRINTED_LINES + 1
            recorder.observed.printed.append(line)

    return action


def _problems(specifiers: Sequence[re.Match[str]], components: Sequence[int]) -> Iterator[str]:
    """What is wrong with a format, for arguments that have these numbers of components."""
    if not all(found[3] for found in specifiers):
        yield "its format has a % that begins no specifier"
    if len(specifiers) > len(components):
        yield f"its format takes {len(specifiers)} values and gets {len(components)}"
    for found, count in zip(specifiers, components, strict=False):
        if int(found[2] or 1) != count:
            yield f"{found[0]} gets {f'a vector of {count}' if count > 1 else 'a scalar'}"


def _line(text: str, values: Iterator[Value], lane: int) -> str:
    def filled(specifier: re.Match[str]) -> str:
        if specifier[0] == "%%":
            return "%"
        return ", ".join(
            "undefined"
            if in_lane(origin_of(scalar), lane)
            else _number(specifier[1], specifier[3], in_lane(data_of(scalar), lane))
            for scalar in next(values)
        )

    return _SPECIFIER.sub(filled, text)


def _number(width: str, conversion: str, number: Any) -> str:
    """The conversion decides how the bits are read, so `%x` shows those of a float."""
    if conversion[-1] not in "aAeEfFgG":
        bits = signed(number) if conversion[-1] in "di" else unsigned(number)
        python = _AS_IN_PYTHON.get(conversion, conversion)
        return f"%{python[:-1]}{width}{python[-1]}" % int(bits)
    value = float(
        number.view(f"f{number.itemsize}") if number.dtype.kind in "iu" and number.itemsize > 2 else number
    )
    if conversion in "aA":
        exact = re.sub(r"\.?0*p", "p", value.hex()) if value else value.hex().replace(".0", "")
        return exact.upper() if conversion == "A" else exact
    return f"%{width}{conversion}" % value
