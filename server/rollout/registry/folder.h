/* The documents on one disk: a file for each, in registry/. These block
 * on disk, and are for one thread at a time. */
#ifndef SERVER_ROLLOUT_REGISTRY_FOLDER_H
#define SERVER_ROLLOUT_REGISTRY_FOLDER_H

#include "server/rollout/document.h"

struct registry_folder;
struct store;

/* For the disk with this place in the settings. The caller owns the result; on failure returns NULL
 * and fills err. */
struct registry_folder *registry_folder_open(struct store *store, size_t index, const char *disk,
                                             struct error *err);
/* Accepts NULL. */
void registry_folder_close(struct registry_folder *folder);

/* Adds what it holds to *documents. A damaged file is logged, set aside and counted; one that
 * cannot be read, or has a later format, is a failure. */
bool registry_folder_load(struct registry_folder *folder, struct cache *cache,
                          struct documents **documents, struct error *err);
size_t registry_folder_damaged(const struct registry_folder *folder);
/* Replaces the file of that name whole, and returns once that would survive a loss of power. */
bool registry_folder_save(struct registry_folder *folder, const struct document *document,
                          struct error *err);
/* If a save has failed and a disk has come or gone since, saves all of them. */
void registry_folder_catch_up(struct registry_folder *folder, const struct documents *documents);
void registry_folder_remove(struct registry_folder *folder, const struct document *document);

#endif
