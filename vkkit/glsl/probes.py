"""Which GLSL extensions a compiler knows."""

from __future__ import annotations

from vkkit.glsl.options import Compiler, Options
from vkkit.glsl.source import Source

# Every build probes these. A manifest adds others by naming them in `requires`.
PROBES = (
    "GL_KHR_cooperative_matrix",
    "GL_NV_cooperative_matrix2",
    "GL_EXT_integer_dot_product",
    "GL_EXT_bfloat16",
)


def supports(compiler: Compiler, extension: str) -> bool:
    """Whether a shader that requires the extension compiles."""
    text = f"#version 460\n#extension {extension} : require\nvoid main() {{}}\n"
    options = Options(target="vulkan1.3")  # some extensions exist only from SPIR-V 1.6 on
    return bool(compiler.run(Source("probe.comp", {"probe.comp": text}, {}), options).data)
