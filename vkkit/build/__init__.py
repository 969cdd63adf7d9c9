"""From a folder of shaders to SPIR-V that is embedded in a C++ program."""

from pathlib import Path

from vkkit.build.folder import Build, build_folder
from vkkit.build.variant import Variant

CMAKE_DIR = Path(__file__).resolve().parent / "cmake"

__all__ = ["CMAKE_DIR", "Build", "Variant", "build_folder"]
