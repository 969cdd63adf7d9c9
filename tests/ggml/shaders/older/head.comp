layout(local_size_x = 512) in;
layout(push_constant) uniform P { uint KX, KY; float param1, param2; };
layout(binding = 0) readonly buffer A { A_TYPE data_a[]; };
layout(binding = 1) writeonly buffer D { A_TYPE data_d[]; };
#define INDEX ((gl_GlobalInvocationID.z * 512 + gl_GlobalInvocationID.y) * 512 + gl_GlobalInvocationID.x)
