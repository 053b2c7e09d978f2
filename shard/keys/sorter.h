/* Sorts more records than fit in memory, by a number. Records with equal numbers keep their order.
 * Private to this folder. Fails as a spool does. */
#ifndef SHARD_KEYS_SORTER_H
#define SHARD_KEYS_SORTER_H

#include "base/span.h"
#include "shard/keys/spool.h"

struct sorter;

struct sort_record {
    uint64_t order;
    const uint8_t *data;
    uint8_t length;
};

/* Borrows the folder's name. Takes `memory`, or while merging 4 KiB for each time that it was
 * filled, if that is more. On failure returns NULL. */
struct sorter *sorter_open(const char *folder, uint64_t memory, struct error *err);
/* Copies the record. Not after the first sorter_next(). */
bool sorter_add(struct sorter *sorter, const struct sort_record *record, struct error *err);
/* FLOW_DATA, with data that lasts until the next call; FLOW_END; or FLOW_ERROR. */
enum flow sorter_next(struct sorter *sorter, struct sort_record *record, struct error *err);
/* Accepts NULL. */
void sorter_close(struct sorter *sorter);

#endif
