#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint BLOCK_SIZE = 1;
layout(push_constant) uniform P { uint D, ne1, ne2, ne3, k_num, sinks; } p;
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) readonly buffer B { float data_s[]; };
layout(binding = 2) writeonly buffer D { float data_d[]; };

void main() {
    const uint head = gl_WorkGroupID.x, query = gl_WorkGroupID.z, i = gl_WorkGroupID.y * BLOCK_SIZE + gl_LocalInvocationID.x;
    if (i >= p.D) return;
    float top = p.sinks != 0 ? data_s[head] : -1e30, sum = float(p.sinks), value = 0.0;
    for (uint group = query * p.k_num; group < (query + 1) * p.k_num; group++) {
        const uint totals = p.D * p.ne1 * p.ne2 * p.ne3 * p.k_num + 2 * group * p.ne1 + head;
        const float other = data_a[totals + p.ne1], old = exp(min(top - other, 0.0)), new = exp(min(other - top, 0.0));
        value = value * old + new * data_a[(group * p.ne1 + head) * p.D + i];
        sum = sum * old + new * data_a[totals];
        top = max(top, other);
    }
    data_d[(query * p.ne1 + head) * p.D + i] = sum > 0.0 ? value / sum : 0.0;
}
