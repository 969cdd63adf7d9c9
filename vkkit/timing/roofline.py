"""The verb `roofline`, and what it gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.device import device as named_device
from vkkit.timing.bench import bench
from vkkit.timing.ceilings import probes
from vkkit.timing.sampler import timing_device
from vkkit.timing.timing import CPU_CAVEAT, Timing, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_measured: dict[DeviceInfo, dict[str, float]] = {}


@dataclass(frozen=True)
class Point:
    kernel: str
    sizes: dict[str, Any]
    mode: str
    median_us: float
    gb_per_s: float
    gflop_per_s: float | None

    @property
    def intensity(self) -> float | None:
        """Operations for each byte moved."""
        return self.gflop_per_s / self.gb_per_s if self.gflop_per_s and self.gb_per_s else None


@dataclass(frozen=True, repr=False)
class Roofline(Result):
    """What the device was measured to do at best, and where some timings stand against that."""

    device: DeviceInfo
    gb_per_s: float
    gflop_per_s: dict[str, float]  # "f32", and "f16" and "matrix f16" where the device has them
    points: tuple[Point, ...]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Each point's shares of the ceilings, and the one that its intensity puts it under in f32."""
        ridge = self.gflop_per_s["f32"] / self.gb_per_s
        return [
            {
                "kernel": point.kernel,
                "case": settings_text(point.sizes),
                "median_us": point.median_us,
                "gb_per_s": point.gb_per_s,
                "gflop_per_s": point.gflop_per_s,
                "flop_per_byte": point.intensity,
                "bound": None
                if point.intensity is None
                else "memory"
                if point.intensity < ridge
                else "compute",
                "share_of_bandwidth": point.gb_per_s / self.gb_per_s,
                **{
                    f"share_of_{name}": point.gflop_per_s and point.gflop_per_s / peak
                    for name, peak in self.gflop_per_s.items()
                },
            }
            for point in self.points
        ]

    def plot(self) -> Figure:
        from vkkit.plot.roofs import roofline_figure

        return roofline_figure(self)

    def _headline(self) -> list[str]:
        rates = (f"{name} {rate:,.0f} GFLOP/s" for name, rate in self.gflop_per_s.items())
        lines = [f"Ceilings: {self.gb_per_s:,.1f} GB/s, {', '.join(rates)}"]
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
        return [*self.rows, *ceilings]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {"kernel": row["kernel"], "case": row["case"], "median": duration(row["median_us"])}
            | {"FLOP/byte": row["flop_per_byte"], "bound": row["bound"]}
            | {
                f"of {name}": share and f"{share:.1%}"
                for name in ("bandwidth", *self.gflop_per_s)
                for share in [row[f"share_of_{name}"]]
            }
            for row in self.rows
        ]

    def _footer(self) -> str:
        return f"{super()._footer()}." + f" {CPU_CAVEAT}" * (self.device.kind == "cpu")


def roofline(
    timings: Timing | Iterable[Timing] | Mapping[str, Timing] = (), *, device: DeviceLike = None
) -> Roofline:
    """Measure the device's ceilings, once in a process, and place timings of that device under them."""
    named = labelled(timings)
    first = next(iter(named.values()), None)
    chosen = timing_device(
        named_device("auto", first.device.name) if first and device is None else device, []
    )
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
        Point(label, found.sizes, timing.mode, found.median_us, found.gb_per_s, found.gflop_per_s)
        for label, timing in named.items()
        for found in timing.measurements
    )
    return Roofline(info, rates.pop("bandwidth"), rates, tuple(points))


def _ceilings(device: Device, info: DeviceInfo) -> dict[str, float]:
    best: dict[str, float] = {}
    for ceiling, kernel, case in probes(info):
        timing = bench(kernel, case, budget=0.15, device=device)
        best[ceiling] = max(best.get(ceiling, 0), timing.gflop_per_s or timing.gb_per_s)
    return best
