"""Hold vkkit's mirror of ggml's host against recordings of ggml itself.

    python benchmarks/ggml_hosts.py CHECKOUT RECORDING... [--replay]

The checkout must be of the recorded program's version. Each distinct dispatch of a variant that has an op is
planned again by that op, for the recorded device, and the grid, the push and specialization constants, the
subgroup settings and robustness are compared. Nothing is dispatched. Shapes and strides are read from the
recorded push constants and grid, so only what the host derives from them is a test.

--replay also runs the kept dispatches of every variant, and counts those that give the recorded bytes.
"""

import argparse
import functools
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
from vkkit.ops.op import problem_maker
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
    k, m = push.get("ncols") or push["K"], push["stride_d"]
    if "nei1" in push:
        ids = np.tile(np.arange(push["nei0"]), (push["nei1"], 1))
        if push["nbi1"] != push["nei0"]:
            raise NotMirrored("ids with gaps")
        w, x = zeros(types["w"], (groups[2], m, k)), zeros(types["x"], (push["nei1"], push["ne11"], k))
        return {"w": w, "x": x, "ids": ids}
    if push.get("k_split", 0) < push.get("K", 0) or "_id_" in name:
        raise NotMirrored("a split k, or a mat-vec for experts")
    n, batches = (push["N"], push["num_batches"]) if "N" in push else (constants[2], groups[1])
    outer = batches // push["ne12"]
    w = zeros(types["w"], (outer // push["broadcast3"], push["ne02"], m, k))
    biases = ["bias", "second_bias"][: push.get("fusion_flags", 0).bit_count()]
    fused = dict.fromkeys(biases, np.zeros((outer, push["ne12"], n, m), np.float32))
    return {"w": w, "x": zeros(types["x"], (outer, push["ne12"], n, k)), **fused}


def attention_arguments(push, constants):
    names = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0"}
    tensors, kinds = {}, ["f32", names.get(constants[12]), names.get(constants[13])]
    if None in kinds:
        raise NotMirrored("another type of keys or values")
    for i, (name, kind, size) in enumerate(zip("qkv", kinds, (3, 3, 4), strict=True)):
        like = vkkit.empty(32, kind)
        shape = push[f"ne{name}3"], push[f"ne{name}2"], push["KV" if i else "ne2"], constants[size]
        outer = [push[f"nb{i}{axis}"] // like.dtype.block_bytes * like.dtype.block_size for axis in (3, 2)]
        row = push[f"nb{i}1"] * (4 if i and kind == "f32" else like.dtype.block_size)
        tensors[name] = zeros(like, shape, [*outer, row, 1])
    if push["nem1"]:
        tensors["mask"] = np.zeros((push["nem3"], push["nem2"], push["nem1"], push["KV"]), np.float16)
    if push["mask_n_head_log2"] >> 24:
        tensors["sinks"] = np.zeros(push["neq2"], np.float32)
    cap = push["logit_softcap"]
    return {**tensors, "scale": push["scale"] * (cap or 1), "max_bias": push["max_bias"], "softcap": cap}


def rope_arguments(push, types):
    rope = {key.partition(".")[2]: value for key, value in push.items() if "." in str(key)}
    shape = rope["nrows"] // (rope["ne01"] * rope["ne02"]), rope["ne02"], rope["ne01"], rope["ne00"]
    if rope.get("a_offset") or rope.get("d_offset"):
        raise NotMirrored("a misaligned tensor")
    given = {key: rope[key] for key in ("freq_base", "freq_scale", "ext_factor", "attn_factor")}
    given |= {"dims": rope["n_dims"], "ramp": rope["corr_dims"], "backward": rope["is_back"]}
    given |= {"mode": {0: "normal", 2: "neox"}[rope["rope_mode"]], "positions": np.zeros(shape[1], int)}
    if rope["has_ff"]:
        given["factors"] = np.ones(rope["n_dims"] // 2)
    if rope["set_rows_stride"]:
        table = zeros(types["dst"], (shape[1], shape[2] * shape[3]), [rope["set_rows_stride"], 1])
        given |= {"table": table, "ids": np.arange(shape[1])}
    if "rope.nrows" in push:
        norm = {
            "x": described(push, 0, types["x"]),
            "y": described(push, 1, types["y"]),
            "eps": push["param1"],
        }
        return given | norm
    return given | {"x": zeros(types["x"], shape, [rope["nb03"], rope["nb02"], rope["nb01"], 1])}


def glu_arguments(name, push, types):
    if push["mode"] == 1:
        raise NotMirrored("swapped halves, which only the family makes")
    rows = [push.get(f"ne2{axis}") or push[f"ne0{axis}"] for axis in (2, 1)]
    shape = push["N"] // (push["ne20"] * math.prod(rows)), *rows, push["ne00"]
    x = zeros(types["x"], shape, [push["nb03"], push["nb02"], push["nb01"], 1])
    numbers = {key: push[key] for key in ("alpha", "limit")} if "oai" in name else {}
    return {"x": x, "y": x if push["mode"] == 2 else None, **numbers}


def arguments_for(name, push, groups, constants, types):
    """The op's arguments. `types` has tensors of the right types, by name."""
    offsets = push.get("misalign_offsets", 0)
    if name.startswith(("mul_mat_vec", "matmul")):
        return product_arguments(name, push, groups, constants, types)
    if name.startswith("flash_attn"):
        return attention_arguments(push, constants)
    if "rope" in name:
        return rope_arguments(push, types)
    if "glu" in name:
        return glu_arguments(name, push, types)
    if name.startswith("set_rows"):
        if push["nb11"] != push["ne10"]:
            raise NotMirrored("ids with gaps")
        ids = np.broadcast_to(np.arange(push["ne10"]), (push["ne12"], push["ne11"], push["ne10"]))
        x = described(push, 0, types["x"], offsets >> 16)
        return {"table": described(push, 2, types["dst"], offsets & 0xFF), "x": x, "ids": ids}
    if name.startswith(("add_rms", "rms_norm_partials")):
        x = np.zeros((1, 1, 1, push["ne00"]), np.float32)
        y = described(push, 1, types["x"]) if "partials" in name and constants.get(1) else None
        return {"x": x, "residual": x, "eps": push["param1"], "y": y}
    if name.startswith("argsort"):
        return {"x": np.zeros((push["nrows"], push["ncols"])), "descending": push["order"]}
    if name.startswith("topk"):
        if not push["first_pass"] or not push["last_pass"]:
            raise NotMirrored("several passes")
        return {"x": np.zeros((push["nrows"], push["orig_ncols"])), "k": push["k"]}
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
        return given | (
            {"y": described(push, 1, types["x"], offsets >> 8 & 0xFF)} if constants.get(1) else {}
        )
    if name.startswith("add1"):
        return given | {"scalar": 0.0}
    return given | {"y": described(push, 1, types["y"], offsets >> 8 & 0xFF)}


def unpacked(push, members, start=0, prefix=""):
    """Each push constant's name and value. Those in a struct are named "struct.member"."""
    for one in members:
        if hasattr(one.type, "members"):
            yield from unpacked(push, one.type.members, start + one.offset, f"{one.name}.")
        else:
            yield prefix + one.name, unpack(push, start + one.offset, one.type)


def differences(op, dispatch, push_bytes, cores):
    """Each fact in which the op's dispatch differs, with the op's value and the recorded one."""
    steps = list(getattr(op.kernel, "steps", {"": op.kernel}).values())
    step = 1 if op.name.startswith("flash_attn") else 0 if op.name.startswith("add_rms") else -1
    kernel = steps[step]
    example = op.family.at(**op.family.sample()[0])
    types = {
        name: value if hasattr(value, "offset") else vkkit.view(value)
        for name, value in example.arguments.items()
        if hasattr(value, "shape")
    }
    pipeline, plan_for = pipeline_of(dispatch), target_of(dispatch.device)
    interface = planner(op.kernel, example)(plan_for).stages[step].compiled.interface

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
            **dict(unpacked(push, interface.push_constants)),
            **values,
            **{key: getattr(settings, key) for key in ("full_subgroups", "robust")},
            # Before SPIR-V 1.6, full subgroups of no stated size have the device's default.
            "subgroup_size": settings.subgroup_size or (default if settings.full_subgroups else None),
        }

    theirs = facts(dispatch.groups, push_bytes, dict(pipeline.constants), pipeline)
    arguments = arguments_for(op.name, theirs, dispatch.groups, theirs, types)
    if "dst" in arguments:
        arguments["dst"] = vkkit.empty(like=arguments["dst"])
    dst = arguments.pop("dst", None)
    call = problem_maker(op)(**arguments).call(dst).given(cores=cores)
    planned = planner(op.kernel, call)(plan_for).dispatches[step]
    ours = facts(planned.groups, planned.push, dict(planned.program.constants), planned.program)
    ours["float controls"] = sorted(kernel.float_controls)
    theirs["float controls"] = sorted(dispatch.binary.float_controls)
    pairs = {key: (value, theirs[key]) for key, value in ours.items()}
    # NaN is unequal to itself, but prints alike.
    return {
        key: (one, other) for key, (one, other) in pairs.items() if one != other and str(one) != str(other)
    }


@functools.cache
def op_for(checkout, name, device):
    """The op as it is set up for the recorded device, which need not be on this machine."""
    here = checkout.device.info  # a recording does not list the shapes of cooperative matrices
    return checkout._op(name, here if here.name == device.name else device)


def compare_hosts(checkout, recordings, cores):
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
            found = differences(op_for(checkout, name, dispatch.device), dispatch, push, cores)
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
    parser.add_argument("--cores", type=int, default=16, help="of the recorded GPU, as ggml counts them")
    options = parser.parse_args()
    compare_hosts(vkkit.ggml.Checkout(options.checkout), options.recordings, options.cores)
    if options.replay:
        replay(options.recordings)
