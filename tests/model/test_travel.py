"""Values reach another process through pickle, and mean the same there."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from samples import SCALE, SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit.tensor.tensor import base_of, memory_key

# Checks and runs each kernel and case that it is sent, on the device if one is sent too,
# and sends the results back.
CHILD = """
import pickle, sys
import cloudpickle, vkkit

answers = {}
for name, (data, buffers) in pickle.load(sys.stdin.buffer).items():
    kernel, cases, *device = pickle.loads(data, buffers=buffers)
    device = device[0] if device else "sim"
    case = cases.at(n=9) if isinstance(cases, vkkit.Family) else cases
    answers[name] = vkkit.check(kernel, case, device=device), vkkit.run(kernel, case, device=device)
sys.stdout.buffer.write(cloudpickle.dumps(answers))
"""
# `b[0]` has the new value only if `a[1]` is the same memory.
THROUGH_ALIAS = shader(
    buffers(a="float", b="float", dst="float") + "layout(push_constant) uniform P { uint skip; };",
    "a[1] = 7; dst[0] = b[skip];",
    "local_size_x = 1",
    threads=1,
).bind(skip=1)


class TorchSlice:
    """As much of a torch view as vkkit uses: each has its own array, and they share only the storage."""

    def __init__(self, storage, start, stop):
        self.storage = storage
        self.__array_interface__ = storage[start:stop].__array_interface__

    def untyped_storage(self):
        return self

    def data_ptr(self):
        return self.storage.ctypes.data

    def nbytes(self):
        return self.storage.nbytes


def overlapping(first, second):
    """A case for views of elements 0 to 2 and 1 to 3 of an array of zeros."""
    return vkkit.Case(a=vkkit.view(first), b=vkkit.view(second)).expect(a=[0.0, 7.0, 0.0], dst=[7.0])


def packed(value, how):
    if how == "out of band":
        found = []
        return cloudpickle.dumps(value, 5, buffer_callback=found.append), [bytes(part) for part in found]
    return (cloudpickle.dumps(value) if how == "cloudpickle" else pickle.dumps(value, how)), None


WAYS = ["cloudpickle", "out of band", 2, 5]
BASES = ["numpy", "read-only", "mapped", "torch", "Tensor"]
OTHERS = ["file", "result", "text with an include", "spv file", "spirv", "chain", "family", "op", "wrong"]


@pytest.fixture(scope="module")
def journey(tmp_path_factory):
    """What was sent, and what a child in another folder made of it after the files were removed."""
    here, there = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("there")
    zeros = np.zeros(4, np.float32)
    np.save(here / "zeros.npy", zeros)
    bases = {
        "numpy": zeros,
        "read-only": np.frombuffer(zeros.tobytes(), np.float32),
        "mapped": np.load(here / "zeros.npy", mmap_mode="r"),
        "Tensor": vkkit.view(zeros),
    }
    cases = {name: overlapping(base[:3], base[1:]) for name, base in bases.items()}
    cases["torch"] = overlapping(*(np.asarray(TorchSlice(zeros, start, start + 3)) for start in (0, 1)))
    sent = {(name, how): packed((THROUGH_ALIAS, case), how) for name, case in cases.items() for how in WAYS}

    text = SCALE.replace("* k", "* GAIN").replace("layout(local", '#include "gain.glsl"\nlayout(local')
    (here / "gain.glsl").write_text("#define GAIN k\n")
    (here / "main.comp").write_text(text)
    (here / "main.spv").write_bytes(spirv := scale().compile().spirv)
    case = SCALES.at(n=9)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(here)
        including = vkkit.Kernel(source=text).snapshot()
    steps = {"copy": scale().bind(dst="between", k=lambda a: 1.0), "scale": scale().bind(src="between")}
    family = vkkit.Family(
        lambda draw, n: vkkit.Case(src=(x := draw(n)), n=n, k=2).expect(dst=2 * x), n=(1, 9)
    )
    others = {
        "file": (vkkit.Kernel(here / "main.comp").snapshot(), case),
        "result": (vkkit.check(vkkit.Kernel(here / "main.comp"), case, device="sim").kernel, case),
        "text with an include": (including, case),
        "spv file": (vkkit.Kernel(here / "main.spv").snapshot(), case),
        "spirv": (vkkit.Kernel(spirv=spirv, entry_point="main"), case),
        "chain": (vkkit.Chain(steps, {"between": lambda a: vkkit.empty(a.n)}), case),
        "family": (scale(threads=lambda a: a.n), family),
        "op": (vkkit.ops.add, vkkit.ops.add.family.at(**vkkit.ops.add.family.sample()[0])),
        "wrong": (scale("* k", "* k + 1"), case.within(atol=0.5).given(unused=1).work(flops=9)),
    }
    sent |= {name: packed(value, "cloudpickle") for name, value in others.items()}
    sent["device"] = packed((THROUGH_ALIAS, cases["numpy"], vkkit.device("vulkan")), 5)
    sent["description"] = packed((THROUGH_ALIAS, cases["numpy"], vkkit.device("vulkan").info), 5)
    for name in ("gain.glsl", "main.comp", "main.spv"):
        (here / name).unlink()
    child = subprocess.run(
        [sys.executable, "-c", CHILD], input=pickle.dumps(sent), stdout=subprocess.PIPE, cwd=there, check=True
    )
    return others, pickle.loads(child.stdout)


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("base", BASES)
def test_overlapping_views_still_alias(journey, base, how):
    report, outputs = journey[1][base, how]
    passes(report)
    assert (outputs["a"].tolist(), outputs["dst"].tolist()) == ([0, 7, 0], [7])


def test_views_of_two_bases_do_not_come_to_alias():
    case = overlapping(np.zeros(4, np.float32)[:3], np.zeros(4, np.float32)[1:])
    assert kinds(vkkit.check(THROUGH_ALIAS, pickle.loads(pickle.dumps(case)), device="sim")) == {"mismatch"}


@pytest.mark.parametrize("name", OTHERS)
def test_the_child_reaches_the_same_verdict(journey, name):
    kernel, cases = journey[0][name]
    here = vkkit.check(kernel, cases.at(n=9) if name == "family" else cases, device="sim")
    there = journey[1][name][0]
    assert there == here and there.ok == (name != "wrong")
    (output,) = here.outputs
    np.testing.assert_equal(there.outputs[output].arrays(), here.outputs[output].arrays())


@pytest.mark.parametrize("name", ["device", "description"])
def test_the_child_runs_on_the_device_that_it_is_sent(journey, name):
    report, outputs = journey[1][name]
    assert report.device == vkkit.device("vulkan").info and outputs["a"].tolist() == [0, 7, 0]


@pytest.mark.parametrize("how", WAYS)
def test_a_base_crosses_once(how):
    base = np.zeros(1 << 18, np.uint8)
    data, parts = packed(vkkit.Case(**{f"x{i}": vkkit.view(base[i:]) for i in range(8)}), how)
    assert base.size < len(data) + sum(map(len, parts or ())) < base.size + 4000


def test_a_deep_copy_aliases_itself_and_not_the_original():
    base = np.zeros(4, np.float32)
    a, b = map(base_of, copy.deepcopy(overlapping(base[:3], base[1:])).arguments.values())
    assert memory_key(a) == memory_key(b) and not np.shares_memory(a, base)


def test_values_without_lambdas_need_only_pickle_and_stay_frozen():
    chain = vkkit.Chain({"only": scale(defines={"A": 1})}, {"spare": vkkit.empty((2, 32), "q8_0")})
    values = [
        chain,
        SCALES,
        SCALES.at(n=3),
        vkkit.quantize(np.ones(64), "q4_0")[32:],
        vkkit.device("sim").info,
    ]
    again = pickle.loads(pickle.dumps(values))
    assert repr(again) == repr(values) and again[3].tobytes() == values[3].tobytes()
    with pytest.raises(TypeError):
        again[0].steps["only"].defines["A"] = 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: scale("* k", "* nothing").compile(),
        lambda: scale(compiler="gcc"),
        lambda: vkkit.Kernel("absent.comp").compile(),
        lambda: vkkit.run(scale(threads=lambda a: a.nothing), SCALES.at(), device="sim"),
        lambda: vkkit.run(scale(groups=2**31), SCALES.at(), device="sim"),
    ],
)
def test_an_error_keeps_its_type_text_and_attributes(call):
    with pytest.raises(vkkit.Error) as raised:
        call()
    error, again = raised.value, pickle.loads(pickle.dumps(raised.value))
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))
