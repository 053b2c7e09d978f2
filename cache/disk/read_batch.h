/* Many direct reads in one system call, into memory of the batch's own. For one thread at a time.
 *
 * It uses Linux's native asynchronous I/O. io_uring measured no faster for this, and containers
 * often forbid it. */
#ifndef CACHE_DISK_READ_BATCH_H
#define CACHE_DISK_READ_BATCH_H

#include "cache/disk/store.h"

struct read_batch;

/* An empty one, to be given back. NULL if the system has none to give. */
struct read_batch *read_batch_take(void);
/* Accepts NULL. */
void read_batch_give_back(struct read_batch *batch);

/* `number` is below STORE_RUNS_MOST and names the read. `fd` is open for direct I/O, and `offset`
 * starts a page. A read that does not fit in STORE_RUNS_BYTES is left out. */
void read_batch_add(struct read_batch *batch, size_t number, int fd, uint64_t offset,
                    size_t length);
/* Blocks until all have ended. */
void read_batch_run(struct read_batch *batch);
/* NULL unless that read was made, and brought all of its bytes. */
const uint8_t *read_batch_bytes(const struct read_batch *batch, size_t number);

#endif
