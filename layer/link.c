#include "link.h"

#include <stdatomic.h>

#include "table.h"

typedef struct {
    uint64_t kind, sizes[MAX_PARTS];
} Header;

bool timing;
uint32_t least_version;
static _Atomic bool stream_is_open;
static Mutex wire = MUTEX_INITIALIZER, connecting = MUTEX_INITIALIZER;
static bool tried;
static _Atomic uint64_t *counts;

bool connected(void) { return stream_is_open; }

static void disconnect(void) {
    if (atomic_exchange(&stream_is_open, false)) close_stream();
}

static bool receive(Answer *answer) {
    Header header;
    if (!receive_bytes(&header, sizeof header)) return false;
    size_t total = 0;
    for (size_t i = 0; i < MAX_PARTS; i++) total += round_up(header.sizes[i], 8);
    char *at = answer->storage = allocate(total);
    for (size_t i = 0; i < MAX_PARTS; at += round_up(header.sizes[i++], 8)) {
        if (!receive_bytes(at, header.sizes[i])) return false;
        answer->parts[i] = (Part){at, header.sizes[i]};
    }
    return true;
}

void exchange(Kind kind, const Part *parts, size_t count, Answer *answer) {
    if (answer) *answer = (Answer){0};
    Header header = {.kind = kind};
    Part runs[MAX_PARTS + 1] = {{&header, sizeof header}};
    for (size_t i = 0; i < count; i++) {
        header.sizes[i] = parts[i].size;
        runs[i + 1] = parts[i];
    }
    lock(&wire);
    if (connected() && !(send_parts(runs, count + 1) && (!answer || receive(answer)))) {
        disconnect();
        if (answer) memset(answer->parts, 0, sizeof answer->parts);
    }
    unlock(&wire);
}

Part text_part(const char *text) { return (Part){text, text ? strlen(text) : 0}; }

uint64_t answered(const Answer *answer, size_t index) {
    return index < answer->parts[0].size / 8 ? ((const uint64_t *)answer->parts[0].data)[index] : 0;
}

// A forked child must not write into its parent's stream. It connects again if it makes an instance.
static void forget_connection(void) {
    disconnect();
    init_mutex(&wire);
    init_mutex(&connecting);
    tried = false;
}

__attribute__((constructor)) static void on_load(void) { in_forked_child(forget_connection); }

void count_replaced(uint32_t replacement) {
    if (counts) counts[replacement - 1]++;
}

void connect_once(void) {
    lock(&connecting);
    if (!tried) stay_loaded();
    if (!tried && open_stream()) {
        stream_is_open = true;
        Answer answer;
        ASK(HELLO, &answer, NUMBERS(process_id()));
        timing = answered(&answer, 0);
        least_version = (uint32_t)answered(&answer, 1);
        if (answered(&answer, 2)) counts = map_shared_file(answer.parts[1].data, answered(&answer, 2) * sizeof *counts);
        free(answer.storage);
    }
    tried = true;
    unlock(&connecting);
}
