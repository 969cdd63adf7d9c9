"""Write one small file of each format that users keep, for later releases to open.

At a release, run `python write_stored.py FOLDER` with that release on the path, and commit the folder as
stored-COMMIT. The trials and the tuned settings are taken through inner names of release 1949158.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np

import vkkit

NOTEBOOK = "tutorial.ipynb"
SHIFT = """#version 450
layout(local_size_x = 64) in;
layout(constant_id = 0) const float BIAS = 0.0;
layout(constant_id = 1) const float CEILING = 1e30;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(set = 1, binding = 2) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = min(src[i] + BIAS, CEILING);
}
"""
DRAFT = SHIFT + "// übrig\n"
RACE = SHIFT.replace(
    "void main() {",
    "shared float tile[64];\nvoid main() {\n    tile[gl_LocalInvocationID.x] = 0.0;",
).replace("+ BIAS", "+ tile[63 - gl_LocalInvocationID.x]")
MANIFEST = """version = 1
include_dirs = ["include"]
exclude = ["draft_*.comp"]
defines = { VALUE = 1 }
flags = ["-DSIGN=1"]

[[shader]]
source = "fill.comp"
name = "fill_{type}{path}_{SIZE}"
product.SIZE = [32, 64]
product.type.f32 = { defines = { TYPE = "float" } }
product.path."" = {}
product.path._odd = { flags = ["-O0"], requires = ["GL_EXT_no_such_extension"] }
"""
FILL = """#version 450
#include "size.glsl"
layout(binding = 0) buffer Target { TYPE dst[]; };
layout(push_constant) uniform Parameters { uint first; };
void main() { dst[first + gl_GlobalInvocationID.x] = SIGN * VALUE; }
"""


def copy_case(n=8):
    x = np.arange(n, dtype=np.float32)
    return vkkit.Case(src=x, n=n).expect(dst=x)


def saved_cases():
    """The cases in the folder `cases`, by name."""
    base = np.arange(48, dtype=np.float32).reshape(6, 8)
    whole = vkkit.view(base)
    records = np.zeros(
        2, np.dtype([("at", "<f4", (3,)), ("id", "<u2"), ("inner", [("a", "<i4")])], align=True)
    )
    records["at"], records["id"], records["inner"]["a"] = [[1, 2, 3], [4, 5, 6]], [7, 8], [-1, -2]
    blocks = (np.arange(68) % 50).astype(np.uint8)
    kinds = vkkit.Case(
        quantized=vkkit.Tensor.from_bytes(blocks, "q8_0", (2, 32)),
        brain=np.array([1.5, -2, np.inf], ml_dtypes.bfloat16),
        records=records,
        mask=np.array([True, False, True]),
        half=np.float16(0.25),
        nested={"inner": {"pair": (1, 2.5), "list": [True, None, "é"]}, "floor": -np.inf},
    )

    def make(draw, n):
        x = np.arange(n, dtype=np.float32)
        case = vkkit.Case(src=x, n=n).expect(dst=x + 1.0, other=x + 1.0).given(batch=4, table=np.arange(3))
        return case.within(atol=0.5).within(rtol=0.1, atol=2, output="other").work(bytes=4096, flops=1000)

    return {
        "views": vkkit.Case(
            whole=whole, strided=whole[1:, ::2], dst=vkkit.empty(like=whole[::2, 1:4])
        ).expect(dst=np.ones((3, 3))),
        "kinds": kinds,
        "settings": vkkit.Family(make, n=(1, 100)).at(n=5, seed=3),
    }


def write_results(folder):
    def save(name, result):
        (folder / f"{name}.json").write_text(
            result.json().replace(os.getcwd(), "/home/user"), encoding="utf-8"
        )

    kernel, case = vkkit.Kernel(source=SHIFT, name="shift"), copy_case()
    steps = {"first": kernel.bind(dst="between"), "second": kernel.bind(src="between")}
    chain = vkkit.Chain(steps, scratch={"between": lambda a: vkkit.empty(a.n, "f32")})
    save("chain", vkkit.check(chain.replace(constants={"second.BIAS": 1.0}), case, device="vulkan"))
    by_number = vkkit.Kernel("shift.spv").bind({0: "x", (1, 2): "y"})
    renamed = vkkit.Case(x=case.arguments["src"], n=8).expect(y=case.expected["dst"])
    save("spirv", vkkit.check(by_number, renamed, device="vulkan"))
    unbounded = kernel.replace(constants={"CEILING": np.inf, "BIAS": np.nan})
    save("non_finite", vkkit.check(unbounded, case, device="sim"))
    save("race", vkkit.check(vkkit.Kernel(source=RACE, name="race"), copy_case(64), device="sim"))
    save("aborted", vkkit.check(kernel.replace(groups=1 << 30), case, device="vulkan"))
    hosted = kernel.replace(groups=lambda a: a.GROUPS)
    save("host", vkkit.tune(hosted, copy_case(100), {"GROUPS": [1, 2, 3]}, progress=False))
    best = vkkit.tune(hosted, copy_case(100), {"GROUPS": [2]}, progress=False).best
    save("tuned", vkkit.check(best, copy_case(100), device="vulkan"))
    save("peer", vkkit.compare({"shader": kernel, "numpy": lambda src: src.copy()}, case, budget=0.02))


def write_journal(folder):
    os.environ["JPY_SESSION_NAME"] = NOTEBOOK
    workbench = vkkit.edit(vkkit.Kernel(source=SHIFT), copy_case(), device="vulkan")
    assert workbench.report.ok
    workbench.pin()
    workbench.source = SHIFT.replace("+ BIAS", "+ 7.0 + BIAS")
    assert not workbench.report.ok
    workbench.set(CEILING=99.0)
    edit = {"name": next(iter(workbench.kernel.files)), "text": DRAFT}
    typed = {"request": "1", "method": "edit", "arguments": {"edits": [edit], "run": True}}
    workbench._handle_custom_msg(typed, [])  # as the page sends it; only typed edits are kept as a draft
    assert workbench.report.ok
    workbench.close()
    shutil.copytree("state/vkkit/workbench", folder, dirs_exist_ok=True)


def write_tuning(folder):
    """A trial's key holds the device's name and driver, so what was hashed is kept in place of the key."""
    from vkkit.ops.tuned.settings import STORED
    from vkkit.tuning.trials import Trials

    hashed, original = {}, Trials._key

    def recorded(trials, plan):
        (dispatch,) = plan.job.dispatches
        text = repr((trials._context, [buffer.key for buffer in plan.job.buffers]))
        text = text.replace(repr(trials._info.name), "<name>").replace(repr(trials._info.driver), "<driver>")
        assert dispatch.program.spirv == Path("shift.spv").read_bytes()
        hashed[key := original(trials, plan)] = text + repr(replace(dispatch, label=""))
        return key

    Trials._key = recorded
    vkkit.tune(vkkit.Kernel("shift.spv"), copy_case().within(atol=0.5), {"BIAS": [0.0, 1.0]}, progress=False)
    bodies = {key: Path("cache/tuning", key).read_bytes()[32:].decode() for key in hashed}
    trials = [{"hashed": text, "body": bodies[key]} for key, text in hashed.items()]
    (folder / "trials.json").write_text(json.dumps(trials, indent=1))
    shutil.copy("shift.spv", folder)
    stored = json.loads(STORED.read_bytes())
    stored["devices"] = [entry | {"results": entry["results"][:3]} for entry in stored["devices"]]
    (folder / "stored.json").write_text(json.dumps(stored))


def write_build(folder):
    files = {
        "shaders.toml": MANIFEST,
        "fill.comp": FILL,
        "include/size.glsl": "layout(local_size_x = SIZE) in;\n",
        "empty.comp": "#version 450\nvoid main() {}\n",
        "draft_one.comp": "not yet GLSL\n",
    }
    (folder / "shaders/include").mkdir(parents=True)
    for name, text in files.items():
        (folder / "shaders" / name).write_text(text)
    out = folder / "out"
    vkkit.build.build_folder(folder / "shaders", out, out / "all.hpp", out / "all.cpp", push_structs=True)
    (out / "all.cpp.d").unlink()  # it holds absolute paths


def write_cases(folder):
    for name, case in saved_cases().items():
        vkkit.testing.save_case(case, folder / f"{name}.safetensors")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(VKKIT_CACHE_DIR=f"{scratch}/cache", XDG_STATE_HOME=f"{scratch}/state")
        Path("shift.spv").write_bytes(vkkit.Kernel(source=SHIFT).compile().spirv)
        for write in (write_results, write_cases, write_journal, write_tuning, write_build):
            part = target / write.__name__.removeprefix("write_")
            part.mkdir(parents=True)
            write(part)
