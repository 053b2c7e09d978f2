/* For the load generators, which are single-threaded and end at their first error. */
#ifndef TOOLS_BENCH_PROGRAMS_SUPPORT_H
#define TOOLS_BENCH_PROGRAMS_SUPPORT_H

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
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

static inline int connect_to_loopback(uint16_t port)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int on = 1;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof address) != 0)
        err(1, "connect to port %u", port);
    return fd;
}

static inline void *need_memory(void *pointer)
{
    if (!pointer)
        errx(1, "out of memory");
    return pointer;
}

#endif
