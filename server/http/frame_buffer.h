/* nghttp2 keeps a buffer for outgoing frames, of 16 to 256 KiB, for as long as a session lives.
 * This allocator gives it pages of its own, which an idle connection returns to the system. */
#ifndef SERVER_HTTP_FRAME_BUFFER_H
#define SERVER_HTTP_FRAME_BUFFER_H

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

/* Zero it to start. It must outlive its session. */
struct frame_buffer {
    uint8_t *data;
    size_t size;
    bool is_in_use; /* It was written to since the last release. */
};

nghttp2_mem frame_buffer_allocator(struct frame_buffer *buffer);

/* Call with what nghttp2_session_mem_send() gave, which proves what the allocation is for. */
static inline void frame_buffer_note(struct frame_buffer *buffer, const uint8_t *frame)
{
    buffer->is_in_use |= (uintptr_t)frame - (uintptr_t)buffer->data < buffer->size;
}

/* Only while the session has nothing to write. */
void frame_buffer_release(struct frame_buffer *buffer);

#endif
