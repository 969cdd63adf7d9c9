"""Offsets and sizes here are worked out from the layout rules of the Vulkan specification."""

import subprocess

import numpy as np
import pytest
from samples import buffers, passes, scale, shader

import vkkit
from vkkit import Case, Kernel
from vkkit.native import find_program
from vkkit.spirv.interface import Array, Scalar

FLOAT = Scalar("f32", 4)


def interface(declarations, body="", **settings):
    return shader(declarations, body, **settings).compile().interface


@pytest.mark.parametrize(
    ("layout", "offsets"),
    [
        ("std140", [0, 16, 32, 80, 112, 128]),
        ("std430", [0, 16, 28, 40, 56, 72]),
        ("scalar", [0, 4, 16, 28, 44, 56]),
    ],
)
def test_offsets_follow_the_blocks_layout(layout, offsets):
    found = interface(
        "#extension GL_EXT_scalar_block_layout : require\nstruct Pair { float a; vec2 b; };"
        f"layout({layout}, binding = 0) buffer B {{ int n; "
        "vec3 v; float t[3]; mat2 m; Pair p; float rest[]; };"
    )
    members = found.bindings[0].blocks[0].type.members
    assert [member.offset for member in members] == offsets
    assert members[-1].type == Array(FLOAT, None, 16 if layout == "std140" else 4)


def test_a_row_major_matrix_is_still_an_array_of_columns():
    (member,) = interface("layout(push_constant, row_major) uniform P { mat2x3 m; };").push_constants
    assert member.type == Array(Array(FLOAT, 3, 8), 2, 4)


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
def test_sets_kinds_and_writes(target):
    found = interface(
        """layout(set = 2, binding = 5) buffer Counted { uint counts[]; };
        layout(set = 0, binding = 1) uniform Settings { float k; } settings;
        layout(set = 0, binding = 0) buffer Read { float src[]; };
        layout(set = 0, binding = 0) buffer Wide { vec4 src4[]; };""",
        "atomicAdd(counts[i], uint(src[i] * settings.k) + src4.length());",
        target=target,
    )
    assert [(b.set, b.binding, b.kind, b.written, b.asks_length, b.names) for b in found.bindings] == [
        (0, 0, "storage", False, True, ("src", "Read", "src4", "Wide")),
        (0, 1, "uniform", False, False, ("k", "settings", "Settings")),
        (2, 5, "storage", True, False, ("counts", "Counted")),
    ]


def test_constants_have_their_types_and_defaults():
    found = interface(
        """layout(constant_id = 7) const int A = -3; layout(constant_id = 1) const bool B = true;
        layout(constant_id = 2) const double C = 0.1lf; layout(constant_id = 3) const float16_t D = 1.5hf;
        layout(constant_id = 4) const int8_t E = int8_t(-5);"""
    )
    assert [(c.id, c.name, c.type.name, c.default) for c in found.constants] == [
        (1, "B", "bool", True),
        (2, "C", "f64", 0.1),
        (3, "D", "f16", 1.5),
        (4, "E", "i8", -5),
        (7, "A", "i32", -3),
    ]
    assert {"Float64", "Float16", "Int8"} <= set(found.capabilities)


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.3"])
def test_local_size_and_shared_memory_follow_the_constants(target):
    found = interface(
        """layout(constant_id = 1) const int PAD = 1; shared float unused[1000]; shared float one;
        layout(local_size_x_id = 0, local_size_y = 2) in; shared vec4 tile[gl_WorkGroupSize.x * 2 + PAD];""",
        "one = 1; tile[i] = vec4(one);",
        local_size="local_size_y = 2",
        constants={0: 48, "PAD": 4},
        target=target,
    )
    assert (found.local_size, found.local_size_ids) == ((48, 2, 1), (0, None, None))
    assert found.shared_bytes == 16 + 100 * 16


def test_a_division_by_zero_that_is_not_selected_is_no_error():
    declarations = "layout(constant_id = 0) const int N = 1; shared int tile[N == 0 ? 3 : 64 / N];"
    assert interface(declarations, "tile[0] = 1;", constants={"N": 0}).shared_bytes == 12


def test_a_division_by_a_constant_zero_is_named():
    with pytest.raises(vkkit.Error, match="divides by zero"):
        declarations = "layout(constant_id = 0) const int N = 1; shared int tile[64 / N];"
        interface(declarations, "tile[0] = 1;", constants={"N": 0})


@pytest.mark.parametrize(
    ("declaration", "what"),
    [
        ("layout(binding = 0) uniform samplerCube thing;", "a cube map"),
        ("layout(binding = 0) uniform sampler2DShadow thing[2];", "a depth image"),
        ("layout(binding = 0) uniform sampler2DMS thing;", "a multisampled image"),
    ],
)
def test_images_for_graphics_are_refused_by_name(declaration, what):
    with pytest.raises(vkkit.UnsupportedError, match=f"thing is {what}, which vkkit cannot bind"):
        interface(declaration)


def test_structs_that_double_at_each_level_are_refused(monkeypatch):
    monkeypatch.setattr("vkkit.spirv.reflect._MAX_TYPE_PARTS", 1000)
    levels = "".join(f"struct S{n + 1} {{ S{n} a, b; }};" for n in range(10))
    with pytest.raises(vkkit.UnsupportedError, match="over 1,000 members"):
        interface(f"struct S0 {{ float x; }}; {levels} {buffers(dst='S10')}")


def test_disassembly_has_a_line_for_each_instruction():
    lines = scale("void", '// a "quoted\\" word\nvoid', debug=True).compile().disassembly()
    assert [(line.file, line.line) for line in lines if "OpFMul" in line.text] == [("<source>", 9)]
    assert lines[-1].text.strip() == "OpFunctionEnd"
    assert all(line.line is None for line in scale().compile().disassembly())


# What HLSL and Slang compilers do and glslang does not: an entry point with its own name, two buffers of one
# block type whose member has no useful name, an array wrapped in a struct, and in-bounds access chains.
FOREIGN = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %run "shift" %id %src %dst %params
OpExecutionMode %run LocalSize 4 1 1
{second}
OpName %src "src"  OpName %dst "dst"  OpName %Buffer "RWStructuredBuffer"  OpMemberName %Buffer 0 "__member0"
OpName %Wrapper "_Array_std430_float2"  OpMemberName %Wrapper 0 "data"  OpMemberName %Params 0 "terms"
OpDecorate %id BuiltIn GlobalInvocationId  OpDecorate %floats ArrayStride 4  OpDecorate %pair ArrayStride 4
OpDecorate %Buffer Block  OpMemberDecorate %Buffer 0 Offset 0  OpMemberDecorate %Wrapper 0 Offset 0
OpDecorate %Params Block  OpMemberDecorate %Params 0 Offset 0
OpDecorate %src DescriptorSet 0  OpDecorate %src Binding 0
OpDecorate %dst DescriptorSet 0  OpDecorate %dst Binding 1
%void = OpTypeVoid  %action = OpTypeFunction %void  %float = OpTypeFloat 32  %uint = OpTypeInt 32 0
%zero = OpConstant %uint 0  %one = OpConstant %uint 1  %two = OpConstant %uint 2
%uint3 = OpTypeVector %uint 3  %floats = OpTypeRuntimeArray %float  %pair = OpTypeArray %float %two
%Buffer = OpTypeStruct %floats  %Wrapper = OpTypeStruct %pair  %Params = OpTypeStruct %Wrapper
%to_id = OpTypePointer Input %uint3  %to_buffer = OpTypePointer StorageBuffer %Buffer
%to_element = OpTypePointer StorageBuffer %float
%to_params = OpTypePointer PushConstant %Params  %to_term = OpTypePointer PushConstant %float
%id = OpVariable %to_id Input  %params = OpVariable %to_params PushConstant
%src = OpVariable %to_buffer StorageBuffer  %dst = OpVariable %to_buffer StorageBuffer
%run = OpFunction %void None %action  %start = OpLabel
%xyz = OpLoad %uint3 %id  %i = OpCompositeExtract %uint %xyz 0
%from = OpInBoundsAccessChain %to_element %src %zero %i  %x = OpLoad %float %from
%at = OpInBoundsAccessChain %to_term %params %zero %zero %one  %term = OpLoad %float %at
%into = OpInBoundsAccessChain %to_element %dst %zero %i  %sum = OpFAdd %float %x %term  OpStore %into %sum
OpReturn  OpFunctionEnd
"""


def assembled(path, second=""):
    command = [find_program("spirv-as"), "--target-env", "vulkan1.2", "-", "-o", path]
    subprocess.run(command, input=FOREIGN.format(second=second).encode(), check=True)
    return Kernel(path)


def test_a_module_in_another_compilers_style_runs(device, tmp_path):
    case = Case(src=np.arange(8.0), terms=[1, 10]).expect(dst=np.arange(8) + 10)
    passes(vkkit.check(assembled(tmp_path / "shift.spv"), case, device=device))


def test_a_second_entry_point_is_refused_with_advice(tmp_path):
    with pytest.raises(vkkit.UnsupportedError, match=r"2 compute entry points.*entry_point="):
        assembled(tmp_path / "two.spv", 'OpEntryPoint GLCompute %run "other"').compile()
