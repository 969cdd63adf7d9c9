#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Ops on dense rows, each with push constants of its own. An invocation makes one element, or a few.
uvec2 id = gl_GlobalInvocationID.xy;
#ifdef DECODE  // the bits of a code
layout(local_size_x = 256) in;
layout(push_constant) uniform P { uint M, K, stride_a, nel; };
struct Block { float16_t scale; uint8_t codes[16]; };
layout(binding = 0) readonly buffer A { Block data_a[]; };
layout(binding = 1) writeonly buffer D { float16_t data_b[]; };
void main() {
    for (uint i = id.x; i < nel; i += 256 * gl_NumWorkGroups.x) {
        const uint bit = i * DECODE, code = uint(data_a[bit / 128].codes[bit / 8 % 16]) >> bit % 8 & (1 << DECODE) - 1;
        const uint row = i / M, batch = row / (K * stride_a);
        const uint to = DECODE == 1 ? i : ((batch * K + row % K) * stride_a + row / K % stride_a) * M + i % M;
        data_b[to] = data_a[bit / 128].scale * float16_t(float(code * (3 - DECODE)) - 1.0);
    }
}
#else
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) writeonly buffer D { float data_d[]; };
#if defined(POOL)
layout(local_size_x = 512) in;
layout(push_constant) uniform P { int IL, OL, pelements, op, k0, s0, p0; };
void main() {
    if (id.x >= pelements) return;
    const int start = int(id.x) % OL * s0 - p0, low = max(start, 0), high = min(start + k0, IL);
    float top = -1e38, sum = 0.0;
    for (int i = low; i < high; i++) {
        top = max(top, data_a[id.x / OL * IL + i]);
        sum += data_a[id.x / OL * IL + i];
    }
    data_d[id.x] = op == 0 ? top : sum / (high - low);
}
#elif defined(OVERLAP)
layout(local_size_x = 256) in;
layout(push_constant) uniform P { uint T_out, T_in, K_OC, K, stride, p0; };
void main() {
    if (id.x >= T_out) return;
    float sum = 0.0;
    for (uint tap = 0; tap < K; tap++) {
        const uint start = id.x + p0 - tap;
        if (start % stride == 0 && start / stride < T_in) sum += data_a[start / stride * K_OC + id.y * K + tap];
    }
    data_d[id.y * T_out + id.x] = sum;
}
#elif defined(SNAKE)
layout(local_size_x = 256) in;
layout(push_constant) uniform P { uint ne0; };
layout(binding = 2) readonly buffer B { float data_b[]; };
layout(binding = 3) readonly buffer C { float data_c[]; };
void main() {
    if (id.x >= ne0) return;
    const float x = data_a[id.y * ne0 + id.x], sine = sin(x * data_b[id.y]);
    data_d[id.y * ne0 + id.x] = x + data_c[id.y] * sine * sine;
}
#else
layout(constant_id = 0) const uint BLOCK_SIZE = 1;
layout(constant_id = 1) const uint N = 1;
layout(local_size_x_id = 0, local_size_y = 4) in;
layout(push_constant) uniform P { uint n_rows, src_offset, dst_offset; float scale; };
void main() {
    const uint row = 4 * gl_WorkGroupID.x + id.y;
    for (uint i = gl_LocalInvocationID.x; i < N && row < n_rows; i += BLOCK_SIZE) {
        double sum = 0.0;
        for (uint j = 0; j < N; j++) sum += (1 - bitCount(i & j) % 2 * 2) * data_a[src_offset + row * N + j];
        data_d[dst_offset + row * N + i] = float(sum) * scale;
    }
}
#endif
#endif
