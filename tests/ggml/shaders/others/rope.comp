#version 450
// Rope with several positions for a token. An invocation turns one pair, or copies one.
layout(local_size_y = 256) in;
struct Rope {
    uint ne00, ne01, ne02, nb01, nb02, nb03, n_dims, n_offs, a_offset, d_offset, has_ff, is_back, is_imrope, set_rows_stride;
    uint sections[4];
    float theta_scale, freq_scale, ext_factor, attn_factor, corr_dims[2];
};
layout(push_constant) uniform P { Rope pc; };
layout(binding = 0) readonly buffer A { float rope_data_a[]; };
layout(binding = 1) readonly buffer Positions { int rope_data_pos[]; };
layout(binding = 2) readonly buffer Factors { float rope_data_ff[]; };
layout(binding = 3) writeonly buffer D { float rope_data_d[]; };
layout(binding = 4) readonly buffer I { uvec2 rope_data_i[]; };
void main() {
    const uint row = gl_WorkGroupID.x, head = row % pc.ne01, token = row / pc.ne01 % pc.ne02, pair = gl_GlobalInvocationID.y - pc.n_offs / 2;
    if (2 * gl_GlobalInvocationID.y >= pc.ne00) return;
    const uint from = pc.a_offset + head * pc.nb01 + token * pc.nb02 + row / (pc.ne01 * pc.ne02) * pc.nb03;
    const uint to = pc.d_offset + (pc.set_rows_stride == 0 ? row * pc.ne00 : rope_data_i[token].x * pc.set_rows_stride + head * pc.ne00);
    uint axis = 0, place = pair % (pc.sections[0] + pc.sections[1] + pc.sections[2] + pc.sections[3]);
    if (pc.is_imrope == 1) axis = place / 3 < pc.sections[place % 3] ? place % 3 : 3;
    else while (place >= pc.sections[axis]) place -= pc.sections[axis++];
#ifdef VISION
    const uint pairs = pc.n_dims, steps = place;
#else
    const uint pairs = pc.n_dims / 2, steps = pair;
#endif
    uvec2 at = 2 * gl_GlobalInvocationID.y + uvec2(0, 1);
    vec2 turn = vec2(1.0, 0.0);
    if (pair < pairs) {
        const float faded = clamp((pair - pc.corr_dims[0]) / max(0.001, pc.corr_dims[1] - pc.corr_dims[0]), 0.0, 1.0);
        float angle = rope_data_pos[axis * pc.ne02 + token] * pow(pc.theta_scale, steps) * mix(pc.freq_scale, 1.0, pc.ext_factor * (1.0 - faded));
        angle /= (pc.has_ff == 1 ? rope_data_ff[pair] : 1.0) * (pc.is_back == 1 ? -1.0 : 1.0);
        turn = vec2(cos(angle), sin(angle)) * pc.attn_factor * (pc.ext_factor == 0.0 ? 1.0 : 1.0 - 0.1 * log(pc.freq_scale));
        at = pc.n_offs + pair + uvec2(0, pairs);
    }
    const vec2 x = vec2(rope_data_a[from + at.x], rope_data_a[from + at.y]);
    rope_data_d[to + at.x] = x.x * turn.x - x.y * turn.y;
    rope_data_d[to + at.y] = x.x * turn.y + x.y * turn.x;
}
