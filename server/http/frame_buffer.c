#include "server/http/frame_buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"

#define LEAST_SIZE (16 * KIB)

static void *allocate(size_t size, void *buffer)
{
    (void)buffer;
    return malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, void *buffer)
{
    (void)buffer;
    return calloc(count, size);
}

static void deallocate(void *memory, void *argument)
{
    struct frame_buffer *buffer = argument;
    if (memory == buffer->data)
        *buffer = (struct frame_buffer){0};
    free(memory);
}

/* Buffers are made by growing nothing. */
static void *reallocate(void *memory, size_t size, void *argument)
{
    struct frame_buffer *buffer = argument;
    if (memory == buffer->data)
        *buffer = (struct frame_buffer){0};
    if (memory || size < LEAST_SIZE || size < buffer->size)
        return realloc(memory, size);
    if (posix_memalign(&memory, (size_t)getpagesize(), size) != 0)
        return NULL;
    *buffer = (struct frame_buffer){.data = memory, .size = size};
    return memory;
}

nghttp2_mem frame_buffer_allocator(struct frame_buffer *buffer)
{
    return (nghttp2_mem){buffer, allocate, deallocate, allocate_zeroed, reallocate};
}

void frame_buffer_release(struct frame_buffer *buffer)
{
    if (buffer->is_in_use)
        madvise(buffer->data, round_down(buffer->size, (size_t)getpagesize()), MADV_DONTNEED);
    buffer->is_in_use = false;
}
