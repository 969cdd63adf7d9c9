"""Faults among invocations: barriers, shared memory, atomics and subgroups."""

import numpy as np
from hunting.faults.grids import row_sums
from hunting.faults.pair import SUBGROUPS, Pair, head, per_row, wide

from vkkit import Case, Family

ROWS = Family(row_sums, rows=(1, 100), columns=(1, 4096))


def _reduction(body, kinds, says="", threads=128, family=ROWS, declarations="", **more):
    """`body` starts with each invocation's part of its row in `sum`."""
    return Pair(
        SUBGROUPS * ("ubgroup" in body)
        + head("uint rows; uint columns;", f"local_size_x = {threads}", src="float", dst="float")
        + f"""{declarations or f"shared float parts[{threads}];"}
        void main() {{
            uint t = gl_LocalInvocationID.x, row = gl_WorkGroupID.x;
            float sum = 0;
            for (uint c = t; c < columns; c += {threads}) sum += src[row * columns + c];
            {body}
        }}""",
        family,
        kinds,
        says=says,
        host={"groups": per_row},
        **more,
    )


def sum_times_count(draw, rows, columns):
    x = draw((rows, columns), "f32", 0, 1)
    both = np.repeat(wide(x).sum(axis=1, keepdims=True) * min(columns, 128), 128, axis=1)
    return Case(src=x, rows=rows, columns=columns).expect(dst=both)


two_reductions_in_a_row = _reduction(
    """float first = total(sum);
    [[barrier(); @ ]]
    dst[row * 128 + t] = first * total(float(t < columns));""",
    "race",
    family=Family(sum_times_count, rows=(1, 100), columns=(1, 4096)),
    declarations="""shared float parts[128];
    float total(float mine) {
        uint t = gl_LocalInvocationID.x;
        parts[t] = mine; // <-
        barrier();
        for (uint s = 64; s > 0; s /= 2) { if (t < s) parts[t] += parts[t + s]; barrier(); }
        return parts[0]; // <-
    }""",
)
last_steps_in_lockstep = _reduction(
    """parts[t] = sum;
    barrier();
    for (uint s = 64; s > 0; s /= 2) {
        if (t < s) parts[t] += parts[t + s]; // <-
        [[ @ if (s > 4)]] barrier();
    }
    if (t == 0) dst[row] = parts[0];""",
    "race",
)
memory_barrier_for_a_barrier = _reduction(
    """parts[t] = sum; // <-
    [[barrier @ memoryBarrierShared]]();
    if (t > 0) return;
    for (uint k = 1; k < 128; k++) sum += parts[k]; // <-
    dst[row] = sum;""",
    "race",
)
subgroup_barrier_for_a_barrier = _reduction(
    """parts[t] = sum; // <-
    [[barrier @ subgroupBarrier]]();
    if (t > 0) return;
    for (uint k = 1; k < 64; k++) sum += parts[k]; // <-
    dst[row] = sum;""",
    "race",
    "at subgroup size 8 and 32",
    threads=64,
)
return_before_a_barrier = _reduction(
    """parts[t] = sum;
    [[ @ if (t >= columns) return;]]
    barrier(); // <-
    for (uint k = 1; t == 0 && k < min(columns, 128); k++) sum += parts[k];
    if (t == 0) dst[row] = sum;""",
    "divergent-barrier",
)
shared_memory_taken_for_zero = _reduction(
    """[[ @ if (t < columns)]] parts[t] = sum;
    barrier();
    for (uint k = 1; t == 0 && k < 128; k++) sum += parts[k]; // <-
    if (t == 0) dst[row] = sum;""",
    "uninitialised",
)
accumulator_taken_for_zero = _reduction(
    """parts[t] = sum;
    barrier();
    float all [[= 0 @ ]];
    for (uint k = 0; k < 128; k++) all += parts[k]; // <-
    if (t == 0) dst[row] = all;""",
    "uninitialised",
)

subgroup_of_32_assumed = _reduction(
    """sum = subgroupAdd(sum);
    if ([[subgroupElect() @ t % 32 == 0]]) parts[ [[gl_SubgroupID @ t / 32]] ] = sum;
    barrier();
    sum = 0;
    for (uint k = 0; k < [[gl_NumSubgroups @ 4]]; k++) sum += parts[k];
    if (t == 0) dst[row] = sum;""",
    "mismatch",
    "at subgroup size 8, 64 and 128",
)
butterfly_of_at_most_64 = _reduction(
    """for (uint s = [[gl_SubgroupSize @ min(gl_SubgroupSize, 64)]] / 2; s > 0; s /= 2)
        sum += subgroupShuffleXor(sum, s);
    if (subgroupElect()) parts[gl_SubgroupID] = sum;
    barrier();
    for (uint k = 1; k < gl_NumSubgroups; k++) sum += parts[k];
    if (t == 0) dst[row] = sum;""",
    "mismatch",
    "at subgroup size 128:",
    smallest={"rows": 1, "columns": 65},
)
subgroups_assumed_to_fit_one_subgroup = _reduction(
    """sum = subgroupAdd(sum);
    if (subgroupElect()) parts[gl_SubgroupID] = sum;
    barrier();
    sum = 0;
    [[for @ if]] ([[uint k = gl_SubgroupInvocationID; k @ gl_SubgroupInvocationID]] < gl_NumSubgroups
        [[; k += gl_SubgroupSize @ ]]) sum += parts[ [[k @ gl_SubgroupInvocationID]] ];
    sum = subgroupAdd(sum);
    if (t == 0) dst[row] = sum;""",
    "mismatch",
    "at subgroup size 8:",
    threads=256,
    smallest={"rows": 1, "columns": 65},
)
workgroup_assumed_to_fill_a_subgroup = _reduction(
    """for (uint s = [[min(gl_SubgroupSize, 64) @ gl_SubgroupSize]] / 2; s > 0; s /= 2)
        sum += subgroupShuffleXor(sum, s); // <-
    if (subgroupElect()) parts[gl_SubgroupID] = sum;
    barrier();
    for (uint k = 1; k < gl_NumSubgroups; k++) sum += parts[k];
    if (t == 0) dst[row] = sum;""",
    "uninitialised",
    "at subgroup size 128:",
    threads=64,
)


def positives(draw, n):
    x = draw(n)
    return Case(src=x, n=n, io=np.zeros(1, np.uint32)).expect(io=[np.count_nonzero(x > 0)])


def _count(body, kinds, says="", **more):
    return Pair(
        SUBGROUPS * ("ubgroup" in body)
        + head("uint n;", "local_size_x = 128", src="float", io="uint")
        + f"""shared uint count;
        void main() {{
            uint t = gl_LocalInvocationID.x, i = gl_GlobalInvocationID.x;
            bool counts = i < n && src[i] > 0;
            {body}
        }}""",
        Family(positives, n=(1, 100_000)),
        kinds,
        says=says,
        host={"threads": lambda a: a.n},
        **more,
    )


ballot_of_one_word = _count(
    """uvec4 votes = subgroupBallot(counts);
    if (subgroupElect()) atomicAdd(io[0], [[subgroupBallotBitCount(votes) @ bitCount(votes.x)]]);""",
    "mismatch",
    "at subgroup size 64 and 128",
)
counter_cleared_with_no_barrier = _count(
    """if (t == 0) count = 0; // <-
    [[barrier(); @ ]]
    if (counts) atomicAdd(count, 1); // <-
    barrier();
    if (t == 0) atomicAdd(io[0], count);""",
    "race",
)
total_added_without_an_atomic = _count(
    """if (t == 0) count = 0;
    barrier();
    if (counts) atomicAdd(count, 1);
    barrier();
    if (t == 0) [[atomicAdd(io[0], count) @ io[0] += count]]; // <-""",
    "race",
)
