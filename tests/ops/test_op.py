"""What all ops share: requirements, docstrings, and travelling to another process."""

import doctest
import inspect
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from ggml.lookalike import make

import vkkit
from vkkit import ops


@pytest.mark.parametrize("name", ops.names())
def test_the_docstring_has_every_parameter_and_a_true_example(name):
    op = getattr(ops, name)
    parameters = list(inspect.signature(op).parameters)
    assert parameters[-3:] == ["dst", "device", "timeout"]
    assert [parameter for parameter in parameters if f"\n{parameter} : " not in op.__doc__] == []
    examples = doctest.DocTestParser().get_doctest(op.__doc__, {"vkkit": vkkit, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed


def test_a_tuned_form_is_an_op(vulkan):
    tuned = ops.relu.tuned
    assert type(tuned) is type(ops.relu) is vkkit.Op
    assert (tuned.name, tuned.tuned) == ("relu.tuned", None)
    assert tuned([-1.0, 2.0], device=vulkan).tolist() == [0, 2]


def test_missing_lists_all_that_a_device_lacks(vulkan):
    op, info = ops.mul_mat.tuned, vulkan.info
    assert op.missing(vulkan) == []
    poorer = replace(info, features=info.features - {"shaderInt64", "shaderFloat16"}, matrix_shapes=())
    first, second, third = op.missing(poorer)
    assert (first, second) == ("shaderInt64", "shaderFloat16")
    assert "16x16x16 f16/f32" in third


@pytest.mark.parametrize("op", [ops.im2col, ops.mul_mat_vec_q8], ids=lambda op: op.name)
def test_a_plain_op_lists_what_keeps_it_off_wgpu(op, vulkan):
    assert op.missing("wgpu")
    assert not op.missing(vulkan)
    with pytest.raises(vkkit.UnsupportedError):
        vkkit.run(op, op.typical(), device="wgpu")


def test_a_refusal_names_all_that_is_missing():
    op = ops.mul_mat.tuned
    with pytest.raises(vkkit.UnsupportedError) as refusal:
        vkkit.check(op, op.typical(), device="wgpu")
    assert len(op.missing("wgpu")) > 3
    assert all(phrase in str(refusal.value) for phrase in op.missing("wgpu"))


def describe(op):
    """All that a user can see of an op, with the result of checking one case on it."""
    case = op.family.at(**op.suite()[1])
    report = vkkit.check(op, case, device="vulkan")
    seen = type(op).__name__, op.usage, op.__doc__, inspect.signature(op), op.requires, op.suite(large=True)
    return *seen, op.tuned and op.tuned.name, report.ok, case.expected["dst"].tolist()


def test_ops_of_each_kind_mean_the_same_in_another_process(tmp_path):
    checkout = vkkit.ggml.Checkout(make(tmp_path / "ggml"))
    sent = [ops.relu, ops.rms_norm.tuned, ops.mul_mat_vec_q8.tuned, checkout.op("mul_mat_vec_q8_0_q8_1_f32")]
    program = (
        "import pickle, sys; from ops.test_op import describe; "
        "pickle.dump([describe(op) for op in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", program], input=cloudpickle.dumps(sent), capture_output=True, env=environment
    )
    assert done.returncode == 0, done.stderr.decode()
    there = pickle.loads(done.stdout)
    assert there == [describe(op) for op in sent]
    assert all(ok for *_, ok, _ in there)


def test_every_op_can_be_pickled():
    for op in (getattr(ops, name) for name in ops.names()):
        copy = pickle.loads(cloudpickle.dumps(op))
        assert (repr(copy), repr(copy.tuned)) == (repr(op), repr(op.tuned))
        assert repr(pickle.loads(cloudpickle.dumps(op.tuned))) == repr(op.tuned)
