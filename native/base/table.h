/* A hash table from 32-bit keys to the objects that embed its entries. */
#pragma once

#include "base/base.h"

struct table_entry {
    struct table_entry *next;
    uint32_t key;
};

struct table {
    struct table_entry **buckets;
    uint32_t count, capacity;
};

void table_add(struct table *table, struct table_entry *entry);
void table_remove(struct table *table, struct table_entry *entry);
/* In no useful order. `visit` may remove the entry that it is given. */
void table_each(struct table *table, void (*visit)(struct table_entry *, void *), void *context);
void table_free(struct table *table);

static inline struct table_entry **table_bucket(const struct table *table, uint32_t key)
{
    return &table->buckets[(uint64_t)(key * 0x9E3779B1U) * table->capacity >> 32];
}

static inline struct table_entry *table_find(const struct table *table, uint32_t key)
{
    struct table_entry *entry = table->count ? *table_bucket(table, key) : NULL;
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}
