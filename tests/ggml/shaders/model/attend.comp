// One invocation takes one row of a tile. Keys and values are f16.
#version 450
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WorkGroupSize = 1;
layout(constant_id = 1) const uint Br = 1;
layout(constant_id = 2) const uint Bc = 1;
layout(constant_id = 3) const uint HSK = 1;
layout(constant_id = 4) const uint HSV = 1;
layout(constant_id = 10) const uint Flags = 0;
layout(push_constant) uniform P {
    uint N, KV, ne1, ne2, ne3, neq3, nek2, nek3, nem1, nem2, nem3;
    uint nb01, nb02, nb03, nb11, nb12, nb13, nb21, nb22, nb23;
    float scale, max_bias, logit_softcap;
    uint mask_n_head_log2;
    float m0, m1;
    uint gqa_ratio, split_kv, k_num;
};
layout(binding = 0) readonly buffer Q { float data_q[]; };
layout(binding = 1) readonly buffer K { float16_t data_k[]; };
layout(binding = 2) readonly buffer V { float16_t data_v[]; };
layout(binding = 3) readonly buffer M { float16_t data_m[]; };
layout(binding = 4) readonly buffer S { float data_s[]; };
layout(binding = 5) buffer O { float data_o[]; };
layout(binding = 6) readonly buffer MO { uint data_mask_opt[]; };

void attend(uint query, uint head, uint batch, uint part) {
    const uint key_head = head / (ne1 / nek2), key_batch = batch / (neq3 / nek3), series = mask_n_head_log2 & 0xffff;
    const float slope = head < series ? pow(m0, head + 1) : pow(m1, 2 * (head - series) + 1);
    const uint group = (batch * ne2 + query) * k_num + part, result = (group * ne1 + head) * HSV;
    const bool sink = mask_n_head_log2 >> 24 != 0 && k_num == 1;
    float top = sink ? data_s[head] : -1e30, sum = float(sink);
    for (uint i = 0; i < HSV; i++) data_o[result + i] = 0.0;
    for (uint key = part * split_kv; key < min(KV, (part + 1) * split_kv); key++) {
        float logit = 0.0, bias = 0.0;
        if ((Flags & 2) != 0) {
            const uint plane = batch % nem3 * nem2 + head % nem2, words = (KV + 16 * Bc - 1) / (16 * Bc);
            const uint word = (plane * ((nem1 + Br - 1) / Br) + query / Br) * words + key / Bc / 16;
            if ((Flags & 1) != 0 && (data_mask_opt[word] >> key / Bc % 16 * 2 & 1) != 0) continue;
            bias = float(data_m[(plane * nem1 + query) * KV + key]);
        }
        if (bias < -1e30) continue;
        const uint q = query * nb01 + (head * nb02 + batch * nb03) / 4;
        const uint k = key * nb11 + (key_head * nb12 + key_batch * nb13) / 2;
        const uint v = key * nb21 + (key_head * nb22 + key_batch * nb23) / 2;
        for (uint i = 0; i < HSK; i++) logit += data_q[q + i] * float(data_k[k + i]);
        logit = ((Flags & 4) != 0 ? logit_softcap * tanh(logit * scale) : logit * scale) + slope * bias;
        const float old = exp(min(top - logit, 0.0)), new = exp(min(logit - top, 0.0));
        for (uint i = 0; i < HSV; i++) data_o[result + i] = data_o[result + i] * old + new * float(data_v[v + i]);
        sum = sum * old + new;
        top = max(top, logit);
    }
    if (k_num > 1) {
        const uint totals = HSV * ne1 * ne2 * ne3 * k_num + 2 * group * ne1 + head;
        data_o[totals] = sum;
        data_o[totals + ne1] = top;
    } else if (sum > 0.0) {
        for (uint i = 0; i < HSV; i++) data_o[result + i] /= sum;
    }
}

void main() {
    const uvec3 id = gl_WorkGroupID;
    const uint x = id.x / k_num, r = gl_LocalInvocationID.x;
    if (gqa_ratio > 1 && r < N) attend(x, id.y * gqa_ratio + r, id.z, id.x % k_num);
    if (gqa_ratio == 1 && r < Br && x * Br + r < N) attend(x * Br + r, id.y, id.z, id.x % k_num);
}
