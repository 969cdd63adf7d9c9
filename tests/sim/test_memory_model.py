"""Litmus tests of the memory model. Each differs from a sound one by the one thing that it lacks."""

import numpy as np
import pytest
from samples import EXTENSIONS, kinds, passes

import vkkit

SCOPES = """
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define BUFFERS gl_StorageSemanticsBuffer
#define SHARED gl_StorageSemanticsShared
#define DEVICE gl_ScopeQueueFamily
#define GROUP gl_ScopeWorkgroup
#define RELEASE gl_SemanticsRelease
#define ACQUIRE gl_SemanticsAcquire
#define BOTH gl_SemanticsAcquireRelease
#define AVAILABLE gl_SemanticsMakeAvailable
#define VISIBLE gl_SemanticsMakeVisible
"""


def litmus(body, qualifier, groups, vulkan, size=64):
    """`body` leaves a 1 in each element of `data`, and may use two flags that end at 0."""
    source = f"""#version 450{EXTENSIONS}{SCOPES}{"#pragma use_vulkan_memory_model" * vulkan}
    layout(local_size_x = {size}) in;
    layout(binding = 0) {qualifier} buffer Data {{ float data[]; }};
    layout(binding = 1) buffer Flags {{ uint flags[]; }};
    shared uint word; shared float tile[{size}];
    void main() {{
        uint t = gl_LocalInvocationID.x, g = gl_WorkGroupID.x, i = gl_GlobalInvocationID.x;
        uint last = gl_NumWorkGroups.x - 1; float x;
        {body}
    }}"""
    case = vkkit.Case(data=np.full(size * groups, 7, "f4"), flags=np.zeros(2, "u4"))
    case = case.expect(data=np.ones(size * groups), flags=case.arguments["flags"])
    report = vkkit.check(vkkit.Kernel(source=source, groups=groups), case, device="sim")
    return [one for one in report.findings if one.tensor != "flags"], report.warnings


def neighbours(between, qualifier="coherent", vulkan=False, other="t ^ 32"):
    return f"data[t] = 1; {between} x = data[{other}];", qualifier, 1, vulkan


def overwritten(between, qualifier="", vulkan=False):
    return f"x = data[t ^ 32]; {between} data[t] = 1;", qualifier, 1, vulkan


def in_shared(between):
    return f"tile[t] = 1; {between} data[t] = tile[t ^ 32];", "", 1, True


def tickets(
    release="memoryBarrierBuffer(); barrier();",
    ticket="atomicAdd(flags[0], 1)",
    acquire="memoryBarrierBuffer();",
    qualifier="coherent",
    vulkan=False,
    reader="last",
    groups=3,
):
    """The workgroup that draws the last ticket reads what the first and the last wrote."""
    body = f"""data[i] = 1; {release}
    if (t == 0) word = {ticket};
    barrier();
    if (word == {reader}) {{ {acquire} x = data[t ^ 1] + data[last * 64 + (t ^ 1)]; }}"""
    return body, qualifier, groups, vulkan


def flagged(release, acquire, qualifier, scope="DEVICE"):
    """One invocation of the first workgroup hands an element to one of the second."""
    body = f"""data[i] = 1;
    if (i == 0) atomicStore(flags[0], 1u, {scope}, {release});
    if (i == 64 && atomicLoad(flags[0], {scope}, {acquire}) == 1) x = data[0];"""
    return body, qualifier, 2, True


def relayed(middle):
    body = f"""data[i] = 1;
    if (i == 0) {{ memoryBarrierBuffer(); atomicAdd(flags[0], 1); }}
    if (i == 64 && atomicOr(flags[0], 0) == 1) {{ {middle} atomicAdd(flags[1], 1); }}
    if (i == 128 && atomicOr(flags[1], 0) == 1) {{ memoryBarrierBuffer(); x = data[0]; }}"""
    return body, "coherent", 3, False


def spinning(qualifier="coherent", wait="atomicOr(flags[0], 0) != g"):
    """Each workgroup waits until the one before it has passed on a turn."""
    body = f"""if (t == 0) {{
        while ({wait});
        memoryBarrierBuffer();
        data[i] = g == 0 ? data[0] - 6 : data[i - 64];
        memoryBarrierBuffer();
        atomicAdd(flags[0], 1);
    }} else data[i] = 1;"""
    return body, qualifier, 5, False


def locked(fence):
    body = f"""if (i > 0) data[i] = 1;
    if (t == 0) {{
        while (atomicCompSwap(flags[0], 0, 1) != 0);
        memoryBarrierBuffer(); data[0] -= 2; {fence}
        atomicExchange(flags[0], 0);
    }}"""
    return body, "coherent", 3, False


def counted(scope):
    return f"data[i] = 1; if (t == 0) atomicAdd(flags[0], 1u, {scope}, 0, 0);", "", 2, True


def shared_flag(fence):
    body = f"""if (t == 0) word = 0; barrier(); data[t] = 1;
    if (t == 0) {{ tile[0] = 1; {fence} atomicAdd(word, 1); }}
    if (t == 40 && atomicOr(word, 0) == 1) {{ memoryBarrierShared(); x = tile[0]; }}"""
    return body, "", 1, False


def control(scope, storage, semantics):
    return f"controlBarrier(GROUP, {scope}, {storage}, {semantics});"


FENCED = "memoryBarrierBuffer(); barrier();"
CHAINED = {
    "release": control("GROUP", "BUFFERS", "BOTH"),
    "acquire": control("GROUP", "BUFFERS", "BOTH"),
    "qualifier": "workgroupcoherent",
    "vulkan": True,
}
SOUND = {
    "GLSL's fence and barrier": neighbours(FENCED),
    "the same under Vulkan's model": neighbours(FENCED, vulkan=True),
    "a fence for the workgroup": neighbours("groupMemoryBarrier(); barrier();"),
    "volatile": neighbours(FENCED, "volatile"),
    "a barrier for buffers": neighbours(control("GROUP", "BUFFERS", "BOTH"), "workgroupcoherent", True),
    "a barrier that makes available and visible": neighbours(
        control("GROUP", "BUFFERS", "BOTH | AVAILABLE | VISIBLE"), "nonprivate", True
    ),
    "a subgroup barrier": neighbours("subgroupBarrier();", other="t ^ 1"),
    "a read, a fence and a write": overwritten(FENCED),
    "a barrier for shared memory": in_shared(control("GROUP", "SHARED", "BOTH")),
    "tickets": tickets(),
    "tickets across batches": tickets(groups=600),
    "tickets, with the counter set back": tickets(acquire="memoryBarrierBuffer(); if (t == 0) flags[0] = 0;"),
    "chains of availability and visibility": tickets(
        ticket="atomicAdd(flags[0], 1u, DEVICE, BUFFERS, BOTH | AVAILABLE | VISIBLE)", **CHAINED
    ),
    "release and acquire": flagged("BUFFERS, RELEASE", "BUFFERS, ACQUIRE", "coherent"),
    "atomics that make available and visible": flagged(
        "BUFFERS, RELEASE | AVAILABLE", "BUFFERS, ACQUIRE | VISIBLE", "nonprivate"
    ),
    "a relay": relayed("memoryBarrierBuffer();"),
    "turns": spinning(),
    "a lock": locked("memoryBarrierBuffer();"),
    "a counter for the device": counted("DEVICE"),
    "a flag in shared memory": shared_flag("memoryBarrierShared();"),
}
RACES = {
    "a barrier alone": (neighbours("barrier();"), "only after memoryBarrierBuffer()"),
    "a fence alone": (neighbours("memoryBarrierBuffer();"), "no barrier"),
    "the fence after the barrier": (neighbours("barrier(); memoryBarrierBuffer();"), "does not release"),
    "the fence for shared memory": (neighbours("memoryBarrierShared(); barrier();"), "does not release"),
    "the fence for a subgroup": (neighbours("subgroupMemoryBarrier(); barrier();"), "does not release"),
    "a fence in some invocations": (neighbours(f"if (t < 32) {FENCED}"), "does not release"),
    "not coherent": (neighbours(FENCED, ""), "declare the buffer coherent"),
    "coherent for a subgroup": (neighbours(FENCED, "subgroupcoherent", True), "available"),
    "private": (neighbours(control("GROUP", "BUFFERS", "BOTH | AVAILABLE | VISIBLE"), "", True), "private"),
    "never made visible": (
        neighbours(control("GROUP", "BUFFERS", "BOTH | AVAILABLE"), "nonprivate", True),
        "visible",
    ),
    "never acquired": (neighbours(control("GROUP", "BUFFERS", "RELEASE"), vulkan=True), "and acquire"),
    "a read, a barrier and a write": (overwritten("barrier();"), "does not release"),
    "a barrier with no semantics": (in_shared(control("GROUP", "0", "0")), "does not release"),
    "a barrier for buffers alone": (in_shared(control("GROUP", "BUFFERS", "BOTH")), "does not release"),
    "tickets without coherent": (tickets(qualifier=""), "declare the buffer coherent"),
    "tickets without coherent, across batches": (tickets(qualifier="", groups=600), "coherent"),
    "tickets without a fence": (tickets(release="barrier();"), "nothing orders workgroups"),
    "tickets with a fence for the workgroup": (
        tickets(release="groupMemoryBarrier(); barrier();"),
        "nothing orders workgroups",
    ),
    "tickets without a barrier": (tickets(release="memoryBarrierBuffer();"), "nothing orders workgroups"),
    "tickets with one invocation's fence": (
        tickets(release="barrier(); if (t == 0) memoryBarrierBuffer();"),
        "nothing orders workgroups",
    ),
    "the last ticket but one": (tickets(reader="last - 1"), "nothing orders workgroups"),
    "tickets from two counters": (
        tickets(ticket="atomicAdd(flags[min(g, 1)], 1)", reader="last - 1"),
        "nothing orders workgroups",
    ),
    "tickets that are never acquired": (tickets(acquire="", vulkan=True), "no barrier that acquires"),
    "coherent for a workgroup": (
        tickets(ticket="atomicAdd(flags[0], 1u, DEVICE, BUFFERS, BOTH)", **CHAINED),
        "available",
    ),
    "a relaxed store": (flagged("0, 0", "BUFFERS, ACQUIRE", "coherent"), "nothing orders workgroups"),
    "a relaxed load": (flagged("BUFFERS, RELEASE", "0, 0", "coherent"), "no barrier that acquires"),
    "a release of shared memory": (flagged("SHARED, RELEASE", "BUFFERS, ACQUIRE", "coherent"), "nothing"),
    "a flag for a workgroup": (flagged("BUFFERS, RELEASE", "BUFFERS, ACQUIRE", "coherent", "GROUP"), "scope"),
    "a relay without a fence": (relayed(""), "nothing orders workgroups"),
    "turns without coherent": (spinning(""), "declare the buffer coherent"),
    "turns by a plain read": (spinning(wait="flags[0] != g"), "atomically changes"),
    "a lock that is given up without a fence": (locked(""), "nothing orders workgroups"),
    "a counter for a workgroup": (counted("GROUP"), "the scope of one atomic"),
    "a flag in shared memory without a fence": (shared_flag(""), "no barrier"),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_the_model_orders_raises_no_alarm(name):
    assert litmus(*SOUND[name]) == ([], ())


@pytest.mark.parametrize("name", RACES)
def test_what_the_model_leaves_open_is_a_race_that_says_why(name):
    shader, words = RACES[name]
    findings, _ = litmus(*shader)
    assert any(one.kind == "race" and words in one.message for one in findings), findings


def test_a_missing_acquire_is_a_warning_where_glsl_does_not_ask_for_one():
    findings, (warning,) = litmus(*tickets(acquire=""))
    assert not findings and "GLSL does not ask for one, but Vulkan does" in warning


@pytest.mark.parametrize(("start", "found"), [(0, set()), (1, {"misaligned"}), (4, set())])
def test_a_buffer_reference_is_held_to_its_declared_alignment(start, found):
    source = """#version 450
    #extension GL_EXT_buffer_reference : require
    layout(buffer_reference, buffer_reference_align = 16) readonly buffer Quads { vec4 quads[]; };
    layout(binding = 0) writeonly buffer Target { vec4 dst[]; };
    layout(push_constant) uniform Parameters { Quads src; };
    void main() { dst[0] = src.quads[0]; }"""
    x = np.arange(8, dtype="f4")[start : start + 4]
    case = vkkit.Case(src=vkkit.view(x)).expect(dst=x)
    assert kinds(vkkit.check(vkkit.Kernel(source=source, groups=1), case, device="sim")) == found


def test_a_read_before_a_view_is_out_of_bounds_unless_it_reaches_into_the_view():
    def check(read):
        source = f"""#version 450
        layout(binding = 0) readonly buffer Source {{ float src[]; }};
        layout(binding = 0) readonly buffer Quads {{ vec4 quads[]; }};
        layout(binding = 1) writeonly buffer Target {{ float dst[]; }};
        layout(push_constant) uniform Parameters {{ uint first; }};
        void main() {{ {read}; dst[0] = src[first]; }}"""
        kernel = vkkit.Kernel(source=source, groups=1).bind(first=lambda a: a.src.misalignment)
        case = vkkit.Case(src=vkkit.view(np.arange(8, dtype="f4")[1:])).expect(dst=[1.0])
        return vkkit.check(kernel, case, device="sim")

    (finding,) = check("float unused = src[first - 1]").findings
    assert finding.kind == "out-of-bounds-read" and "the tensor starts 4 bytes into" in finding.message
    passes(check("vec4 unused = quads[0]"))
