"""Loading wgpu's C declarations in cffi's out-of-line mode, which saves 0.8 s of CPU time in each worker.

wgpu uses cffi's in-line mode, which runs a C parser written in Python over every typedef again for each
type that is named. The out-of-line mode has the same interface, and looks types up in a table.
"""

from __future__ import annotations

import contextlib
import importlib
import io
from typing import Any

import cffi
from cffi import FFI


class _OutOfLineFFI:
    """Takes the place of `cffi.FFI` for a caller that declares everything in one call of `cdef`."""

    def cdef(self, header: str) -> None:
        builder: Any = FFI()
        builder.cdef(header)
        builder.set_source("declarations", None)
        with contextlib.redirect_stdout(None):  # cffi announces what it writes
            builder.emit_python_code(code := io.StringIO())
        module: dict[str, Any] = {}
        exec(code.getvalue(), module)
        ffi = module["ffi"]
        vars(self).update({name: getattr(ffi, name) for name in dir(ffi) if not name.startswith("_")})

    def set_source(self, name: str, source: None) -> None:
        """wgpu calls this, but never compiles the module that it names."""


def import_wgpu_native() -> None:
    """Import wgpu's native back end, which makes its FFI object as it is imported."""
    vars(cffi)["FFI"] = _OutOfLineFFI
    try:
        importlib.import_module("wgpu.backends.wgpu_native")
    finally:
        vars(cffi)["FFI"] = FFI
