#include "server/rollout/registry/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/codec.h"
#include "base/file.h"
#include "base/log.h"
#include "cache/disk/pins.h"
#include "cache/disk/store.h"
#include "config/small_file.h"
#include "server/rollout/registry/head.h"

#define MAGIC TEXT("NSHDOCUM")
#define FILE_FORMAT 1
#define FILE_MAX (DOCUMENT_PLAN_MAX + HEAD_MAX + KIB)
#define SUFFIX ".document"

struct registry_folder {
    struct buffer path;
    struct store *store;
    size_t disk;
    int fd;
    size_t damaged;
    bool is_behind;
    uint64_t epoch; /* The store's, when it last tried to catch up. */
};

/* The folder itself may be as new as its first file. */
static bool sync_parent(const struct registry_folder *folder)
{
    int fd = openat(folder->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool ok = fsync(fd) == 0;
    return close(fd) == 0 && ok;
}

struct registry_folder *registry_folder_open(struct store *store, size_t index, const char *disk,
                                             struct error *err)
{
    struct registry_folder *folder = calloc(1, sizeof *folder);
    if (!folder) {
        error_no_memory(err);
        return NULL;
    }
    folder->store = store;
    folder->disk = index;
    folder->fd = -1;
    buffer_printf(&folder->path, "%s/registry", disk);
    if (!folder->path.failed && file_make_folders(folder->path.data))
        folder->fd = open(folder->path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd >= 0 && sync_parent(folder))
        return folder;
    error_errno(err, errno, "cannot open %s/registry", disk);
    registry_folder_close(folder);
    return NULL;
}

void registry_folder_close(struct registry_folder *folder)
{
    if (!folder)
        return;
    if (folder->fd >= 0)
        close(folder->fd);
    buffer_free(&folder->path);
    free(folder);
}

/* The name is a hash, since some file systems take V1 and v1 for one. Sets errno on failure. */
static bool name_file(const struct registry_folder *folder, const struct document *document,
                      char out[static PATH_MAX])
{
    struct text parts[] = {document->kind == DOCUMENT_JOB ? TEXT("job") : TEXT("name"),
                           text_of(document->name)};
    struct key key;
    char digits[KEY_HEX_SIZE];
    errno = ENOMEM;
    if (!key_derive(&key, parts, COUNT_OF(parts)))
        return false;
    hex_encode(&key, sizeof key, digits);
    errno = ENAMETOOLONG;
    return snprintf(out, PATH_MAX, "%s/%s" SUFFIX, folder->path.data, digits) < PATH_MAX;
}

static struct document *decode_file(struct text file, struct cache *cache, struct error *err)
{
    struct decoder in = {.rest = file};
    bool is_ours = text_equals(decode_bytes(&in, MAGIC.length), MAGIC);
    uint64_t sum = decode_u64(&in);
    if (!is_ours || in.failed || sum != checksum(in.rest.data, in.rest.length, 0)) {
        error_set(err, ERROR_DAMAGED, "its checksum is wrong");
        return NULL;
    }
    if (decode_u64(&in) != FILE_FORMAT) {
        error_set(err, ERROR_LIMIT, "a later nearshard wrote it; upgrade this one");
        return NULL;
    }
    struct document *document = document_from_head(decode_text(&in), err);
    if (document && !document_load_plan(document, cache, decode_text(&in), err)) {
        document_release(document);
        return NULL;
    }
    return document;
}

static void set_aside(struct registry_folder *folder, const char *name, const struct error *why)
{
    char aside[NAME_MAX + sizeof ".damaged"];
    snprintf(aside, sizeof aside, "%s.damaged", name);
    bool is_renamed = renameat(folder->fd, name, folder->fd, aside) == 0;
    folder->damaged++;
    log_error("%s/%s is set aside: %s. The release, alias or job that it held is lost, unless "
              "another disk or the cluster has it",
              folder->path.data, is_renamed ? aside : name, why->message);
}

static bool load_file(struct registry_folder *folder, const char *name, struct cache *cache,
                      struct documents **documents, struct error *err)
{
    struct buffer path = {0}, file = {0};
    buffer_printf(&path, "%s/%s", folder->path.data, name);
    bool ok = path.failed ? error_no_memory(err) : small_file_read(path.data, FILE_MAX, &file, err);
    struct document *document = ok ? decode_file(buffer_text(&file), cache, err) : NULL;
    if (document)
        ok = documents_merge(documents, document, err);
    else if (ok && err->kind == ERROR_DAMAGED)
        set_aside(folder, name, err);
    else if (ok)
        ok = error_wrap(err, "%s", path.data);
    document_release(document);
    buffer_free(&file);
    buffer_free(&path);
    return ok;
}

bool registry_folder_load(struct registry_folder *folder, struct cache *cache,
                          struct documents **documents, struct error *err)
{
    DIR *listing = opendir(folder->path.data);
    if (!listing)
        return error_errno(err, errno, "cannot list %s", folder->path.data);
    bool ok = true;
    while (ok) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            ok = errno == 0 || error_errno(err, errno, "cannot list %s", folder->path.data);
            break;
        }
        if (text_ends_with(text_of(entry->d_name), TEXT(SUFFIX)))
            ok = load_file(folder, entry->d_name, cache, documents, err);
    }
    closedir(listing);
    return ok;
}

size_t registry_folder_damaged(const struct registry_folder *folder)
{
    return folder->damaged;
}

static void encode_file(const struct document *document, struct buffer *out)
{
    buffer_append_text(out, MAGIC);
    encode_u64(out, 0);
    size_t start = out->length;
    encode_u64(out, FILE_FORMAT);
    encode_text(out, text_of(document->head));
    encode_text(out, document_encoded_plan(document));
    if (out->failed)
        return;
    uint64_t sum = htole64(checksum(out->data + start, out->length - start, 0));
    memcpy(out->data + MAGIC.length, &sum, sizeof sum);
}

bool registry_folder_save(struct registry_folder *folder, const struct document *document,
                          struct error *err)
{
    char path[PATH_MAX];
    struct buffer bytes = {0};
    encode_file(document, &bytes);
    errno = ENOMEM;
    bool ok = !bytes.failed && name_file(folder, document, path) &&
              store_replace_file(folder->store, folder->disk, path, buffer_text(&bytes));
    if (!ok)
        error_errno(err, errno, "cannot save %s %s in %s", document_kind_name(document->kind),
                    document->name, folder->path.data);
    buffer_free(&bytes);
    folder->is_behind |= !ok;
    return ok;
}

void registry_folder_catch_up(struct registry_folder *folder, const struct documents *documents)
{
    uint64_t epoch = store_epoch(folder->store);
    if (!folder->is_behind || epoch == folder->epoch ||
        !store_disk_works(folder->store, folder->disk))
        return;
    folder->epoch = epoch;
    folder->is_behind = false;
    struct error err;
    for (size_t i = 0; i < documents->count && !folder->is_behind; i++)
        if (!registry_folder_save(folder, documents->items[i], &err))
            log_error("%s", err.message);
}

void registry_folder_remove(struct registry_folder *folder, const struct document *document)
{
    char path[PATH_MAX];
    if (name_file(folder, document, path))
        store_remove_file(folder->store, folder->disk, path);
}
