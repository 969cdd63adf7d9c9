"""The verb `roofline`, and what it gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.results.result import Result
from vkkit.results.tables import duration, number, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.device import device as named_device
from vkkit.timing.bench import bench
from vkkit.timing.ceilings import probes
from vkkit.timing.measurement import CPU_CAVEAT
from vkkit.timing.sampler import timing_device
from vkkit.timing.timing import Timing, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_measured: dict[DeviceInfo, dict[str, float]] = {}


@dataclass(frozen=True)
class Point:
    """One timed case on a roofline.

    Attributes
    ----------
    kernel : str
        The label of its timing.
    sizes : dict
        The sizes at which a family made the case.
    mode : str
        The cache mode of its timing: "warm" or "cold".
    median_us, gb_per_s : float
        Its median time in microseconds, and its bandwidth in GB/s.
    gflop_per_s : float or None
        Its throughput in GFLOP/s, if `case.work` states its operations.

    Examples
    --------
    >>> timing = vkkit.bench(kernel, case.work(flops=100, bytes=800), budget=0.02)
    >>> round(vkkit.roofline(timing).points[0].intensity, 3)
    0.125
    """

    kernel: str
    sizes: dict[str, Any]
    mode: str
    median_us: float
    gb_per_s: float
    gflop_per_s: float | None
    _ceilings: tuple[str, ...] = field(default=(), repr=False)  # the compute ceilings that apply, if known

    @property
    def intensity(self) -> float | None:
        """Floating-point operations for each byte moved, or None if either is unknown."""
        return self.gflop_per_s / self.gb_per_s if self.gflop_per_s and self.gb_per_s else None


@dataclass(frozen=True, repr=False)
class Roofline(Result):
    """A device's measured ceilings, and how near some timings come. `vkkit.roofline` returns it.

    Attributes
    ----------
    device : DeviceInfo
        The device that was measured.
    gb_per_s : float
        The bandwidth ceiling, in GB/s, measured with a copy.
    gflop_per_s : dict of str to float
        The compute ceilings, in GFLOP/s: "f32", and "f16" and "matrix f16" if the device has them.
    points : tuple of Point
        One for each case of each timing.

    Examples
    --------
    >>> timing = vkkit.bench(kernel, case.work(flops=100, bytes=800), budget=0.02)
    >>> (row,) = vkkit.roofline(timing).rows
    >>> row["kernel"], row["bound"] in ("memory", "compute")
    ('scale.comp', True)
    """

    device: DeviceInfo
    gb_per_s: float
    gflop_per_s: dict[str, float]
    points: tuple[Point, ...]
    _format = "vkkit.Roofline"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each point, ready for `pandas.DataFrame`.

        The keys are "kernel", "case", "median_us", "gb_per_s", "gflop_per_s", "flop_per_byte", "bound",
        "share_of_bandwidth", and "share_of_f32" and so on for each compute ceiling. "bound" is "memory" or
        "compute": the ceiling that limits an f32 kernel of this arithmetic intensity.
        """
        ridge = self.gflop_per_s["f32"] / self.gb_per_s
        return [
            {
                "kernel": point.kernel,
                "case": settings_text(point.sizes),
                "median_us": point.median_us,
                "gb_per_s": point.gb_per_s,
                "gflop_per_s": point.gflop_per_s,
                "flop_per_byte": point.intensity,
                "bound": point.intensity and ("memory" if point.intensity < ridge else "compute"),
                "share_of_bandwidth": point.gb_per_s / self.gb_per_s,
                **{
                    f"share_of_{name}": point.gflop_per_s and point.gflop_per_s / peak
                    for name, peak in self.gflop_per_s.items()
                },
            }
            for point in self.points
        ]

    def plot(self) -> Figure:
        """Draw the ceilings and the points, as throughput against arithmetic intensity.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> vkkit.roofline().plot().get_suptitle()
        'Roofline of ...'
        """
        from vkkit.timing.figures import roofline_figure

        title = f"Roofline of {self.device.name}"
        return roofline_figure(title, self._footer(), self.gb_per_s, self.gflop_per_s, self.rows)

    def _headline(self) -> list[str]:
        rates = (f"{name} {number(rate)} GFLOP/s" for name, rate in self.gflop_per_s.items())
        lines = [f"Ceilings: {number(self.gb_per_s)} GB/s, {', '.join(rates)}"]
        if any(point.gb_per_s > self.gb_per_s and point.mode == "warm" for point in self.points):
            lines.append('A warm kernel can beat the bandwidth ceiling from the cache; mode="cold" cannot.')
        if any(point.gflop_per_s is None for point in self.points):
            lines.append("State a case's operations with case.work(flops=...) to place it under the roof.")
        return lines

    def _table(self) -> list[dict[str, Any]]:
        ceilings: list[dict[str, Any]] = [
            {"kernel": "ceiling: bandwidth", "gb_per_s": self.gb_per_s},
            *({"kernel": f"ceiling: {name}", "gflop_per_s": rate} for name, rate in self.gflop_per_s.items()),
        ]
        timed = (row | {"mode": point.mode} for point, row in zip(self.points, self.rows, strict=True))
        return [*timed, *ceilings]

    def _shown(self) -> list[dict[str, Any]]:
        """A shader is rated only against the kinds of arithmetic that it has."""
        return [
            {
                "kernel": row["kernel"],
                "case": row["case"],
                "cache": point.mode,
                "median": duration(row["median_us"]),
            }
            | {"FLOP/byte": row["flop_per_byte"], "bound": row["bound"]}
            | {
                f"of {name}": _percent(row.get(f"share_of_{name}"))
                for name in ("bandwidth", *(point._ceilings or self.gflop_per_s))
            }
            for point, row in zip(self.points, self.rows, strict=True)
        ]

    def _footer(self) -> str:
        modes = " and ".join(dict.fromkeys(point.mode for point in self.points))
        return f"{super()._footer()}{modes and f', {modes} cache'}." + (
            f" {CPU_CAVEAT}" if self.device.kind == "cpu" else ""
        )


def _percent(share: float | None) -> str | float | None:
    return share and f"{number(100 * share)}%"


def roofline(
    timings: Timing | Iterable[Timing] | Mapping[str, Timing] = (), *, device: DeviceLike = None
) -> Roofline:
    """Measure a device's peak bandwidth and arithmetic rates, and place timings under these ceilings.

    The ceilings are measured once for each device in a process.

    Parameters
    ----------
    timings : Timing, list of Timing or dict of Timing, optional
        Timings from that device. A dict's keys label them. Give their cases `case.work(flops=...)`.
    device : Device, DeviceInfo or str, optional
        A device, a back end, or part of a GPU's name. The default is the device of the first timing.

    Returns
    -------
    Roofline

    Raises
    ------
    UsageError
        If a timing is from another device, or the device is the simulator.

    Examples
    --------
    >>> timing = vkkit.bench(kernel, case.work(flops=100), budget=0.01)
    >>> vkkit.roofline(timing).rows[0]["flop_per_byte"]  # 100 operations on 800 bytes
    0.12...
    """
    named = labelled(timings)
    if named and device is None:
        device = named_device(name=next(iter(named.values())).device.name)
    chosen = timing_device(device, [])
    info = chosen.info
    for label, timing in named.items():
        if timing.device.name != info.name:
            raise UsageError(
                f"{label} was timed on {timing.device.name}, so it has no place under {info.name}"
            )
    if info not in _measured:
        _measured[info] = _ceilings(chosen, info)
    rates = dict(_measured[info])
    points = (
        Point(label, one.sizes, timing.mode, one.median_us, one.gb_per_s, one.gflop_per_s, one._ceilings)
        for label, timing in named.items()
        for one in timing.measurements
    )
    return Roofline(info, rates.pop("bandwidth"), rates, tuple(points))


def _ceilings(device: Device, info: DeviceInfo) -> dict[str, float]:
    best: dict[str, float] = {}
    for ceiling, kernel, case in probes(info):
        timing = bench(kernel, case, budget=0.15, device=device)
        best[ceiling] = max(best.get(ceiling, 0), timing.gflop_per_s or timing.gb_per_s)
    return best
