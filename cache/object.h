/* What an origin last said about a name: its version, headers and freshness. It never changes; a
 * revalidation makes a new one. Shared by all threads, and counted. */
#ifndef CACHE_OBJECT_H
#define CACHE_OBJECT_H

#include "base/codec.h"
#include "cache/freshness.h"
#include "cache/version.h"

/* The origin's headers that are kept and passed on. Stored by position: add only at the end. */
enum object_header {
    OBJECT_ETAG, /* Always present. Made up, and strong, where the origin's cannot serve. */
    OBJECT_LAST_MODIFIED,
    OBJECT_CACHE_CONTROL,
    OBJECT_EXPIRES,
    OBJECT_VARY,
    OBJECT_CONTENT_TYPE,
    OBJECT_CONTENT_DISPOSITION,
    OBJECT_CONTENT_LANGUAGE,
    OBJECT_REPO_COMMIT, /* A hub's. */
    OBJECT_HEADER_COUNT,
};

/* Lower-case and static. */
extern const struct text object_header_names[OBJECT_HEADER_COUNT];

struct object {
    struct ref ref;
    struct text path; /* Its name, which is its version's path unless that is shared. */
    struct version *version;
    struct freshness freshness;
    struct text headers[OBJECT_HEADER_COUNT]; /* Absent where the origin sent none. */
};

struct cache;

/* Copies the headers, makes up an ETag if there is none, and retains the version. NULL if memory
 * runs out. */
struct object *object_create(struct version *version, const struct freshness *freshness,
                             const struct text headers[static OBJECT_HEADER_COUNT]);
/* The same for one of the names of a shared version. Copies the path. */
struct object *object_create_at(struct text path, struct version *version,
                                const struct freshness *freshness,
                                const struct text headers[static OBJECT_HEADER_COUNT]);
/* Both accept NULL. */
struct object *object_retain(struct object *object);
void object_release(struct object *object);

/* Times are written relative to `epoch`, and read relative to the reader's: 0 for a disk, and the
 * present for a peer, whose clock may differ. */
void object_encode(const struct object *object, int64_t epoch, struct buffer *out);
/* The caller releases the result. Fails as version_decode() does, returning NULL. */
struct object *object_decode(struct cache *cache, struct decoder *in, int64_t epoch,
                             struct error *err);

#endif
