"""A notebook workbench for Vulkan compute shaders. The names listed here are public, and no others."""

import importlib as _importlib
import typing as _typing

from vkkit.forks import delaying_forks as _delaying_forks
from vkkit.version import VERSION as _VERSION

if _typing.TYPE_CHECKING:
    from vkkit import build as build
    from vkkit import ggml as ggml
    from vkkit import ops as ops
    from vkkit import testing as testing
    from vkkit.checking.check import run as run
    from vkkit.checking.finding import Finding as Finding
    from vkkit.checking.report import Report as Report
    from vkkit.diagnosis import doctor as doctor
    from vkkit.errors import CompileError as CompileError
    from vkkit.errors import Error as Error
    from vkkit.errors import FileError as FileError
    from vkkit.errors import SetupError as SetupError
    from vkkit.errors import ShaderError as ShaderError
    from vkkit.errors import StoppedError as StoppedError
    from vkkit.errors import UnsupportedError as UnsupportedError
    from vkkit.errors import UsageError as UsageError
    from vkkit.fleet.challenge import save_challenge as save_challenge
    from vkkit.fleet.fleet import Fleet as Fleet
    from vkkit.fleet.survey import Survey as Survey
    from vkkit.fleet.survey import merge as merge
    from vkkit.hunting.debugger import Debugger as Debugger
    from vkkit.hunting.debugger import debug as debug
    from vkkit.hunting.hunt import hunt as hunt
    from vkkit.hunting.result import Hunt as Hunt
    from vkkit.model.case import Case as Case
    from vkkit.model.chain import Chain as Chain
    from vkkit.model.family import Family as Family
    from vkkit.model.kernel import Kernel as Kernel
    from vkkit.ops.op import Op as Op
    from vkkit.patching.patch import Patch as Patch
    from vkkit.program_tuning.result import ProgramTuning as ProgramTuning
    from vkkit.program_tuning.tune import tune as tune
    from vkkit.reading import read as read
    from vkkit.recording.dispatch import RecordedDispatch as RecordedDispatch
    from vkkit.recording.matching import SourceMatch as SourceMatch
    from vkkit.recording.record import record as record
    from vkkit.recording.recording import Recording as Recording
    from vkkit.runtime.description import DeviceInfo as DeviceInfo
    from vkkit.runtime.device import Device as Device
    from vkkit.runtime.device import device as device
    from vkkit.runtime.device import devices as devices
    from vkkit.spirv.samplers import sampler as sampler
    from vkkit.tensor.images import image as image
    from vkkit.tensor.load import load as load
    from vkkit.tensor.tensor import Tensor as Tensor
    from vkkit.tensor.tensor import empty as empty
    from vkkit.tensor.tensor import quantize as quantize
    from vkkit.tensor.tensor import view as view
    from vkkit.timing.bench import bench as bench
    from vkkit.timing.compare import compare as compare
    from vkkit.timing.comparison import Comparison as Comparison
    from vkkit.timing.roofline import Roofline as Roofline
    from vkkit.timing.roofline import roofline as roofline
    from vkkit.timing.timing import Timing as Timing
    from vkkit.timing.timing import plot_timings as plot_timings
    from vkkit.tracing import trace as trace
    from vkkit.tuning.tuning import Tuning as Tuning
    from vkkit.verdicts import check as check
    from vkkit.workbench.magic import load_ipython_extension as load_ipython_extension
    from vkkit.workbench.workbench import Workbench as Workbench
    from vkkit.workbench.workbench import edit as edit

__version__ = _VERSION

# Each name loads on first use, so that `import vkkit` is instant and a worker imports only its back end.
_HOMES = {
    "checking.check": "run",
    "checking.finding": "Finding",
    "checking.report": "Report",
    "diagnosis": "doctor",
    "errors": "CompileError Error FileError SetupError ShaderError StoppedError UnsupportedError UsageError",
    "fleet.challenge": "save_challenge",
    "fleet.fleet": "Fleet",
    "fleet.survey": "Survey merge",
    "hunting.debugger": "Debugger debug",
    "hunting.hunt": "hunt",
    "hunting.result": "Hunt",
    "model.case": "Case",
    "model.chain": "Chain",
    "model.family": "Family",
    "model.kernel": "Kernel",
    "ops.op": "Op",
    "patching.patch": "Patch",
    "program_tuning.result": "ProgramTuning",
    "program_tuning.tune": "tune",
    "reading": "read",
    "recording.dispatch": "RecordedDispatch",
    "recording.matching": "SourceMatch",
    "recording.record": "record",
    "recording.recording": "Recording",
    "runtime.description": "DeviceInfo",
    "runtime.device": "Device device devices",
    "spirv.samplers": "sampler",
    "tensor.images": "image",
    "tensor.load": "load",
    "tensor.tensor": "Tensor empty quantize view",
    "timing.bench": "bench",
    "timing.compare": "compare",
    "timing.comparison": "Comparison",
    "timing.roofline": "Roofline roofline",
    "timing.timing": "Timing plot_timings",
    "tracing": "trace",
    "tuning.tuning": "Tuning",
    "verdicts": "check",
    "workbench.magic": "load_ipython_extension",
    "workbench.workbench": "Workbench edit",
}
_SUBMODULES = ("build", "ggml", "ops", "testing")
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

if not _typing.TYPE_CHECKING:
    __all__ = sorted([*_MODULE_OF, *_SUBMODULES])

    def __getattr__(name):
        if name not in _SUBMODULES and name not in _MODULE_OF:
            raise AttributeError(f"module 'vkkit' has no attribute {name!r}")
        with _delaying_forks():  # a module is locked while it is imported
            if name in _SUBMODULES:
                return _importlib.import_module(f"vkkit.{name}")
            return getattr(_importlib.import_module(f"vkkit.{_MODULE_OF[name]}"), name)

    def __dir__():
        return __all__
