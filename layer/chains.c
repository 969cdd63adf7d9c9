// Reading pNext chains, and changing copies of them. The program's own structures may be in read-only memory.
#include "layer.h"

const void *find_struct(const void *chain, VkStructureType type) {
    const VkBaseInStructure *at = chain;
    while (at && at->sType != type) at = at->pNext;
    return at;
}

// Whether the chain has a structure of any other type. A name for debugging does not count.
bool chains_other_than(const void *chain, VkStructureType allowed) {
    for (const VkBaseInStructure *at = chain; at; at = at->pNext)
        if (at->sType != allowed && at->sType != VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT) return true;
    return false;
}

static bool is_copy(const Copies *copies, const void *structure) {
    EACH (copy, *copies)
        if (*copy == structure) return true;
    return false;
}

// A writable copy of the structure of that type, linked into the chain of `head`, which is itself writable.
// Those before it are copied too. NULL if there is none, or if one before it is newer than this layer.
void *edit_struct(void *head, VkStructureType type, Copies *copies) {
    VkBaseOutStructure *before = head;
    if (!find_struct(before->pNext, type)) return NULL;
    do {
        VkBaseOutStructure *at = before->pNext;
        if (!is_copy(copies, at)) {
            bool is_loaders = at->sType == VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO;
            size_t size = is_loaders ? sizeof(LoaderInfo) : struct_size(at->sType);
            if (!size) return NULL;
            before->pNext = duplicate(at, size);
            APPEND(*copies, before->pNext);
        }
        before = before->pNext;
    } while (before->sType != type);
    return before;
}

void free_copies(Copies *copies) {
    EACH (copy, *copies) free(*copy);
    CLEAR(*copies);
}

Allocator keep_allocator(const VkAllocationCallbacks *given) {
    return given ? (Allocator){true, *given} : (Allocator){0};
}

const VkAllocationCallbacks *kept_allocator(const Allocator *kept) { return kept->given ? &kept->callbacks : NULL; }
