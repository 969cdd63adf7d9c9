"""The cell magic `%%glsl`."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.magic import no_var_expand

import vkkit
from vkkit.errors import UsageError


def load_ipython_extension(shell: Any) -> None:
    """Add the cell magic `%%glsl name`, which makes a `Kernel` of its cell. `%load_ext vkkit` calls this.

    Parameters
    ----------
    shell : IPython.InteractiveShell
        The shell that gets the magic, and in whose namespace the magic assigns `name`.

    Examples
    --------
    In a notebook, run `%load_ext vkkit` and begin a cell with `%%glsl empty`. This does the same without one:

    >>> import types, IPython, traitlets.config
    >>> config = traitlets.config.Config(HistoryManager={"enabled": False})
    >>> cells = types.ModuleType("cells")
    >>> shell = IPython.InteractiveShell(config=config, user_module=cells, ipython_dir=".")
    >>> vkkit.load_ipython_extension(shell)
    >>> shell.run_cell_magic("glsl", "empty", "#version 450\\nvoid main() {}")
    >>> shell.user_ns["empty"].name
    'empty'
    """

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
