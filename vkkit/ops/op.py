"""Op: a shader with what it should compute, what it requires of a device, and the cases to try it on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.check import run
from vkkit.errors import CompileError, UnsupportedError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.family import Family
from vkkit.ops import docstrings
from vkkit.ops.families import Sizes, crossed
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import DeviceRequirements, unmet
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.tensor.types import Array


@dataclass(frozen=True)
class Declaration:
    """The parts of an op that are not public."""

    problem_of: ProblemMaker  # its parameters and docstring are the op's
    edges: Sequence[Sizes] = ()  # sizes at which shaders of this kind tend to go wrong
    large: Sequence[Sizes] | Callable[[DeviceInfo], Sequence[Sizes]] = ()  # for `suite(large=True)`
    typical: Sizes = field(default_factory=dict)  # the sizes of a case to time
    make_tuned: Callable[[Op], Op] | None = None  # takes the plain op
    notes: str = ""  # the last section of the op's docstring


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A shader with a reference and a family of cases. Call it with arrays, or hand it to any verb.

    Ops come from `vkkit.ops`, from another op's `tuned`, and from `vkkit.ggml.Checkout.op`.

    Attributes
    ----------
    name : str
        Such as "rms_norm", "rms_norm.tuned", or the name of one of ggml's variants.
    kernel : Kernel or Chain
        The shader and how to dispatch it.
    family : Family
        The cases that a verb takes when it is given none.
    types : tuple of str
        What `family.at(dtype=...)` takes. It is empty if the op has one fixed type.
    requires : DeviceRequirements
        What every case needs of a device: `exact`, `features`, `matrix_shapes` and `subgroup_size`.

    Examples
    --------
    >>> op = vkkit.ops.relu
    >>> op([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    >>> vkkit.check(op, op.case([-1.0, 2.0])).ok
    True
    """

    name: str
    kernel: Runnable
    family: Family
    _declaration: Declaration
    types: tuple[str, ...] = ()
    requires: DeviceRequirements = field(default_factory=DeviceRequirements)

    def __post_init__(self) -> None:
        # `help` and Shift-Tab look for these two on the instance.
        shared = [p for p in _parameters(self.__call__) if p.kind is p.KEYWORD_ONLY]
        signature = inspect.Signature([*_parameters(problem_maker(self)), *shared])
        text = docstrings.description(problem_maker(self), signature) + self._declaration.notes
        self.__dict__.update(__signature__=signature, __doc__=text)

    @property
    def usage(self) -> str:
        """The name with the op's own parameters, as in "scale(x, factor, bias=0.0)"."""
        return f"{self.name}({', '.join(map(str, _parameters(problem_maker(self))))})"

    @cached_property
    def tuned(self) -> Op | None:
        """The fast form, or None. It raises UnsupportedError for a device or tensors that do not suit it."""
        return self._declaration.make_tuned(self) if self._declaration.make_tuned else None

    def missing(self, device: DeviceLike = None) -> list[str]:
        """List what a device lacks of `requires`.

        The back end also checks the capabilities that the compiled module declares, such as 8-bit storage
        for quantized weights. So it can still refuse a case when this list is empty.

        Parameters
        ----------
        device : Device, DeviceInfo or str, optional
            The device to ask about.

        Returns
        -------
        list of str
            A phrase for each requirement that is not met.

        Examples
        --------
        >>> vkkit.ops.relu.tuned.missing("wgpu")
        ['an exact back end such as vulkan']
        """
        return unmet(self.requires, device if isinstance(device, DeviceInfo) else as_device(device).info)

    def kernel_for(self, case: Case, device: DeviceLike = None) -> Runnable:
        """Choose the kernel that a call runs.

        Parameters
        ----------
        case : Case
            The call.
        device : Device, DeviceInfo or str, optional
            Where it would run.

        Returns
        -------
        Kernel or Chain
            The tuned kernel if it suits the case and the device, or else `kernel`.

        Examples
        --------
        >>> op = vkkit.ops.relu
        >>> op.kernel_for(op.case([1.0]), "wgpu") is op.kernel
        True
        """
        if self.tuned is None:
            return self.kernel
        try:
            self.tuned.kernel.compile(case, device)
        except (UnsupportedError, CompileError):  # the second from a compiler that lacks an extension
            return self.kernel
        return self.tuned.kernel

    def __call__(
        self,
        *arguments: Any,
        dst: Any = None,
        device: DeviceLike = None,
        timeout: float = DEFAULT_TIMEOUT,
        **named: Any,
    ) -> Array:
        """Run the shader: the tuned one if it suits, or else the plain one.

        Parameters
        ----------
        *arguments, **named
            The op's own arguments, which its docstring lists.
        dst : optional
            A `vkkit.empty(...)` with the result's type and layout, or an input to update in place.
        device : Device, DeviceInfo or str, optional
            Where to run.
        timeout : float
            Seconds for the dispatch.

        Returns
        -------
        numpy.ndarray
            The result in a new array.

        Raises
        ------
        UsageError
            The arguments do not fit the op.
        UnsupportedError
            The device cannot run the shader on these tensors.

        Examples
        --------
        >>> vkkit.ops.scale([1.0, 2.0], factor=3).tolist()
        [3.0, 6.0]
        """
        case = self._problem(arguments, named).call(dst)
        return run(self.kernel_for(case, device), case, device=device, timeout=timeout)["dst"]

    def case(self, *arguments: Any, dst: Any = None, **named: Any) -> Case:
        """Describe a call without running it.

        Parameters
        ----------
        *arguments, **named
            The op's own arguments.
        dst : optional
            A `vkkit.empty(...)` with the result's type and layout, or an input to update in place.

        Returns
        -------
        Case
            The call, with its reference, tolerance, bytes and FLOPs. The output is named "dst".

        Raises
        ------
        UsageError
            The arguments do not fit the op.

        Examples
        --------
        >>> vkkit.ops.scale.case([1.0, 2.0], 3).expected["dst"].tolist()
        [3.0, 6.0]
        """
        return self._problem(arguments, named).case(dst)

    def typical(self, seed: int = 0, **sizes: Any) -> Case:
        """Make a case to time.

        Parameters
        ----------
        seed : int
            For the tensors' values.
        **sizes
            Sizes of the family. For one that is left out, a ggml op takes a model's size, which a CPU driver
            cuts to the family's largest. Other ops take the default of `family.at`.

        Returns
        -------
        Case

        Raises
        ------
        UsageError
            The family has no size of that name.

        Examples
        --------
        >>> vkkit.ops.relu.typical(n=64).sizes["n"]
        64
        """
        return self.family.at(seed=seed, **{**self._declaration.typical, **sizes})

    def suite(self, *, large: bool = False, device: DeviceLike = None) -> list[dict[str, Any]]:
        """List the sizes that `vkkit check` tries: the family's sample, hard values and trouble spots.

        Parameters
        ----------
        large : bool
            Add the huge cases.
        device : Device, DeviceInfo or str, optional
            The device whose memory the huge cases must fit.

        Returns
        -------
        list of dict
            Each is the keyword arguments for one `family.at`.

        Examples
        --------
        >>> vkkit.ops.relu.suite()[0]
        {'n': 1, 'dtype': 'f32', 'layout': 'dense', 'values': 'ordinary', 'folded': False}
        """
        huge = self._declaration.large if large else ()
        if callable(huge):
            huge = huge(as_device(device).info)
        return [dict(sizes) for sizes in (*self.family.sample(), *self._declaration.edges, *huge)]

    def _problem(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Problem:
        try:
            inspect.signature(problem_maker(self)).bind(*arguments, **named)
        except TypeError as error:
            raise UsageError(f"{self.usage}: {error}") from None
        try:
            return problem_maker(self)(*arguments, **named)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None

    def __repr__(self) -> str:
        return f"{self.usage}, from {self.kernel.name}\n{docstrings.summary(problem_maker(self))}"


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The function's parameters without their annotations."""
    return [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]


def problem_maker(op: Op) -> ProblemMaker:
    """The function that checks a call's arguments and states what the call should compute."""
    return op._declaration.problem_of


def library_op(
    kernel: Runnable,
    problem_of: ProblemMaker,
    family: Family,
    types: tuple[str, ...],
    *,
    probe: Sizes,
    edges: Sequence[Sizes],
    large: Sequence[Sizes] | Callable[[DeviceInfo], Sequence[Sizes]],
    tuned: Callable[[Op], Op] | None = None,
    **requires: Any,
) -> Op:
    """A plain op, named after its shader.

    At the sizes `probe`, its suite crosses the family's other choices. `requires` holds fields of
    DeviceRequirements.
    """
    name = kernel.name.removesuffix(".comp")
    edges = [*({"dtype": dtype} for dtype in types), *crossed(family, probe), *edges]
    declaration = Declaration(problem_of, edges, large, {}, tuned, docstrings.example(name, problem_of))
    return Op(name, kernel, family, declaration, types, DeviceRequirements(**requires))
