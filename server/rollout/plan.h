/* What a warm-up or a release asks the nodes to hold: files at frozen versions. A plan never
 * changes. Shared by all threads, and counted; release every plan before the cache closes. */
#ifndef SERVER_ROLLOUT_PLAN_H
#define SERVER_ROLLOUT_PLAN_H

#include "cache/gather.h"
#include "cache/object.h"

#define PLAN_FORMAT 1
#define PLAN_FILES_MAX 100000
#define PLAN_BLOCKS_MAX (4 << 20) /* Blocks that it touches: 16 TiB of whole files. */
#define PLAN_COPIES_MAX 8
#define PLAN_SHA256_SIZE 32

struct plan_file {
    struct text path; /* Relative, as a release serves it. In a plan, followed by a NUL. */
    /* Storable, and of known size. In a decoded plan, NULL if this node lacks the origin. */
    struct object *object;
    /* With none, the whole file. In a plan they are widened to chunks, sorted and merged. */
    const struct byte_range *ranges;
    size_t range_count;
    bool has_sha256;
    uint8_t sha256[PLAN_SHA256_SIZE];
    /* Held like the others, but no file of the release: a hub's listing, for one. */
    bool is_aside;

    /* Worked out by the plan. */
    struct text origin, origin_path; /* Where it came from. */
    uint64_t size;
    uint64_t bytes;      /* To be held: the size, or the sum of the ranges. */
    struct text encoded; /* Its object, as object_encode() wrote it. */
};

/* The name that it was warmed by. A hub's version has a path of its own, which no client can read.
 */
static inline struct text plan_file_source(const struct plan_file *file)
{
    return file->object ? file->object->path : file->origin_path;
}

struct plan_terms {
    /* Plans with one id hold the same bytes in the same way, and may differ only in their rate and
     * their SHA-256 values. Leave it zero to get a new one. */
    struct key id;
    unsigned copies; /* From 1 to PLAN_COPIES_MAX. A smaller cluster has one on each node. */
    bool is_pinned;  /* Its pins are durable, and count against the pins' share of the disk. */
    uint64_t rate;   /* Bytes of the plan per second, for the cluster as a whole; 0 for no limit. */
};

struct plan {
    struct ref ref;
    struct plan_terms terms;
    uint64_t bytes;                /* Of one copy. */
    struct text encoded;           /* The stored form, which has a format number and a checksum. */
    size_t file_count, held_count; /* Without the asides, and with them. */
    struct plan_file files[];      /* Sorted by path; then the asides, likewise. */
};

struct cache;

/* Copies what it is given; the files may be in any order, and may be another plan's. The caller
 * releases the result. On failure returns NULL, with ERROR_INVALID for a repeated or malformed
 * path, a range beyond its file or an object that cannot be stored, or with ERROR_LIMIT. */
struct plan *plan_create(struct cache *cache, const struct plan_terms *terms,
                         const struct plan_file *files, size_t count, struct error *err);
/* Copies the bytes. Fails with ERROR_DAMAGED, or with ERROR_INVALID for a later format. */
struct plan *plan_decode(struct cache *cache, struct text encoded, struct error *err);
/* Both accept NULL. */
struct plan *plan_retain(struct plan *plan);
void plan_release(struct plan *plan);

/* The stored form as a JSON string, in base64. NULL if memory runs out. */
struct json_t *plan_to_json(const struct plan *plan);
struct plan *plan_from_json(struct cache *cache, const struct json_t *json, struct error *err);

/* Borrowed; NULL if there is none. Takes no lock and no memory. */
const struct plan_file *plan_find(const struct plan *plan, struct text path);

/* The part of one block that a plan wants. */
struct plan_block {
    uint32_t file, block;
    uint64_t chunks; /* A bit for each. */
};

/* All of them, in an order that is the same on every node. The caller frees the result; NULL if
 * memory runs out. */
struct plan_block *plan_list_blocks(const struct plan *plan, size_t *count);
uint64_t plan_block_bytes(const struct plan *plan, const struct plan_block *block);

#endif
