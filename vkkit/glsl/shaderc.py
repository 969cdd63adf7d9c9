"""libshaderc, called in this process."""

from __future__ import annotations

import ctypes
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import CFUNCTYPE, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from vkkit.forks import delaying_forks
from vkkit.glsl.options import TARGETS, CompilerOutput, Options, fingerprint_files
from vkkit.glsl.source import MAX_INCLUDE_DEPTH, NOT_FOUND, TOO_DEEP, Source
from vkkit.native import loaded_from

_COMPUTE_SHADER = 2  # shaderc_shader_kind
_PERFORMANCE = 2  # shaderc_optimization_level
# glslang recurses once for each operator in an expression, and an overflow would end the notebook.
# Untouched stack costs no memory.
_STACK_BYTES = 255 << 20
_stack_size_lock = threading.Lock()
_VERSION = re.compile(r"#[ \t]*version[ \t]+(?!1[1-4]0)\d")


class _Included(ctypes.Structure):
    """shaderc_include_result."""

    _fields_ = (
        ("name", c_char_p),
        ("name_length", c_size_t),
        ("content", c_char_p),
        ("content_length", c_size_t),
        ("user_data", c_void_p),
    )


_Resolve = CFUNCTYPE(c_void_p, c_void_p, c_char_p, c_int, c_char_p, c_size_t)
_Release = CFUNCTYPE(None, c_void_p, c_void_p)
_COMPILE = (c_void_p, c_void_p, c_char_p, c_size_t, c_int, c_char_p, c_char_p, c_void_p)
# Each function without "shaderc_": the type of its result, then those of its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "compiler_initialize": (c_void_p,),
    "compile_options_initialize": (c_void_p,),
    "compile_options_release": (None, c_void_p),
    "compile_options_add_macro_definition": (None, c_void_p, c_char_p, c_size_t, c_char_p, c_size_t),
    "compile_options_set_generate_debug_info": (None, c_void_p),
    "compile_options_set_optimization_level": (None, c_void_p, c_int),
    "compile_options_set_target_env": (None, c_void_p, c_int, c_uint32),
    "compile_options_set_include_callbacks": (None, c_void_p, _Resolve, _Release, c_void_p),
    "compile_into_spv": _COMPILE,
    "compile_into_preprocessed_text": _COMPILE,
    "result_release": (None, c_void_p),
    "result_get_length": (c_size_t, c_void_p),
    "result_get_bytes": (c_void_p, c_void_p),
    "result_get_compilation_status": (c_int, c_void_p),
    "result_get_error_message": (c_char_p, c_void_p),
}


class Shaderc:
    name = "shaderc"

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, "shaderc_" + name)
            function.restype, function.argtypes = result, arguments
        self._compiler = self._library.shaderc_compiler_initialize()
        self.location = loaded_from(library)
        self.fingerprint = fingerprint_files(Path(self.location))

    def run(self, source: Source, options: Options) -> CompilerOutput:
        if not _VERSION.search(source.text):  # glslang would print thousands of lines to standard output
            return CompilerOutput(b"", f"{source.name}:1: error: a compute shader starts with `#version 450`")
        with delaying_forks():  # glslang has a lock of its own
            return _run_on_large_stack(lambda: self._compile(source, options))

    def _compile(self, source: Source, options: Options) -> CompilerOutput:
        library = self._library
        answers: list[_Included] = []  # keeps them alive while shaderc reads them
        names = {_encoded(name): name for name in source.texts}
        too_deep = False

        def resolve(_: int, requested: bytes, angled: int, includer: bytes, depth: int) -> int:
            # Once too deep, refuse every include: a file that includes itself twice would make 2^64 calls.
            nonlocal too_deep
            too_deep = too_deep or depth > MAX_INCLUDE_DEPTH
            spelled = ("<{}>" if angled else '"{}"').format(requested.decode(errors="replace"))
            found = source.links.get((names.get(includer, ""), spelled))
            # shaderc takes an empty name as failure, and the content as the reason.
            if too_deep or found is None:
                name, content = b"", (TOO_DEEP if too_deep else NOT_FOUND).encode()
            else:
                name, content = _encoded(found), _encoded(source.texts[found])
            answers.append(_Included(name, len(name), content, len(content), None))
            return ctypes.addressof(answers[-1])

        callbacks = _Resolve(resolve), _Release(lambda *_: None)
        handle = library.shaderc_compile_options_initialize()
        library.shaderc_compile_options_set_include_callbacks(handle, *callbacks, None)
        version = 1 << 22 | TARGETS.index(options.target) << 12  # as VK_MAKE_API_VERSION packs it
        library.shaderc_compile_options_set_target_env(handle, 0, version)
        for name, value in ((name.encode(), value.encode()) for name, value in options.defines):
            library.shaderc_compile_options_add_macro_definition(handle, name, len(name), value, len(value))
        if options.debug:
            library.shaderc_compile_options_set_generate_debug_info(handle)
        if options.optimize:
            library.shaderc_compile_options_set_optimization_level(handle, _PERFORMANCE)
        stage = "preprocessed_text" if options.preprocess else "spv"
        text = _encoded(source.text)
        result = getattr(library, "shaderc_compile_into_" + stage)(
            self._compiler, text, len(text), _COMPUTE_SHADER, _encoded(source.name), b"main", handle
        )
        data = b""
        if library.shaderc_result_get_compilation_status(result) == 0:
            length = library.shaderc_result_get_length(result)
            data = ctypes.string_at(library.shaderc_result_get_bytes(result), length)
        log = library.shaderc_result_get_error_message(result).decode(errors="replace")
        library.shaderc_result_release(result)
        library.shaderc_compile_options_release(handle)
        return CompilerOutput(data, log)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # a file's name need not be Unicode


def _run_on_large_stack(work: Callable[[], CompilerOutput]) -> CompilerOutput:
    """Call `work` on a new thread with a stack of _STACK_BYTES, and wait for its result."""
    future: Future[CompilerOutput] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    with _stack_size_lock:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="vkkit-shaderc", daemon=True).start()
        finally:
            threading.stack_size(usual)
    return future.result()
