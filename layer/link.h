// The connection to vkkit.
// vkkit/recording/wire.py declares the same messages and records.
#pragma once

#include "system.h"

// A message is its kind and up to MAX_PARTS runs of bytes. vkkit answers those marked "asks".
typedef enum {
    HELLO = 1,      // asks what to do in this process
    DEVICE,         // asks which features to add
    DEVICE_OPENED,  // tells which were granted
    PIPELINE,       // asks which bindings the shader uses, and what is wanted of it
    KEEP,           // asks which bytes to copy around one dispatch
    REPLACE,        // asks which shader and grid to run
    REFUSED,        // the driver would not make a replacement
    LOG,            // a command buffer's contents, before its first submission
    SUBMIT,
    CANCEL,   // the submission failed
    MIXED,    // an execution shares its results with one on another queue
    RESULTS,  // an execution's timestamps, and how far it has come
    OFFER,    // asks whether one capture of one execution is wanted
    CAPTURE,  // its bytes
    RELEASE,  // a command buffer was reset or freed
    LOST,     // the device is lost
    VIEW,     // asks for the number of a View
} Kind;

typedef enum {
    BARRIER = 1 << 0,      // no dispatch: it waits for earlier ones, and flushes their writes to its ranges
    FLUSHES_ALL = 1 << 1,  // a barrier that flushes all their writes
    INDIRECT = 1 << 2,
    OFFSET_GRID = 1 << 3,  // vkCmdDispatchBase, with a base that is not 0
    CONDITIONAL = 1 << 4,
    LATE_BINDING = 1 << 5,  // a descriptor may be updated after it is bound
    LOST_BINDING = 1 << 6,  // a descriptor that the shader uses has nothing that the layer knows
    NO_MEMORY = 1 << 7,     // there was no room to copy its tensors to
    UNMEASURED = 1 << 8,    // its queue or its command buffer allows no timestamps or copies
    OPEN_ARRAY = 1 << 9,    // a binding is partially bound, of variable length, or too long
    ALIASED = 1 << 10,      // an image shares memory with another resource of the dispatch
} CommandFlag;

typedef enum { WISH_KEEP = 1, WISH_ADDRESSES = 2, WISH_REPLACE = 4, WISH_LABELS = 8 } Wish;
typedef enum { NOT_STARTED, INPUTS_COPIED, COMPLETE } Progress;

typedef struct {
    uint64_t shape;  // a hash of the grid, of the sizes and views of the ranges, and of the label if that is wished
    uint32_t pipeline, flags;
    uint32_t groups[3];  // of a barrier, the first is how many of the latest dispatches it does not wait for
    uint32_t first_range, range_count, push_at, push_size, label_at, label_size;
    uint32_t start, end, grid;  // which of an execution's words hold these, counted from 1; 0 for none
    uint32_t piece;             // which piece holds its tensors, likewise
    uint32_t replacement;       // which of the patch's ran in its place, likewise
} Command;

typedef struct {
    uint64_t memory, offset, size;  // the offset is in the memory, so that aliased buffers are seen to overlap
    uint64_t address;               // only of a buffer that is reached by its address
    uint32_t set, binding, element;
    uint32_t view;  // vkkit's number for its View, or 0 for a plain buffer
} Range;

typedef struct {
    uint64_t range, offset, size, target, after;
} Copy;

_Static_assert(sizeof(Command) == 72 && sizeof(Range) == 48, "wire.py has these sizes");

typedef struct {
    Part parts[MAX_PARTS];
    void *storage;  // for the caller to free
} Answer;

#define NUMBERS(...) ((Part){(uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__})})
#define ITEMS(list) ((Part){(list).items, (list).count * sizeof *(list).items})
#define PARTS(...) (Part[]){__VA_ARGS__}, sizeof((Part[]){__VA_ARGS__}) / sizeof(Part)
#define TELL(kind, ...) exchange(kind, PARTS(__VA_ARGS__), NULL)
#define ASK(kind, answer, ...) exchange(kind, PARTS(__VA_ARGS__), answer)

extern bool timing;             // whether dispatches are noted and timed. If not, a submission sends no message.
extern uint32_t least_version;  // of Vulkan, that replacements need

void connect_once(void);
// Count one execution of a replacement, in memory that is shared with vkkit and so outlasts a crash.
void count_replaced(uint32_t replacement);
bool connected(void);
// If vkkit has gone, an answer is empty, and the layer does nothing more but pass calls on.
void exchange(Kind, const Part *, size_t count, Answer *);
Part text_part(const char *);
// One number of an answer's first part, or 0 if it has too few.
uint64_t answered(const Answer *, size_t index);
