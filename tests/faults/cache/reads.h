/* Blocking reads of a cache within a trial. Each checks every byte that it gets against
 * web_origin_content(), and reports a failure to trial_step(). For the main thread. */
#ifndef TESTS_FAULTS_CACHE_READS_H
#define TESTS_FAULTS_CACHE_READS_H

#include "cache/cache.h"
#include "cache/object.h"

bool reads_start(void);
void reads_stop(void);

/* Names are ORIGIN/PATH. This returns the object for the caller to release, or NULL. */
struct object *read_name(struct cache *cache, const char *name);
/* These return whether they succeeded. */
bool read_whole(struct cache *cache, const char *name, uint64_t size);
/* Rows from three chunks, one of them twice, and one that lies across two. */
bool read_rows(struct cache *cache, const char *name);

#endif
