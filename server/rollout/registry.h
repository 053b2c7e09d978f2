/* The releases, aliases and jobs of a node or a cluster. Every node keeps all of them on each of
 * its disks, serves from that copy, and hands the plans in them to its keeper. Writes are decided
 * by etcd where the cluster has it, and otherwise by the node that makes them. Any thread. */
#ifndef SERVER_ROLLOUT_REGISTRY_H
#define SERVER_ROLLOUT_REGISTRY_H

#include "server/rollout/document.h"

#define REGISTRY_DOCUMENTS_MAX 10000 /* Not counting deleted ones. */

struct node;
struct registry;

/* Loads this node's copy and gives its plans to the keeper. Blocks on disk. Borrows the node, whose
 * cache, cluster and keeper are open. The caller owns the result; on failure returns NULL. */
struct registry *registry_open(struct node *node, struct error *err);
/* Begins to follow etcd or the peers. Call it once the cluster has started. */
bool registry_start(struct registry *registry, struct error *err);
/* Once node->stopping is set, and before the keeper and the cache close. Blocks. Accepts NULL. */
void registry_close(struct registry *registry);

/* After a reload: serves the releases whose origins have come, and names those that lack one. */
void registry_review_origins(struct registry *registry);

/* Whether the first attempt to catch up with the cluster is over, however it went. */
bool registry_is_ready(const struct registry *registry);

/* These two read this node's copy under a short lock, so a loop may call them. The caller releases
 * the result. The first never gives NULL; the second does as documents_find() does. */
struct documents *registry_documents(struct registry *registry);
struct document *registry_find(struct registry *registry, enum document_kind kind,
                               struct text name);
/* The release of that name, complete or not, or the one that the alias of that name points to. */
struct document *registry_resolve(struct registry *registry, struct text name);

/* Blocks on the network. Brings this node's copy up to date. Fails if etcd does not answer, and the
 * copy can still be read. */
bool registry_refresh(struct registry *registry, struct error *err);

struct registry_write {
    enum document_kind kind;
    const char *name;
    uint64_t expected; /* The revision that it replaces; 0 where registry_find() finds none. */
    bool is_deletion;
    json_t *fields;    /* Copied. NULL for none. */
    struct plan *plan; /* Every node's keeper holds it until a write without it. May be NULL. */
    bool is_complete;  /* For a release, all of whose files must then have a SHA-256. */
    /* For deleting a release: refuse if an alias could roll back to it. */
    bool spares_previous;
    json_t *missed; /* An array that receives the ids of members that did not take it; or NULL. */
};

/* Blocks on disk and the network. When it returns true the write is durable, and every member that
 * could be reached has it and has handed it to its keeper. `written` may be NULL; otherwise it
 * receives the new document, for the caller to release.
 *
 * ERROR_CHANGED: the revision is not the expected one. This node's copy is up to date by then.
 * ERROR_INVALID: it breaks a rule. A complete release can only be deleted, and not while an alias
 *   points to it; its name never comes to mean other bytes, even after that; an alias points to a
 *   complete release, and needs etcd in a cluster; on a node alone, a release needs a disk.
 * ERROR_UPSTREAM or ERROR_TIMEOUT: etcd failed. The write may yet turn out to have happened. */
bool registry_write(struct registry *registry, const struct registry_write *write,
                    struct document **written, struct error *err);
/* Judges the write against this node's copy as registry_write() would, and changes nothing. */
bool registry_check(struct registry *registry, const struct registry_write *write,
                    struct error *err);

/* Follows from the relative paths, sizes and SHA-256 values alone. Fails with ERROR_INVALID if a
 * file has no SHA-256. */
bool release_digest(const struct plan *plan, char out[static RELEASE_DIGEST_SIZE],
                    struct error *err);

#endif
