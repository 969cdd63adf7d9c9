#version 450
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_y = 256) in;
struct Settings {
    uint nrows, n_dims, has_ff, is_back, set_rows_stride, ne00, ne01, ne02, nb01, nb02, nb03;
    float freq_scale, ext_factor, attn_factor, theta_scale, corr_dims[2];
};
layout(push_constant) uniform P { Settings pc; };
layout(binding = 0) readonly buffer X { float rope_data_a[]; };
layout(binding = 1) readonly buffer Y { int rope_data_pos[]; };
layout(binding = 2) readonly buffer Z { float rope_data_ff[]; };
layout(binding = 3) writeonly buffer D { float16_t rope_data_d[]; };
layout(binding = 4) readonly buffer I { uvec2 rope_data_i[]; };

void main() {
    const uint pair = gl_GlobalInvocationID.y, row = gl_GlobalInvocationID.x;
    const uint head = row % pc.ne01, token = row / pc.ne01 % pc.ne02, batch = row / pc.ne01 / pc.ne02;
    if (2 * pair >= pc.ne00) return;
    const bool turns = 2 * pair < pc.n_dims;
    const uvec2 at = turns ? uvec2(pair, pair + pc.n_dims / 2) : uvec2(2 * pair, 2 * pair + 1);
    const uvec2 from = at + head * pc.nb01 + token * pc.nb02 + batch * pc.nb03;
    vec2 point = vec2(rope_data_a[from.x], rope_data_a[from.y]);
    if (turns) {
        const float fade = clamp((pair - pc.corr_dims[0]) / max(pc.corr_dims[1] - pc.corr_dims[0], 0.001), 0.0, 1.0);
        float angle = rope_data_pos[token] * pow(pc.theta_scale, pair) * mix(pc.freq_scale, 1.0, pc.ext_factor * (1.0 - fade));
        if (pc.has_ff != 0) angle /= rope_data_ff[pair];
        if (pc.is_back != 0) angle = -angle;
        const float gain = pc.attn_factor * (pc.ext_factor == 0.0 ? 1.0 : 1.0 - 0.1 * log(pc.freq_scale));
        point = gain * (mat2(cos(angle), sin(angle), -sin(angle), cos(angle)) * point);
    }
    const uvec2 to = at + (pc.set_rows_stride == 0 ? row * pc.ne00 : rope_data_i[token].x * pc.set_rows_stride + head * pc.ne00);
    rope_data_d[to.x] = float16_t(point.x);
    rope_data_d[to.y] = float16_t(point.y);
}
