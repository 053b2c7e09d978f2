/* On whose behalf work is done, as logs say it and as peers and origins are told. Nothing here
 * keeps state. Any thread. */
#ifndef BASE_TRACE_H
#define BASE_TRACE_H

#include "base/buffer.h"

#define TRACE_ID_MAX 128
#define TRACE_MADE_ID_LENGTH 16
#define TRACE_STATE_MAX 512

/* Borrows its texts, which are safe in a header. A pointer to one is NULL for nobody's work. */
struct trace {
    struct text id;            /* X-Request-Id. */
    struct text parent, state; /* W3C's traceparent and tracestate; absent if there is none. */
};

/* Writes the id that follows *serial, which starts at random. No id repeats in one series. */
struct text trace_make_id(uint64_t *serial, char out[static TRACE_MADE_ID_LENGTH]);
/* Whether a client's id needs no escaping in a header or a log, and is not too long. */
bool trace_id_is_sane(struct text id);
/* Whether it is a valid traceparent, of this or a later version. */
bool trace_parent_is_valid(struct text parent);
/* The tracestate to pass on: as it came if that fits, or else without some members, in `out`.
 * Absent if it is empty or not printable. */
struct text trace_fit_state(struct text state, char out[static TRACE_STATE_MAX]);
/* The 32 digits that name the W3C trace; absent if there is none. */
struct text trace_w3c_id(const struct trace *trace);

/* The rest accept NULL. */

/* Copies into aligned memory of trace_size() bytes. */
size_t trace_size(const struct trace *trace);
struct trace *trace_copy(const struct trace *trace, void *memory);
/* A copy to free(). NULL if memory runs out, and the work then goes on as nobody's. */
struct trace *trace_clone(const struct trace *trace);
/* Appends the headers for a request, each with its '\n'. */
void trace_append_headers(const struct trace *trace, struct buffer *lines);

#endif
