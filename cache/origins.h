/* The origins of a cache, and how a reload changes them: prepare, which may fail and shows nothing,
 * and then commit or abandon. For the thread that opened the cache, unless it says otherwise. */
#ifndef CACHE_ORIGINS_H
#define CACHE_ORIGINS_H

#include "cache/origin/origin.h"

/* Drivers that were replaced and still have work. */
#define REPLACED_DRIVERS_MAX 1024

/* Opens what the list needs beyond what is open. Blocks. If committed, the list is borrowed until
 * the cache closes. Abandon it after a failure too. */
bool origins_prepare(struct cache *cache, const struct origin_list *list, struct error *err);
/* What the list's item of that index will be. */
const struct origin *origins_prepared(const struct cache *cache, size_t index);
/* Says at the level info what committing will do. */
void origins_log_prepared(const struct cache *cache);
/* Does not block. Origins that are not on the list are retired. */
void origins_commit(struct cache *cache);
/* Does nothing after a commit. */
void origins_abandon(struct cache *cache);
/* Closes the replaced drivers that have finished their work, and says whether any is left. */
bool origins_tidy(struct cache *cache);

/* Any thread, and both give retired origins too. The first gives NULL past the last, and the second
 * if the cache never had that name at that place. */
struct origin *origins_at(const struct cache *cache, size_t slot);
struct origin *origins_find(const struct cache *cache, struct text name, struct text identity);

/* For cache_close(): the first ends their reads of the cache, and the second frees them. */
void origins_stop(struct cache *cache);
void origins_close(struct cache *cache);

#endif
