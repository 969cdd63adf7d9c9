"""Case: an op's arguments, and what it should give."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.frozen import Frozen, merged
from vkkit.model.placement import Placement
from vkkit.tensor.images import with_poisoned_lanes
from vkkit.tensor.structs import field_arrays
from vkkit.tensor.tensor import Empty, Layout, Tensor, empty, image_settings
from vkkit.tensor.types import Array, as_array

Judge = Callable[[Array], Any]  # takes an output, and says which of its elements are right


@dataclass(frozen=True)
class Tolerance:
    """The limits that an output must meet. One that is None does not apply.

    Attributes
    ----------
    rtol, atol : float or None
        An element passes if ``|error| <= atol + rtol * |reference|``. If the case gives each element its own
        `atol`, a report has that of the worst element.
    ulp : float or None
        The largest error of an element, in units in the last place of the output's type.
    nmse : float or None
        The largest sum of squared errors, as a share of the reference's sum of squares.

    Examples
    --------
    >>> print(vkkit.check(kernel, case.within(ulp=2)).outputs["dst"].tolerance)
    ulp=2
    """

    rtol: float | None = None
    atol: float | None = None
    ulp: float | None = None
    nmse: float | None = None
    # Only a case's tolerance has these, and `atol` is then the largest of them.
    _atols: Array | None = field(default=None, repr=False, compare=False, metadata={"transient": True})

    def __str__(self) -> str:
        limits = {"rtol": self.rtol, "atol": self.atol, "ulp": self.ulp, "nmse": self.nmse}
        return ", ".join(f"{name}={value:.3g}" for name, value in limits.items() if value is not None)


def atol_by_element(tolerance: Tolerance | None) -> Array | None:
    """The array that `case.within` was given as `atol`, or None if one number serves all elements."""
    return None if tolerance is None else tolerance._atols


def absolute_tolerance(atol: Array) -> Tolerance:
    """A tolerance of `atol` alone: one number, or one for each element."""
    return Tolerance(atol=float(atol.max()), _atols=atol if atol.ndim else None)


def normalised_value(name: str, value: Any) -> Any:
    """Convert another library's array to NumPy's. Any other value stays as it is until it is bound."""
    foreign = hasattr(value, "__array__") and not isinstance(value, Layout | np.generic)
    return as_array(value, name) if foreign else value


def scratch_tensor(name: str, value: Any) -> Layout | Array:
    """The value of a scratch buffer, which must be a tensor of some kind."""
    tensor = as_array(value, name) if isinstance(value, list | tuple) else normalised_value(name, value)
    if not isinstance(tensor, Layout | np.ndarray):
        raise UsageError(f"the scratch {name} must be a vkkit.empty(...) or an array, not {brief(value)}")
    return tensor


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Case(Frozen):
    """An op's arguments, and what it should give. It is immutable, but holds your arrays and not copies.

    Parameters
    ----------
    **arguments
        By the names in the shader. A buffer or an image takes an array, a `Tensor`, a `vkkit.image` or a
        `vkkit.empty`, and an array of descriptors a list of these. A member of a push-constant or uniform
        block takes a number, a sequence, or a dict for a struct.

    Attributes
    ----------
    arguments : dict
        As given, but read-only.
    expected : dict
        The references that `expect` has added, by output.
    sizes : dict
        The sizes that a family made it with, or none.
    seed : int or None
        The seed that a family made it with.

    Raises
    ------
    UsageError
        If an array does not hold real numbers, or is not in the CPU's memory.

    Examples
    --------
    >>> x = np.arange(4, dtype=np.float32)
    >>> vkkit.Case(src=x, n=4, k=2.0).expect(dst=2 * x)
    Case(src=float32[4], n=4, k=2.0).expect(dst=float32[4])
    """

    arguments: Mapping[str, Any]
    expected: Mapping[str, Array | Tensor]
    sizes: Mapping[str, Any]
    seed: int | None
    _given: Mapping[str, Any]
    _scratch: tuple[str, ...]
    _placements: Mapping[str, Placement]
    _recorded: tuple[str, ...]
    _judges: Mapping[str, Judge]
    _tolerances: Mapping[str | None, Tolerance]
    _bytes: float | None
    _flops: float | None

    def __init__(self, /, **arguments: Any) -> None:
        values = {name: normalised_value(name, value) for name, value in arguments.items()}
        self._set(arguments=values, expected={}, sizes={}, seed=None)
        self._set(_given={}, _scratch=(), _tolerances={}, _bytes=None, _flops=None)
        self._set(_placements={}, _recorded=(), _judges={})

    def expect(self, /, **outputs: Any) -> Case:
        """Add the references that outputs are checked against.

        Parameters
        ----------
        **outputs : array or Tensor
            In any precision. A reference also gives its output's shape. A name that is an argument too is
            updated in place, unless that argument is a `vkkit.empty`. An array of structs takes a structured
            array, whose fields are matched with the members by name. An array of descriptors takes a list,
            and its outputs are then called "parts[0]" and so on.

        Returns
        -------
        Case
            A copy with the references.

        Raises
        ------
        UsageError
            If a reference's shape differs from that of the argument with its name, or that is scratch.

        Examples
        --------
        >>> vkkit.Case(x=np.ones(3)).expect(x=np.zeros(3))
        Case(x=float64[3]).expect(x=float64[3])
        """
        references = {}
        for name, value in _with_lists_spread(outputs).items():
            if name in self._scratch:
                raise UsageError(f"{name} is scratch, which has no reference")
            reference = value if isinstance(value, Tensor) else as_array(value, f"the reference for {name}")
            shape = getattr(self.arguments.get(name), "shape", reference.shape)
            if shape != reference.shape:
                raise UsageError(f"{name} has the shape {shape}, but its reference has {reference.shape}")
            references[name] = reference
        recorded = tuple(name for name in self._recorded if name not in references)
        judges = {name: judge for name, judge in self._judges.items() if name not in references}
        return self._with(expected=merged(self.expected, references), _recorded=recorded, _judges=judges)

    def judged(self, /, **judges: Judge) -> Case:
        """Let a function decide whether an output is right, for an op that has several right answers.

        Parameters
        ----------
        **judges : function
            By output. It gets the output as an array, and returns bools that broadcast to its shape: true
            where it is right. An IndexError from it rejects the whole output. No tolerance applies. The
            output's reference stays one right answer, which is shown beside the wrong elements.

        Returns
        -------
        Case
            A copy with the judges.

        Raises
        ------
        UsageError
            If a judge is no function, or `expect` has not given its output an array of numbers.

        Examples
        --------
        >>> either_sign = case.judged(dst=lambda dst: np.isclose(abs(dst), abs(case.expected["dst"])))
        >>> vkkit.check(kernel.replace(source=kernel.source.replace("* k", "* -k")), either_sign).ok
        True
        """
        for name, judge in judges.items():
            if not callable(judge):
                raise UsageError(f"the judge of {name} must be a function, not {brief(judge)}")
            if name not in self.expected or name not in references_of(self, name):
                raise UsageError(f"give one right answer first, as an array of numbers: expect({name}=...)")
        return self._with(_judges=merged(self._judges, judges))

    def scratch(self, /, **tensors: Any) -> Case:
        """Add work buffers: arguments that the shader may write, and that are not compared afterwards.

        Parameters
        ----------
        **tensors : array, Tensor or Empty
            What each buffer holds at the start of every run. It replaces an argument of the same name.

        Returns
        -------
        Case
            A copy with these among its `arguments`.

        Raises
        ------
        UsageError
            If a value is no tensor, or its name is that of a reference or of a given value.

        Examples
        --------
        >>> vkkit.Case(n=4).scratch(counter=np.zeros(1, np.uint32))
        Case(n=4).scratch(counter=uint32[1])
        """
        if taken := sorted(tensors.keys() & {*self.expected, *self._given}):
            raise UsageError(f"{taken[0]} has a reference or a given value already, so it cannot be scratch")
        values = {name: scratch_tensor(name, value) for name, value in tensors.items()}
        names = tuple(dict.fromkeys([*self._scratch, *values]))
        return self._with(arguments=merged(self.arguments, values), _scratch=names)

    def within(
        self,
        *,
        rtol: float | None = None,
        atol: float | Array | None = None,
        ulp: float | None = None,
        nmse: float | None = None,
        output: str | None = None,
    ) -> Case:
        """Replace the default tolerance.

        Parameters
        ----------
        rtol, atol : float, optional
            An element passes if ``|error| <= atol + rtol * |reference|``. `atol` may also be an array that
            broadcasts to the output's shape, to give each row or each element its own.
        ulp : float, optional
            The largest error of an element, in units in the last place of the output's type.
        nmse : float, optional
            The largest sum of squared errors, as a share of the reference's sum of squares.
        output : str, optional
            The output that this applies to, or one field of it, as in "hits.score". By default it applies to
            all that have no tolerance of their own.

        Returns
        -------
        Case
            A copy with the tolerance.

        Raises
        ------
        UsageError
            If no limit is given, or one is negative or not finite.

        Examples
        --------
        >>> vkkit.check(kernel, case.within(ulp=1)).ok
        True
        """
        atols = None
        if isinstance(atol, np.ndarray):
            atols = as_array(atol, "atol").astype(np.float64)
            _stated_amounts("within", {"atol": float(atols.min(initial=0))})
            atol = float(atols.max(initial=0))
        if not _stated_amounts("within", {"rtol": rtol, "atol": atol, "ulp": ulp, "nmse": nmse}):
            raise UsageError("within() needs at least one of rtol, atol, ulp and nmse")
        tolerance = Tolerance(rtol, atol, ulp, nmse, atols)
        return self._with(_tolerances=merged(self._tolerances, {output: tolerance}))

    def given(self, /, **values: Any) -> Case:
        """Add values for a kernel's functions. Unlike an argument, such a value may go unused.

        Parameters
        ----------
        **values
            By the names under which the context has them.

        Returns
        -------
        Case
            A copy with the values.

        Raises
        ------
        UsageError
            If a name is an argument already.

        Examples
        --------
        >>> vkkit.check(kernel.replace(groups=lambda a: a.tiles), case.given(tiles=100)).ok
        True
        """
        if twice := sorted(values.keys() & self.arguments.keys()):
            raise UsageError(f"{twice[0]} is an argument of the case already")
        return self._with(_given=merged(self._given, {k: normalised_value(k, v) for k, v in values.items()}))

    def work(self, *, bytes: float | None = None, flops: float | None = None) -> Case:
        """State how much work the op does, so that a timing can give GB/s and FLOP/s.

        Parameters
        ----------
        bytes : float, optional
            The bytes that it must read and write. By default they are counted from the tensors.
        flops : float, optional
            Its floating-point operations.

        Returns
        -------
        Case
            A copy with the figures.

        Raises
        ------
        UsageError
            If a figure is negative or not finite.

        Examples
        --------
        >>> counted = case.work(bytes=800, flops=100)
        """
        stated = _stated_amounts("work", {"bytes": bytes, "flops": flops})
        return self._with(**{"_" + name: value for name, value in stated.items()})

    def __repr__(self) -> str:
        def listed(values: Mapping[str, Any]) -> str:
            return ", ".join(f"{name}={brief(value)}" for name, value in values.items())

        plain = {name: value for name, value in self.arguments.items() if name not in self._scratch}
        added = {"scratch": {name: self.arguments[name] for name in self._scratch}, "expect": self.expected}
        calls = (f".{method}({listed(values)})" for method, values in added.items() if values)
        return f"Case({listed(plain)}){''.join(calls)}"


def element_name(name: str, index: int) -> str:
    """What one tensor of an array of descriptors is called."""
    return f"{name}[{index}]"


def _with_lists_spread(references: Mapping[str, Any]) -> dict[str, Any]:
    """A list that cannot be one array is for an array of descriptors. Its elements get names of their own."""
    found: dict[str, Any] = {}
    for name, value in references.items():
        tensors = isinstance(value, list | tuple) and all(hasattr(one, "shape") for one in value)
        if tensors and (len({one.shape for one in value}) > 1 or any(map(image_settings, value))):
            found |= {element_name(name, i): one for i, one in enumerate(value)}
        else:
            found[name] = value
    return found


def spread(case: Case, name: str) -> Case:
    """A copy in which each element of the argument or the reference `name` is one of its own."""

    def elements(value: Any) -> list[Any]:
        if isinstance(value, Empty):
            return [empty(value.shape[1:], value.dtype)] * value.shape[0]
        return [
            as_array(one, name) if isinstance(one, list | tuple) else normalised_value(name, one)
            for one in value
        ]

    def table(values: Mapping[str, Any]) -> dict[str, Any]:
        pairs = (
            [(element_name(name, i), one) for i, one in enumerate(elements(value))]
            if key == name
            else [(key, value)]
            for key, value in values.items()
        )
        return dict(itertools.chain.from_iterable(pairs))

    arguments, expected = table(case.arguments), table(case.expected)
    added = [key for key in {**expected, **arguments} if key.startswith(f"{name}[")]
    judges = {one: judge for key, judge in case._judges.items() for one in (added if key == name else [key])}
    scratch, recorded = (
        tuple(one for key in names for one in (added if key == name else [key]))
        for names in (case._scratch, case._recorded)
    )
    return case._with(
        arguments=arguments, expected=expected, _judges=judges, _scratch=scratch, _recorded=recorded
    )


def spread_like(case: Case, other: Case) -> Case:
    """The case with those of its values spread that are spread in `other`."""
    for name in {**case.arguments, **case.expected}:
        if element_name(name, 0) in {**other.arguments, **other.expected}:
            case = spread(case, name)
    return case


def argument_values(case: Case) -> list[Any]:
    """The arguments, with each element of a list in the list's place."""
    parts = (value if isinstance(value, list | tuple) else [value] for value in case.arguments.values())
    return list(itertools.chain.from_iterable(parts))


def with_lanes_poisoned(case: Case) -> Case:
    """A copy whose packed inputs have poison in their unused lanes, or the case itself if none changes."""
    arguments = {name: with_poisoned_lanes(value) for name, value in case.arguments.items()}
    same = all(arguments[name] is value for name, value in case.arguments.items())
    return case if same else case._with(arguments=arguments)


def with_origin(case: Case, sizes: Mapping[str, Any], seed: int | None) -> Case:
    """A copy that records the sizes and the seed that a family made it with."""
    return case._with(sizes=dict(sizes), seed=seed)


def with_placements(case: Case, placements: Mapping[str, Placement]) -> Case:
    """A copy that binds as a recorded program did. Each key is a step of a chain, or "" for a lone kernel."""
    return case._with(_placements=dict(placements))


def placements_of(case: Case) -> Mapping[str, Placement]:
    """What `with_placements` has set. It is empty unless the case comes from a recording."""
    return case._placements


def with_recorded(case: Case, names: Iterable[str]) -> Case:
    """A copy in which these outputs have a program's own results as their references."""
    return case._with(_recorded=tuple(names))


def recorded_outputs(case: Case) -> tuple[str, ...]:
    """What `with_recorded` has set, less the outputs to which `expect` has since given other references."""
    return case._recorded


def judges_of(case: Case) -> Mapping[str, Judge]:
    """What `case.judged` has added, by output."""
    return case._judges


def recording_notes(case: Case) -> list[str]:
    """What every verdict on a case from a recording must say. Any other case has none."""
    notes = [note for placement in case._placements.values() for note in placement.notes]
    if names := case._recorded:
        outputs = " and ".join(names) if len(names) < 3 else f"{len(names)} outputs"
        reference = (
            f"the reference for {outputs} is the program's own recorded result, not an independent one"
        )
        notes.insert(0, reference)
    return notes


def output_names(case: Case) -> list[str]:
    """The tensors that have a reference, and then the other arguments that are `empty`."""
    poisoned = (name for name, value in case.arguments.items() if isinstance(value, Empty))
    return [name for name in dict.fromkeys([*case.expected, *poisoned]) if name not in case._scratch]


def scratch_of(case: Case) -> tuple[str, ...]:
    """The names of the arguments that `case.scratch` has added."""
    return case._scratch


def references_of(case: Case, output: str | None = None) -> dict[str, Array | Tensor]:
    """All references or one output's, by name. That of an array of structs gives one for each field."""
    found: dict[str, Array | Tensor] = {}
    for name in case.expected if output is None else [output]:
        value = case.expected[name]
        structs = value.dtype.struct if isinstance(value, Tensor) else value.dtype.names
        found |= field_arrays(name, np.asarray(value)) if structs else {name: value}
    return found


def host_values(case: Case) -> Mapping[str, Any]:
    """What `case.given` has added."""
    return case._given


def tolerances_of(case: Case) -> Mapping[str | None, Tolerance]:
    """What `case.within` has stated, by output. The key None stands for every output."""
    return case._tolerances


def tolerance_for(case: Case, output: str) -> Tolerance | None:
    """The tolerance that is stated for one output or field, or None if the default applies."""
    while output and output not in case._tolerances:
        output = re.sub(r"(^|[.[])[^.[]*$", "", output)  # without its last field or index
    return case._tolerances.get(output or None)


def stated_work(case: Case) -> tuple[float | None, float | None]:
    """The bytes and the floating-point operations that `case.work` has stated."""
    return case._bytes, case._flops


def brief(value: Any) -> str:
    """A short text for a value in a message. For a tensor it is the type and the shape."""
    if isinstance(value, np.ndarray | Layout):
        structs = value.dtype.struct if isinstance(value, Layout) else value.dtype.names
        return f"{'struct' if structs else value.dtype}{list(value.shape)}"
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _stated_amounts(method: str, values: Mapping[str, Any]) -> dict[str, float]:
    """Those of a method's arguments that are not None. Each must be finite and not negative."""
    stated = {name: value for name, value in values.items() if value is not None}
    for name, value in stated.items():
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < float("inf"):
            raise UsageError(f"{method}({name}=) takes a finite number that is not negative, not {value!r}")
    return stated
