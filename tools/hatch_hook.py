"""The wheel's build step: it builds the Vulkan layer, so a wheel for Linux is for one processor."""

import platform
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LayerHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        sys.path.insert(0, str(Path(__file__).parent))
        import build_layer

        build_layer.build_if_outdated()
        glibc = build_layer.GLIBC.replace(".", "_")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
        build_data["artifacts"].append("/vkkit/recording/native/*")
