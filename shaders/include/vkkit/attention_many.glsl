// The body of the tuned flash_attention for a prompt: on the matrix units, with f16 operands and f32 sums.
//
// A subgroup takes SIDE queries of one head, and keeps them and their sums in registers. The subgroups of a
// workgroup share a key head, whose keys and values go through shared memory, KEYS at a time.
//
// KHR's matrices do not say which invocation holds which element, so the largest logit of a row can be found only
// through shared memory. That is rarely needed: weights are relative to a base, which is raised only when some
// logit comes out more than LEEWAY above it.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

layout(binding = 7) writeonly buffer Dst { DST_TYPE dst[]; };

// The largest logit so far has a weight from e^LIFT to e^(LIFT + LEEWAY). So no weight overflows f16, and only those
// under 2^-22 of the largest are subnormal.
const float LIFT = 5.6, LEEWAY = 5.0;
const float HIDDEN = uintBitsToFloat(SIGN_BIT | INFINITY_BITS);
const uint THREADS = gl_WorkGroupSize.x, EIGHTS = SIZE / 8, LOADS = (KEYS * EIGHTS + THREADS - 1) / THREADS;
const uint SLICES = SIZE / SIDE, TILES = KEYS / SIDE;
// Pitches are odd, so that eight rows in a column lie in different banks.
const uint PITCH = EIGHTS + 1, PAD_PITCH = SIDE / 4 + 1;
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

#define Matrix(type, use) coopmat<type, gl_ScopeSubgroup, SIDE, SIDE, use>
#define Sum Matrix(float, gl_MatrixUseAccumulator)
#define Halves Matrix(f16, gl_MatrixUseAccumulator)
#define Bias Matrix(MASK_TYPE, gl_MatrixUseAccumulator)
#define Left Matrix(f16, gl_MatrixUseA)
#define Right Matrix(f16, gl_MatrixUseB)
#define EACH(e, matrix) [[unroll]] for (uint e = 0; e < matrix.length(); e++)

shared uvec4 k_tile[KEYS * PITCH];
shared uvec4 v_tile[KEYS * PITCH];
shared uvec4 pads[SUBGROUPS * SIDE * PAD_PITCH];  // a subgroup's holds one Sum, or two Halves side by side
shared uint last_outgrown;  // the end of the last step in which a base was too low

uint pad, end;
uvec3 first_row;
uvec4 fetched[LOADS];
Sum places;  // each element is its row * SIDE + its column

void pad_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Every element becomes the largest of its row, or the row's sum.
Sum along_rows(Sum matrix, bool largest) {
    pad_barrier();
    coopMatStore(matrix, pads, pad, PAD_PITCH, BY_ROWS);
    pad_barrier();
    for (uint row = gl_SubgroupInvocationID; row < SIDE; row += gl_SubgroupSize) {
        uint start = pad + row * PAD_PITCH;
        float found = largest ? LOWEST_FINITE : 0.0;
        [[unroll]] for (uint i = 0; i < SIDE / 4; i++) {
            vec4 quad = uintBitsToFloat(pads[start + i]);
            [[unroll]] for (uint c = 0; c < 4; c++) found = largest ? max(found, quad[c]) : found + quad[c];
        }
        [[unroll]] for (uint i = 0; i < SIDE / 4; i++) pads[start + i] = uvec4(floatBitsToUint(found));
    }
    pad_barrier();
    coopMatLoad(matrix, pads, pad, PAD_PITCH, BY_ROWS);
    return matrix;
}

// Sets `places`, and returns the same for a left operand.
Left find_places() {
    for (uint i = gl_SubgroupInvocationID; i < SIDE * SIDE / 4; i += gl_SubgroupSize) {
        pads[pad + i] = floatBitsToUint(vec4(4 * i + uvec4(0, 1, 2, 3)));
    }
    pad_barrier();
    coopMatLoad(places, pads, pad, SIDE / 4, BY_ROWS);
    pad_barrier();
    coopMatStore(Halves(places), pads, pad, PAD_PITCH, BY_ROWS);
    pad_barrier();
    Left found;
    coopMatLoad(found, pads, pad, PAD_PITCH, BY_ROWS);
    return found;
}

// Past the last query, a matrix repeats it.
uvec3 row_at(float place) {
    return uvec3(min(first_row.x + uint(place) / SIDE, q_shape.y - 1), first_row.yz);
}

bool is_whole() {
    return !RAGGED || first_row.x + SIDE <= q_shape.y;
}

// The invocations take the eights of a step's keys in turn. Past the end, they read the last key again.
#define FETCH(tensor, start, view, first)                                                  \
    [[unroll]] for (uint i = 0; i < LOADS; i++) {                                          \
        uint turn = i * THREADS + gl_LocalInvocationID.x;                                  \
        uint key = min(first + turn / EIGHTS, end - 1);                                    \
        fetched[i] = tensor[start + key * (view.stride_y / 8) + turn % EIGHTS];            \
    }
#define STASH(tile)                                                                        \
    [[unroll]] for (uint i = 0; i < LOADS; i++) {                                          \
        uint turn = i * THREADS + gl_LocalInvocationID.x;                                  \
        if (KEYS * EIGHTS % THREADS != 0 && turn >= KEYS * EIGHTS) break;                  \
        tile[turn / EIGHTS * PITCH + turn % EIGHTS] = fetched[i];                          \
    }

// The mask for the SIDE keys from `first` on.
Bias fetch_bias(uint first, uint mask_start) {
    Bias bias = Bias(0.0);
    if (MASKED && NEAT_MASK && is_whole() && (!RAGGED || first + SIDE <= end)) {
        coopMatLoad(bias, mask, mask_start + first, mask_view.stride_y, BY_ROWS);
    } else if (MASKED || (RAGGED && first + SIDE > end)) {
        Sum wide;
        EACH(e, wide) {
            uint key = first + uint(places[e]) % SIDE;
            uint at = MASKED ? mask_row_start(row_at(places[e])) + min(key, end - 1) * mask_view.stride_x : 0;
            float given = MASKED ? float(mask[at]) : 0.0;
            wide[e] = key < end ? given : HIDDEN;
        }
        bias = Bias(wide);
    }
    return bias;
}

void main() {
    // A unit is the work of a subgroup. Heads count fastest, so that neighbours read the same part of the mask.
    uint units = (q_shape.y + SIDE - 1) / SIDE * GROUP;
    uvec4 tasks = uvec4((units + SUBGROUPS - 1) / SUBGROUPS, parts, k_shape.z, q_shape.w);
    if (workgroup_index() >= element_count(tasks)) return;
    uvec4 task = position(tasks, workgroup_index());
    uint wanted = task.x * SUBGROUPS + gl_SubgroupID, unit = min(wanted, units - 1), part = task.y;
    uvec4 first_key = uvec4(0, 0, task.z, task.w / (q_shape.w / k_shape.w));
    uint k_start = locate(k_view, first_key) / 8, v_start = locate(v_view, first_key) / 8;
    uint start = part * keys_per_part;
    end = min(k_shape.y, start + keys_per_part);
    first_row = uvec3(unit / GROUP * SIDE, task.z * GROUP + unit % GROUP, task.w);
    pad = gl_SubgroupID * SIDE * PAD_PITCH;
    uint mask_start = MASKED ? mask_row_start(first_row) : 0;
    float slope = slope_of(first_row.y, q_shape.z, max_bias);

    FETCH(k, k_start, k_view, start)
    Left left_places = find_places(), queries[SLICES];
    Bias bias[TILES];
    [[unroll]] for (uint t = 0; t < TILES; t++) bias[t] = fetch_bias(start + t * SIDE, mask_start);
    EACH(e, left_places) {
        float place = float(left_places[e]);
        uint at = locate(q_view, uvec4(uint(place) % SIDE, row_at(place)));
        [[unroll]] for (uint s = 0; s < SLICES; s++) {
            queries[s][e] = f16(round_to_f16(LOAD(Q_TYPE, q[at + s * SIDE * q_view.stride_x])));
        }
    }
    // An element of `weights` sums only its own column, until the end.
    Sum values[SLICES], weights = Sum(0.0), base = Sum(LOWEST_FINITE);
    [[unroll]] for (uint s = 0; s < SLICES; s++) values[s] = Sum(0.0);
    if (gl_LocalInvocationID.x == 0) last_outgrown = 0;
    STASH(k_tile)

    [[dont_unroll]] for (uint first = start; first < end; first += KEYS) {
        FETCH(v, v_start, v_view, first)
        barrier();  // k_tile is ready, and v_tile is free

        Sum logits[TILES], largest = Sum(LOWEST_FINITE);
        [[unroll]] for (uint t = 0; t < TILES; t++) logits[t] = Sum(0.0);
        [[unroll]] for (uint s = 0; s < SLICES; s++) {
            [[unroll]] for (uint t = 0; t < TILES; t++) {
                Right keys;
                coopMatLoad(keys, k_tile, t * SIDE * PITCH + s * SIDE / 8, PITCH, BY_COLUMNS);
                logits[t] = coopMatMulAdd(queries[s], keys, logits[t]);
            }
        }
        [[unroll]] for (uint t = 0; t < TILES; t++) {
            Sum wide = Sum(bias[t]);
            EACH(e, wide) {
                logits[t][e] = logit_of(logits[t][e]) + slope * wide[e];
                largest[e] = max(largest[e], logits[t][e]);
            }
        }
        // All subgroups raise their bases together, as lavapipe takes a subgroup's barrier for the workgroup's.
        bool outgrown = false;
        EACH(e, base) outgrown = outgrown || largest[e] > base[e] + LEEWAY;
        if (outgrown) atomicMax(last_outgrown, first + KEYS);
        STASH(v_tile)
        uint next = first + KEYS < end ? first + KEYS : first;
        FETCH(k, k_start, k_view, next)
        [[unroll]] for (uint t = 0; t < TILES; t++) bias[t] = fetch_bias(next + t * SIDE, mask_start);
        barrier();  // v_tile is ready, and k_tile is free

        if (last_outgrown == first + KEYS) {
            largest = along_rows(largest, true);
            EACH(e, base) {
                float shrinkage = largest[e] > base[e] ? exp(base[e] - largest[e]) : 1.0;
                base[e] = max(base[e], largest[e]);
                weights[e] *= shrinkage;
                [[unroll]] for (uint s = 0; s < SLICES; s++) values[s][e] *= shrinkage;
            }
        }

        // A sum becomes a left operand only by way of memory.
        [[unroll]] for (uint t = 0; t < TILES; t += 2) {
            pad_barrier();
            [[unroll]] for (uint i = 0; i < 2; i++) {
                EACH(e, base) logits[t + i][e] = exp(logits[t + i][e] - base[e] + LIFT);
                weights += logits[t + i];
                coopMatStore(Halves(logits[t + i]), pads, pad + i * SIDE / 8, PAD_PITCH, BY_ROWS);
            }
            pad_barrier();
            [[unroll]] for (uint i = 0; i < 2; i++) {
                Left shares;
                coopMatLoad(shares, pads, pad + i * SIDE / 8, PAD_PITCH, BY_ROWS);
                [[unroll]] for (uint s = 0; s < SLICES; s++) {
                    Right slice;
                    coopMatLoad(slice, v_tile, (t + i) * SIDE * PITCH + s * SIDE / 8, PITCH, BY_ROWS);
                    values[s] = coopMatMulAdd(shares, slice, values[s]);
                }
            }
        }
        STASH(k_tile)
    }

    weights = along_rows(weights, false);
    if (wanted >= units) return;
    EACH(e, weights) {
        float factor = !FINISHES ? exp(-LIFT) : weights[e] == 0.0 ? 0.0 : 1.0 / weights[e];
        [[unroll]] for (uint s = 0; s < SLICES; s++) values[s][e] *= factor;
        weights[e] *= factor;
    }
#if DST_IS_F32
    if (FINISHES && NEAT_DST && is_whole()) {
        uint at = locate(dst_view, uvec4(0, first_row));
        [[unroll]] for (uint s = 0; s < SLICES; s++) coopMatStore(values[s], dst, at + s * SIDE, dst_view.stride_y, BY_ROWS);
        return;
    }
#endif
    EACH(e, places) {
        uvec4 at = uvec4(uint(places[e]) % SIDE, first_row + uvec3(uint(places[e]) / SIDE, 0, 0));
        if (at.y < q_shape.y) {
            uint slot = slot_of(at.yzw, part);
            [[unroll]] for (uint s = 0; s < SLICES; s++) {
                if (FINISHES) STORE(DST_TYPE, dst[locate(dst_view, at) + s * SIDE * dst_view.stride_x], values[s][e]);
                if (!FINISHES) part_values[slot * SIZE + s * SIDE + at.x] = values[s][e];
            }
            if (!FINISHES && at.x == 0) part_totals[slot] = vec2(base[e], weights[e]);
        }
    }
}
