"""Hold vkkit's mirror of ggml's host against recordings of ggml itself.

    python benchmarks/ggml_hosts.py CHECKOUT RECORDING... [--replay]

The checkout must be of the recorded program's version. Each distinct dispatch of a variant that has an op is
planned again by that op, for the recorded device, and the grid, the push and specialization constants, the
subgroup settings and robustness are compared. Nothing is dispatched. Shapes and strides are read from the
recorded push constants and grid, so only what the host derives from them is a test.

--replay also runs the kept dispatches of every variant, and counts those that give the recorded bytes.
"""

import argparse
import math
import re
from collections import Counter, defaultdict

import numpy as np

import vkkit
from vkkit.checking.case_run import run_case
from vkkit.checking.contents import stored_blocks
from vkkit.ggml.formulas import FORMULAS
from vkkit.model.placement import unpack
from vkkit.model.plan import planner
from vkkit.recording.dispatch import archive_of, pipeline_of
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.loading import target_of
from vkkit.tensor.tensor import byte_span, dense_strides


class NotMirrored(Exception):
    """The dispatch uses something that the op does not offer, such as a fusion."""


def zeros(like, shape, strides=None, offset=0):
    """A tensor of the type that `like` has."""
    layout = vkkit.empty(shape, like.dtype)
    strides = strides or dense_strides(layout.shape)
    size = byte_span(type(layout)(layout.dtype, layout.shape, tuple(strides), offset))[1]
    return vkkit.Tensor.from_bytes(np.zeros(size, np.uint8), like.dtype, shape, strides, offset)


def described(push, number, like, offset=0):
    """The tensor that the members ne00 to nb03 describe, for the number 0."""
    shape = [push[f"ne{number}{axis}"] for axis in (3, 2, 1, 0)]
    strides = [push[f"nb{number}{axis}"] * like.dtype.block_size for axis in (3, 2, 1, 0)]
    return zeros(like, shape, [*strides[:3], strides[3] // like.dtype.block_size], offset)


def product_arguments(name, push, groups, constants, types):
    if push.get("fusion_flags") or push.get("k_split", 0) < push.get("K", 0) or "_id_" in name:
        raise NotMirrored("a fusion, a split k or experts")
    k, m = push.get("ncols") or push["K"], push["stride_d"]
    n, batches = (push["N"], push["num_batches"]) if "N" in push else (constants[2], groups[1])
    outer = batches // push["ne12"]
    w = zeros(types["w"], (outer // push["broadcast3"], push["ne02"], m, k))
    return {"w": w, "x": zeros(types["x"], (outer, push["ne12"], n, k))}


def arguments_for(name, push, groups, constants, types):
    """The op's arguments. `types` has tensors of the right types, by name."""
    offsets = push.get("misalign_offsets", 0)
    if name.startswith(("mul_mat_vec", "matmul")):
        return product_arguments(name, push, groups, constants, types)
    if name.startswith("soft_max"):
        if push["has_sinks"] or push["max_bias"]:
            raise NotMirrored("sinks or ALiBi")
        rows = [push[f"ne0{axis}"] for axis in (2, 1, 0)]
        x = zeros(types["x"], (push["nrows_x"] // math.prod(rows[:2]), *rows))
        mask = push["KY"] and zeros(types.get("mask", x), (push["ne13"], push["ne12"], *rows[1:]))
        return {"x": x, "mask": mask or None, "scale": push["scale"]}
    if name.startswith("get_rows"):
        ids = described(push, 1, types["ids"])[0]
        return {"w": described(push, 0, types["w"]), "ids": ids}
    if name.startswith("group_norm"):
        raise NotMirrored("its push constants do not give its shape")
    if name.startswith("arange"):
        start, step = push["param1"], push["param2"]
        return {"start": start, "stop": start + step * (push["KX"] - 0.5), "step": step}
    if name.startswith("fill"):
        return {"shape": push["KX"], "value": push["param1"]}
    if "w" in types:
        if "nel" in push:
            return {"w": zeros(types["w"], (push["M"], push["nel"] // push["M"]))}
        return {"w": described(push, 0, types["w"]), "dst": described(push, 1, types["dst"])}

    own = FORMULAS.get(name.rpartition("_")[0])
    parameters = ["eps"] if "norm" in name else ["factor", "bias"] if "scale" in name else []
    names = own.parameters if own else parameters
    given = {key: push.get(f"param{i}", 0) for i, key in enumerate(names, 1)}
    if "KX" in push:
        shape = (math.prod(groups) // push["KY"], push["KY"], push["KX"]) if "norm" in name else push["KX"]
        return {"x": zeros(types["x"], shape), **given}
    x = described(push, 0, types["x"], offsets >> 16)
    if "ne20" not in push:
        return {"x": x, "dst": described(push, 1, types["dst"], offsets & 0xFFFF), **given}
    given |= {"x": x, "dst": described(push, 2, types["dst"], offsets & 0xFF)}
    if name.startswith("rms_norm"):
        if constants.get(1):
            raise NotMirrored("a fused multiplication")
        return given
    if name.startswith("add1"):
        return given | {"scalar": 0.0}
    return given | {"y": described(push, 1, types["y"], offsets >> 8 & 0xFF)}


def differences(op, dispatch, push_bytes):
    """Each fact in which the op's dispatch differs, with the op's value and the recorded one."""
    kernel = [*getattr(op.kernel, "steps", {"": op.kernel}).values()][-1]
    example = op.family.at(**op.family.sample()[0])
    types = {
        name: value if hasattr(value, "offset") else vkkit.view(value)
        for name, value in example.arguments.items()
        if hasattr(value, "shape")
    }
    pipeline, plan_for = pipeline_of(dispatch), target_of(dispatch.device)
    interface = planner(op.kernel, example)(plan_for).stages[-1].compiled.interface

    default = dispatch.device.subgroup_size

    def facts(groups, push, constants, settings):
        values = {one.id: one.default for one in interface.constants}
        values |= {
            one.id: unpack(constants[one.id], 0, one.type)
            for one in interface.constants
            if one.id in constants
        }
        return {
            "groups": groups,
            **{one.name: unpack(push, one.offset, one.type) for one in interface.push_constants},
            **values,
            **{key: getattr(settings, key) for key in ("full_subgroups", "robust")},
            # Before SPIR-V 1.6, full subgroups of no stated size have the device's default.
            "subgroup_size": settings.subgroup_size or (default if settings.full_subgroups else None),
        }

    theirs = facts(dispatch.groups, push_bytes, dict(pipeline.constants), pipeline)
    arguments = arguments_for(op.name, theirs, dispatch.groups, theirs, types)
    if "dst" in arguments:
        arguments["dst"] = vkkit.empty(like=arguments["dst"])
    planned = planner(op.kernel, op.case(**arguments))(plan_for).dispatches[-1]
    ours = facts(planned.groups, planned.push, dict(planned.program.constants), planned.program)
    ours["float controls"] = sorted(kernel.float_controls)
    theirs["float controls"] = sorted(dispatch.binary.float_controls)
    return {key: (value, theirs[key]) for key, value in ours.items() if value != theirs[key]}


def compare_hosts(checkout, recordings):
    known, seen = set(checkout.op_names), set()
    agreeing, left_out, differing = Counter(), Counter(), defaultdict(list)
    for dispatch in (one for recording in recordings for one in recording.dispatches):
        pipeline = pipeline_of(dispatch)
        page, position = archive_of(dispatch).find(dispatch.index)
        push = page.bytes_of(position, "push")
        name = next((name for name in pipeline.aliases if name in known), None)
        if name is None or (key := (pipeline, dispatch.groups, push)) in seen:
            continue
        seen.add(key)
        try:
            found = differences(checkout.op(name), dispatch, push)
        except (NotMirrored, vkkit.Error) as reason:
            left_out[f"{name}: {re.sub(r'[0-9]+(?=[,)])', 'N', str(reason))[:150]}"] += 1
            continue
        agreeing[name] += not found
        for fact, values in found.items():
            differing[name, fact].append(values)
    compared = len(seen) - left_out.total()
    print(f"{agreeing.total()} of {compared} distinct dispatches agree, of {len(agreeing)} variants")
    for (name, fact), values in differing.items():
        print(f"{name}, {fact}: {len(values)} differ, as {values[0][0]} here and {values[0][1]} in ggml")
    for reason, count in left_out.items():
        print(f"left out {count} of {reason}")


def replays(dispatch, device):
    done = run_case(dispatch.binary, dispatch.case, device, RunOptions(60))
    results = dispatch.case.expected.items()
    return all(stored_blocks(done.outcome, name).tobytes() == after.tobytes() for name, after in results)


def replay(recordings):
    device, ran, verdicts = vkkit.device("vulkan"), set(), defaultdict(list)
    for recording in recordings:
        ran |= {row["kernel"] for row in recording.rows}
        for dispatch in recording.kept:
            try:
                same = replays(dispatch, device)
            except vkkit.Error as error:
                same = print(f"{recording.path.name}, {dispatch}: {error}")
            if same is False:
                print(f"{recording.path.name}, {dispatch}: other bytes")
            verdicts[dispatch.name].append(bool(same))
    whole, count = sum(map(all, verdicts.values())), sum(map(len, verdicts.values()))
    print(
        f"{len(ran)} variants ran, {len(verdicts)} have kept dispatches, and {whole} replay to the same bytes"
    )
    print(f"{sum(map(sum, verdicts.values()))} of {count} kept dispatches do")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout")
    parser.add_argument("recordings", nargs="+", type=vkkit.read)
    parser.add_argument("--replay", action="store_true")
    options = parser.parse_args()
    compare_hosts(vkkit.ggml.Checkout(options.checkout), options.recordings)
    if options.replay:
        replay(options.recordings)
