/* One page of an origin's objects, in the byte order of their paths, as S3's ListObjects gives
 * them. For one thread at a time. Set the question, zero the rest, and end with listing_free(). */
#ifndef CACHE_LISTING_H
#define CACHE_LISTING_H

#include "base/buffer.h"
#include "base/cancel.h"
#include "base/trace.h"
#include "cache/object.h"

#define LISTING_PAGE 1000

struct listing_entry {
    struct text path; /* Relative to the origin. In a listing it is followed by a NUL. */
    /* Stands for all paths that start with `path`, which ends in the delimiter. Nothing else is
     * then set. */
    bool is_group;
    /* As a GET would give them. */
    uint64_t size;
    int64_t modified; /* Seconds since 1970; 0 if unknown. */
    struct text etag; /* With its quotes; empty if unknown. */
};

struct listing {
    struct text prefix;          /* Only paths that start with this, which need not end a folder. */
    struct text after;           /* Only entries, groups too, whose path sorts after this. */
    struct text delimiter;       /* If not empty, paths with it after the prefix form groups. */
    size_t limit;                /* Of entries, up to LISTING_PAGE; 0 means that too. */
    const struct cancel *cancel; /* Ends a wait for the origin; or NULL. */
    const struct trace *trace;

    struct listing_entry *entries;
    size_t count;
    bool has_more;         /* A source may set it on a page that is short, or even empty. */
    struct buffer last;    /* The last path taken or passed over: `after` for the next page. */
    struct buffer skipped; /* The first path that is there but cannot be served, if any. */
    bool failed;           /* Memory ran out. */
};

static inline size_t listing_limit(const struct listing *listing)
{
    return listing->limit > 0 ? min_u64(listing->limit, LISTING_PAGE) : LISTING_PAGE;
}

/* A source offers paths in rising order, and stops when this returns false: the page is full, or
 * has failed. The listing copies what the question asks for, forms the groups (so `is_group` is not
 * read, and a group may be offered by its own path), and passes over what no request could name. */
bool listing_add(struct listing *listing, const struct listing_entry *entry);
bool listing_add_object(struct listing *listing, struct text path, const struct object *object);
void listing_note_skipped(struct listing *listing, struct text path);

/* So that a source can save work: the group that `path` falls in, or the absent text. */
struct text listing_group_of(const struct listing *listing, struct text path);
/* Whether the question asks for this path, or, with `or_longer`, for any that starts with it. */
bool listing_wants(const struct listing *listing, struct text path, bool or_longer);

void listing_free(struct listing *listing);

#endif
