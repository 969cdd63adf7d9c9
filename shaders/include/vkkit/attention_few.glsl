// The body of the tuned flash_attention for a token or a few, all in f32.
//
// Its time is that of reading the keys and values. So:
// - A workgroup takes all the heads that share a key head, so that each key is read once.
// - A team of LANES invocations takes one key at a time, each invocation 16 bytes of it, and so a subgroup
//   reads memory in whole lines. Each team has its own running sums, and needs no barrier until the end.
// - The next keys are on their way while these are used.
// - A team loads AT_ONCE keys together, and each invocation works out the weight of just one, its own. It holds that
//   key first, and in place n the key `own ^ n`. So sums and weights find their places by shuffles alone.
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

const uint TEAMS = gl_WorkGroupSize.x / LANES, STEP = TEAMS * AT_ONCE;
const uint EIGHTS = SIZE / 8 / LANES, QUADS = 2 * EIGHTS;  // that an invocation holds of a row
const uint OWNERS = LANES / AT_ONCE;  // neighbouring lanes that own one key
const float LEEWAY = 3.0;  // by which a logit may pass the base of the weights, before that is raised

shared vec4 team_values[JOINED][TEAMS][SIZE / 4];
shared vec2 team_totals[JOINED][TEAMS];

uint team, lane, own, end, k_start, v_start, mask_rows[GROUP];

uvec4 next_keys[AT_ONCE][EIGHTS], next_values[AT_ONCE][EIGHTS];
float next_biases[GROUP];

// Where in a row an invocation's quad lies. Quads come in pairs, which the lanes take in turn.
uint quad_in_row(uint i) {
    return (i / 2 * LANES + lane) * 2 + i % 2;
}

// Past the end, a team reads the last key again, and gives it no weight.
void fetch(uint first) {
    [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
        uint key = min(first + team * AT_ONCE + (own ^ n), end - 1);
        [[unroll]] for (uint i = 0; i < EIGHTS; i++) {
            next_keys[n][i] = k[k_start + key * (k_view.stride_y / 8) + i * LANES];
            next_values[n][i] = v[v_start + key * (v_view.stride_y / 8) + i * LANES];
        }
    }
    uint column = min(first + team * AT_ONCE + own, end - 1) * mask_view.stride_x;
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        next_biases[h] = MASKED ? LOAD(MASK_TYPE, mask[mask_rows[h] + column]) : 0.0;
    }
}

vec4 widened(uvec4 halves, uint which) {
    uvec2 words = which == 0 ? halves.xy : halves.zw;
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

void main() {
    // Workgroups that start together take the same keys of different heads, which are often neighbours in memory.
    uvec4 tasks = uvec4(k_shape.z, q_shape.y, parts, q_shape.w);
    if (workgroup_index() >= element_count(tasks)) return;
    uvec4 task = position(tasks, workgroup_index());
    uint first_head = task.x * GROUP, query = task.y, part = task.z, batch = task.w;
    uint me = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    uvec4 first_key = uvec4(0, 0, task.x, batch / (q_shape.w / k_shape.w));
    team = me / LANES;
    lane = me % LANES;
    own = lane / OWNERS;
    end = min(k_shape.y, (part + 1) * keys_per_part);
    k_start = locate(k_view, first_key) / 8 + lane;
    v_start = locate(v_view, first_key) / 8 + lane;
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        mask_rows[h] = MASKED ? mask_row_start(uvec3(query, first_head + h, batch)) : 0;
    }

    fetch(part * keys_per_part);

    vec4 queries[GROUP][QUADS], values[GROUP][QUADS];
    float bases[GROUP], weights[GROUP], slopes[GROUP];
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        uint start = locate(q_view, uvec4(0, query, first_head + h, batch));
        [[unroll]] for (uint i = 0; i < QUADS; i++) {
            [[unroll]] for (uint c = 0; c < 4; c++) {
                queries[h][i][c] = LOAD(Q_TYPE, q[start + 4 * quad_in_row(i) + c]);
            }
            values[h][i] = vec4(0.0);
        }
        bases[h] = LOWEST_FINITE;
        weights[h] = 0.0;
        slopes[h] = slope_for(first_head + h);
    }

    for (uint first = part * keys_per_part; first < end; first += STEP) {
        uvec4 key_bits[AT_ONCE][EIGHTS], value_bits[AT_ONCE][EIGHTS];
        [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
            [[unroll]] for (uint i = 0; i < EIGHTS; i++) {
                key_bits[n][i] = next_keys[n][i];
                value_bits[n][i] = next_values[n][i];
            }
        }
        float logits[GROUP];
        [[unroll]] for (uint h = 0; h < GROUP; h++) logits[h] = slopes[h] * next_biases[h];
        if (first + STEP < end) fetch(first + STEP);

        bool outgrown = false;
        [[unroll]] for (uint h = 0; h < GROUP; h++) {
            float products[AT_ONCE];
            [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
                products[n] = 0.0;
                [[unroll]] for (uint i = 0; i < QUADS; i++) {
                    vec4 key = widened(key_bits[n][i / 2], i % 2);
                    [[unroll]] for (uint c = 0; c < 4; c++) products[n] = fma(queries[h][i][c], key[c], products[n]);
                }
            }
            [[unroll]] for (uint kept = AT_ONCE / 2; kept > 0; kept /= 2) {
                [[unroll]] for (uint n = 0; n < kept; n++) products[n] += subgroupShuffleXor(products[kept + n], kept * OWNERS);
            }
            [[unroll]] for (uint apart = 1; apart < OWNERS; apart *= 2) products[0] += subgroupShuffleXor(products[0], apart);
            logits[h] = first + team * AT_ONCE + own < end ? logit_of(products[0]) + logits[h] : LOWEST_FINITE;
            outgrown = outgrown || logits[h] > bases[h] + LEEWAY;
        }

        if (subgroupAny(outgrown)) {
            [[unroll]] for (uint h = 0; h < GROUP; h++) {
                float base = max(bases[h], logits[h]);
                [[unroll]] for (uint apart = 1; apart < LANES; apart *= 2) base = max(base, subgroupShuffleXor(base, apart));
                // Rescaling only for a new base keeps the error of exp(0) out of a long part.
                float shrinkage = base > bases[h] ? exp(bases[h] - base) : 1.0;
                bases[h] = base;
                weights[h] *= shrinkage;
                [[unroll]] for (uint i = 0; i < QUADS; i++) values[h][i] *= shrinkage;
            }
        }

        [[unroll]] for (uint h = 0; h < GROUP; h++) {
            float own_weight = weight_of(logits[h], bases[h]);
            weights[h] += own_weight;
            [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
                float weight = n == 0 ? own_weight : subgroupShuffleXor(own_weight, n * OWNERS);
                [[unroll]] for (uint i = 0; i < QUADS; i++) values[h][i] += weight * widened(value_bits[n][i / 2], i % 2);
            }
        }
    }
    [[unroll]] for (uint h = 0; h < GROUP; h++) {
        [[unroll]] for (uint apart = OWNERS; apart < LANES; apart *= 2) weights[h] += subgroupShuffleXor(weights[h], apart);
    }

    // Join the teams' sums.
    [[unroll]] for (uint from = 0; from < GROUP; from += JOINED) {
        if (from > 0) barrier();
        [[unroll]] for (uint h = 0; h < JOINED; h++) {
            [[unroll]] for (uint i = 0; i < QUADS; i++) team_values[h][team][quad_in_row(i)] = values[from + h][i];
            if (lane == 0) team_totals[h][team] = vec2(bases[from + h], weights[from + h]);
        }
        barrier();

        for (uint turn = me; turn < JOINED * SIZE / 4; turn += gl_WorkGroupSize.x) {
            uint h = turn / (SIZE / 4), quad = turn % (SIZE / 4);
            vec2 total = vec2(LOWEST_FINITE, 0.0);
            vec4 sum = vec4(0.0);
            [[unroll]] for (uint t = 0; t < TEAMS; t++) total.x = max(total.x, team_totals[h][t].x);
            [[unroll]] for (uint t = 0; t < TEAMS; t++) {
                float weight = weight_of(team_totals[h][t].x, total.x);
                total.y += weight * team_totals[h][t].y;
                sum += weight * team_values[h][t][quad];
            }
            uint slot = slot_of(uvec3(query, first_head + from + h, batch), part);
            [[unroll]] for (uint c = 0; c < 4; c++) part_values[slot * SIZE + 4 * quad + c] = sum[c];
            if (quad == 0) part_totals[slot] = total;
        }
    }
}
