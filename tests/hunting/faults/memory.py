"""Faults against the memory model, in alignment, and just outside a view."""

import numpy as np
from hunting.faults.pair import Pair, head, per_row, wide

from vkkit import Case, Family, view

SCOPES = "#extension GL_KHR_memory_scope_semantics : require\n"
VULKAN_MODEL = SCOPES + "#pragma use_vulkan_memory_model\n"


def total(draw, n):
    x = draw(n, "f32", 0, 1)
    work = {"parts": np.zeros(-(-n // 64), "f4"), "ticket": np.zeros(1, "u4")}
    return Case(src=x, n=n).scratch(**work).expect(dst=[wide(x).sum()])


def _last_workgroup_sums(handing, qualifier="coherent", declarations="", says=""):
    """`handing` draws a ticket for the sum that its workgroup has just written."""
    return Pair(
        declarations
        + head("uint n;", src="float", dst="float")
        + f"""layout(binding = 2) {qualifier} buffer Parts {{ float parts[]; }};
        layout(binding = 3) buffer Ticket {{ uint ticket; }};
        void main() {{
            uint g = gl_WorkGroupID.x, drawn;
            if (gl_LocalInvocationID.x > 0) return;
            float sum = 0;
            for (uint i = 64 * g; i < min(n, 64 * g + 64); i++) sum += src[i];
            parts[g] = sum; // <-
            {handing}
            if (drawn + 1 < gl_NumWorkGroups.x) return;
            sum = 0;
            for (uint k = 0; k <= drawn; k++) sum += parts[k]; // <-
            dst[0] = sum;
        }}""",
        Family(total, n=(1, 2000)),
        "race",
        smallest={"n": 65},
        says=says,
        host={"threads": lambda a: a.n},
    )


_TICKET = "drawn = atomicAdd(ticket, 1); memoryBarrierBuffer();"
_SCOPED = "drawn = atomicAdd(ticket, 1u, {}, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease {});"
handed_over_without_coherent = _last_workgroup_sums(
    "memoryBarrierBuffer();" + _TICKET, "[[coherent @ ]]", says="declare the buffer coherent"
)
handed_over_with_a_fence_for_the_workgroup = _last_workgroup_sums(
    "[[memoryBarrierBuffer @ groupMemoryBarrier]]();" + _TICKET, says="nothing orders workgroups"
)
handed_over_but_not_made_visible = _last_workgroup_sums(
    _SCOPED.format("gl_ScopeQueueFamily", "| gl_SemanticsMakeAvailable [[| gl_SemanticsMakeVisible @ ]]"),
    "nonprivate",
    VULKAN_MODEL,
    "nothing makes the write visible",
)
handed_over_by_an_atomic_of_the_workgroup = _last_workgroup_sums(
    _SCOPED.format("[[gl_ScopeQueueFamily @ gl_ScopeWorkgroup]]", ""),
    declarations=VULKAN_MODEL,
    says="the scope of one atomic",
)


def mirrored_rows(draw, rows):
    x = draw((rows, 64))
    return Case(src=x, rows=rows).scratch(staged=np.zeros_like(x)).expect(dst=x[:, ::-1])


barrier_taken_to_order_a_buffer = Pair(
    head("uint rows;", src="float", dst="float")
    + """layout(binding = 2) coherent buffer Staged { float staged[]; };
    void main() {
        uint i = gl_GlobalInvocationID.x;
        staged[i] = src[i]; // <-
        [[memoryBarrierBuffer(); @ ]] barrier();
        dst[i] = staged[i ^ 63]; // <-
    }""",
    Family(mirrored_rows, rows=(1, 100)),
    "race",
    says="only after memoryBarrierBuffer()",
    host={"groups": per_row},
)


def doubled_from(draw, quads, start):
    x = draw(4 * quads + start)[start:]
    return Case(src=view(x), n=quads).expect(dst=2 * wide(x))


pointer_less_aligned_than_declared = Pair(
    """#extension GL_EXT_buffer_reference : require
    #extension GL_EXT_scalar_block_layout : require
    layout(buffer_reference, scalar, buffer_reference_align = [[4 @ 16]]) buffer Quads { vec4 quads[]; };
    """
    + head("Quads src; uint n;", dst="vec4")
    + """void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i < n) dst[i] = 2 * src.quads[i]; // <-
    }""",
    Family(doubled_from, quads=(1, 1000), start=(0, 7)),
    "misaligned",
    smallest={"quads": 1, "start": 1},
    says="declared to be aligned to 16",
    host={"threads": lambda a: a.n},
)


def differences(draw, n):
    x = draw(n + 1)[1:]
    return Case(src=view(x), n=n).expect(dst=np.diff(wide(x), prepend=0))


read_just_before_a_view = Pair(
    head("uint n; uint first;", src="float", dst="float")
    + """void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i >= n) return;
        float before = src[first + [[max(i, 1) @ i]] - 1]; // <-
        dst[i] = src[first + i] - (i > 0 ? before : 0);
    }""",
    Family(differences, n=(1, 1000)),
    "out-of-bounds-read",
    smallest={"n": 1},
    binds={"first": lambda a: a.src.misalignment},
)
