/* The inside of a version, for the cache and its sources. Any thread. */
#ifndef CACHE_VERSION_STATE_H
#define CACHE_VERSION_STATE_H

#include <pthread.h>

#include "base/codec.h"
#include "base/hash_table.h"
#include "base/hub_name.h"
#include "cache/version.h"

#define VALIDATOR_MAX 512

/* Stored by number. */
enum version_access {
    ACCESS_RANGES,  /* Any range can be fetched. */
    ACCESS_STREAM,  /* Only from its first byte on. */
    ACCESS_UNSIZED, /* The same, and the origin does not state its size. */
};

/* All that it takes to name a version to a disk or a peer. */
struct version_spec {
    struct origin *origin;
    struct text path;
    struct text validator; /* Means something only to the origin's driver. */
    uint64_t size;
    enum version_access access;
    uint64_t generation; /* See cache/purges.h. */
    /* Absent, or a hub's commit that has these bytes. It is no part of the key, and makes the
     * version a shared one. */
    struct text commit;
};

/* The bytes of a version for which there is one chain of pieces, until the chains repeat. */
#define CHAIN_SPAN (256 * KIB)

struct version {
    struct ref ref;
    struct cache *cache;
    struct origin *origin;
    struct text path, validator;
    _Atomic uint64_t size;
    enum version_access access;
    uint64_t generation;
    bool storable;       /* If not, it belongs to one request and is never kept. */
    bool is_shared;      /* Many names lead to it, and its path is none of them. */
    atomic_bool retired; /* The origin has another now. */
    atomic_uint frozen;  /* Counts the pinned plans that name it. Any member may then have it. */
    struct key key;
    struct key name_key; /* Of its origin and path. */
    uint64_t serial;     /* Unique in this process. */
    struct hash_link link;
    _Atomic(struct ref *) attachment;
    _Atomic uint64_t charged;
    struct stream_proof *stream_proof; /* The origin driver's. Freed with free(). */

    pthread_mutex_t lock; /* Guards all below, and the fills and waiters of the chains' pieces. */
    char commit[HUB_COMMIT_LENGTH];
    struct http_origin *prover; /* The one driver that may touch the proof now, or NULL. */
    size_t prover_uses;
    size_t chain_count;
    struct piece *chains[]; /* Its pieces in RAM, by place. They hold it, not it them. */
};

/* The live versions of a cache, so that all who name one share its pieces. */
struct version_registry {
    pthread_mutex_t lock;
    struct hash_table table;
    _Atomic uint64_t serials;
};

/* The caller releases the result. On failure returns NULL and fills err. */
struct version *version_open(const struct version_spec *spec, bool storable, struct error *err);
/* Records the size of an ACCESS_UNSIZED version. False if it has another. */
bool version_set_size(struct version *version, uint64_t size);
/* Marks it as replaced: no new request gets it, and its bytes are the first to be evicted. */
void version_retire(struct version *version);
/* A name leads to it no longer. That retires it, unless it is shared. */
void version_lose_name(struct version *version);

/* Whether no new request can get it. */
static inline bool version_is_obsolete(const struct version *version)
{
    return version->retired && version->frozen == 0;
}

/* The block whose owners hold the byte at this offset. A stream has one set of owners. */
static inline uint64_t version_placed_block(const struct version *version, uint64_t offset)
{
    return version->access == ACCESS_RANGES ? offset / BLOCK_SIZE : 0;
}

bool name_key_derive(struct key *key, const struct origin *origin, struct text path);

/* Its length never changes for one version. */
void version_encode(const struct version *version, struct buffer *out);
/* The same, but a shared version is described with this commit, if it is one. */
void version_encode_at(const struct version *version, struct text commit, struct buffer *out);
size_t version_encoded_length(const struct version *version);
/* Borrows from the input. Fails with ERROR_DAMAGED, or with ERROR_NOT_FOUND if this cache never had
 * such an origin. */
bool version_decode(struct cache *cache, struct decoder *in, struct version_spec *spec,
                    struct error *err);

#endif
