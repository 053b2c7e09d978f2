/* Reads a range of a version in order, fetching ahead in parallel. Used on one loop. */
#ifndef CACHE_READER_H
#define CACHE_READER_H

#include "base/span.h"
#include "cache/version.h"
#include "cache/wake.h"

struct reader;

/* Retains the version. The range must lie within it; if its size is not known, pass SIZE_UNKNOWN
 * as the length to read to the end, after which it is. On failure returns NULL and fills err. */
struct reader *reader_open(struct version *version, uint64_t offset, uint64_t length,
                           const struct read_options *options, struct error *err);
/* Its first read fails with ERROR_OVERLOAD if it would join a full queue. Call this to prevent
 * that, where a reply has already begun. */
void reader_admit(struct reader *reader);
/* As reader_next(), but takes nothing: FLOW_DATA means that bytes are ready. Lets a reply's
 * status wait for its first byte. */
enum flow reader_poll(struct reader *reader, struct error *err);
/* Hands over the next bytes, at most `limit`; the caller releases out->owner. After FLOW_WAIT the
 * wake is called. ERROR_CHANGED means that the origin no longer has this version; the next resolve
 * finds the new one. */
enum flow reader_next(struct reader *reader, size_t limit, struct span *out, struct error *err);
/* The farthest tier that it has read from; or, after FLOW_WAIT, the one that it waits for. */
enum tier reader_tier(const struct reader *reader);
/* At any time. Fills that nobody else wants stop; spans stay valid. Accepts NULL. */
void reader_close(struct reader *reader);

/* A reader that is not asked for bytes lets go of its memory by itself. These two do the same for
 * a span that it has handed over. */

/* Whether the span, which may be any, keeps cached bytes in RAM that should go after that wait. */
bool reader_should_replace(const struct span *span, uint64_t waited_ms);
/* A reader of the same bytes, which holds none until it is asked. Only for a span that should be
 * replaced, which the caller still releases. NULL if memory runs out. */
struct reader *reader_reopen(const struct span *span, const struct wake *wake);

#endif
