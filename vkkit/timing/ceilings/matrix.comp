#version 450
// The matrix units' ceiling: each subgroup adds a product of two f16 tiles to CHAINS f32 accumulators, over
// and over. A workgroup is one subgroup.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

layout(local_size_x_id = 0) in;

layout(binding = 0) readonly buffer Left { float16_t left[]; };
layout(binding = 1) readonly buffer Right { float16_t right[]; };
layout(binding = 2) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint steps; };

#define Sum coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

void main() {
    coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
    coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
    coopMatLoad(a, left, 0, K, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, right, 0, N, gl_CooperativeMatrixLayoutRowMajor);
    Sum sums[CHAINS];
    [[unroll]] for (uint c = 0; c < CHAINS; c++) sums[c] = Sum(float(c));
    for (uint i = 0; i < steps; i++) {
        [[unroll]] for (uint c = 0; c < CHAINS; c++) sums[c] = coopMatMulAdd(a, b, sums[c]);
    }
    [[unroll]] for (uint c = 1; c < CHAINS; c++) sums[0] += sums[c];
    coopMatStore(sums[0], dst, gl_WorkGroupID.x * M * N, N, gl_CooperativeMatrixLayoutRowMajor);
}
