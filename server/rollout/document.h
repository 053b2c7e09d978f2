/* One state of a release, an alias or a job, and the set of them that a node knows at one moment.
 * Neither ever changes. Shared by all threads, and counted. docs/rollout.md has the formats. */
#ifndef SERVER_ROLLOUT_DOCUMENT_H
#define SERVER_ROLLOUT_DOCUMENT_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/ref.h"
#include "base/trace.h"
#include "cache/key.h"

#define DOCUMENT_NAME_MAX 128
#define DOCUMENT_FIELDS_MAX (64 * KIB) /* As compact JSON. */
#define DOCUMENT_PLAN_MAX (64 * MIB)   /* Encoded. */
#define RELEASE_DIGEST_SIZE 72         /* "sha256:", 64 hex digits and a NUL. */

struct cache;
struct plan;
struct plan_file;

/* Releases and aliases share one set of names. Jobs have their own. */
enum document_kind {
    DOCUMENT_RELEASE,
    DOCUMENT_ALIAS,
    DOCUMENT_JOB,
    DOCUMENT_KIND_COUNT,
};

struct document {
    struct ref ref;
    enum document_kind kind;
    char name[DOCUMENT_NAME_MAX + 1];
    uint64_t revision; /* Rises with every write of this name, and is never 0. */
    bool is_deleted;   /* It stays for a while, so that the deletion reaches every node. */
    int64_t created_ms;
    json_t *fields; /* An object, whose meaning is the writer's. Copy it before changing it. */

    /* Every byte of this release was verified once, so it is served and can no longer change. */
    bool is_complete;
    int64_t completed_ms;
    /* Of the release that was first completed under this name; "" until then. */
    char digest[RELEASE_DIGEST_SIZE];

    struct plan *plan;   /* NULL if it has none. */
    struct key plan_key; /* Of the encoded plan. */
    uint64_t plan_size;
    /* For each origin in the plan, or each repository of a hub, one of its files. */
    const struct plan_file **sources;
    size_t source_count;

    char *head;     /* All of the above, but for the plan itself, as JSON. */
    struct key key; /* Of the head. */
};

struct documents {
    struct ref ref;
    struct key summary; /* The same wherever the documents are. */
    size_t count;
    struct document *items[]; /* Deleted ones too. Releases and aliases by name, then jobs. */
};

/* Letters, digits, '.', '_' and '-', starting with a letter or digit. Fails with ERROR_INVALID. */
bool document_check_name(struct text name, struct error *err);
/* Such as "release". */
const char *document_kind_name(enum document_kind kind);

struct document *document_retain(struct document *document);
/* The id that reads for a job or a release carry. */
struct text document_request_id(enum document_kind kind, const char *name,
                                char out[static TRACE_ID_MAX + 1]);

/* These two accept NULL. */
void document_release(struct document *document);
void documents_release(struct documents *documents);

/* Borrowed from the set. NULL if there is none of that kind and name, or it is deleted. */
struct document *documents_find(const struct documents *documents, enum document_kind kind,
                                struct text name);

#endif
