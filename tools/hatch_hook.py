"""The wheel's build step: it builds the native parts, so a wheel is for one system and one processor.

That is this machine's, unless VKKIT_PLATFORM names another of `build_layer.PLATFORMS`.
"""

import os
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))
import build_layer


class LayerHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            return build_layer.build_if_outdated()
        named = os.environ.get("VKKIT_PLATFORM")
        if named and named not in build_layer.PLATFORMS:
            raise ValueError(f"VKKIT_PLATFORM is one of {', '.join(build_layer.PLATFORMS)}, not {named!r}")
        if target := build_layer.PLATFORMS.get(named) or build_layer.this_platform():
            # Not into the checkout, which may be in use with its own platform's layer.
            self.built = tempfile.TemporaryDirectory()
            build_layer.build(target, Path(self.built.name))
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{target.wheel_tag}"
            build_data["force_include"][self.built.name] = "vkkit/recording/native"
