"""C declarations from the Vulkan registry, for cffi and for the layer."""

import re

BASE_TYPES = {
    "VkBool32": "uint32_t",
    "VkDeviceSize": "uint64_t",
    "VkDeviceAddress": "uint64_t",
    "VkSampleMask": "uint32_t",
}


class Header:
    """C declarations, each after those it depends on. Structures named in `opaque` get no members."""

    def __init__(self, registry, opaque=()):
        self.vk = registry
        self.opaque = opaque
        self.declared = {}
        kinds = (registry.structs, registry.handles, registry.enums, registry.flags, registry.bitmasks)
        self.aliases = {alias: one.name for kind in kinds for one in kind.values() for alias in one.aliases}

    def need(self, name):
        if name not in self.declared and name.startswith(("Vk", "PFN_")):
            self.declared[name] = self.declaration(name)

    def declaration(self, name):
        vk = self.vk
        if name in self.aliases:
            self.need(self.aliases[name])
            return f"typedef {self.aliases[name]} {name};"
        if name in BASE_TYPES:
            return f"typedef {BASE_TYPES[name]} {name};"
        if name in vk.handles:
            return f"typedef {'void*' if vk.handles[name].dispatchable else 'uint64_t'} {name};"
        if name in vk.enums:
            return f"typedef int32_t {name};"
        if name in vk.flags or name in vk.bitmasks:
            return f"typedef uint{(vk.flags.get(name) or vk.bitmasks[name]).bitWidth}_t {name};"
        if name in self.opaque:
            return f"typedef struct {name} {name};"
        if name in vk.structs:
            struct = vk.structs[name]
            members = "".join(f"    {member};\n" for member in self.fields(struct.members))
            return f"typedef {'union' if struct.union else 'struct'} {name} {{\n{members}}} {name};"
        function = vk.commands.get(name.removeprefix("PFN_")) or vk.funcPointers[name]
        self.need(function.returnType)
        return f"typedef {function.returnType} (*{name})({', '.join(self.fields(function.params))});"

    def fields(self, fields):
        for field in fields:
            text = " ".join(field.cDeclaration.split())
            if not text.startswith(("struct ", "const struct ")):  # a structure may point to its own type
                self.need(field.type)
            yield re.sub(r"\[(VK_\w+)]", lambda size: f"[{self.vk.constants[size[1]].value}]", text)
