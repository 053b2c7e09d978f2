#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

bool file_read_at(int fd, void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = pread(fd, (char *)data + done, length - done, (off_t)(offset + done));
        if (count == 0)
            errno = ENODATA;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool file_write_at(int fd, const void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done));
        if (count == 0)
            errno = ENOSPC;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static bool sync_and_close(int fd, bool ok)
{
    ok = ok && fsync(fd) == 0;
    int number = errno;
    close(fd);
    errno = number;
    return ok;
}

static bool sync_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && sync_and_close(fd, true);
}

bool file_replace(const char *path, const void *data, size_t length)
{
    char new_path[PATH_MAX];
    if (snprintf(new_path, sizeof new_path, "%s.new", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    int fd = open(new_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    if (!sync_and_close(fd, file_write_at(fd, data, length, 0)) || rename(new_path, path) != 0) {
        int number = errno;
        unlink(new_path);
        errno = number;
        return false;
    }
    return sync_folder(dirname(new_path));
}

static bool sync_folder_if_allowed(const char *path)
{
    return sync_folder(path) || (errno != EIO && errno != ENOSPC);
}

/* Folders that were there are synced too, since whoever made them may have been killed before it
 * could. One that cannot be opened for that is not of our making. */
bool file_make_folders(const char *path)
{
    char prefix[PATH_MAX];
    if (!text_copy(text_of(path), prefix, sizeof prefix)) {
        errno = ENAMETOOLONG;
        return false;
    }
    char parent[PATH_MAX] = {prefix[0] == '/' ? '/' : '.'};
    for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(prefix, 0700); /* A real failure shows at the last step. */
        if (!sync_folder_if_allowed(parent))
            return false;
        text_copy(text_of(prefix), parent, sizeof parent);
        *slash = '/';
    }
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return false;
    return sync_folder_if_allowed(parent) && sync_folder_if_allowed(path);
}
