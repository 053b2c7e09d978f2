/* Lists a directory origin: exactly the paths that a read would find. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/origin/directory.h"

enum {
    FOLDER_ENTRIES_MAX = 1000000,
    PAGE_FOLDERS_MAX = 100000, /* Symlinks can make a small tree look endless. */
    DEPTH_MAX = 64,
};

struct walk {
    const struct origin *origin;
    struct listing *listing;
    size_t listed, folders;
    struct error *err;
};

/* A folder's entries as whole paths, those of folders with a final slash: so they sort as the
 * paths below them do. */
struct folder {
    const struct folder *parent;
    const char *path;
    size_t depth;
    struct stat status;
    char **entries;
    size_t count, capacity;
};

static void note_skipped(struct walk *walk, const char *path)
{
    if (walk->listing->skipped.length == 0)
        buffer_append_text(&walk->listing->skipped, text_of(path));
}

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

static bool is_beyond(const struct listing *listing, const char *path, bool is_folder)
{
    size_t length = strlen(path);
    int order = memcmp(path, listing->after.length ? listing->after.data : "",
                       min_u64(length, listing->after.length));
    return order > 0 || (order == 0 && (is_folder || length > listing->after.length));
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
    if (!is_beyond(walk->listing, path, true))
        return true;
    if (!origin_check_path(text_of(path), &unservable))
        type = DT_FIFO;
    if (!find_type(walk, path, &type))
        return false;
    if (type != DT_REG && type != DT_DIR) {
        note_skipped(walk, path);
        return true;
    }
    if (type == DT_DIR)
        memcpy(path + length, "/", 2);
    return !is_beyond(walk->listing, path, type == DT_DIR) || append(walk, folder, path);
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
    DIR *stream = fdopendir(fd);
    if (!stream) {
        fail_to_read(walk, folder);
        close(fd);
        return false;
    }
    bool ok = true;
    for (const struct dirent *entry; ok && (errno = 0, entry = readdir(stream));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = add_entry(walk, folder, entry);
    ok = ok && (errno == 0 || fail_to_read(walk, folder));
    closedir(stream);
    return ok;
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

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep. */
static bool visit(struct walk *walk, const struct folder *parent, const char *path)
{
    struct listing *listing = walk->listing;
    struct folder folder = {.parent = parent, .path = path};
    folder.depth = parent ? parent->depth + 1 : 0;
    bool ok = read_folder(walk, &folder);
    for (size_t i = 0; ok && i < folder.count && !listing->has_more; i++) {
        const char *entry = folder.entries[i];
        if (text_ends_with(text_of(entry), TEXT("/")))
            ok = visit(walk, &folder, entry);
        else if (walk->listed++ == LISTING_PAGE)
            listing->has_more = true;
        else
            buffer_append(&listing->paths, entry, strlen(entry) + 1);
    }
    for (size_t i = 0; i < folder.count; i++)
        free(folder.entries[i]);
    free(folder.entries);
    return ok;
}

bool directory_list(const struct origin *origin, struct listing *listing, struct error *err)
{
    char folder[OBJECT_PATH_MAX + 2];
    text_copy(listing->folder, folder, sizeof folder);
    struct walk walk = {.origin = origin, .listing = listing, .err = err};
    return visit(&walk, NULL, folder) && (!listing->paths.failed || error_no_memory(err));
}
