/* Which names were purged, each with the generation of its last purge. A log never changes, so any
 * thread may read it. Logs can be merged in any order, any number of times. No I/O.
 *
 * As JSON it is an object from "ORIGIN/PATH", percent-encoded and with a final '*' for a prefix, to
 * a generation. */
#ifndef CACHE_PURGE_LOG_H
#define CACHE_PURGE_LOG_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

/* Beyond either, the two most alike names become one prefix, which purges more and never less. */
#define PURGE_LOG_ENTRIES_MAX 4096
#define PURGE_LOG_BYTES_MAX (512 * KIB) /* As JSON, so that it fits in a health check. */
#define GENERATION_MAX (((uint64_t)1 << 53) - 1)

struct purge_log;

/* The JSON of a log with one purge. NULL if memory runs out. */
json_t *purge_to_json(struct text name, bool is_prefix, uint64_t generation);

/* A new log with the purges of both; `log` may be NULL for an empty one, here and below. The caller
 * frees the result. On failure returns NULL and fills err. */
struct purge_log *purge_log_merge(const struct purge_log *log, json_t *others, struct error *err);
void purge_log_free(struct purge_log *log);
/* NULL if memory runs out. */
json_t *purge_log_to_json(const struct purge_log *log);

/* Of the last purge that covers "ORIGIN/PATH"; 0 if none does. */
uint64_t purge_log_generation(const struct purge_log *log, struct text name);
/* Of the last purge of anything. */
uint64_t purge_log_latest(const struct purge_log *log);
/* Equal for equal logs, and 0 for an empty one. */
uint64_t purge_log_digest(const struct purge_log *log);

#endif
