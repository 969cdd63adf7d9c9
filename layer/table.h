// Growing lists, and hash tables from handles to pointers. A zeroed one is empty.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void *allocate(size_t size);  // zeroed
void *duplicate(const void *data, size_t size);
char *duplicate_text(const char *text);
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);
static inline uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

#define LIST(Type)          \
    struct {                \
        Type *items;        \
        size_t count, room; \
    }
void *grown(void *items, size_t *room, size_t needed, size_t item_size);
#define RESERVE(list, more)               \
    ((list).count + (more) <= (list).room \
         ? (void)0                        \
         : (void)((list).items = grown((list).items, &(list).room, (list).count + (more), sizeof *(list).items)))
#define APPEND(list, ...) (RESERVE(list, 1), (list).items[(list).count] = (__VA_ARGS__), (list).count++)
#define EXTEND(list, from, more)                                                                             \
    ((more) ? RESERVE(list, more), memcpy((list).items + (list).count, from, (more) * sizeof *(list).items), \
     (list).count += (more) : 0)
#define CLEAR(list) (free((list).items), (list).items = NULL, (list).count = (list).room = 0)
#define EACH(item, list) \
    for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; item++)

typedef struct {
    uint64_t key;  // 0 marks a free slot
    void *value;
} Entry;

typedef struct {
    Entry *slots;
    size_t count, room;
} Table;

void *table_get(const Table *, uint64_t key);
void table_put(Table *, uint64_t key, void *value);
void *table_take(Table *, uint64_t key);
void table_clear(Table *);
#define EACH_ENTRY(entry, table)                                                               \
    for (Entry *entry = (table).slots; entry && entry < (table).slots + (table).room; entry++) \
        if (entry->key)
