/* Where HTTP/1 heads and bodies end. It is strict, since a proxy in front that saw another end
 * would give one client's reply to another. No I/O; any thread. */
#ifndef SERVER_HTTP_HTTP1_FRAMING_H
#define SERVER_HTTP_HTTP1_FRAMING_H

#include "base/span.h"
#include "base/text.h"

/* A chunk's size with its extensions, or a trailer. */
#define LONGEST_CHUNK_LINE 1024

/* Looks for the empty line, going on from *scanned, which starts at 0. FLOW_END leaves the head's
 * length there. FLOW_WAIT needs more input. FLOW_ERROR is a folded line or a stray CR. */
enum flow http1_scan_head(struct text input, size_t *scanned);

/* Start from zeroes. */
struct chunked {
    enum {
        CHUNK_SIZE,
        CHUNK_DATA,
        CHUNK_DATA_END,
        CHUNK_TRAILERS
    } expecting;
    uint64_t left;
};

/* Takes bytes off *input until it has some of the body, which *data then points to. After
 * FLOW_WAIT, pass what is left of the input again, with more. Trailers are dropped. */
enum flow http1_next_chunk(struct chunked *chunked, struct text *input, struct text *data);

/* Takes up to `most` bytes off *input. */
static inline struct text input_take(struct text *input, uint64_t most)
{
    struct text part = {input->data, most < input->length ? most : input->length};
    *input = (struct text){input->data + part.length, input->length - part.length};
    return part;
}

#endif
