/* From what an operator names to files at frozen versions. For one thread, which it blocks. */
#ifndef SERVER_ROLLOUT_WARM_SELECTION_H
#define SERVER_ROLLOUT_WARM_SELECTION_H

#include <jansson.h>

#include "server/rollout/plan.h"
#include "server/rollout/warm/errand.h"

#define SELECTION_WARNINGS_MAX 10

/* What to warm, as docs/warm.md describes it. All is borrowed, and all but `targets` may be NULL.
 */
struct wish {
    json_t *targets, *include, *exclude; /* Arrays of strings. */
    json_t *manifest;
    json_t *ids;
    bool by_key; /* The ids are keys. */
    const char *tensor;
    const char *release;
};

struct selected {
    char *path; /* In the plan: relative for a release, and ORIGIN/PATH otherwise. */
    struct origin *origin;
    char *source;
    bool is_aside;
    size_t line;   /* Of the manifest, or 0. */
    uint64_t size; /* As the manifest states it, or SIZE_UNKNOWN. */
    bool has_sha256;
    uint8_t sha256[PLAN_SHA256_SIZE];
    struct object *object; /* Once frozen. */
    struct byte_range *ranges;
    size_t range_count;
};

/* The caller sets the first two, zeroes the rest, and ends with selection_free(). */
struct selection {
    const struct workplace *place;
    const struct wish *wish;
    struct selected *files;
    size_t count, capacity;
    struct selected *asides; /* Frozen already; see struct plan_file. */
    size_t aside_count;
    json_t *warnings; /* An array of strings, or NULL. */
};

/* Finds the files, and sorts them by path. Two sources for one path are ERROR_INVALID. */
bool selection_gather(struct selection *selection, struct error *err);
/* Asks the origins for the version of each file that has none yet. */
bool selection_freeze(struct selection *selection, struct error *err);
/* For each public repository of a hub among the files, adds the Hub's word that it is. */
bool selection_add_openness(struct selection *selection, struct error *err);
/* Of the frozen files and the asides; or of the files and all of `more`, without its SHA-256
 * values. Fails as plan_create() does. */
struct plan *selection_plan(const struct selection *selection, const struct plan_terms *terms,
                            const struct plan *more, struct error *err);
/* Keeps the files for which `keeps` holds. It may change them. */
void selection_filter(struct selection *selection, bool (*keeps)(struct selected *, const void *),
                      const void *context);
void selection_warn(struct selection *selection, const char *format, ...) PRINTF_LIKE(2, 3);
void selection_free(struct selection *selection);

/* The rest is for the kinds of target. */

struct named {
    struct origin *origin;
    struct text path; /* Borrowed. Of a prefix, empty or with a final slash. */
    bool is_prefix;
};

/* Reads ORIGIN/PATH. */
bool named_parse(struct cache *cache, const char *text, struct named *out, struct error *err);
/* Up to and with the last slash. */
struct text folder_of(struct text path);

/* The result is valid until the next addition. On failure it is NULL. */
struct selected *selection_add(struct selection *selection, struct origin *origin,
                               struct text source, struct text relative, struct error *err);
/* Freezes the object at once. The result is borrowed from the selection; on failure it is NULL, and
 * err is as the origin gave it. */
const struct object *selection_add_aside(struct selection *selection, struct origin *origin,
                                         struct text path, struct error *err);
/* Turns a hub's ORG/MODEL@REV into the path of one commit, which goes into the empty buffer, and
 * adds its documents. Leaves any other target alone. */
bool selection_locate(struct selection *selection, struct named *target, struct buffer *path,
                      struct error *err);
bool selection_add_target(struct selection *selection, const struct named *target,
                          struct error *err);
/* `prefix` may be NULL. */
bool selection_add_manifest(struct selection *selection, const struct named *prefix,
                            struct error *err);
bool selection_add_rows(struct selection *selection, const struct named *table, struct error *err);

#endif
