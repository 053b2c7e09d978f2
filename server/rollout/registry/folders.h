/* A node's own copy of the documents. Every disk has all of them, so that disks can be added,
 * reordered or lost. Each call does for all disks what folder.h says of one. */
#ifndef SERVER_ROLLOUT_REGISTRY_FOLDERS_H
#define SERVER_ROLLOUT_REGISTRY_FOLDERS_H

#include "config/settings.h"
#include "server/rollout/document.h"

struct registry_folders;
struct store;

struct registry_folders *registry_folders_open(struct store *store, const struct disk_list *disks,
                                               struct error *err);
void registry_folders_close(struct registry_folders *folders);

/* Also gives each disk what only the others had. */
bool registry_folders_load(struct registry_folders *folders, struct cache *cache,
                           struct documents **documents, struct error *err);
size_t registry_folders_damaged(const struct registry_folders *folders);
/* One disk is enough, since the next start would find it there. Failures of others are logged. */
bool registry_folders_save(struct registry_folders *folders, const struct document *document,
                           struct error *err);
void registry_folders_catch_up(struct registry_folders *folders, const struct documents *documents);
void registry_folders_remove(struct registry_folders *folders, const struct document *document);

#endif
