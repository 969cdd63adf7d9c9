"""Calling the Vulkan loader through the generated declarations."""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from vkkit.errors import SetupError
from vkkit.native import find_library
from vkkit.runtime.seam import HOW_TO_INSTALL, DeviceLost, OutOfMemory
from vkkit.runtime.vulkan.generated import declarations

REGISTRY = json.loads((Path(__file__).parent / "generated/registry.json").read_bytes())
# VK.SUCCESS is VK_SUCCESS.
VK = SimpleNamespace(**{name[3:]: n for enum in REGISTRY["enums"].values() for name, n in enum.items()})

ffi: Any = declarations.ffi
NULL = ffi.NULL

# What each structure or array points to. cffi would free it otherwise.
_pointees: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def enum_name(enum: str, value: int) -> str:
    """The name of a value in an enumeration such as "VkResult", or the number if it has none."""
    return next(
        (str(name) for name, number in REGISTRY["enums"][enum].items() if number == value), str(value)
    )


def struct(name: str, /, **fields: Any) -> Any:
    """A pointer to a new Vk`name` with its sType set. What it points to lives as long as it does."""
    made = ffi.new(f"Vk{name}*")
    if f"Vk{name}" in REGISTRY["structure_types"]:
        made.sType = REGISTRY["structure_types"][f"Vk{name}"]
    _pointees[made] = list(fields.values())
    for key, value in fields.items():
        # Vulkan starts the names of pointers with "p". Any other member holds its structure by value.
        inline = isinstance(value, ffi.CData) and ffi.typeof(value).kind == "pointer" and key[0] != "p"
        setattr(made, key, value[0] if inline else value)
    return made


def array(kind: str, items: list[Any]) -> Any:
    """A C array of numbers, handles, strings, or the results of `struct`."""
    if kind == "char*":
        items = [ffi.new("char[]", item.encode()) for item in items]
    by_value = ffi.typeof(kind).kind == "struct"
    made = ffi.new(f"{kind}[]", [item[0] for item in items] if by_value else items)
    _pointees[made] = items
    return made


def chain(*structs: Any) -> Any:
    """Link structures through pNext, and return the first. The caller keeps the others alive."""
    for one, following in zip(structs, (*structs[1:], NULL), strict=True):
        one.pNext = following
    return structs[0]


def text(characters: Any) -> str:
    """A C string as a Python string."""
    return str(ffi.string(characters).decode(errors="replace"))


class Failure(DeviceLost):
    """A command returned an error."""


class Commands:
    """vk.CreateBuffer(...) calls vkCreateBuffer, and raises if it fails."""

    def __init__(self) -> None:
        loader = find_library("vulkan", "vulkan-1")
        if loader is None:
            raise SetupError(f"found no Vulkan loader. {HOW_TO_INSTALL}")
        self._loader = ffi.dlopen(loader)
        self.instance = NULL

    def __getattr__(self, name: str) -> Callable[..., Any]:
        address = self._loader.vkGetInstanceProcAddr(self.instance, b"vk" + name.encode())
        if address == NULL:
            raise SetupError(f"the Vulkan loader has no vk{name}; vkkit needs Vulkan 1.2")
        function: Callable[..., Any] = ffi.cast(f"PFN_vk{name}", address)

        def checked(*arguments: Any) -> None:
            if (result := function(*arguments)) < 0:
                full = result in (VK.ERROR_OUT_OF_DEVICE_MEMORY, VK.ERROR_OUT_OF_HOST_MEMORY)
                kind = (
                    OutOfMemory
                    if full and name in ("AllocateMemory", "CreateBuffer", "CreateImage")
                    else Failure
                )
                raise kind(f"vk{name} returned {enum_name('VkResult', result)}")

        command = checked if ffi.typeof(function).result.cname == "int32_t" else function
        setattr(self, name, command)
        return command

    def create(self, kind: str, parent: Any, /, **fields: Any) -> Any:
        """vkCreate`kind` from a Vk`kind`CreateInfo with these fields."""
        handle = ffi.new(f"Vk{kind}*")
        getattr(self, "Create" + kind)(parent, struct(kind + "CreateInfo", **fields), NULL, handle)
        return handle[0]

    def enumerate(self, command: str, kind: str, *arguments: Any) -> Any:
        """The array of Vk`kind` that a command lists. It is called twice: for the count, then the items."""
        count = ffi.new("uint32_t*")
        getattr(self, command)(*arguments, count, NULL)
        typed = REGISTRY["structure_types"].get(f"Vk{kind}")
        found = ffi.new(f"Vk{kind}[]", count[0] if typed is None else [{"sType": typed}] * count[0])
        getattr(self, command)(*arguments, count, found)
        return found
