"""The keys of every stored object, and the fields that hold them.

No class is named here, so a class can be renamed or moved freely. To rename a field, keep its key and
list it under `renamed`. A new field needs a new key, and a default for the files that lack the key.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class StoredObject:
    """How one dataclass is stored. A named tuple is stored as an array, in the order of the keys."""

    keys: str  # separated by spaces
    nested: Mapping[str, StoredObject] = field(default_factory=dict)  # more keys, which hold objects
    renamed: Mapping[str, str] = field(default_factory=dict)  # each field that differs from its key, by key

    @property
    def fields(self) -> dict[str, str]:
        """The field for each key."""
        return {key: self.renamed.get(key, key) for key in (*self.keys.split(), *self.nested)}


LIMITS = StoredObject(
    "workgroup_count workgroup_size workgroup_invocations shared_bytes push_bytes storage_range "
    "uniform_range storage_buffers uniform_buffers descriptor_sets offset_alignment buffer_bytes "
    "range_multiple image_size_1d image_size_2d image_size_3d image_layers buffer_texels sampled_images "
    "storage_images samplers"
)
DEVICE = StoredObject(
    "backend name kind driver subgroup_size memory_bytes features subgroup_sizes",
    {"limits": LIMITS, "matrix_shapes": StoredObject("m n k operands accumulator")},
)
FINDING = StoredObject(
    "kind message line sizes file other_line other_file subgroup_size "
    "summary step tensor figures seed only_at writer other_step one_of_steps dispatch"
)
TOLERANCE = StoredObject("rtol atol ulp nmse")
ELEMENT = StoredObject("at actual expected excess")
ERROR_MAP = StoredObject("extent cell excess")
ACCURACY = StoredObject(
    "name dtype shape wrong unwritten max_abs max_rel max_ulp nmse reference_rms",
    {"tolerance": TOLERANCE, "worst": ELEMENT, "sample": ELEMENT, "error_map": ERROR_MAP},
)
GRID = StoredObject("step groups local_size")
COVERAGE = StoredObject("lines branches branches_taken missed partial")
CASE_REPORT = StoredObject(
    "sizes seed printed caveat warnings hidden",
    {"device": DEVICE, "findings": FINDING, "outputs": ACCURACY, "grids": GRID},
    renamed={"hidden": "_hidden"},
)
MEASUREMENT = StoredObject(
    "sizes samples_us batch stopped_by bytes flops steps_us statistics ceilings",
    renamed={"ceilings": "_ceilings"},
)
SPEEDUP = StoredObject("value low high")
CARD_COMPILE = StoredObject("card driver statistics code problem")
COMPARED = StoredObject(
    "name problems clock warnings", {"measurement": MEASUREMENT, "speedup": SPEEDUP, "compiled": CARD_COMPILE}
)
KNOB = StoredObject("key step name role")
TRIAL = StoredObject(
    "settings status median_us reason statistics resumed warnings", {"against_best": SPEEDUP}
)
POINT = StoredObject(
    "kernel sizes mode median_us gb_per_s gflop_per_s ceilings", renamed={"ceilings": "_ceilings"}
)
PLACEMENT = StoredObject(
    "buffers blocks groups local_size notes subgroup_size pipeline",
    {"addresses": StoredObject("holder offset target distance")},
)
PIPELINE = StoredObject(
    "module entry_point constants subgroup_size full_subgroups robust device push_range name problem origin "
    "aliases robust_images",
    {"layout": StoredObject("set binding type count in_compute")},
)
VIEW = StoredObject(
    "dim arrayed format size problem sampler_problem",
    {"sampler": StoredObject("filter address border normalized")},
)
RULE = StoredObject("conditions module entry_point constants groups subgroup_size full_subgroups defines")
REPLACEMENT = StoredObject("kernel modules", {"target": PIPELINE, "rules": RULE})
PATCH = StoredObject("", {"replacements": REPLACEMENT}, renamed={"replacements": "_replacements"})
HOTSPOT = StoredObject(
    "kernel groups share recorded_us winner patched note", {"cold": SPEEDUP, "in_program": SPEEDUP}
)
PROFILE_ROW = StoredObject("kernel pipeline groups bytes count timed total_us first kept")
LEFT_OUT = StoredObject("kernel reason count first")
_COUNTS = ("count", "kept_count", "kept_bytes", "unfinished_count")
UNFINISHED = StoredObject("index kernel")

# By the "format" that a file states.
RESULTS = {
    "vkkit.Report": StoredObject("kernel", {"device": DEVICE, "cases": CASE_REPORT, "coverage": COVERAGE}),
    "vkkit.Hunt": StoredObject(
        "kernel runs seconds tried not_tried warnings seed sizes edge subgroup_size reproduction "
        "inconclusive refusal",
        {"device": DEVICE, "cases": CASE_REPORT, "coverage": COVERAGE},
    ),
    "vkkit.RecordingReport": StoredObject(
        "program count not_tried warnings inconclusive",
        {
            "coverage": COVERAGE,
            "device": DEVICE,
            "cases": CASE_REPORT,
            "replays": StoredObject("dispatch kernel driver simulator excess"),
        },
    ),
    "vkkit.Timing": StoredObject("kernel mode", {"device": DEVICE, "measurements": MEASUREMENT}),
    "vkkit.Comparison": StoredObject(
        "kernels mode", {"device": DEVICE, "cases": StoredObject("sizes", {"entries": COMPARED})}
    ),
    "vkkit.Tuning": StoredObject(
        "kernel mode sizes space method space_size", {"device": DEVICE, "_knobs": KNOB, "trials": TRIAL}
    ),
    "vkkit.Recording": StoredObject(
        "command env folder returncode ending seconds stdout stderr count kept_count kept_bytes "
        "unfinished_count",
        {"device": DEVICE, "profile": PROFILE_ROW, "omissions": LEFT_OUT, "unfinished": UNFINISHED},
        renamed={key: f"_{key}" for key in ("profile", "omissions", "unfinished", *_COUNTS)},
    ),
    "vkkit.Patch": PATCH,
    "vkkit.ProgramTuning": StoredObject(
        "",
        {"patch": PATCH, "speedup": SPEEDUP, "device": DEVICE, "hotspots": HOTSPOT},
        renamed={"hotspots": "_hotspots"},
    ),
    "vkkit.Roofline": StoredObject("gb_per_s gflop_per_s", {"device": DEVICE, "points": POINT}),
}

OP_VERDICT = StoredObject("name status cases reason warnings", {"findings": FINDING, "coverage": COVERAGE})
RESULTS["vkkit.Sweep"] = StoredObject("", {"device": DEVICE, "verdicts": OP_VERDICT})
ANSWER = StoredObject(
    "sharers",
    {
        "device": StoredObject("host worker backend name", {"info": DEVICE}),
        "no_result": StoredObject("status reason"),
        **{
            kind.lower(): RESULTS[f"vkkit.{kind}"]
            for kind in ("Report", "Hunt", "Timing", "Comparison", "Tuning", "Sweep")
        },
    },
)
RESULTS["vkkit.Survey"] = StoredObject(
    "verb subject challenge note code", {"answers": ANSWER}, renamed={"answers": "_answers", "code": "_code"}
)

# The settings of a challenge's kernel that hold one value. `challenges` writes the other keys.
CHALLENGE_KERNEL = StoredObject("name groups subgroup_size full_subgroups robust")
# A kernel's settings that hold one value. `kernels` writes the keys for its code and its dicts.
KERNEL_SETTINGS = StoredObject(
    "threads groups float_controls compiler target optimize debug subgroup_size full_subgroups robust "
    "entry_point"
)
