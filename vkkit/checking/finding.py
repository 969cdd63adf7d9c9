"""One thing that a shader did wrong, as data, and the message that is made from it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from vkkit.model.kernel import UNNAMED
from vkkit.results.tables import listed, settings_text


@dataclass(frozen=True)
class Finding:
    """One thing that a shader did wrong. A report's `.findings` lists them.

    Programs should read the attributes. The wording of `message` and `summary` may change.

    Attributes
    ----------
    kind : str
        Such as "mismatch", "unwritten", "race" or "limit". The manual's page on checking lists them.
    message : str
        All of the finding, for people.
    line, file : int or None, str or None
        Where in the source, if the simulator or the validation layer could tell. `file` is a key of
        `kernel.files`.
    sizes : dict
        The sizes of the family's case that showed it.
    other_line, other_file : int or None, str or None
        The other access of a race, or the use of an undefined value.
    subgroup_size : int or None
        The size at which the simulator showed it.
    summary : str
        What happened, without the line and the case. It is "" if the finding was saved without one.
    step : str or None
        The step of a chain that `file` and `line` are in, or the name of the kernel, if that is known. For a
        wrong number it is the step that stored it, though the cause may lie in an earlier one.
    tensor : str or None
        The case's tensor that is wrong, unwritten, changed or overrun. A race or a stray access that the
        simulator sees has the shader's own name for it, as `figures["variable"]`.
    figures : dict
        The numbers in the message, by name: "count" and "size" of elements and the "index" of the first or
        worst; the "resource", "need" and "limit" of a limit; the "workgroup" and "local" ids of a simulated
        invocation.
    seed : int or None
        The seed of the family's case.
    only_at : tuple of int
        The subgroup sizes at which a hunt saw it, if it did not show at all that were tried.
    writer : str or None
        The invocation that stored the tensor's wrong element, at `line`.
    other_step : str or None
        The step that `other_line` is in, if that is not `step`.
    one_of_steps : bool
        Whether `step` is one of several in a chain. The message then begins with it.
    dispatch : int or None
        In the check of a recording, the index of the dispatch. `step` is then its kernel's name.

    Examples
    --------
    >>> case = vkkit.Case(src=np.ones(4), n=3, k=2.0).expect(dst=np.full(4, 2.0))
    >>> (finding,) = vkkit.check(vkkit.Kernel("scale.comp"), case).findings
    >>> finding.kind, finding.tensor, finding.figures["index"]
    ('unwritten', 'dst', (3,))
    """

    kind: str
    message: str
    line: int | None = None
    sizes: dict[str, Any] = field(default_factory=dict)
    file: str | None = None
    other_line: int | None = None
    other_file: str | None = None
    subgroup_size: int | None = None
    # These are the parts of the message. Comparing them again would tell a finding from its own saved copy,
    # if that is from the first release or holds a NaN.
    summary: str = field(default="", repr=False, compare=False)
    step: str | None = field(default=None, compare=False)
    tensor: str | None = field(default=None, compare=False)
    figures: dict[str, Any] = field(default_factory=dict, compare=False)
    seed: int | None = field(default=None, compare=False)
    only_at: tuple[int, ...] = field(default=(), compare=False)
    writer: str | None = field(default=None, compare=False)
    other_step: str | None = field(default=None, compare=False)
    one_of_steps: bool = field(default=False, compare=False)
    dispatch: int | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def new_finding(kind: str, summary: str, **facts: Any) -> Finding:
    """A finding with these fields, and the message that follows from them."""
    return amended(Finding(kind, "", summary=summary), **facts)


def amended(finding: Finding, **facts: Any) -> Finding:
    """A copy with these fields changed, and its message made again."""
    changed = replace(finding, **facts)
    return replace(changed, message=finding_text(changed))


def finding_text(finding: Finding, *, with_line: bool = True) -> str:
    """The message. `with_line=False` omits the leading line, for an editor that shows it on that line."""
    if not finding.summary:
        return finding.message
    text, place = finding.summary, place_text(finding.file, finding.line)
    if finding.tensor:
        text = f"{finding.tensor}: {text}"
    elif with_line and finding.line:
        text = f"{place}: {text}"
    if finding.one_of_steps and finding.kind != "limit":  # a limit's summary begins with its step
        text = f"step {finding.step}: {text}"
    if finding.dispatch is not None:
        text = f"dispatch {finding.dispatch} ({finding.step}): {text}"
    if finding.only_at:
        text = f"at subgroup size {listed(finding.only_at)}: {text}"
    if finding.writer:
        text += f". It is written at {place}, by {finding.writer}"
    if finding.seed is not None:
        text += f" ({settings_text({**finding.sizes, 'seed': finding.seed})})"
    return text


def place_text(file: str | None, line: int | None) -> str:
    """Such as "scale.comp:7", or "line 7" for source that has no file."""
    if line is None:
        return "an unknown line"
    return f"line {line}" if file is None or file == UNNAMED else f"{PurePath(file).name}:{line}"


def index_text(at: tuple[int, ...]) -> str:
    return f"{at[0]:,}" if len(at) == 1 else str(list(at))
