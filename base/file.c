#include "base/file.h"

#include <errno.h>
#include <limits.h>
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

bool file_make_folders(const char *path)
{
    char prefix[PATH_MAX];
    if (!text_copy(text_of(path), prefix, sizeof prefix)) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(prefix, 0700); /* A real failure shows at the last step. */
        *slash = '/';
    }
    return mkdir(path, 0700) == 0 || errno == EEXIST;
}
