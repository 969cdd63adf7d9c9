"""Checkout: a user's ggml or llama.cpp folder."""

from __future__ import annotations

import copy
import difflib
import fnmatch
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from vkkit.arguments import positive
from vkkit.build.variant import Variant, compile_options
from vkkit.errors import CompileError, FileError, NotFoundError, SetupError, UnsupportedError, UsageError
from vkkit.files import PathLike
from vkkit.ggml.generator import PROGRAM, find_generator, list_variants
from vkkit.ggml.git import edited_since, texts_at
from vkkit.ggml.host import FLOAT_CONTROLS, Host
from vkkit.ggml.op import GgmlOp, Recipe, remakable, users_op
from vkkit.ggml.recipes import recipe_for
from vkkit.glsl.source import read_text
from vkkit.model.chain import Runnable
from vkkit.model.family import Cases, Family
from vkkit.model.kernel import Kernel, with_state
from vkkit.runtime.backends import DIRECT
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.timing.compare import compare
from vkkit.timing.comparison import Comparison

# llama.cpp has ggml under ggml/, and until November 2024 the shaders lay directly in src/.
_SHADER_FOLDERS = [
    f"{root}src/{middle}vulkan-shaders" for root in ("", "ggml/") for middle in ("ggml-vulkan/", "")
]
_RTE_FILES = ("rte.glsl", "rte.comp")  # only a checkout with `_rte` variants has one
_HOST_FILES = ["*.cpp", "*.h", "*.hpp"]
_VECTOR_DECODERS = "GGML_VULKAN_COOPMAT2_DECODE_VECTOR"


class Checkout:
    """A checkout of ggml or llama.cpp, whose Vulkan shaders it opens as kernels and ops.

    It fetches and builds nothing, but it runs the `vulkan-shaders-gen` of a build that exists.

    Parameters
    ----------
    path : str or Path
        The checkout's top folder.
    build : str or Path, optional
        CMake's build folder, or the generator itself. By default, the newest build inside the checkout.
    device : Device, DeviceInfo or str, optional
        Ops are set up as ggml would set them up for this device.

    Attributes
    ----------
    path, shaders : Path
        The top folder, and the folder of the shaders.
    generator : Path or None
        The built `vulkan-shaders-gen`, if one was found.
    revision : str or None
        The git revision given to `at`, or None for the working tree.

    Raises
    ------
    FileError
        `path` is not such a checkout, or `build` holds no generator.

    Examples
    --------
    >>> checkout = vkkit.ggml.Checkout(checkout_folder)
    >>> "relu_f32" in checkout, "relu_f32" in checkout.op_names
    (True, True)
    """

    def __init__(self, path: PathLike, build: PathLike | None = None, *, device: DeviceLike = None) -> None:
        self.path = Path(path).expanduser().resolve()
        found = [self.path / folder for folder in _SHADER_FOLDERS if (self.path / folder).is_dir()]
        if not found:
            raise FileError(
                f"{self.path} is no checkout of ggml or llama.cpp: it has no {_SHADER_FOLDERS[0]}"
            )
        self.shaders = found[0]
        self.generator = find_generator(self.path, None if build is None else Path(build).expanduser())
        self.revision: str | None = None  # None for the working tree
        self._device = device
        self._texts: Mapping[str, str] = {}  # files to read in place of the working tree's, by their paths
        self._own: Mapping[str, Recipe] = {}  # from `with_op`, by variant

    @cached_property
    def variants(self) -> Mapping[str, Variant]:
        """Each variant by name, with its source, defines and flags. With no build, it raises SetupError."""
        if self.generator is None:
            raise SetupError(
                f"found no built {PROGRAM} in {self.path}, and only it knows the variants. Build it with "
                f"`cmake -B build -DGGML_VULKAN=ON && cmake --build build --target {PROGRAM}`, or name your "
                'build folder. Without one, give defines by hand: checkout.shader("add.comp", {...}).'
            )
        source = self.shaders / f"{PROGRAM}.cpp"
        if source.exists() and source.stat().st_mtime > self.generator.stat().st_mtime:
            warnings.warn(f"{self.generator} is older than its source; build it again", stacklevel=3)
        return list_variants(self.generator, self.shaders)

    @property
    def op_names(self) -> list[str]:
        """The variants that `op` knows how to dispatch and check."""
        return [name for name in self.variants if name in self._own or recipe_for(name)]

    def matching(self, *patterns: str) -> list[str]:
        """Find variants by name.

        Parameters
        ----------
        *patterns : str
            Names, which may have the shell's wildcards.

        Returns
        -------
        list of str
            The names that match any of the patterns.

        Raises
        ------
        NotFoundError
            A pattern matches nothing.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).matching("*relu*")
        ['leaky_relu_f32', 'relu_f32']
        """
        found = [
            fnmatch.filter(self.variants, pattern) or [self._variant(pattern).name] for pattern in patterns
        ]
        return list(dict.fromkeys(itertools.chain(*found)))

    def op(self, name: str) -> GgmlOp | Kernel:
        """Open a variant as ggml dispatches it, with a reference and a family.

        Parameters
        ----------
        name : str
            The name of a variant.

        Returns
        -------
        GgmlOp or Kernel
            A plain Kernel if the variant is not among `op_names`.

        Raises
        ------
        NotFoundError
            There is no such variant.
        InterfaceError
            The shader declares a buffer or a push constant that vkkit does not know.
        UnsupportedError
            The device lacks the cooperative matrices or the subgroup size that ggml's set-up needs.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).op("rms_norm_f32").usage
        'rms_norm_f32(x, eps=1e-06)'
        """
        if name in self._own or recipe_for(name):
            return self._op(name, self.device.info)
        return self._host(self.device.info, name).kernel

    def with_op(
        self,
        pattern: str,
        family: Family,
        set_up: Callable[[Kernel, DeviceInfo], Runnable] | None = None,
        *,
        typical: Mapping[str, Any] | None = None,
    ) -> Checkout:
        """Register an op of your own for some variants, in place of any that vkkit has.

        Parameters
        ----------
        pattern : str
            A variant's name, which may have wildcards.
        family : Family
            Its cases, with their references.
        set_up : function, optional
            ``set_up(kernel, device)`` gets the variant's `Kernel` and a `DeviceInfo`, and returns the kernel
            with its grid, constants and bindings, or a `Chain`.
        typical : dict, optional
            The family's sizes for the case to time.

        Returns
        -------
        Checkout
            A copy in which those variants are ops, at every revision.

        Raises
        ------
        NotFoundError
            The pattern matches nothing.
        UsageError
            `family` is no Family or lacks a size of `typical`, or `set_up` is no function.

        Examples
        --------
        >>> def make(draw, n):
        ...     x = draw(n, "i32")
        ...     return vkkit.Case(data_a=x).expect(data_d=x[::-1])
        >>> def set_up(kernel, device):
        ...     return kernel.replace(groups=lambda a: a.data_a.size)
        >>> family = vkkit.Family(make, n=(1, 99))
        >>> checkout = vkkit.ggml.Checkout(checkout_folder).with_op("reverse_i32", family, set_up)
        >>> vkkit.check(checkout.op("reverse_i32")).ok
        True
        """
        if not isinstance(family, Family) or not (set_up is None or callable(set_up)):
            raise UsageError("with_op takes a pattern, a Family, and a function that sets the kernel up")
        if unknown := sorted({*(typical or ())} - {*family.sizes}):
            raise UsageError(f"the family has no size {unknown[0]}. It has: {', '.join(family.sizes)}")
        recipe = partial(users_op, family=family, set_up=set_up, typical=dict(typical or {}))
        other = copy.copy(self)
        other._own = {**self._own, **dict.fromkeys(self.matching(pattern), recipe)}
        return other

    def kernel(self, name: str) -> Kernel:
        """Open a variant as a plain Kernel. The grid, constants and arguments are yours to give.

        Parameters
        ----------
        name : str
            The name of a variant.

        Returns
        -------
        Kernel
            With the variant's source, defines and flags.

        Raises
        ------
        NotFoundError
            There is no such variant.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).kernel("relu_f32").defines["A_TYPE"]
        'float'
        """
        variant = self._variant(name)
        options = compile_options(variant)
        settings = {"target": options.target, "optimize": options.optimize, "debug": options.debug}
        return self.shader(variant.source.name, variant.defines, **settings)

    def shader(self, file: str, defines: Mapping[str, Any] | None = None, **settings: Any) -> Kernel:
        """Open a file of the shader folder. This needs no build.

        Parameters
        ----------
        file : str
            Its name. ".comp" may be left out.
        defines : dict, optional
            The preprocessor's defines.
        **settings
            Other arguments of `Kernel`.

        Returns
        -------
        Kernel

        Raises
        ------
        FileError
            There is no such file.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).shader("ramp").name
        'ramp.comp'
        """
        path = self.shaders / (file if Path(file).suffix else f"{file}.comp")
        if not self._has(path):
            raise FileError(f"there is no {path}" + (f" at {self.revision}" if self.revision else ""))
        kernel = Kernel(path, defines=defines, **settings)
        return kernel.replace(files=kernel.replace(files=self._texts).files) if self._texts else kernel

    def at(self, revision: str) -> Checkout:
        """Read the shaders of a git revision. The working tree is not touched.

        Parameters
        ----------
        revision : str
            A commit, branch or tag.

        Returns
        -------
        Checkout
            That revision's shaders, with this build's variants.

        Raises
        ------
        FileError
            git cannot read the revision.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).at("HEAD").revision
        'HEAD'
        """
        other = copy.copy(self)
        other.revision, other._texts = revision, texts_at(self.shaders, revision)
        source = self.shaders / f"{PROGRAM}.cpp"
        if source.exists() and other._texts.get(str(source)) != read_text(source):
            warnings.warn(
                f"{source.name} differs at {revision}, so its defines may too. "
                "To be sure, build that revision in a second checkout and compare with that.",
                stacklevel=2,
            )
        return other

    def changed(self, against: str | Checkout = "HEAD", names: Iterable[str] | None = None) -> list[str]:
        """Find the variants that are new, or whose SPIR-V differs.

        Parameters
        ----------
        against : str or Checkout
            A git revision, or another checkout.
        names : iterable of str, optional
            The variants to look at. By default, all.

        Returns
        -------
        list of str

        Raises
        ------
        CompileError
            An edited variant does not compile.

        Examples
        --------
        >>> vkkit.ggml.Checkout(checkout_folder).changed(names=["relu_f32"])
        []
        """
        other = self._other(against)

        @cache
        def edited(ours: str, theirs: str) -> bool:
            return [*self.shader(ours).files.values()] != [*other.shader(theirs).files.values()]

        def differs(name: str) -> bool:
            new, old = self._variant(name), other.variants.get(name)
            if old is None or not other._has(old.source):
                return True
            same_options = compile_options(new) == compile_options(old)
            if same_options and not edited(new.source.name, old.source.name):
                return False
            if name not in other:
                return True
            kernels = self.kernel(name), other.kernel(name)
            # Optimising takes ten times as long, and most edits to a shared include reach few variants.
            if same_options and _same_spirv(*(kernel.replace(optimize=False) for kernel in kernels)):
                return False
            return not _same_spirv(*kernels)

        candidates = list(self.variants if names is None else names)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(itertools.compress(candidates, pool.map(differs, candidates)))

    def compare(
        self,
        names: str | Iterable[str] | None = None,
        against: str | Checkout = "HEAD",
        cases: Cases | None = None,
        *,
        sizes: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Comparison:
        """Check and time ops against their versions in a git revision, or in another checkout.

        Parameters
        ----------
        names : str or iterable of str, optional
            By default, every op that changed and that the device can run.
        against : str or Checkout
            A git revision, or another checkout.
        cases : Case, list of Case or Family, optional
            By default, each op gets its `typical(**sizes)`.
        sizes : dict, optional
            Sizes for those typical cases.
        **options
            Other arguments of `vkkit.compare`. A `budget` is shared equally among the ops.

        Returns
        -------
        Comparison
            It checks only the timed cases. ``vkkit ggml diff`` makes the whole table for a pull request.

        Raises
        ------
        UsageError
            There is nothing to compare.
        UnsupportedError
            The device cannot run an op that was named, or can run none of those that changed.

        Examples
        --------
        >>> checkout = vkkit.ggml.Checkout(checkout_folder)
        >>> checkout.compare("relu_f32", sizes={"n": 64}, budget=0.05).ok
        True
        """
        other = self._other(against)
        labels = other.revision or str(other.path), self.revision or "working tree"
        wanted = [names] if isinstance(names, str) else names
        if wanted is None:
            changed, known = self.changed(other), set(self.op_names)
            chosen = [name for name in changed if name in known and name in other]
            changed += changed_host_files(self, other)
        else:
            changed = chosen = list(wanted)
        if not chosen:
            raise UsageError(f"nothing to compare: no op that {labels[0]} has too differs from it")
        options = {"device": self.device, **options}
        if options.get("budget") is not None:
            options["budget"] = positive("budget", options["budget"]) / len(chosen)
        parts, refusals = {}, []
        for name in chosen:
            try:
                old, new = other.op(name), self.op(name)
                given = cases
                if cases is None and isinstance(new, GgmlOp):
                    given = new.typical(options.get("seed", 0), **sizes or {})
                parts[name] = compare(dict(zip(labels, (old, new), strict=True)), given, **options)
            except UnsupportedError as refusal:
                refusals.append(f"{name}: {refusal}")
        if refusals and (wanted is not None or not parts):
            raise UnsupportedError("\n".join(refusals))
        if refusals:
            warnings.warn("\n".join(["these changed too, but were left out:", *refusals]), stacklevel=2)
        return _warning_of(joined_comparisons(parts), [name for name in changed if name not in parts])

    @property
    def device(self) -> Device:
        """The device that ops are set up for. By default it gets the exact SPIR-V, as it does from ggml."""
        return as_device(DIRECT if self._device is None else self._device)

    def _variant(self, name: str) -> Variant:
        if name not in self.variants:
            close = difflib.get_close_matches(name, self.variants, 5)
            raise NotFoundError(f"there is no variant {name!r}. Similar: {', '.join(close) or 'none'}")
        return self.variants[name]

    def _other(self, against: str | Checkout) -> Checkout:
        return against if isinstance(against, Checkout) else self.at(against)

    def _has(self, path: Path) -> bool:
        return str(path) in self._texts if self._texts else path.is_file()

    def _op(self, name: str, device: DeviceInfo) -> GgmlOp:
        recipe = self._own.get(name) or recipe_for(name)
        assert recipe is not None
        return remakable(recipe(self._host(device, name)), partial(self._op, name))

    def _host(self, device: DeviceInfo, name: str) -> Host:
        kernel = self.kernel(name).replace(float_controls=self._float_controls(device))
        if "cooperativeMatrixDecodeVector" not in device.features:
            kernel = without_vector_decoders(kernel)
        return Host(name, kernel, device, partial(self._host, device))

    def _float_controls(self, device: DeviceInfo) -> list[str]:
        """Those that ggml's host patches into each module. Older checkouts have `_rte` variants instead."""
        if any(self._has(self.shaders / file) for file in _RTE_FILES):
            return []
        return [control for control, feature in FLOAT_CONTROLS.items() if feature in device.features]

    def __contains__(self, name: str) -> bool:
        """Whether the variant exists. At a revision, it must also compile from the files of that revision."""
        if name not in self.variants or not self._has(self.variants[name].source):
            return False
        try:
            return not self.revision or bool(self.kernel(name).replace(optimize=False).compile())
        except CompileError:
            return False

    def __repr__(self) -> str:
        place = f"{self.path} at {self.revision}" if self.revision else str(self.path)
        if self.generator is None:
            return f"Checkout({place}): no build found, so shaders open only with defines given by hand"
        return f"Checkout({place}): {len(self.variants):,} variants, {len(self.op_names):,} with a reference"


def changed_host_files(checkout: Checkout, other: Checkout) -> list[str]:
    """The names of the C++ files that differ and that vkkit does not run.

    The generator is among them unless each side has its own build.
    """
    folder, generator = checkout.shaders.parent, f"{checkout.shaders.name}/{PROGRAM}.cpp"
    patterns = _HOST_FILES if folder.name == "ggml-vulkan" else [f"ggml-vulkan{one}" for one in _HOST_FILES]
    if other.revision:
        return edited_since(folder, other.revision, [*patterns, generator])
    ours, theirs = (
        {path.name: read_text(path) for pattern in patterns for path in one.shaders.parent.glob(pattern)}
        for one in (checkout, other)
    )
    return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))


def snapshot_of(checkout: Checkout) -> Checkout:
    """A copy that holds its variants and the text of its shaders, and so works where its folder is absent."""
    held = copy.copy(checkout)
    sources = {variant.source for variant in held.variants.values()}
    sources |= {held.shaders / name for name in _RTE_FILES}
    kernels = (checkout.shader(path.name) for path in sources if checkout._has(path))
    held._texts = {name: text for kernel in kernels for name, text in kernel.files.items()}
    held._device = None
    return held


def texts_of(snapshot: Checkout) -> Mapping[str, str]:
    """The text of each shader and include that `snapshot_of` has read, by its path."""
    return snapshot._texts


def set_up_for(checkout: Checkout, device: Device) -> Checkout:
    """A copy whose ops are set up for another device."""
    other = copy.copy(checkout)
    other._device = device
    return other


def without_vector_decoders(kernel: Kernel) -> Kernel:
    """ggml's host strips these decoders from the SPIR-V for a driver that lacks them."""
    if _VECTOR_DECODERS in kernel.defines:
        kernel = kernel.replace(defines={_VECTOR_DECODERS: None})
    return with_state(kernel, scalar_decoders=True)  # for the shaders that ask the compiler, and no define


def is_checkout(folder: Path) -> bool:
    return any((folder / shaders).is_dir() for shaders in _SHADER_FOLDERS)


def _same_spirv(one: Kernel, other: Kernel) -> bool:
    return one.compile().spirv == other.compile().spirv


def _warning_of(comparison: Comparison, left_out: list[str]) -> Comparison:
    """The comparison, which says in its own text what changed and is not in it."""
    if not left_out:
        return comparison
    first, *cases = comparison.cases
    old, new = first.entries
    new = replace(new, warnings=(f"changed too, and not checked: {', '.join(left_out)}", *new.warnings))
    return replace(comparison, cases=(replace(first, entries=(old, new)), *cases))


def joined_comparisons(parts: Mapping[str, Comparison]) -> Comparison:
    """One table, in which the variant's name is the first size of each case."""
    cases = tuple(
        replace(case, sizes={"variant": name, **case.sizes}) for name in parts for case in parts[name].cases
    )
    first, *more = parts.values()
    kernels = {f"{name}, {label}": kernel for name in parts for label, kernel in parts[name].kernels.items()}
    return replace(first, cases=cases, kernels=kernels if more else first.kernels)
