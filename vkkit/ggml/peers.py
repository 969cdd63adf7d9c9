"""The timings that `test-backend-ops perf --output sql` prints."""

from __future__ import annotations

import csv
import re
from pathlib import Path
from typing import Any

from vkkit.errors import FileError
from vkkit.files import PathLike, read_bytes
from vkkit.model.kernel import Kernel
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.timing.measurement import Measurement
from vkkit.timing.timing import Timing

MAX_BYTES = 64 << 20
_INSERT = re.compile(r"INSERT INTO test_backend_ops \(([\w, ]+)\) VALUES \((.*)\);")
_PARAMETER = re.compile(r"(\w+)=(\[[^\]]*\]|[^,]*)")
_UNKNOWN_LIMITS = Limits((0, 0, 0), (0, 0, 0), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


def read_perf(path: PathLike, op: str, *, backend: str | None = None, **parameters: Any) -> Timing:
    """The rows of one op, such as "MUL_MAT", whose parameters have those values: `type_a="q4_K", n=1`.

    Each row is one mean by the host's clock, of runs back to back. Its parameters become its `sizes`.
    """
    file = Path(path).expanduser()
    rows = _rows(file)
    wanted = {"op": op, **({"backend": backend} if backend else {}), **parameters}
    for name, value in wanted.items():
        matching = [row for row in rows if _spelled(row.get(name)) == _spelled(value)]
        if not matching:
            found = sorted({str(row[name]) for row in rows if name in row})
            raise FileError(
                f"{file} has no timing with {name}={value}. There is: {', '.join(found) or 'none'}"
            )
        rows = matching
    if len(backends := sorted({row["backend"] for row in rows})) > 1:
        raise FileError(f"{file} has timings of {' and '.join(backends)}; choose one with backend=")
    name = rows[0]["device"]
    kind = "cpu" if backends == ["CPU"] or "llvmpipe" in name else "other"
    device = DeviceInfo("test-backend-ops", name, kind, f"ggml's {backends[0]}", 0, _UNKNOWN_LIMITS)
    kernel = Kernel(f"ggml {rows[0]['op']}").replace(source="")  # only its name is known
    return Timing(kernel, device, "warm", tuple(row["measurement"] for row in rows))


def _spelled(value: Any) -> str:
    return str(list(value) if isinstance(value, tuple) else value).replace(" ", "").lower()


def _rows(file: Path) -> list[dict[str, Any]]:
    """The statements are read as text, and not run. Lines that ggml logs may stand between them."""
    rows = []
    for number, line in enumerate(read_bytes(file, MAX_BYTES).decode(errors="replace").splitlines(), 1):
        if not (insert := _INSERT.search(line)):
            continue
        try:
            values = next(csv.reader([insert[2]], quotechar="'", skipinitialspace=True))
            fields = dict(zip(insert[1].replace(" ", "").split(","), values, strict=True))
            if fields["test_mode"] == "perf" and float(fields["time_us"]) > 0:
                rows.append(_row(fields))
        except (ValueError, KeyError, csv.Error) as error:
            raise FileError(f"{file}:{number} is not a row of test-backend-ops: {error}") from None
    if not rows:
        raise FileError(
            f"{file} has no timings. Make it with `test-backend-ops perf --output sql`, as UTF-8."
        )
    return rows


def _row(fields: dict[str, str]) -> dict[str, Any]:
    pairs = _PARAMETER.findall(fields["op_params"])
    sizes = {name: int(text) if text.isdecimal() else text for name, text in pairs}
    time_us, rate = float(fields["time_us"]), float(fields["flops"])
    moved = int(fields["memory_kb"]) * 1024
    found = Measurement(
        sizes, (time_us,), int(fields["n_runs"]), "budget", moved, rate * time_us / 1e6 or None
    )
    device = fields.get("device_description") or fields["backend_name"]
    return {
        **sizes,
        "op": fields["op_name"],
        "backend": fields["backend_name"],
        "device": device,
        "measurement": found,
    }
