"""The cell magic `%%glsl`."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.magic import no_var_expand

import vkkit
from vkkit.errors import UsageError


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext vkkit`."""

    @no_var_expand
    def glsl(line: str, cell: str) -> None:
        """Make a Kernel of this cell: `%%glsl name`, or `%%glsl name threads=lambda a: a.n, debug=True`."""
        name, _, arguments = line.strip().partition(" ")
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError("write `%%glsl name`, with the variable that is to hold the kernel")
        try:
            settings = compile(f"(lambda **settings: settings)({arguments})", "%%glsl", "eval")
        except SyntaxError:
            raise UsageError(
                f"after the name come arguments of Kernel, with commas; not {arguments!r}"
            ) from None
        # It is assigned even if it does not compile, so that it can be mended in a workbench.
        given = {"name": name, **eval(settings, shell.user_ns)}
        kernel = shell.user_ns[name] = vkkit.Kernel(source=cell, **given)
        if not any(map(callable, kernel.defines.values())):  # those need a case
            kernel.compile()

    shell.register_magic_function(glsl, "cell")
