/* For the load generators, which are single-threaded and end at their first error. */
#ifndef TOOLS_BENCH_PROGRAMS_SUPPORT_H
#define TOOLS_BENCH_PROGRAMS_SUPPORT_H

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define SILENCE_SECONDS 60

/* Maps a file that is not empty, with its pages in place so that no fault is timed. */
static inline struct text map_file(const char *path)
{
    struct stat facts;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &facts) != 0)
        err(1, "open %s", path);
    size_t size = (size_t)facts.st_size;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (bytes == MAP_FAILED)
        err(1, "map %s", path);
    close(fd);
    return (struct text){bytes, size};
}

static inline uint64_t number_argument(const char *word)
{
    uint64_t value;
    if (!text_to_u64(text_of(word), &value))
        errx(2, "'%s' is not a number", word);
    return value;
}

static inline void *need_memory(void *pointer)
{
    if (!pointer)
        errx(1, "out of memory");
    return pointer;
}

#endif
