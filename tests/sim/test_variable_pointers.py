"""Variable pointers. GLSL has none, so the module is assembled."""

import subprocess

import numpy as np
import pytest
from samples import kinds, passes

import vkkit

MODULE = """
OpCapability Shader
OpCapability VariablePointers
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %id %a %b %dst %tile
OpExecutionMode %main LocalSize 8 1 1
OpName %a "a"
OpName %b "b"
OpName %dst "dst"
OpDecorate %id BuiltIn LocalInvocationIndex
OpDecorate %words ArrayStride 4
OpDecorate %in_buffer ArrayStride 4
OpDecorate %Block Block
OpMemberDecorate %Block 0 Offset 0
OpDecorate %a DescriptorSet 0
OpDecorate %a Binding 0
OpDecorate %b DescriptorSet 0
OpDecorate %b Binding 1
OpDecorate %dst DescriptorSet 0
OpDecorate %dst Binding 2
%void = OpTypeVoid
%bool = OpTypeBool
%uint = OpTypeInt 32 0
%0u = OpConstant %uint 0
%1u = OpConstant %uint 1
%2u = OpConstant %uint 2
%4u = OpConstant %uint 4
%7u = OpConstant %uint 7
%8u = OpConstant %uint 8
%ordered = OpConstant %uint 264
%words = OpTypeRuntimeArray %uint
%eight = OpTypeArray %uint %8u
%Block = OpTypeStruct %words
%to_block = OpTypePointer StorageBuffer %Block
%in_buffer = OpTypePointer StorageBuffer %uint
%to_pointer = OpTypePointer Function %in_buffer
%to_tile = OpTypePointer Workgroup %eight
%in_tile = OpTypePointer Workgroup %uint
%to_input = OpTypePointer Input %uint
%null = OpConstantNull %in_buffer
%id = OpVariable %to_input Input
%a = OpVariable %to_block StorageBuffer
%b = OpVariable %to_block StorageBuffer
%dst = OpVariable %to_block StorageBuffer
%tile = OpVariable %to_tile Workgroup
%Main = OpTypeFunction %void
%Next = OpTypeFunction %in_buffer %in_buffer
%next = OpFunction %in_buffer None %Next
%given = OpFunctionParameter %in_buffer
%next_start = OpLabel
%moved = OpPtrAccessChain %in_buffer %given %1u
OpReturnValue %moved
OpFunctionEnd
%main = OpFunction %void None %Main
%start = OpLabel
%kept = OpVariable %to_pointer Function
%t = OpLoad %uint %id
%low = OpULessThan %bool %t %4u
%in_a = OpAccessChain %in_buffer %a %0u %t
%in_b = OpAccessChain %in_buffer %b %0u %t
BODY
%value = OpLoad %uint %pointer
%in_dst = OpAccessChain %in_buffer %dst %0u %t
OpStore %in_dst %value
OpReturn
OpFunctionEnd
"""
A, B = np.arange(18, dtype="u4").reshape(2, 9)
SHARED = """%own = OpAccessChain %in_tile %tile %t; OpStore %own %t; BARRIER; %back = OpISub %uint %7u %t
%mirror = OpAccessChain %in_tile %tile %back; %pointer = OpSelect %in_tile %low %own %mirror"""
SOUND = {
    "select": ("%pointer = OpSelect %in_buffer %low %in_a %in_b", [*A[:4], *B[4:8]]),
    "phi": (
        """OpSelectionMerge %end None; OpBranchConditional %low %then %end; %then = OpLabel; OpBranch %end
        %end = OpLabel; %pointer = OpPhi %in_buffer %in_b %then %in_a %start""",
        [*B[:4], *A[4:8]],
    ),
    "a call and a variable": (
        """%found = OpFunctionCall %in_buffer %next %in_b; OpStore %kept %found
        %pointer = OpLoad %in_buffer %kept""",
        B[1:],
    ),
    "shared memory": (
        SHARED.replace("BARRIER", "OpControlBarrier %2u %2u %ordered"),
        [0, 1, 2, 3, 3, 2, 1, 0],
    ),
}
COMPARED = """%first = OpAccessChain %in_buffer %a %0u %0u; %apart = OpPtrDiff %uint %in_a %first
%same = OpPtrEqual %bool %in_a %first; %far = OpAccessChain %in_buffer %b %0u %apart
%pointer = OpSelect %in_buffer %same %in_a %far"""
FAULTS = {
    "%pointer = OpSelect %in_buffer %low %in_a %null": "out-of-bounds-read",
    "%pointer = OpPtrAccessChain %in_buffer %in_a %2u": "out-of-bounds-read",
    SHARED.replace("BARRIER", ""): "race",
}


def check(folder, body, expected, device):
    text, path = MODULE.replace("BODY", body.replace(";", "\n")), folder / "pointers.spv"
    subprocess.run(
        ["spirv-as", "--target-env", "vulkan1.2", "-o", path, "-"], input=text.encode(), check=True
    )
    case = vkkit.Case(a=A, b=B).expect(dst=np.array(expected, "u4"))
    return vkkit.check(vkkit.Kernel(path, groups=1), case, device=device)


@pytest.mark.parametrize("name", SOUND)
def test_the_simulator_and_lavapipe_agree(tmp_path, name):
    for device in ("sim", vkkit.device("vulkan", "llvmpipe")):
        passes(check(tmp_path, *SOUND[name], device))


def test_pointers_are_compared_and_subtracted(tmp_path):
    passes(check(tmp_path, COMPARED, [A[0], *B[1:8]], "sim"))


@pytest.mark.parametrize("body", FAULTS, ids=["null", "past the end", "a race"])
def test_accesses_through_them_are_checked(tmp_path, body):
    assert FAULTS[body] in kinds(check(tmp_path, body, A[:8], "sim"))
