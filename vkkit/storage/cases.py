"""A case as a safetensors file: the bytes of each base array, and a description in the metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cattrs
import safetensors
import safetensors.numpy

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.case import (
    Case,
    atol_by_element,
    host_values,
    judges_of,
    placements_of,
    recorded_outputs,
    scratch_of,
    stated_work,
    tolerances_of,
    with_origin,
    with_placements,
    with_recorded,
)
from vkkit.model.placement import Placement
from vkkit.storage.results import converter_for
from vkkit.storage.schema import PLACEMENT, TOLERANCE
from vkkit.storage.values import Blobs, decode, encode_whole
from vkkit.storage.version import IMAGES_VERSION, decoding, require_known_version
from vkkit.tensor.types import Bytes

_FORMAT = "vkkit.Case"  # the description's key in the metadata
_TABLES = ("arguments", "expected", "given", "sizes")


def save_case(case: Case, path: PathLike) -> None:
    """Write a case to a safetensors file, with its references and tolerances.

    Views keep their strides and offsets, and those of one base still alias when they are loaded.

    Parameters
    ----------
    case : Case
        It may hold no function.
    path : str or Path
        The file, which is replaced in one step.

    Raises
    ------
    UsageError
        If the case holds a function, or another value that cannot be stored.
    FileError
        If the file cannot be written.

    Examples
    --------
    >>> vkkit.testing.save_case(case, "case.safetensors")
    """
    if not isinstance(case, Case):
        raise UsageError(f"save_case takes a Case and then a path, but got {type(case).__name__} first")
    blobs = Blobs()
    metadata = {_FORMAT: json.dumps(encode_case(case, blobs), default=float)}
    write_atomically(path, safetensors.numpy.save(blobs.arrays, metadata))


def encode_case(case: Case, blobs: Blobs) -> dict[str, Any]:
    """The case's description. Its tensors are added to `blobs`."""
    for name in judges_of(case):
        raise UsageError(f"a function judges {name}, and a function cannot be stored")
    tables = zip(_TABLES, (case.arguments, case.expected, host_values(case), case.sizes), strict=True)
    values = {key: encode_whole(table, blobs, key)["dict"] for key, table in tables}
    return {
        "version": blobs.version,
        **values,
        "placements": converter_for(Placement, PLACEMENT).unstructure(dict(placements_of(case))),
        "recorded": recorded_outputs(case),
        "seed": case.seed,
        "scratch": scratch_of(case),
        "within": [
            {"output": output, **{key: getattr(limits, name) for key, name in TOLERANCE.fields.items()}}
            | encode_whole({"atols": atol_by_element(limits)}, blobs, "within")["dict"]
            for output, limits in tolerances_of(case).items()
        ],
        "work": dict(zip(("bytes", "flops"), stated_work(case), strict=True)),
    }


def load_case(path: PathLike) -> Case:
    """Read a case that `save_case` or a hunt wrote.

    Parameters
    ----------
    path : str or Path
        The file.

    Returns
    -------
    Case
        With its references, tolerances, sizes and seed.

    Raises
    ------
    FileError
        If the file is missing, damaged, not a case, or written by a later version of vkkit.

    Examples
    --------
    >>> vkkit.testing.save_case(case, "case.safetensors")
    >>> vkkit.check(kernel, vkkit.testing.load_case("case.safetensors")).ok
    True
    """
    with (
        decoding(path, "case", safetensors.SafetensorError, cattrs.BaseValidationError),
        safetensors.safe_open(Path(path).expanduser(), "numpy") as file,
    ):
        if _FORMAT not in (file.metadata() or {}):
            raise FileError(f"{path} is not a case that vkkit saved")
        description = json.loads(file.metadata()[_FORMAT])
        require_known_version(description, path, IMAGES_VERSION)
        names = file.keys()
        return decode_case(description, {name: file.get_tensor(name) for name in names})


def decode_case(description: Mapping[str, Any], blobs: Mapping[str, Bytes]) -> Case:
    arguments, expected, given, sizes = (decode({"dict": description[key]}, blobs) for key in _TABLES)
    case = Case(**arguments).expect(**expected).given(**given)
    case = case.scratch(**{name: arguments[name] for name in description.get("scratch", ())})
    case = case.work(bytes=description["work"]["bytes"], flops=description["work"]["flops"])
    for limits in description["within"]:
        stated = {key: limits.get(key) for key in TOLERANCE.fields}
        if limits.get("atols") is not None:
            stated["atol"] = decode(limits["atols"], blobs)
        case = case.within(output=limits["output"], **stated)
    converter = converter_for(Placement, PLACEMENT)
    placements = converter.structure(description.get("placements", {}), dict[str, Placement])
    case = with_recorded(case, converter.structure(description.get("recorded", ()), list[str]))
    return with_origin(with_placements(case, placements), sizes, description["seed"])
