"""Checkout: a user's ggml or llama.cpp folder."""

from __future__ import annotations

import copy
import difflib
import fnmatch
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vkkit
from vkkit.build.variant import Variant, compile_options
from vkkit.errors import CompileError, FileError, NotFoundError, SetupError, UnsupportedError, UsageError
from vkkit.files import PathLike
from vkkit.ggml.generator import PROGRAM, find_generator, list_variants
from vkkit.ggml.git import texts_at
from vkkit.ggml.host import FLOAT_CONTROLS, Host
from vkkit.ggml.hosts import elementwise, mat_mul, mat_vec, rows, weights
from vkkit.ggml.op import GgmlOp
from vkkit.glsl.source import read_text
from vkkit.model.family import Cases
from vkkit.model.kernel import Kernel
from vkkit.runtime.backends import DIRECT
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike, as_device

if TYPE_CHECKING:
    from vkkit.timing.comparison import Comparison

# llama.cpp has ggml under ggml/, and until November 2024 the shaders lay directly in src/.
_SHADER_FOLDERS = [
    f"{root}src/{middle}vulkan-shaders" for root in ("", "ggml/") for middle in ("ggml-vulkan/", "")
]
_RECIPES = {
    re.compile(pattern): recipe
    for module in (elementwise, rows, weights, mat_vec, mat_mul)
    for pattern, recipe in module.RECIPES.items()
}
_VECTOR_DECODERS = "GGML_VULKAN_COOPMAT2_DECODE_VECTOR"


class Checkout:
    """It reads the shaders, and runs the generator of a build that exists. It fetches and builds nothing.

    `build` is CMake's build folder, or the generator itself; any folder in the checkout is found unasked.
    Ops are set up as ggml would for `device`.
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
        self._texts: Mapping[str, str] = {}  # a revision's files, by their paths in the working tree

    @cached_property
    def variants(self) -> Mapping[str, Variant]:
        """By name, with source, defines and flags."""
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
        return [name for name in self.variants if _recipe(name)]

    def matching(self, *patterns: str) -> list[str]:
        """The variants whose names match one of these, which may have wildcards: "mul_mat_vec_q4_*"."""
        found = [
            fnmatch.filter(self.variants, pattern) or [self._variant(pattern).name] for pattern in patterns
        ]
        return list(dict.fromkeys(itertools.chain(*found)))

    def op(self, name: str) -> GgmlOp | Kernel:
        """The variant as ggml dispatches it, with a reference and a family. Any other is a plain Kernel."""
        recipe = _recipe(name)
        host = self._host(name)
        return recipe(host) if recipe else host.kernel

    def kernel(self, name: str) -> Kernel:
        """The variant's source, defines and flags. The grid, constants and arguments are yours to give."""
        variant = self._variant(name)
        options = compile_options(variant)
        settings = {"target": options.target, "optimize": options.optimize, "debug": options.debug}
        return self.shader(variant.source.name, variant.defines, **settings)

    def shader(self, file: str, defines: Mapping[str, Any] | None = None, **settings: Any) -> Kernel:
        """A file of the shader folder, with defines and other settings of Kernel. It needs no build."""
        path = self.shaders / (file if Path(file).suffix else f"{file}.comp")
        if not self._has(path):
            raise FileError(f"there is no {path}" + (f" at {self.revision}" if self.revision else ""))
        kernel = Kernel(path, defines=defines, **settings)
        return kernel.replace(files=kernel.replace(files=self._texts).files) if self.revision else kernel

    def at(self, revision: str) -> Checkout:
        """The shaders of a git revision, with this build's variants. The working tree is not touched."""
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
        """The variants, of all or of `names`, that a revision lacks or has with other SPIR-V."""
        other = self._other(against)

        @cache
        def edited(ours: str, theirs: str) -> bool:
            return [*self.shader(ours).files.values()] != [*other.shader(theirs).files.values()]

        def differs(name: str) -> bool:
            new, old = self._variant(name), other.variants.get(name)
            if old is None or not other._has(old.source):
                return True
            if compile_options(new) == compile_options(old) and not edited(new.source.name, old.source.name):
                return False
            if name not in other:
                return True
            kernels = self.kernel(name), other.kernel(name)
            # Optimising takes ten times as long, and most edits to a shared include reach few variants.
            return not (
                compile_options(new) == compile_options(old)
                and _alike(*(k.replace(optimize=False) for k in kernels))
            ) and not _alike(*kernels)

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
        """Check and time ops in the working tree against a git revision, or against another checkout.

        With no names it takes every op that changed and that the device can run. With no cases, each
        gets its `typical(**sizes)`. `options` go to `vkkit.compare`. `.markdown()` of the result is the
        table for a pull request.
        """
        other = self._other(against)
        labels = other.revision or str(other.path), self.revision or "working tree"
        wanted = [names] if isinstance(names, str) else names
        if wanted is None:
            chosen = [name for name in self.changed(other, self.op_names) if name in other]
        else:
            chosen = list(wanted)
        if not chosen:
            raise UsageError(f"nothing to compare: no op that {labels[0]} has too differs from it")
        options = {"device": self.device, **options}
        parts, refusals = {}, []
        for name in chosen:
            try:
                old, new = other.op(name), self.op(name)
                given = cases
                if cases is None and isinstance(new, GgmlOp):
                    given = new.typical(options.get("seed", 0), **sizes or {})
                parts[name] = vkkit.compare(dict(zip(labels, (old, new), strict=True)), given, **options)
            except UnsupportedError as refusal:
                refusals.append(f"{name}: {refusal}")
        if refusals and (wanted is not None or not parts):
            raise UnsupportedError("\n".join(refusals))
        if refusals:
            warnings.warn("\n".join(["these changed too, but were left out:", *refusals]), stacklevel=2)
        return _joined(parts)

    @property
    def device(self) -> Device:
        """ggml hands the driver its exact SPIR-V, so the default is the vulkan back end."""
        return as_device(DIRECT if self._device is None else self._device)

    def _variant(self, name: str) -> Variant:
        if name not in self.variants:
            close = difflib.get_close_matches(name, self.variants, 5)
            raise NotFoundError(f"there is no variant {name!r}. Similar: {', '.join(close) or 'none'}")
        return self.variants[name]

    def _other(self, against: str | Checkout) -> Checkout:
        return against if isinstance(against, Checkout) else self.at(against)

    def _has(self, path: Path) -> bool:
        return str(path) in self._texts if self.revision else path.is_file()

    def _host(self, name: str) -> Host:
        device = self.device.info
        kernel = self.kernel(name).replace(float_controls=self._float_controls(device))
        # ggml's host strips these decoders from the SPIR-V for a driver that lacks them.
        if _VECTOR_DECODERS in kernel.defines and "cooperativeMatrixDecodeVector" not in device.features:
            kernel = kernel.replace(defines={_VECTOR_DECODERS: None})
        return Host(name, kernel, device, self._host)

    def _float_controls(self, device: DeviceInfo) -> list[str]:
        """The host patches them in, except in older checkouts, which have `_rte` variants instead."""
        if any(self._has(self.shaders / file) for file in ("rte.glsl", "rte.comp")):
            return []
        return [control for control, feature in FLOAT_CONTROLS.items() if feature in device.features]

    def __contains__(self, name: str) -> bool:
        """A revision has those of this build's variants that compile from its files."""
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


def _recipe(name: str) -> Callable[[Host], GgmlOp] | None:
    for pattern, recipe in _RECIPES.items():
        if match := pattern.fullmatch(name):
            return partial(recipe, **match.groupdict())
    return None


def _alike(one: Kernel, other: Kernel) -> bool:
    return one.compile().spirv == other.compile().spirv


def _joined(parts: Mapping[str, Comparison]) -> Comparison:
    """One table, in which the variant's name is the first size of each case."""
    cases = tuple(
        replace(case, sizes={"variant": name, **case.sizes}) for name in parts for case in parts[name].cases
    )
    first, *more = parts.values()
    kernels = {f"{name}, {label}": kernel for name in parts for label, kernel in parts[name].kernels.items()}
    return replace(first, cases=cases, kernels=kernels if more else first.kernels)
