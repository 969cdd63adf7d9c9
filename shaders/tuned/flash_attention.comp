// flash_attention for a token or a few: the first step, which attends to one part of the keys.
//
// One query gives too few rows to fill a GPU, and its time is that of reading the keys and values. So:
// - The keys are split into parts, each with a workgroup. flash_attention_merge.comp joins their sums.
// - A workgroup takes all the heads that share a key head, so that each key is read once.
// - A team of LANES invocations takes one key at a time, each invocation 16 bytes of it, and so a subgroup
//   reads memory in whole lines. Each team has its own running sums, and needs no barrier until the end.
#version 450
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool MASKED = false;
layout(constant_id = 2) const uint GROUP = 4;    // heads that share a key head
layout(constant_id = 3) const uint LANES = 8;    // a power of two, and at most a subgroup
layout(constant_id = 4) const uint QUADS = 2;    // fours of elements that an invocation holds of a row: even
layout(constant_id = 5) const uint AT_ONCE = 4;  // keys whose loads are in flight together

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/logits.glsl>

#ifndef Q_TYPE
#define Q_TYPE f32
#endif
#ifndef MASK_TYPE
#define MASK_TYPE f32
#endif

layout(binding = 0) readonly buffer Q { Q_TYPE q[]; };
layout(binding = 1) readonly buffer K { uvec4 k[]; };  // eight f16 each
layout(binding = 2) readonly buffer V { uvec4 v[]; };
layout(binding = 3) readonly buffer Mask { MASK_TYPE mask[]; };
layout(binding = 4) writeonly buffer Values { vec4 part_values[]; };  // by row of the result, then by part
layout(binding = 5) writeonly buffer Totals { vec2 part_totals[]; };  // the largest logit, and the weights' sum

layout(binding = 6) uniform Parameters {
    uvec4 q_shape;
    uvec4 k_shape;
    uvec4 mask_shape;
    View q_view;
    View k_view;
    View v_view;
    View mask_view;
    float scale;
    float max_bias;
    float softcap;
    uint parts;
    uint keys_per_part;
};

const uint TEAMS = gl_WorkGroupSize.x / LANES, ROW_QUADS = LANES * QUADS;

shared vec4 team_values[TEAMS][ROW_QUADS];
shared vec2 team_totals[TEAMS];

// Where in a row an invocation's quad lies. Quads come in pairs, which the lanes take in turn.
uint quad_in_row(uint lane, uint i) {
    return (i / 2 * LANES + lane) * 2 + i % 2;
}

vec4 widened(uvec4 halves, uint which) {
    uvec2 words = which == 0 ? halves.xy : halves.zw;
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

float team_sum(float value) {
    [[unroll]] for (uint distance = LANES / 2; distance > 0; distance /= 2) {
        value += subgroupShuffleXor(value, distance);
    }
    return value;
}

void main() {
    uvec4 tasks = uvec4(parts, q_shape.y, k_shape.z, q_shape.w);
    if (workgroup_index() >= element_count(tasks)) return;
    uvec4 task = position(tasks, workgroup_index());
    uint part = task.x, query = task.y, first_head = task.z * GROUP, batch = task.w;
    uvec2 key_head = uvec2(task.z, batch / (q_shape.w / k_shape.w));
    uint me = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID, team = me / LANES, lane = me % LANES;

    vec4 queries[GROUP][QUADS], values[GROUP][QUADS];
    float largest[GROUP], weights[GROUP], slopes[GROUP];
    uint mask_rows[GROUP];
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        uvec3 row = uvec3(query, first_head + h, batch);
        [[unroll]] for (uint i = 0; i < QUADS; i++) {
            [[unroll]] for (uint c = 0; c < 4; c++) {
                queries[h][i][c] = LOAD(Q_TYPE, q[locate(q_view, uvec4(4 * quad_in_row(lane, i) + c, row))]);
            }
            values[h][i] = vec4(0.0);
        }
        largest[h] = LOWEST_FINITE;
        weights[h] = 0.0;
        slopes[h] = slope_of(row.y, q_shape.z, max_bias);
        mask_rows[h] = MASKED ? locate(mask_view, uvec4(0, row % mask_shape.yzw)) : 0;
    }

    uint end = min(k_shape.y, (part + 1) * keys_per_part);
    for (uint first = part * keys_per_part; first < end; first += TEAMS * AT_ONCE) {
        // Past the end, a team reads the last key again and gives it no weight.
        uint keys[AT_ONCE];
        uvec4 key_bits[AT_ONCE][QUADS / 2], value_bits[AT_ONCE][QUADS / 2];
        [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
            keys[n] = first + n * TEAMS + team;
            uvec4 at = uvec4(0, min(keys[n], end - 1), key_head);
            [[unroll]] for (uint i = 0; i < QUADS / 2; i++) {
                key_bits[n][i] = k[locate(k_view, at) / 8 + i * LANES + lane];
                value_bits[n][i] = v[locate(v_view, at) / 8 + i * LANES + lane];
            }
        }

        [[unroll]] for (uint h = 0; h < GROUP; h++) {
            float logits[AT_ONCE], new_largest = largest[h];
            [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
                float product = 0.0;
                [[unroll]] for (uint i = 0; i < QUADS; i++) {
                    product += dot(queries[h][i], widened(key_bits[n][i / 2], i % 2));
                }
                float logit = soft_capped(team_sum(product) * scale, softcap);
                uint column = min(keys[n], end - 1) * mask_view.stride_x;
                if (MASKED) logit += slopes[h] * LOAD(MASK_TYPE, mask[mask_rows[h] + column]);
                logits[n] = keys[n] < end ? logit : LOWEST_FINITE;
                new_largest = max(new_largest, logits[n]);
            }

            // Rescaling only for a new maximum keeps the error of exp(0) out of a long part.
            float shrinkage = new_largest > largest[h] ? exp(largest[h] - new_largest) : 1.0;
            largest[h] = new_largest;
            weights[h] *= shrinkage;
            [[unroll]] for (uint i = 0; i < QUADS; i++) values[h][i] *= shrinkage;
            [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
                float weight = weight_of(logits[n], new_largest);
                weights[h] += weight;
                [[unroll]] for (uint i = 0; i < QUADS; i++) {
                    values[h][i] += weight * widened(value_bits[n][i / 2], i % 2);
                }
            }
        }
    }

    // The teams' sums are joined one head at a time, so that little shared memory is needed.
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        [[unroll]] for (uint i = 0; i < QUADS; i++) team_values[team][quad_in_row(lane, i)] = values[h][i];
        if (lane == 0) team_totals[team] = vec2(largest[h], weights[h]);
        barrier();

        uint slot = ((batch * q_shape.z + first_head + h) * q_shape.y + query) * parts + part;
        for (uint quad = me; quad < ROW_QUADS; quad += gl_WorkGroupSize.x) {
            vec2 total = vec2(LOWEST_FINITE, 0.0);
            vec4 sum = vec4(0.0);
            for (uint t = 0; t < TEAMS; t++) total.x = max(total.x, team_totals[t].x);
            for (uint t = 0; t < TEAMS; t++) {
                float weight = weight_of(team_totals[t].x, total.x);
                total.y += weight * team_totals[t].y;
                sum += weight * team_values[t][quad];
            }
            part_values[slot * ROW_QUADS + quad] = sum;
            if (quad == 0) part_totals[slot] = total;
        }
        barrier();
    }
}
