#include "cache/ram/slabs.h"

#include <errno.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Returned slabs kept resident: touching fresh memory costs more than filling it. */
enum {
    SPARE_MAX = 4
};

struct slabs {
    uint8_t *mapping;
    size_t mapping_size;

    pthread_mutex_t lock;
    uint8_t *untouched; /* The first slab never yet taken. */
    uint8_t *spares[SPARE_MAX];
    size_t spare_count, empty_count;
    uint8_t *empties[];
};

struct slabs *slabs_create(uint64_t capacity, struct error *err)
{
    size_t count = divide_up(capacity, SLAB_SIZE) + SPARE_MAX + 1;
    struct slabs *slabs = calloc(1, sizeof *slabs + count * sizeof slabs->empties[0]);
    if (!slabs) {
        error_no_memory(err);
        return NULL;
    }
    slabs->mapping_size = count * SLAB_SIZE;
    slabs->mapping = mmap(NULL, slabs->mapping_size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slabs->mapping == MAP_FAILED) {
        error_errno(err, errno, "reserve addresses for the RAM tier (try a smaller --ram)");
        free(slabs);
        return NULL;
    }
    /* Both are wishes: all works without them. */
    madvise(slabs->mapping, slabs->mapping_size, MADV_HUGEPAGE);
    madvise(slabs->mapping, slabs->mapping_size, MADV_DONTDUMP);
    uintptr_t start = (uintptr_t)slabs->mapping;
    slabs->untouched = slabs->mapping + (round_up(start, SLAB_SIZE) - start);
    pthread_mutex_init(&slabs->lock, NULL);
    return slabs;
}

void slabs_destroy(struct slabs *slabs)
{
    if (!slabs)
        return;
    ASAN_UNPOISON_MEMORY_REGION(slabs->mapping, (size_t)(slabs->untouched - slabs->mapping));
    munmap(slabs->mapping, slabs->mapping_size);
    pthread_mutex_destroy(&slabs->lock);
    free(slabs);
}

uint8_t *slab_take(struct slabs *slabs)
{
    uint8_t *slab = NULL;
    pthread_mutex_lock(&slabs->lock);
    if (slabs->spare_count > 0) {
        slab = slabs->spares[--slabs->spare_count];
    } else if (slabs->empty_count > 0) {
        slab = slabs->empties[--slabs->empty_count];
    } else if ((size_t)(slabs->untouched - slabs->mapping) + SLAB_SIZE <= slabs->mapping_size) {
        slab = slabs->untouched;
        slabs->untouched += SLAB_SIZE;
    }
    pthread_mutex_unlock(&slabs->lock);
    if (slab)
        ASAN_UNPOISON_MEMORY_REGION(slab, SLAB_SIZE);
    return slab;
}

static bool keep_as_spare(struct slabs *slabs, uint8_t *slab)
{
    pthread_mutex_lock(&slabs->lock);
    bool kept = slabs->spare_count < SPARE_MAX;
    if (kept)
        slabs->spares[slabs->spare_count++] = slab;
    pthread_mutex_unlock(&slabs->lock);
    return kept;
}

void slab_return(struct slabs *slabs, uint8_t *slab, bool was_spliced)
{
    ASAN_POISON_MEMORY_REGION(slab, SLAB_SIZE);
    if (!was_spliced && keep_as_spare(slabs, slab))
        return;
    /* Should the pages stay, the slab is given up rather than reused under a socket. */
    if (madvise(slab, SLAB_SIZE, MADV_DONTNEED) != 0)
        return;
    pthread_mutex_lock(&slabs->lock);
    slabs->empties[slabs->empty_count++] = slab;
    pthread_mutex_unlock(&slabs->lock);
}
