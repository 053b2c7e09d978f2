/* A batch of bytes on their way to a socket, for one thread. It is filled up to a window, written
 * until it is empty, and only then has room again. When memory runs out, `failed` is set and
 * nothing more is written. */
#ifndef SERVER_HTTP_OUTPUT_H
#define SERVER_HTTP_OUTPUT_H

#include "base/buffer.h"
#include "base/span.h"
#include "server/http/splicer.h"

/* Shorter spans are copied and released at once, which costs less than a piece of their own. */
#define OUTPUT_COPY_BELOW (4 * KIB)
#define OUTPUT_PIECES 128

struct output {
    size_t unsent;
    size_t queued; /* Since the batch was last empty. */
    bool failed;
    struct buffer copies;
    size_t first, count;
    struct piece {
        struct span span;
        size_t copied_at; /* Where it lies in `copies`, if the span has no data. */
    } pieces[OUTPUT_PIECES];
};

enum output_result {
    OUTPUT_DONE,
    OUTPUT_BLOCKED,
    OUTPUT_FAILED
};

/* NULL if memory runs out. */
struct output *output_create(void);
/* Releases what was not sent. Accepts NULL. */
void output_destroy(struct output *output);

/* While this is true, a span can be added along with its framing. */
bool output_has_room(const struct output *output, size_t window);
/* Returns room for the caller to fill before the next call, or NULL. */
char *output_extend(struct output *output, size_t length);
void output_add_text(struct output *output, struct text text);
/* For bytes that never change while the process lives, which can be spliced however few. */
void output_add_lasting(struct output *output, const uint8_t *bytes, size_t length);
/* Takes over the span's reference. */
void output_add_span(struct output *output, struct span span);

/* Writes as much as the socket takes, and adds that to *sent. */
enum output_result output_write(struct output *output, int fd, struct splicer *splicer,
                                uint64_t *sent);
/* The next `size` bytes, or all that there are; in `scratch` unless they lie together. */
struct text output_peek(const struct output *output, char *scratch, size_t size);
void output_consume(struct output *output, size_t length);

#endif
