"""`vkkit ggml`."""

from __future__ import annotations

import json
import multiprocessing
import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options, surveys, targets
from vkkit.fleet.sweep import OpVerdict, Suite, check_suite
from vkkit.ggml import Checkout, GgmlOp
from vkkit.runtime.backends import DIRECT, SIMULATOR


@dataclass(frozen=True)
class _Location:
    """What it takes to open the checkout, in this process or in another."""

    folder: str
    build: str | None
    device_name: str | None = None
    backend: str = DIRECT


@cache
def _opened(location: _Location) -> Checkout:
    return Checkout(
        location.folder, location.build, device=vkkit.device(location.backend, location.device_name)
    )


def _in_checkout(function: Callable[..., None]) -> Callable[..., None]:
    """Add DIR and --build to a command, which gets them, and its choice of device, as one _Location."""

    @click.argument("folder", metavar="DIR")
    @click.option("--build", metavar="DIR", help="CMake's build folder, if it lies elsewhere.")
    @wraps(function)
    def with_location(**given: Any) -> None:
        names = [found.name for found in fields(_Location) if found.name in given]
        function(_Location(**{name: given.pop(name) for name in names}), **given)

    return with_location


def _timing_options(function: Callable[..., None]) -> Callable[..., None]:
    """The options that `bench` and `diff` share."""
    for option in (
        options.as_json,
        options.save,
        options.timeout,
        options.seed,
        options.device,
        options.mode,
    ):
        function = option(function)
    return targets.size(function)


_patterns = click.argument("patterns", metavar="[VARIANT]...", nargs=-1)


def _op_names(checkout: Checkout, patterns: Sequence[str]) -> list[str]:
    """The variants that match and have a reference. Each pattern must match at least one such variant."""
    known = set(checkout.op_names)
    for pattern in patterns:
        if known.isdisjoint(checkout.matching(pattern)):
            raise vkkit.UnsupportedError(f"vkkit has no reference for {pattern}; see `vkkit ggml list --ops`")
    return [name for name in checkout.matching(*patterns or "*") if name in known]


def _op(checkout: Checkout, name: str) -> GgmlOp:
    op = checkout.op(name)
    assert isinstance(op, GgmlOp)
    return op


def _for_json(verdicts: Iterable[OpVerdict]) -> list[dict[str, Any]]:
    return [{"variant": (facts := asdict(verdict)).pop("name"), **facts} for verdict in verdicts]


@dataclass(frozen=True)
class _VariantChecker:
    """Puts variants through their suites. It can be sent to another process, for --jobs."""

    location: _Location
    seed: int
    timeout: float
    sizes: Sequence[str] = ()

    def __call__(self, name: str) -> OpVerdict:
        checkout, chosen = _opened(self.location), _sizes(self.sizes)

        def open_suite() -> Suite:
            op = _op(checkout, name)
            suite = [chosen] if chosen else op.suite()
            return op.kernel, (op.family.at(seed=self.seed, **sizes) for sizes in suite)

        return check_suite(name, open_suite, checkout.device, self.timeout)

    def each(self, names: Sequence[str], jobs: int = 1) -> Iterator[OpVerdict]:
        if jobs == 1:
            yield from map(self, names)
            return
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
        try:
            yield from pool.map(self, names)
        finally:
            pool.shutdown(cancel_futures=True)


def _echoed(verdicts: Iterable[OpVerdict], *, err: bool) -> list[OpVerdict]:
    """Print each verdict as it arrives."""
    printed = []
    for verdict in verdicts:
        click.echo(verdict, err=err)
        printed.append(verdict)
    return printed


def _exit_status(verdicts: Sequence[OpVerdict]) -> int:
    statuses = {verdict.status for verdict in verdicts}
    return 1 if "FAIL" in statuses else COULD_NOT_RUN if "ERROR" in statuses or "PASS" not in statuses else 0


@click.group("ggml")
@click.pass_context
def command(context: click.Context) -> None:
    """Work on DIR, a checkout of ggml or llama.cpp.

    A VARIANT is a name such as mul_mat_vec_q4_k_f32_f32, and may have wildcards.
    """
    context.call_on_close(_opened.cache_clear)
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: click.echo(f"vkkit: {message}", err=True)


@command.command("list")
@_in_checkout
@_patterns
@click.option("--ops", "only_ops", is_flag=True, help="Only those that have a reference.")
@options.as_json
def list_variants(location: _Location, patterns: Sequence[str], only_ops: bool, as_json: bool) -> None:
    """List variants, with source, flags and defines."""
    checkout = Checkout(location.folder, location.build)
    known = set(checkout.op_names)
    names = [name for name in checkout.matching(*patterns or "*") if name in known or not only_ops]
    variants = [checkout.variants[name] for name in names]
    if as_json:
        shown = ("name", "source", "defines", "flags")
        rows = [{key: getattr(v, key) for key in shown} | {"op": v.name in known} for v in variants]
        click.echo(json.dumps({"ok": True, "variants": rows}, default=str))
        return
    for variant in variants:
        defines = (f"-D{name}={value}" for name, value in variant.defines.items())
        arguments = shlex.join([variant.source.name, *variant.flags, *defines])
        click.echo(f"{'op' if variant.name in known else '--'} {variant.name:<32} {arguments}")
    click.echo(f"{len(names):,} variants, {len(known.intersection(names)):,} with a reference (op)", err=True)


@command.command("check")
@surveys.with_fleet
@_in_checkout
@_patterns
@targets.size
@click.option("-j", "--jobs", default=1, type=click.IntRange(1), help="Variants at a time.")
@click.option("--backend", default=DIRECT, show_default=True, help=f"{DIRECT}, or {SIMULATOR} to see races.")
@options.device
@options.seed
@options.timeout
@options.as_json
def check(location: _Location, patterns: Sequence[str], jobs: int, as_json: bool, **settings: Any) -> None:
    """Compare variants with their references: all that have one, unless some are named."""
    if fleet := settings.pop("fleet"):
        surveys.refuse(size=settings.pop("sizes"), jobs=jobs > 1)
        checkout = Checkout(location.folder, location.build)
        names = _op_names(checkout, patterns)
        surveys.finish(fleet.sweep(checkout, names, progress=surveys.shows_progress(), **settings), as_json)
    names, device = _op_names(_opened(location), patterns), _opened(location).device.name
    verdicts = _echoed(_VariantChecker(location, **settings).each(names, jobs), err=as_json)
    counts = Counter(verdict.status for verdict in verdicts)
    status = _exit_status(verdicts)
    summary = {"ok": not status, "device": device, "variants": _for_json(verdicts)}
    told = ", ".join(f"{count:,} {word}" for word, count in counts.items()) or "nothing to check"
    click.echo(json.dumps(summary, default=str) if as_json else f"{told} on {device}")
    raise click.exceptions.Exit(status)


@command.command("bench")
@_in_checkout
@click.argument("variant")
@click.option("--budget", default=0.5, show_default=True, help="Seconds for all the timing, at most.")
@_timing_options
def bench(
    location: _Location, variant: str, sizes: Sequence[str], save: list[Path], as_json: bool, **settings: Any
) -> None:
    """Check and time a variant at a model's size. If wildcards match several, compare them on one case."""
    checkout = _opened(location)
    ops = {name: _op(checkout, name) for name in _op_names(checkout, [variant])}
    first = next(iter(ops.values()))
    case = first.typical(settings.pop("seed"), **_sizes(sizes))
    if len(ops) > 1:
        comparison = vkkit.compare(ops, case, device=checkout.device, **settings)
        options.finish(comparison, comparison.ok, as_json, save)
    if not (report := vkkit.check(first, case, device=checkout.device, timeout=settings["timeout"])):
        options.finish(report, False, as_json)
    options.finish(vkkit.bench(first, case, device=checkout.device, **settings), True, as_json, save)


def _sizes(given: Sequence[str]) -> dict[str, Any]:
    return {name: targets.literal(text) for name, text in targets.assignments(given).items()}


@command.command("diff")
@_in_checkout
@_patterns
@click.option("--against", default="HEAD", show_default=True, metavar="REVISION", help="A git revision.")
@click.option("--against-checkout", metavar="DIR", help="A second checkout with its own build, instead.")
@click.option("--budget", type=float, help="Seconds for each variant, at most.")
@_timing_options
def diff(
    location: _Location,
    patterns: Sequence[str],
    against: str,
    against_checkout: str | None,
    budget: float | None,
    save: Sequence[Path],
    as_json: bool,
    **settings: Any,
) -> None:
    """Check and time the variants that differ from a revision, and print the table for a pull request."""
    checkout = _opened(location)
    second = against_checkout and _opened(replace(location, folder=against_checkout, build=None))
    other = second or checkout.at(against)
    changed = checkout.changed(other, checkout.matching(*patterns or "*"))
    if not changed:
        nothing = f"no variant differs from {against_checkout or against}"
        click.echo(json.dumps({"ok": True, "changed": []}) if as_json else nothing)
        return
    known = set(checkout.op_names)
    if plain := [name for name in changed if name not in known]:
        click.echo(f"changed, but with no reference to check: {', '.join(plain)}", err=True)
    # One timed case would miss a fault at an odd size, so each goes through its whole suite first.
    checker = _VariantChecker(location, settings["seed"], settings["timeout"])
    verdicts = _echoed(checker.each([name for name in changed if name in known]), err=True)
    status = _exit_status(verdicts)
    right = [verdict.name for verdict in verdicts if verdict.status == "PASS"]
    if new := [name for name in right if name not in other]:
        click.echo(f"new, so with nothing to be timed against: {', '.join(new)}", err=True)
    right = [name for name in right if name not in new]
    if status or not right:
        summary = {"ok": not status, "changed": changed, "variants": _for_json(verdicts)}
        click.echo(json.dumps(summary, default=str) if as_json else "nothing was timed", err=not as_json)
        raise click.exceptions.Exit(status)
    settings |= {"sizes": _sizes(settings["sizes"]), "budget": budget and budget * len(right)}
    comparison = checkout.compare(right, other, **settings)
    # A fault in the old revision alone is no failure: the change may be its fix.
    ok = all(row["verdict"] != "wrong" for row in comparison.rows)
    summary = {"ok": ok, "changed": changed, **json.loads(comparison.json())}
    click.echo(json.dumps(summary) if as_json else comparison.markdown())
    for path in save:
        comparison.save(path)
    raise click.exceptions.Exit(0 if ok else 1)
