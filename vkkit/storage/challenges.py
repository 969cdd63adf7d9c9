"""A challenge as a safetensors file: SPIR-V and tensors as blobs, and a description in the metadata."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cattrs
import numpy as np
import safetensors
import safetensors.numpy

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable
from vkkit.model.kernel import Kernel, state_of, with_state
from vkkit.spirv.identity import without_source
from vkkit.storage.cases import decode_case, encode_case
from vkkit.storage.schema import CHALLENGE_KERNEL
from vkkit.storage.values import Blobs, decode, encode_whole
from vkkit.storage.version import IMAGES_VERSION, decoding, require_known_version
from vkkit.tensor.types import Bytes

MAX_BYTES = 4 << 30
_FORMAT = "vkkit.Challenge"  # the description's key in the metadata
Fit = tuple[int, int]  # the subgroup size and the offset alignment that a kernel is made for; 0 for any


@dataclass(frozen=True)
class Bout:
    """One case, and for each kernel in order, its forms for several kinds of device."""

    case: Case
    forms: tuple[Mapping[Fit, Runnable], ...]


@dataclass(frozen=True)
class Challenge:
    """Kernels and cases that hold no function and name no file."""

    names: tuple[str, ...]  # of the kernels; the first is the baseline
    mode: str
    note: str  # for the reader of the answers
    bouts: tuple[Bout, ...]


def write_challenge(challenge: Challenge, path: PathLike) -> None:
    blobs, modules = Blobs(), dict[bytes, str]()

    def module(spirv: bytes | None) -> str | None:
        if spirv is not None and spirv not in modules:
            modules[spirv] = blobs.add(np.frombuffer(without_source(spirv), np.uint8))
        return None if spirv is None else modules[spirv]

    def encoded(kernel: Runnable) -> dict[str, Any]:
        if isinstance(kernel, Chain):
            steps = {name: encoded(step) for name, step in kernel.steps.items()}
            return {"steps": steps, "scratch": encode_whole(kernel.scratch, blobs, "scratch")}
        state = state_of(kernel)
        tables: dict[str, Any] = {"constants": kernel.constants, "binds": state.binds, "host": state.tuned}
        settings = {key: getattr(kernel, name) for key, name in CHALLENGE_KERNEL.fields.items()}
        settings |= {key: list(table.items()) for key, table in tables.items()}
        code = {"spirv": module(state.spirv), "named": module(state.named)}
        return code | {
            key: encode_whole(value, blobs, f"a value in {key}") for key, value in settings.items()
        }

    bouts = [
        {
            "case": encode_case(bout.case, blobs),
            "forms": [[[*fit, encoded(kernel)] for fit, kernel in forms.items()] for forms in bout.forms],
        }
        for bout in challenge.bouts
    ]
    if (size := sum(blob.size for blob in blobs.arrays.values())) > MAX_BYTES:
        raise UsageError(f"the cases hold {size:,} bytes, and a challenge at most {MAX_BYTES:,}")
    facts = {
        "version": blobs.version,
        "names": challenge.names,
        "mode": challenge.mode,
        "note": challenge.note,
    }
    described = json.loads(json.dumps(facts | {"bouts": bouts}, default=float))
    metadata = {_FORMAT: json.dumps(described | {"checksum": _checksum(described, blobs.arrays)})}
    write_atomically(path, safetensors.numpy.save(blobs.arrays, metadata))


def _checksum(described: Mapping[str, Any], blobs: Mapping[str, Bytes]) -> str:
    """Damage to a reference would otherwise be reported as a fault of the kernel."""
    digest = hashlib.sha256(json.dumps(described).encode())
    for name in sorted(blobs):
        digest.update(np.ascontiguousarray(blobs[name]).data)
    return digest.hexdigest()


def load_challenge(path: PathLike) -> tuple[Challenge, str]:
    """The challenge, and the file's SHA-256."""
    place = Path(path).expanduser()
    with decoding(path, "challenge", safetensors.SafetensorError, cattrs.BaseValidationError):
        if place.stat().st_size > MAX_BYTES + (100 << 20):  # the most that safetensors allows a header
            raise FileError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        with safetensors.safe_open(place, "numpy") as file:
            if _FORMAT not in (file.metadata() or {}):
                raise FileError(f"{path} is not a challenge that vkkit saved")
            stored = json.loads(file.metadata()[_FORMAT])
            require_known_version(stored, path, IMAGES_VERSION)
            keys = file.keys()
            blobs = {key: file.get_tensor(key) for key in keys}
        if (stated := stored.pop("checksum", None)) and stated != _checksum(stored, blobs):
            raise FileError(f"{path} is damaged: it does not match its checksum. Get another copy")
        names = tuple(map(str, stored["names"]))
        bouts = tuple(_decode_bout(bout, blobs) for bout in stored["bouts"])
        if not names or {len(bout.forms) for bout in bouts} != {len(set(names)), len(names)}:
            raise ValueError("its kernels and its cases do not match")
        with place.open("rb") as whole:
            digest = hashlib.file_digest(whole, "sha256").hexdigest()
        return Challenge(names, str(stored["mode"]), str(stored["note"]), bouts), digest


def _decode_bout(stored: Mapping[str, Any], blobs: Mapping[str, Bytes]) -> Bout:
    forms = (
        {(int(size), int(alignment)): _decode_kernel(kernel, blobs) for size, alignment, kernel in listed}
        for listed in stored["forms"]
    )
    return Bout(decode_case(stored["case"], blobs), tuple(forms))


def _decode_kernel(stored: Mapping[str, Any], blobs: Mapping[str, Bytes]) -> Runnable:
    """Only SPIR-V is taken. Source could include any of the reader's files, and an answer would show it."""
    if "steps" in stored:
        steps: dict[str, Any] = {name: _decode_kernel(step, blobs) for name, step in stored["steps"].items()}
        return Chain(steps, decode(stored["scratch"], blobs))
    constants, binds, tuned = (dict(decode(stored[key], blobs)) for key in ("constants", "binds", "host"))
    settings = {name: decode(stored[key], blobs) for key, name in CHALLENGE_KERNEL.fields.items()}
    kernel = Kernel(spirv=blobs[stored["spirv"]].tobytes(), constants=constants, **settings)
    return with_state(kernel, binds=binds, tuned=tuned, named=blobs[stored["named"]].tobytes())
