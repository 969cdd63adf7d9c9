"""`vkkit ggml`."""

from __future__ import annotations

import contextlib
import itertools
import json
import multiprocessing
import runpy
import shlex
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options, surveys, targets
from vkkit.fleet.sweep import OpVerdict, Suite, check_suite, suite_of
from vkkit.ggml import Checkout, GgmlOp
from vkkit.hunting.vendors import SUBGROUP_SIZE_OF
from vkkit.reviewing.builds import build_rows
from vkkit.reviewing.changes import host_rows
from vkkit.reviewing.hunts import hunted
from vkkit.reviewing.recorded import ByVariant, kept_by_variant, recorded_suite
from vkkit.reviewing.table import ChangeTable, exit_status, row_for_json
from vkkit.reviewing.variants import Reviewer
from vkkit.runtime.backends import DIRECT, SIMULATOR

T = TypeVar("T")


@dataclass(frozen=True)
class _Location:
    """What it takes to open the checkout, in this process or in another."""

    folder: str
    build: str | None
    own: Path | None = None
    device_name: str | None = None
    backend: str = DIRECT


@cache
def _opened(location: _Location) -> Checkout:
    return _open(location, vkkit.device(location.backend, location.device_name))


def _open(location: _Location, device: vkkit.Device | None = None) -> Checkout:
    checkout = Checkout(location.folder, location.build, device=device)
    if location.own is None:
        return checkout
    with contextlib.redirect_stdout(sys.stderr):  # the file's own prints must not spoil --json
        add_ops = runpy.run_path(str(location.own)).get("add_ops")
        extended = add_ops(checkout) if callable(add_ops) else None
    if not isinstance(extended, Checkout):
        raise click.UsageError(f"{location.own} must define add_ops(checkout), returning a Checkout")
    return extended


def _other(location: _Location, against: str, against_checkout: str | None) -> Checkout:
    if against_checkout:
        return _opened(replace(location, folder=against_checkout, build=None))
    return _opened(location).at(against)


@cache
def _recorded(location: _Location, files: tuple[Path, ...]) -> ByVariant:
    return kept_by_variant(_named(files, _opened(location)))


def _named(files: Iterable[Path], *checkouts: Checkout) -> list[vkkit.Recording]:
    """The recordings. The checkouts name those kernels that the program did not."""
    return [targets.read_recording(file).with_sources(checkouts) for file in files]


def _in_checkout(function: Callable[..., None]) -> Callable[..., None]:
    """Add DIR, --build and --own to a command. It gets them, with its device, as one _Location."""

    @click.argument("folder", metavar="DIR")
    @click.option("--build", metavar="DIR", help="CMake's build folder, if it lies elsewhere.")
    @click.option(
        "--own",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A Python file whose add_ops(checkout) adds ops of your own.",
    )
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
_recordings = click.option(
    "--recording",
    "recordings",
    multiple=True,
    type=options.FILE,
    help="Take cases from it too. May be repeated.",
)


def _against(function: Callable[..., None]) -> Callable[..., None]:
    revision = click.option(
        "--against", default="HEAD", show_default=True, metavar="REVISION", help="A git revision."
    )
    second = click.option(
        "--against-checkout", metavar="DIR", help="A second checkout with its own build, instead."
    )
    return revision(second(function))


def _op_names(checkout: Checkout, patterns: Sequence[str], recorded: Iterable[str] = ()) -> list[str]:
    """The variants that match and can be checked. Each pattern must match at least one such variant."""
    known = {*checkout.op_names, *recorded}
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
    recordings: tuple[Path, ...] = ()

    def __call__(self, name: str) -> OpVerdict:
        checkout, chosen = _opened(self.location), _sizes(self.sizes)

        kept = _recorded(self.location, self.recordings).get(name, ())

        def open_suite() -> Suite:
            if name in checkout.op_names:
                op = _op(checkout, name)
                yield from suite_of(op.kernel, op.family, [chosen] if chosen else op.suite(), self.seed)
            yield from recorded_suite(kept, checkout, name)

        verdict = check_suite(name, open_suite, checkout.device, self.timeout)
        if not kept or verdict.reason:
            return verdict
        told = f"{len(kept):,} of {verdict.cases:,} cases expect only the recorded result"
        return replace(verdict, reason=told)

    def each(self, names: Sequence[str], jobs: int = 1) -> Iterator[OpVerdict]:
        if jobs == 1:
            yield from map(self, names)
            return
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
        try:
            yield from pool.map(self, names)
        finally:
            pool.shutdown(cancel_futures=True)


def _echoed(verdicts: Iterable[T], *, err: bool) -> list[T]:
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
    context.call_on_close(_recorded.cache_clear)
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: click.echo(f"vkkit: {message}", err=True)


@command.command("list")
@_in_checkout
@_patterns
@click.option("--ops", "only_ops", is_flag=True, help="Only those that have a reference.")
@options.as_json
def list_variants(location: _Location, patterns: Sequence[str], only_ops: bool, as_json: bool) -> None:
    """List variants, with source, flags and defines."""
    checkout = _open(location)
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
@_recordings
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
        surveys.refuse(size=settings.pop("sizes"), recording=settings.pop("recordings"), jobs=jobs > 1)
        checkout = _open(location)
        names = _op_names(checkout, patterns)
        surveys.finish(fleet.sweep(checkout, names, progress=surveys.shows_progress(), **settings), as_json)
    checkout = _opened(location)
    names, device = (
        _op_names(checkout, patterns, _recorded(location, settings["recordings"])),
        checkout.device.name,
    )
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
@_against
@_recordings
@click.option("--against-recording", type=options.FILE, help="The old build's, to pair with one --recording.")
@click.option("--budget", type=float, help="Seconds for each variant, at most.")
@_timing_options
def diff(
    location: _Location,
    patterns: Sequence[str],
    against: str,
    against_checkout: str | None,
    recordings: Sequence[Path],
    against_recording: Path | None,
    save: Sequence[Path],
    as_json: bool,
    sizes: Sequence[str],
    seed: int,
    timeout: float,
    **timing: Any,
) -> None:
    """Check and time all that differs from a revision, and print the table for a pull request.

    It exits with 1 if anything fails, and with 2 if any change is left unchecked.
    """
    if against_recording and len(recordings) != 1:
        raise click.UsageError(
            "--against-recording needs one --recording, of the same command with the new build"
        )
    checkout, other = _opened(location), _other(location, against, against_checkout)
    changed = checkout.changed(other, checkout.matching(*patterns or "*"))
    opened = _named([*recordings, *filter(None, [against_recording])], other, checkout)
    recorded = kept_by_variant(opened)
    reviewer = Reviewer(checkout, other, recorded, seed, timeout, _sizes(sizes), timing)
    rows = _echoed(map(reviewer.row, changed), err=True)
    built = (
        _echoed(build_rows(opened[1], opened[0], checkout.device, timeout), err=True)
        if against_recording
        else None
    )
    rows += host_rows(checkout, other, built)
    label = against_checkout or against
    table = ChangeTable(
        label, checkout.device.info, timing["mode"], tuple(changed), tuple(rows), tuple(patterns)
    )
    click.echo(
        table.json() if as_json else table.markdown() if table.rows else f"no variant differs from {label}"
    )
    for path in save:
        table.save(path)
    raise click.exceptions.Exit(exit_status(table.rows))


@command.command("hunt")
@_in_checkout
@_patterns
@_against
@click.option(
    "--vendor",
    "vendors",
    multiple=True,
    default=("amd", "intel", "nvidia"),
    show_default=True,
    type=click.Choice(list(SUBGROUP_SIZE_OF)),
    help="Hunt as ggml dispatches on this maker's GPU too. May be repeated.",
)
@click.option(
    "--size", "sizes", multiple=True, metavar="NAME=VALUE", help="Keep one of the family's sizes fixed."
)
@click.option("--budget", default=20.0, show_default=True, help="Seconds for each variant.")
@click.option("--backend", default=DIRECT, show_default=True, help=f"{DIRECT}, or {SIMULATOR} alone.")
@options.device
@options.seed
@options.as_json
def hunt(
    location: _Location,
    patterns: Sequence[str],
    against: str,
    against_checkout: str | None,
    vendors: Sequence[str],
    as_json: bool,
    **settings: Any,
) -> None:
    """Search for failing cases, as each vendor's dispatch: in the variants named, or else those that changed.

    It exits with 1 if it finds one, and with 2 if any variant could not be hunted, or any change did not run.
    """
    checkout = _opened(location)
    settings["sizes"] = _sizes(settings["sizes"])
    old = None if patterns else _other(location, against, against_checkout)
    names = checkout.matching(*patterns) if old is None else checkout.changed(old)
    variants = (hunted(checkout, old, name, vendors, **settings) for name in names)
    rows = _echoed(itertools.chain(variants, [] if old is None else host_rows(checkout, old)), err=as_json)
    counts = ", ".join(f"{n:,} {status}" for status, n in Counter(row.status for row in rows).items())
    summary = {"ok": not exit_status(rows), "variants": [row_for_json(row) for row in rows]}
    told = counts or f"no variant differs from {against_checkout or against}"
    click.echo(json.dumps(summary, default=str) if as_json else told)
    raise click.exceptions.Exit(exit_status(rows))
