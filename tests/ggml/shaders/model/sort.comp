// Of equal elements the last comes first, which is not the order of the reference's own answer.
#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const int BLOCK_SIZE = 1;
layout(constant_id = 1) const int NCOLS_PADDED_LOG2 = 0;
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) writeonly buffer D { int data_d[]; };
#ifdef TOP
layout(push_constant) uniform P { uint ncols_input, k; };
#define ncols ncols_input
#define order 1
#else
layout(push_constant) uniform P { uint ncols, order; };
#define k ncols
#endif

void main() {
    const uint me = gl_LocalInvocationID.x, row = gl_WorkGroupID.y;
    if (me >= ncols) return;
    uint place = 0;
    for (uint i = 0; i < ncols; i++) {
        const float mine = data_a[row * ncols + me], other = data_a[row * ncols + i];
        place += uint(other == mine ? i > me : (other > mine) == (order == 1));
    }
    if (place < k) data_d[row * k + place] = int(me);
}
