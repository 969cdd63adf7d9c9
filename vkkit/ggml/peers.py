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
    """Read the timings of one op from the output of `test-backend-ops perf --output sql`.

    Parameters
    ----------
    path : str or Path
        The file that holds that output.
    op : str
        ggml's name for the op, such as "MUL_MAT".
    backend : str, optional
        ggml's name for its back end, such as "Vulkan0". It is needed if the file has several.
    **parameters
        Values that a row must have, as in `type_a="q4_K", n=1`.

    Returns
    -------
    Timing
        Each row is one mean by the host's clock, of runs back to back. Its parameters become its `sizes`.

    Raises
    ------
    FileError
        The file is unreadable or malformed, no row matches, or rows of several back ends do.

    Examples
    --------
    >>> from pathlib import Path
    >>> names = "backend_name, op_name, op_params, test_mode, time_us, flops, memory_kb, n_runs"
    >>> values = "'Vulkan0', 'MUL_MAT', 'm=64,n=1', 'perf', '10.5', '2e9', '64', '50'"
    >>> _ = Path("perf.sql").write_text(f"INSERT INTO test_backend_ops ({names}) VALUES ({values});")
    >>> vkkit.ggml.read_perf("perf.sql", "MUL_MAT", n=1).median_us
    10.5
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
    """The value as test-backend-ops writes it, in lower case."""
    return str(list(value) if isinstance(value, tuple) else value).replace(" ", "").lower()


def _rows(file: Path) -> list[dict[str, Any]]:
    """The file's timings. Its SQL is parsed as text and never run, and other lines are passed over."""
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
    labels = {"op": fields["op_name"], "backend": fields["backend_name"], "device": device}
    return {**sizes, **labels, "measurement": found}
