// Numbering the workgroups of a folded grid.
//
// A device may allow only 65,535 workgroups along an axis, so the host folds a longer line of them into a
// rectangle. The rectangle may have a few too many: compare the index with the amount of work.
// Include this after the local size is declared.
#ifndef VKKIT_GRID
#define VKKIT_GRID

uint workgroup_index() {
    return (gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

uint invocation_index() {
    return workgroup_index() * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
}

#endif
