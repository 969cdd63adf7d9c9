#include "table.h"

#include <stdio.h>

static void *required(void *memory) {
    if (memory) return memory;
    fputs("vkkit's layer is out of host memory\n", stderr);
    abort();
}

void *allocate(size_t size) { return required(calloc(1, size ? size : 1)); }

void *duplicate(const void *data, size_t size) { return size ? memcpy(allocate(size), data, size) : allocate(0); }

char *duplicate_text(const char *text) { return text ? duplicate(text, strlen(text) + 1) : NULL; }

void *grown(void *items, size_t *room, size_t needed, size_t item_size) {
    *room = needed * 2;
    return required(realloc(items, *room * item_size));
}

static uint64_t mixed(uint64_t bits) {
    bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15u;
    return bits ^ bits >> 32;
}

// The result is never 0, so it can be a table's key.
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8)  // a copy of a fixed size needs no call
            memcpy(&word, (const char *)data + at, 8);
        else
            memcpy(&word, (const char *)data + at, size - at);
        seed = mixed(mixed(seed + 1) ^ word);
    }
    return seed ? seed : 1;
}

// The slot that has the key, or else the free one where it belongs.
static Entry *slot_for(const Table *table, uint64_t key) {
    size_t mask = table->room - 1, at = mixed(key) & mask;
    while (table->slots[at].key && table->slots[at].key != key) at = (at + 1) & mask;
    return &table->slots[at];
}

void *table_get(const Table *table, uint64_t key) { return table->room ? slot_for(table, key)->value : NULL; }

void table_put(Table *table, uint64_t key, void *value) {
    if (!key) return;
    if (table->count * 2 >= table->room) {
        Table larger = {.count = table->count, .room = table->room ? table->room * 2 : 16};
        larger.slots = allocate(larger.room * sizeof(Entry));
        EACH_ENTRY (entry, *table) *slot_for(&larger, entry->key) = *entry;
        free(table->slots);
        *table = larger;
    }
    Entry *slot = slot_for(table, key);
    table->count += !slot->key;
    *slot = (Entry){key, value};
}

void *table_take(Table *table, uint64_t key) {
    Entry *slot = table->room ? slot_for(table, key) : NULL;
    if (!slot || !slot->key) return NULL;
    void *value = slot->value;
    *slot = (Entry){0};
    table->count--;
    // The entries behind it may have been pushed past this slot, so each is placed again.
    size_t mask = table->room - 1;
    for (size_t at = ((size_t)(slot - table->slots) + 1) & mask; table->slots[at].key; at = (at + 1) & mask) {
        Entry moved = table->slots[at];
        table->slots[at] = (Entry){0};
        *slot_for(table, moved.key) = moved;
    }
    return value;
}

void table_clear(Table *table) {
    free(table->slots);
    *table = (Table){0};
}
