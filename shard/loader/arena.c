#include "shard/loader/arena.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)
#define PREFAULT_LEAST (64 * KIB)

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; an older kernel refuses it, which does no harm. */
#endif

struct arena {
    atomic_size_t holders;
    uint8_t *mapping, *start;
    size_t mapping_size;
    bool huge;
    atomic_uint claims[]; /* On each huge page. */
};

/* madvise() succeeds even where the administrator has turned them off. */
static bool huge_pages_are_on(void)
{
    char setting[64] = "";
    int fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool on = read(fd, setting, sizeof setting - 1) > 0 && !strstr(setting, "[never]");
    close(fd);
    return on;
}

static struct arena *too_large(uint64_t size, struct error *err)
{
    error_set(err, ERROR_OVERLOAD,
              "cannot get %" PRIu64 " MiB of memory; load fewer tensors, or stream them under a "
              "memory limit",
              divide_up(size, MIB));
    return NULL;
}

struct arena *arena_create(uint64_t size, bool sparse, struct error *err)
{
    uint64_t pages = divide_up(size, HUGE_PAGE);
    struct arena *arena = calloc(1, sizeof *arena + pages * sizeof arena->claims[0]);
    if (!arena)
        return too_large(size, err);
    arena->mapping_size = (pages + 1) * HUGE_PAGE;
    arena->mapping = mmap(NULL, arena->mapping_size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | (sparse ? MAP_NORESERVE : 0), -1, 0);
    if (arena->mapping == MAP_FAILED) {
        free(arena);
        return too_large(size, err);
    }
    arena->start = arena->mapping + -(uintptr_t)arena->mapping % HUGE_PAGE;
    /* A last page that is partly used stays small. */
    arena->huge = madvise(arena->start, round_down(size, HUGE_PAGE), MADV_HUGEPAGE) == 0 &&
                  huge_pages_are_on();
    atomic_init(&arena->holders, 1);
    return arena;
}

void arena_release(struct arena *arena)
{
    if (!arena || atomic_fetch_sub(&arena->holders, 1) > 1)
        return;
    munmap(arena->mapping, arena->mapping_size);
    free(arena);
}

static uint64_t page_after(uint64_t offset, uint64_t size)
{
    return size ? divide_up(offset + size, HUGE_PAGE) : 0;
}

uint8_t *arena_claim(struct arena *arena, uint64_t offset, uint64_t size)
{
    atomic_fetch_add(&arena->holders, 1);
    for (uint64_t page = offset / HUGE_PAGE; page < page_after(offset, size); page++)
        atomic_fetch_add(&arena->claims[page], 1);
    return arena->start + offset;
}

void arena_give_back(struct arena *arena, const uint8_t *data, uint64_t size)
{
    uint64_t offset = (uint64_t)(data - arena->start);
    /* Only the first and the last page can be shared, so those that fall free are adjacent. */
    uint64_t first_free = 0;
    uint64_t free_pages = 0;
    for (uint64_t page = offset / HUGE_PAGE; page < page_after(offset, size); page++)
        if (atomic_fetch_sub(&arena->claims[page], 1) == 1 && free_pages++ == 0)
            first_free = page;
    if (free_pages)
        madvise(arena->start + first_free * HUGE_PAGE, free_pages * HUGE_PAGE, MADV_DONTNEED);
    arena_release(arena);
}

bool arena_has_huge_pages(const struct arena *arena)
{
    return arena->huge;
}

void memory_prefault(uint8_t *data, uint64_t size)
{
    if (size < PREFAULT_LEAST)
        return;
    uintptr_t before = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise(data - before, size + before, MADV_POPULATE_WRITE);
}
