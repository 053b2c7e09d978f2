/* A chained hash table whose links live inside its items. The caller compares keys, and locks. */
#ifndef BASE_HASH_TABLE_H
#define BASE_HASH_TABLE_H

#include <stdbool.h>

#include "base/macros.h"

struct hash_link {
    struct hash_link *next;
    uint64_t hash;
};

struct hash_table {
    struct hash_link **buckets;
    size_t mask, count;
};

/* False if memory runs out. */
bool hash_table_init(struct hash_table *table);
/* Leaves the items alone. Accepts a zeroed table. */
void hash_table_free(struct hash_table *table);
/* Cannot fail: without memory to grow, chains get longer. */
void hash_table_insert(struct hash_table *table, struct hash_link *link, uint64_t hash);
void hash_table_remove(struct hash_table *table, struct hash_link *link);

/* The chain that holds every link with this hash, among others. */
static inline struct hash_link *hash_table_chain(const struct hash_table *table, uint64_t hash)
{
    return table->buckets[hash & table->mask];
}

#endif
