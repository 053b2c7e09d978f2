/* Lists a directory origin: exactly the paths that a read would find. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/origin/directory.h"
#include "cache/parts.h"
#include "cache/purges.h"

enum {
    FOLDER_ENTRIES_MAX = 1000000,
    PAGE_FOLDERS_MAX = 100000, /* Symlinks can make a small tree look endless. */
    DEPTH_MAX = 64,
};

struct walk {
    struct origin *origin;
    struct listing *listing;
    size_t folders;
    struct error *err;
};

/* A folder's entries as whole paths, those of folders with a final slash: so they sort as the
 * paths below them do. */
struct folder {
    const struct folder *parent;
    const char *path;
    size_t depth;
    DIR *stream;
    struct stat status;
    char **entries;
    size_t count, capacity;
};

/* Gives DT_REG or DT_DIR for what can be served. */
static bool find_type(struct walk *walk, const char *path, unsigned char *type)
{
    if (*type != DT_LNK && *type != DT_UNKNOWN)
        return true;
    struct stat status;
    int fd = directory_open_path(walk->origin, text_of(path), &status, walk->err);
    if (fd < 0)
        return walk->err->kind == ERROR_NOT_FOUND;
    close(fd);
    *type = (unsigned char)IFTODT(status.st_mode);
    return true;
}

static bool append(struct walk *walk, struct folder *folder, const char *path)
{
    if (folder->count == FOLDER_ENTRIES_MAX)
        return error_set(walk->err, ERROR_LIMIT, "%s/%s has more than %d entries",
                         walk->origin->name.data, folder->path, FOLDER_ENTRIES_MAX);
    if (folder->count == folder->capacity) {
        size_t capacity = folder->capacity * 2 + 64;
        char **entries = reallocarray(folder->entries, capacity, sizeof *entries);
        if (!entries)
            return error_no_memory(walk->err);
        folder->entries = entries;
        folder->capacity = capacity;
    }
    folder->entries[folder->count] = strdup(path);
    return folder->entries[folder->count++] || error_no_memory(walk->err);
}

static bool add_entry(struct walk *walk, struct folder *folder, const struct dirent *entry)
{
    char path[OBJECT_PATH_MAX + sizeof entry->d_name + 2];
    size_t length = (size_t)snprintf(path, sizeof path, "%s%s", folder->path, entry->d_name);
    unsigned char type = entry->d_type;
    struct error unservable;
    if (!listing_wants(walk->listing, text_of(path), true) || directory_withholds(text_of(path)))
        return true;
    if (!origin_check_path(text_of(path), &unservable))
        type = DT_FIFO;
    if (!find_type(walk, path, &type))
        return false;
    if (type != DT_REG && type != DT_DIR) {
        if (listing_wants(walk->listing, text_of(path), false))
            listing_note_skipped(walk->listing, text_of(path));
        return true;
    }
    if (type == DT_DIR)
        memcpy(path + length, "/", 2);
    return !listing_wants(walk->listing, text_of(path), type == DT_DIR) ||
           directory_withholds(text_of(path)) || append(walk, folder, path);
}

static bool fail_to_read(struct walk *walk, const struct folder *folder)
{
    error_errno(walk->err, errno, "cannot list %s/%s", walk->origin->name.data, folder->path);
    walk->err->kind = ERROR_UPSTREAM;
    return false;
}

/* Takes over the descriptor. */
static bool read_entries(struct walk *walk, struct folder *folder, int fd)
{
    DIR *stream = folder->stream = fdopendir(fd);
    if (!stream) {
        fail_to_read(walk, folder);
        close(fd);
        return false;
    }
    bool ok = true;
    for (const struct dirent *entry; ok && (errno = 0, entry = readdir(stream));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = add_entry(walk, folder, entry);
    return ok && (errno == 0 || fail_to_read(walk, folder));
}

static bool is_own_ancestor(const struct folder *folder)
{
    for (const struct folder *above = folder->parent; above; above = above->parent)
        if (above->status.st_dev == folder->status.st_dev &&
            above->status.st_ino == folder->status.st_ino)
            return true;
    return false;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool read_folder(struct walk *walk, struct folder *folder)
{
    if (!cancel_check(walk->listing->cancel, walk->err))
        return false;
    if (folder->depth > DEPTH_MAX || ++walk->folders > PAGE_FOLDERS_MAX)
        return error_set(walk->err, ERROR_LIMIT,
                         "%s/%s lies more than %d folders deep, or after %d without files",
                         walk->origin->name.data, folder->path, DEPTH_MAX, PAGE_FOLDERS_MAX);
    int fd = directory_open_path(walk->origin, text_of(folder->path), &folder->status, walk->err);
    if (fd < 0)
        return walk->err->kind == ERROR_NOT_FOUND;
    if (is_own_ancestor(folder)) {
        close(fd);
        return true;
    }
    if (!read_entries(walk, folder, fd))
        return false;
    if (folder->count > 1)
        qsort(folder->entries, folder->count, sizeof *folder->entries, compare_paths);
    return true;
}

/* A file that has gone since its folder was read is left out. */
static bool offer_file(struct walk *walk, const struct folder *folder, const char *path)
{
    struct origin *origin = walk->origin;
    struct stat status;
    if (fstatat(dirfd(folder->stream), path + strlen(folder->path), &status, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT || fail_to_read(walk, folder);
    if (S_ISLNK(status.st_mode)) {
        int fd = directory_open_path(origin, text_of(path), &status, walk->err);
        if (fd < 0)
            return walk->err->kind == ERROR_NOT_FOUND;
        close(fd);
    }
    if (!S_ISREG(status.st_mode))
        return true;
    uint64_t generation = purges_generation(origin->cache->purges, origin, text_of(path));
    struct object *object =
        directory_describe(origin, text_of(path), generation, &status, walk->err);
    if (!object)
        return false;
    listing_add_object(walk->listing, text_of(path), object);
    object_release(object);
    return true;
}

/* A folder that falls in a group is not read, so an empty one shows too.
 * NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep. */
static bool visit(struct walk *walk, const struct folder *parent, const char *path)
{
    struct listing *listing = walk->listing;
    struct folder folder = {.parent = parent, .path = path};
    folder.depth = parent ? parent->depth + 1 : 0;
    bool ok = read_folder(walk, &folder);
    for (size_t i = 0; ok && i < folder.count && !listing->has_more && !listing->failed; i++) {
        struct text entry = text_of(folder.entries[i]);
        if (listing_group_of(listing, entry).data)
            listing_add(listing, &(struct listing_entry){.path = entry});
        else if (text_ends_with(entry, TEXT("/")))
            ok = visit(walk, &folder, entry.data);
        else
            ok = offer_file(walk, &folder, entry.data);
    }
    for (size_t i = 0; i < folder.count; i++)
        free(folder.entries[i]);
    free(folder.entries);
    if (folder.stream)
        closedir(folder.stream);
    return ok;
}

bool directory_list(struct origin *origin, struct listing *listing, struct error *err)
{
    char folder[OBJECT_PATH_MAX + 1];
    text_copy(listing->prefix, folder, sizeof folder);
    char *slash = strrchr(folder, '/');
    *(slash ? slash + 1 : folder) = '\0';
    struct walk walk = {.origin = origin, .listing = listing, .err = err};
    return visit(&walk, NULL, folder);
}
