#include "server/rollout/registry/folders.h"

#include <stdlib.h>

#include "cache/disk/store.h"
#include "server/rollout/registry/folder.h"
#include "server/rollout/registry/head.h"

struct registry_folders {
    size_t count;
    struct registry_folder *items[];
};

struct registry_folders *registry_folders_open(struct store *store, const struct disk_list *disks,
                                               struct error *err)
{
    struct registry_folders *folders =
        calloc(1, sizeof *folders + disks->count * sizeof(struct registry_folder *));
    if (!folders) {
        error_no_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < disks->count; i++) {
        if (!store_disk_works(store, i))
            continue;
        folders->items[folders->count] = registry_folder_open(store, i, disks->items[i].path, err);
        if (!folders->items[folders->count++]) {
            registry_folders_close(folders);
            return NULL;
        }
    }
    return folders;
}

void registry_folders_close(struct registry_folders *folders)
{
    for (size_t i = 0; folders && i < folders->count; i++)
        registry_folder_close(folders->items[i]);
    free(folders);
}

static void top_up(struct registry_folder *folder, const struct documents *held,
                   const struct documents *all)
{
    struct error err;
    for (size_t i = 0; i < all->count; i++) {
        const struct document *document = all->items[i];
        if (document_supersedes(document,
                                documents_slot(held, document->kind, text_of(document->name))) &&
            !registry_folder_save(folder, document, &err)) {
            log_error("%s", err.message);
            return;
        }
    }
}

bool registry_folders_load(struct registry_folders *folders, struct cache *cache,
                           struct documents **documents, struct error *err)
{
    struct documents **held = calloc(folders->count, sizeof(struct documents *));
    if (!held)
        return error_no_memory(err);
    bool ok = true;
    for (size_t i = 0; ok && i < folders->count; i++) {
        held[i] = documents_create();
        if (!held[i]) {
            error_no_memory(err);
            ok = false;
            break;
        }
        ok = registry_folder_load(folders->items[i], cache, &held[i], err);
        for (size_t j = 0; ok && j < held[i]->count; j++)
            ok = documents_merge(documents, held[i]->items[j], err);
    }
    for (size_t i = 0; i < folders->count; i++) {
        if (ok)
            top_up(folders->items[i], held[i], *documents);
        documents_release(held[i]);
    }
    free(held);
    return ok;
}

size_t registry_folders_damaged(const struct registry_folders *folders)
{
    size_t count = 0;
    for (size_t i = 0; i < folders->count; i++)
        count += registry_folder_damaged(folders->items[i]);
    return count;
}

bool registry_folders_save(struct registry_folders *folders, const struct document *document,
                           struct error *err)
{
    size_t saved = 0;
    for (size_t i = 0; i < folders->count; i++)
        saved += registry_folder_save(folders->items[i], document, err);
    if (saved > 0 && saved < folders->count)
        log_error("%s; another disk has it", err->message);
    return saved > 0;
}

void registry_folders_catch_up(struct registry_folders *folders, const struct documents *documents)
{
    for (size_t i = 0; i < folders->count; i++)
        registry_folder_catch_up(folders->items[i], documents);
}

void registry_folders_remove(struct registry_folders *folders, const struct document *document)
{
    for (size_t i = 0; i < folders->count; i++)
        registry_folder_remove(folders->items[i], document);
}
