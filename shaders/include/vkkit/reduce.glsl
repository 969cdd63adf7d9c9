// The sum or the maximum of one value from each invocation of a workgroup, given back to all of them.
//
// A tree in shared memory: it works for any local size in x and any subgroup size. The functions hold
// barriers, so every invocation must call them. Include this after the local size is declared.
#ifndef VKKIT_REDUCE
#define VKKIT_REDUCE

shared float partial_results[gl_WorkGroupSize.x];

const uint REDUCE_SUM = 0, REDUCE_MAX = 1;

float workgroup_reduce(uint operation, float value) {
    uint me = gl_LocalInvocationID.x;
    partial_results[me] = value;
    barrier();

    // Each step folds the upper half of the values that are left onto the lower half.
    for (uint left = gl_WorkGroupSize.x; left > 1; left = (left + 1) / 2) {
        uint partner = me + (left + 1) / 2;
        if (partner < left) {
            float other = partial_results[partner];
            value = operation == REDUCE_SUM ? value + other : max(value, other);
            partial_results[me] = value;
        }
        barrier();
    }

    float result = partial_results[0];
    barrier();  // or the next reduction could overwrite the result before everyone has read it
    return result;
}

float workgroup_sum(float value) {
    return workgroup_reduce(REDUCE_SUM, value);
}

float workgroup_max(float value) {
    return workgroup_reduce(REDUCE_MAX, value);
}

#endif
