"""Build vkkit's native parts into vkkit/recording/native/: `./dev run python tools/build_layer.py`.

They are the Vulkan layer in layer/, and the stand-in for glslc that lists ggml's variants. The wheel's build
and `./dev` call this. The compiler is the `ziglang` package, which builds for any of PLATFORMS on any other.
Vulkan's declarations come from the `vulkan-object` package, so the machine needs no compiler or headers.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from vulkan_header import Header

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "layer"
OUTPUT = ROOT / "vkkit/recording/native"
STAND_IN = ROOT / "tools/glslc_stand_in.c"
NOTICE = "Generated from vk.xml. Copyright 2015-2026 The Khronos Group Inc. Apache-2.0 OR MIT."
FLAGS = "-std=gnu11 -fPIC -fvisibility=hidden -fno-strict-aliasing"
WARNINGS = "-Wall -Wextra -Wno-cast-function-type"


class Platform(NamedTuple):
    """A system and a processor. Its two names also give the oldest version of the system that will do."""

    wheel_tag: str
    zig_target: str
    library: str
    link_flags: str = ""
    program_suffix: str = ""


def linux(machine):
    return Platform(
        f"manylinux_2_28_{machine}", f"{machine}-linux-gnu.2.28", "libvkkit_layer.so", "-pthread -ldl"
    )


# By `sys.platform` and the processor.
PLATFORMS = {
    "linux-x86_64": linux("x86_64"),
    "linux-aarch64": linux("aarch64"),
    "darwin-arm64": Platform("macosx_11_0_arm64", "aarch64-macos.11.0", "libvkkit_layer.dylib"),
    "darwin-x86_64": Platform("macosx_11_0_x86_64", "x86_64-macos.11.0", "libvkkit_layer.dylib"),
    "win32-x86_64": Platform("win_amd64", "x86_64-windows-gnu", "vkkit_layer.dll", "", ".exe"),
}


def this_platform():
    """The platform that this Python runs on, or None if the layer is not written for it."""
    if sys.platform == "linux":
        return linux(platform.machine())
    if sys.platform == "win32":  # `platform.machine()` would give an Arm processor that emulates this Python
        return PLATFORMS["win32-x86_64"] if sysconfig.get_platform() == "win-amd64" else None
    return PLATFORMS.get(f"{sys.platform}-{platform.machine()}")


def is_portable(vk, name, seen=()):
    """Whether a structure or a command can be declared without a platform's or a video codec's headers."""
    found = vk.structs.get(name) or vk.commands.get(name)
    if found is None or name in seen:
        return not name.startswith("Std")
    fields = found.members if name in vk.structs else found.params
    return not found.protect and all(is_portable(vk, field.type, (*seen, name)) for field in fields)


def constants(vk, wanted):
    """A macro for each constant that the code names."""
    members = [field for enum in vk.enums.values() for field in enum.fields]
    members += [flag for bitmask in vk.bitmasks.values() for flag in bitmask.flags]
    values = {one.name: one.value for one in [*members, *vk.constants.values()] if one.name in wanted}
    return [f"#define {name} {value}{'ull' * (value >= 1 << 31)}" for name, value in values.items()]


def function_table(title, handle, commands, names_of):
    """The type that holds the next layer's functions, and the function that fills it."""
    members = "".join(f"    PFN_{one.name} {one.name[2:]};\n" for one in commands)
    parameters = f"{title}Functions *to, PFN_vkGet{title}ProcAddr get, {handle} of"
    signature = f"void load_{title.lower()}_functions({parameters})"
    # A device answers for an extension's name only if the extension is on, so those names are tried first.
    order = reversed if title == "Device" else list
    loads = "".join(
        f'    if (!to->{one.name[2:]}) to->{one.name[2:]} = (PFN_{one.name})get(of, "{name}");\n'
        for one in commands
        for name in order(names_of[one.name])
    )
    return f"typedef struct {{\n{members}}} {title}Functions;\n{signature};", f"{signature} {{\n{loads}}}"


def generated_code(vk):
    """The texts of generated.h and generated.c."""
    code = "\n".join(path.read_text(encoding="utf-8") for path in sorted(SOURCES.glob("*.[ch]")))
    words = set(re.findall(r"\w+", code))
    commands = [one for one in vk.commands.values() if not one.alias and is_portable(vk, one.name)]
    names_of = {one.name: [one.name] for one in commands}
    for one in vk.commands.values():
        names_of.get(one.alias, []).append(one.name)
    written = [one for one in commands if f"hook_{one.name[2:]}" in words]
    other_work = [
        one
        for one in commands
        if "action" in one.tasks
        and one not in written
        and one.returnType == "void"
        and "Label" not in one.name
    ]
    called = [one for one in commands if one.name[2:] in words or one in written or one in other_work]
    chained = [
        one
        for one in vk.structs.values()
        if ({"VkDeviceCreateInfo", "VkBufferCreateInfo"} & set(one.extends)) and is_portable(vk, one.name)
    ]
    header = Header(vk)
    for name in sorted(words | {f"PFN_{one.name}" for one in called} | {one.name for one in chained}):
        if re.match(r"Vk[A-Z]|PFN_vk", name) and name != "PFN_vkSetDeviceLoaderData":
            header.need(name)

    def signature(one):
        return f"{one.returnType} hook_{one.name[2:]}({', '.join(header.fields(one.params))})"

    tables = [
        function_table("Instance", "VkInstance", [one for one in called if not one.device], names_of),
        function_table("Device", "VkDevice", [one for one in called if one.device], names_of),
    ]
    declarations = [
        "#pragma once\n#include <stddef.h>\n#include <stdint.h>",
        *constants(vk, words | {one.sType for one in chained}),
        *header.declared.values(),
        '#include "loader.h"',
        *(declaration for declaration, _ in tables),
        *(signature(one) + ";" for one in written),
        "PFN_vkVoidFunction find_hook(const char *name);\nsize_t struct_size(VkStructureType type);",
    ]
    definitions = [
        '#include "layer.h"',
        *(definition for _, definition in tables),
        *(
            f"static {signature(one)} {{ before_other_work({one.params[0].name})->{one.name[2:]}"
            f"({', '.join(param.name for param in one.params)}); }}"
            for one in other_work
        ),
        "PFN_vkVoidFunction find_hook(const char *name) {",
        *(
            f'    if (!strcmp(name, "{name}")) return (PFN_vkVoidFunction)hook_{one.name[2:]};'
            for one in written + other_work
            for name in names_of[one.name]
        ),
        "    return NULL;\n}\nsize_t struct_size(VkStructureType type) {\n    switch (type) {",
        *(f"    case {one.sType}: return sizeof({one.name});" for one in chained),
        "    default: return 0;\n    }\n}",
    ]
    return ["\n".join([f"// {NOTICE}", *lines, ""]) for lines in (declarations, definitions)]


def feature_table(vk):
    """For each feature: where its flag lies, and the Vulkan version or the extensions that bring it."""
    numbers = {field.name: field.value for field in vk.enums["VkStructureType"].fields}
    head = numbers["VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2"]
    core = vk.structs["VkPhysicalDeviceFeatures"].members
    table = {one.name: {"own": [head, 16 + 4 * i], "version": "VK_VERSION_1_0"} for i, one in enumerate(core)}
    extending = [one for one in vk.structs.values() if "VkPhysicalDeviceFeatures2" in one.extends]
    # Those of a Vulkan version come last, and of two with a like-named flag the first is the standard one.
    for one in sorted(
        extending, key=lambda one: ("DeviceVulkan1" in one.name, not one.version, "KHR" not in one.name)
    ):
        for i, member in enumerate(one.members[2:] if is_portable(vk, one.name) else ()):
            place = [numbers[one.sType], 16 + 4 * i]
            version = one.version and one.version.name
            entry = table.setdefault(
                member.name, {"own": place, "version": version, "extensions": one.extensions}
            )
            if "DeviceVulkan1" in one.name:
                entry["core"] = place
    needs = {name: re.findall(r"VK_(?!VERSION)\w+", one.depends or "") for name, one in vk.extensions.items()}
    promoted = {name: one.promotedTo for name, one in vk.extensions.items() if one.promotedTo}
    return {"notice": NOTICE, "features": table, "needs": needs, "promoted": promoted}


def manifest(target):
    """What tells the loader of the layer. It has its own folder, as the loader reads every JSON file."""
    layer = {
        "name": "VK_LAYER_VKKIT_record",
        "type": "GLOBAL",
        "library_path": ("..\\" if "windows" in target.zig_target else "../") + target.library,
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "vkkit's recorder",
    }
    return {"file_format_version": "1.1.2", "layer": layer}


def fingerprint(target):
    tools = [Path(__file__), Path(__file__).with_name("vulkan_header.py"), STAND_IN]
    inputs = [path.read_bytes() for path in [*sorted(SOURCES.glob("*.[ch]")), *tools]]
    return hashlib.sha256(b"".join([*inputs, target.zig_target.encode()])).hexdigest()


def build(target, folder=OUTPUT, compiler=None):
    """Write the native parts for a platform. `compiler` is a command to use in place of ziglang's."""
    import vulkan_object

    vk = vulkan_object.get_vulkan_object()
    # Without `-mcpu` the library could use instructions that only this processor has.
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target.zig_target, "-mcpu=baseline", "-O2", "-s"]
    command = [*(compiler or zig), *FLAGS.split(), *WARNINGS.split()]
    stand_in = STAND_IN.stem + target.program_suffix
    texts = {
        "features.json": json.dumps(feature_table(vk)),
        "manifest/layer.json": json.dumps(manifest(target)),
        "fingerprint": fingerprint(target),  # last, so that an interrupted build is outdated
    }
    (folder / "manifest").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        (scratch / "manifest").mkdir()
        generated = zip(("generated.h", "generated.c"), generated_code(vk), strict=True)
        for file, text in [*generated, *texts.items()]:
            (scratch / file).write_text(text, encoding="utf-8")
        files = [*sorted(SOURCES.glob("*.c")), scratch / "generated.c"]
        options = ["-shared", f"-I{SOURCES}", f"-I{scratch}", "-o", scratch / target.library]
        subprocess.run([*command, *options, *files, *target.link_flags.split()], check=True)
        subprocess.run([*command, "-o", scratch / stand_in, STAND_IN], check=True)
        for file in (target.library, stand_in, *texts):
            os.replace(scratch / file, folder / file)


def build_if_outdated():
    stamp, target = OUTPUT / "fingerprint", this_platform()
    if target and not (stamp.exists() and stamp.read_text() == fingerprint(target)):
        build(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, help="another folder to build into")
    parser.add_argument("--platform", choices=PLATFORMS, help="with --into: another platform to build for")
    parser.add_argument("--compiler", type=shlex.split, help='such as "cc -fsanitize=address,undefined"')
    arguments = parser.parse_args()
    if arguments.into:
        build(PLATFORMS.get(arguments.platform) or this_platform(), arguments.into, arguments.compiler)
    elif arguments.platform or arguments.compiler:
        parser.error("--platform and --compiler need --into")
    else:
        build_if_outdated()
