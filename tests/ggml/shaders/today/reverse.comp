#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer A { A_TYPE data_a[]; };
layout(binding = 1) writeonly buffer D { A_TYPE data_d[]; };

void main() { data_d[gl_WorkGroupID.x] = data_a[gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x]; }
