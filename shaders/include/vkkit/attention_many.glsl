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
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

layout(binding = 3) readonly buffer MaskPieces { uvec4 mask_pieces[]; };
layout(binding = 7) writeonly buffer Dst { DST_TYPE dst[]; };

// The largest logit so far has a weight from e^LIFT to e^(LIFT + LEEWAY). So no weight overflows f16, and only those
// under 2^-22 of the largest are subnormal.
const float LIFT = 5.6, LEEWAY = 5.0;
const float FIRST_BASE = -3.4028e38;  // just high enough that the lowest f32 has no weight
const float HIDDEN = uintBitsToFloat(SIGN_BIT | INFINITY_BITS);
const uint THREADS = gl_WorkGroupSize.x, EIGHTS = SIZE / 8, LOADS = (KEYS * EIGHTS + THREADS - 1) / THREADS;
const uint SLICES = SIZE / SIDE, TILES = KEYS / SIDE;
const uint IN_PIECE = 16 / SIZE_OF(MASK_TYPE), MASK_PIECES = KEYS / IN_PIECE;  // elements, and pieces in a step's row
const uint SUBGROUP = THREADS / SUBGROUPS, MASK_LOADS = (SIDE * MASK_PIECES + SUBGROUP - 1) / SUBGROUP;
// Pitches are odd, so that eight rows in a column lie in different banks.
const uint PITCH = EIGHTS + 1, PAD_PITCH = SIDE / 4 + 1;
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

#define Matrix(type, use) coopmat<type, gl_ScopeSubgroup, SIDE, SIDE, use>
#define Sum Matrix(float, gl_MatrixUseAccumulator)
#define Halves Matrix(f16, gl_MatrixUseAccumulator)
#define Left Matrix(f16, gl_MatrixUseA)
#define Right Matrix(f16, gl_MatrixUseB)
#define EACH(e, matrix) [[unroll]] for (uint e = 0; e < matrix.length(); e++)

shared uvec4 k_tile[KEYS * PITCH];
shared uvec4 v_tile[KEYS * PITCH];
shared uvec4 pads[SUBGROUPS * SIDE * PAD_PITCH];  // a subgroup's holds one Sum, or two Halves side by side
shared uint last_outgrown;  // the end of the last step in which a base was too low

uint pad, end, mask_start;
uvec3 first_row;
uvec4 fetched[LOADS], mask_fetched[MASK_LOADS];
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

// Whether the subgroup has all of its queries, and the step that starts at `first` all of its keys.
bool is_whole(uint first) {
    return !RAGGED || (first_row.x + SIDE <= q_shape.y && first + KEYS <= end);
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

// Most of a model's mask is all zeros or all -inf. Wide loads find that out several times as fast as a matrix loads.
void fetch_mask(uint first) {
    if (!NEAT_MASK) return;
    [[unroll]] for (uint i = 0; i < MASK_LOADS; i++) {
        uint turn = (i * SUBGROUP + gl_SubgroupInvocationID) % (SIDE * MASK_PIECES);
        uint row = is_whole(first) ? turn / MASK_PIECES : 0, column = is_whole(first) ? first / IN_PIECE + turn % MASK_PIECES : 0;
        mask_fetched[i] = mask_pieces[(mask_start + row * mask_view.stride_y) / IN_PIECE + column];
    }
}

// Whether one value stands for the mask of a whole step.
bool is_even(uint first, out float value) {
    value = 0.0;
    if (!NEAT_MASK) return !MASKED && is_whole(first);
    uint word = mask_fetched[0].x;
    uvec4 differences = uvec4(SIZE_OF(MASK_TYPE) == 2 ? (word ^ word >> 16) & 0xFFFF : 0);
    [[unroll]] for (uint i = 0; i < MASK_LOADS; i++) differences |= mask_fetched[i] ^ word;
    value = SIZE_OF(MASK_TYPE) == 2 ? unpackHalf2x16(word).x : uintBitsToFloat(word);
    bool shared_by_all = subgroupAllEqual(word);
    return subgroupAll(shared_by_all && differences == uvec4(0)) && is_whole(first);
}

// What is added to the logits of one tile of the step that starts at `first`.
Sum uneven_bias(uint first, uint tile, float slope) {
    Sum bias;
    if (NEAT_MASK && is_whole(first)) {
        Matrix(MASK_TYPE, gl_MatrixUseAccumulator) stored;
        coopMatLoad(stored, mask, mask_start + first + tile * SIDE, mask_view.stride_y, BY_ROWS);
        return Sum(stored) * slope;
    }
    EACH(e, bias) {
        uint key = first + tile * SIDE + uint(places[e]) % SIDE;
        uint at = MASKED ? mask_row_start(row_at(places[e])) + min(key, end - 1) * mask_view.stride_x : 0;
        float given = MASKED ? slope * float(mask[at]) : 0.0;
        bias[e] = key < end ? given : HIDDEN;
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
    mask_start = MASKED ? mask_row_start(first_row) : 0;
    float slope = slope_for(first_row.y);

    FETCH(k, k_start, k_view, start)
    fetch_mask(start);
    Left left_places = find_places(), queries[SLICES];
    EACH(e, left_places) {
        float place = float(left_places[e]);
        uint at = locate(q_view, uvec4(uint(place) % SIDE, row_at(place)));
        [[unroll]] for (uint s = 0; s < SLICES; s++) {
            // q is within f16's range, and round_to_f16() has branches that would make each load wait for the last.
            queries[s][e] = f16(uintBitsToFloat(round_off_bits(floatBitsToUint(LOAD(Q_TYPE, q[at + s * SIDE])), 13)));
        }
    }
    // An element of `weights` sums only its own column, until the end.
    Sum values[SLICES], weights = Sum(0.0), base = Sum(FIRST_BASE);
    [[unroll]] for (uint s = 0; s < SLICES; s++) values[s] = Sum(0.0);
    if (gl_LocalInvocationID.x == 0) last_outgrown = 0;
    STASH(k_tile)

    [[dont_unroll]] for (uint first = start; first < end; first += KEYS) {
        float bias;
        bool even = is_even(first, bias);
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
            EACH(e, largest) logits[t][e] = logit_of(logits[t][e]) + (even ? slope * bias : 0.0);
        }
        if (!even) {
            [[unroll]] for (uint t = 0; t < TILES; t++) logits[t] += uneven_bias(first, t, slope);
        }
        [[unroll]] for (uint t = 0; t < TILES; t++) {
            EACH(e, largest) largest[e] = max(largest[e], logits[t][e]);
        }
        // All subgroups raise their bases together, as lavapipe takes a subgroup's barrier for the workgroup's.
        bool outgrown = false;
        EACH(e, base) outgrown = outgrown || largest[e] > base[e] + LEEWAY;
        if (outgrown) atomicMax(last_outgrown, first + KEYS);
        STASH(v_tile)
        uint next = first + KEYS < end ? first + KEYS : first;
        FETCH(k, k_start, k_view, next)
        fetch_mask(next);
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
    pad_barrier();
    find_places();  // again, which frees their registers during the loop
    if (wanted >= units) return;
    EACH(e, weights) {
        float factor = !FINISHES ? exp(-LIFT) : weights[e] == 0.0 ? 0.0 : 1.0 / weights[e];
        [[unroll]] for (uint s = 0; s < SLICES; s++) values[s][e] *= factor;
        weights[e] *= factor;
    }
#if DST_IS_F32
    if (FINISHES && NEAT_DST && (!RAGGED || first_row.x + SIDE <= q_shape.y)) {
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
