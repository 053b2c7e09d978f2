/* Gets part of a block onto this node's disk for certain. Any thread but a loop's. */
#ifndef CACHE_DEPOSIT_H
#define CACHE_DEPOSIT_H

#include "base/trace.h"
#include "cache/version.h"

/* Blocks until these chunks of the block that starts at `offset` are synced and verified, as
 * store_verify() does it. What is missing or damaged is read as any miss is, at the lowest
 * priority. There must be a disk tier. Fails as reader_next() does, with ERROR_SYSTEM if the disk
 * does not take the bytes, or with ERROR_CANCELLED soon after *is_cancelled is set. */
bool deposit_block(struct version *version, uint64_t offset, uint64_t chunks,
                   const struct trace *trace, const atomic_bool *is_cancelled, struct error *err);

#endif
