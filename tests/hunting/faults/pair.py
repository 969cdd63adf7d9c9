"""Two kernels from one text, in which `[[sound @ faulty]]` marks each difference."""

import re
from dataclasses import dataclass, field

from samples import EXTENSIONS

import vkkit

_DIFFERENCE = re.compile(r"\[\[(.*?) @ (.*?)\]\](?!\])", re.DOTALL)
SUBGROUPS = "".join(
    f"#extension GL_KHR_shader_subgroup_{part} : require\n" for part in ("arithmetic", "shuffle", "ballot")
)


@dataclass
class Pair:
    """The hunt must report one of `kinds`, name each line that ends in `// <-`, and say `says`."""

    text: str
    family: vkkit.Family
    kinds: str
    smallest: dict = field(default_factory=dict)  # what the sizes must shrink to
    says: str = ""
    host: dict = field(default_factory=dict)  # the Kernel's settings
    faulty_host: dict = field(default_factory=dict)
    binds: dict = field(default_factory=dict)
    limits: str | tuple = ()  # the hunt's; without them, the fault is only a warning

    def kernel(self, faulty):
        source = f"#version 450{EXTENSIONS}" + _DIFFERENCE.sub(lambda found: found[1 + faulty], self.text)
        kernel = vkkit.Kernel(source=source, **self.host).bind(**self.binds)
        return kernel.replace(**self.faulty_host) if faulty else kernel

    @property
    def lines(self):
        numbered = enumerate(self.kernel(True).source.splitlines(), 1)
        return {number for number, line in numbered if line.endswith("// <-")}


def head(push, local="local_size_x = 64", **buffers):
    """A buffer whose name is `dst` or starts with `io` is writable."""
    blocks = (
        f"layout(binding = {i}) {'' if name.startswith(('dst', 'io')) else 'readonly '}"
        f"buffer Block{i} {{ {kind} {name}[]; }};"
        for i, (name, kind) in enumerate(buffers.items())
    )
    return "\n".join([f"layout({local}) in;", *blocks, f"layout(push_constant) uniform Push {{ {push} }};\n"])


def wide(array):
    return array.astype("f8")


def per_row(a):
    return a.rows
