/* The cache as a whole. A read resolves a name to a version (cache/resolve.h), then takes its
 * bytes in order (cache/reader.h) or scattered (cache/gather.h). */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "base/error.h"
#include "base/span.h"
#include "base/text.h"

struct cache;  /* Shared by all threads. */
struct origin; /* Lives as long as its cache. */
struct settings;

/* Locks the disk folders and starts the cache's threads. Blocks on disk. Borrows settings until
 * closing. The caller owns the result; on failure returns NULL and fills err. */
struct cache *cache_open(const struct settings *settings, struct error *err);
/* Stops fills and finishes queued disk writes. First close every read and release every span and
 * version. Accepts NULL. */
void cache_close(struct cache *cache);

/* Any thread. NULL if none of that name is served now. */
struct origin *cache_origin(const struct cache *cache, struct text name);

/* What this process calls itself in Via headers. */
struct text cache_via_name(const struct cache *cache);
/* Whether a request with this Via, which may be absent, has come in a loop. */
bool cache_is_in_via(const struct cache *cache, struct text via);

/* Any thread. Memory for a reply, counted against the RAM tier until the span is released.
 * Returns the bytes to write, or NULL with ERROR_OVERLOAD. */
uint8_t *cache_alloc_span(struct cache *cache, size_t length, struct span *out, struct error *err);

#endif
