/* A source as bytes, or as lines of UTF-8 whatever its encoding and line ends. Private to this
 * folder. */
#ifndef SHARD_IMPORT_LINES_H
#define SHARD_IMPORT_LINES_H

#include <iconv.h>

#include "base/span.h"
#include "shard/import/import.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Set `source`, and end with bytes_close(). */
struct bytes {
    struct import_source source;
    struct buffer held;
    size_t at;
    bool ended;
};

/* The next bytes: at least `length` unless the source ends first. They last until the next peek. */
bool bytes_peek(struct bytes *bytes, size_t length, struct text *out, struct error *err);
void bytes_close(struct bytes *bytes);

static inline void bytes_skip(struct bytes *bytes, size_t length)
{
    bytes->at += length;
}

struct lines {
    uint64_t number; /* Of the last line that was given. */

    struct bytes *bytes;
    iconv_t converter;
    bool converts, after_cr, ended;
    const char *fault; /* Why the text ends early. */
    struct buffer text;
    size_t start, at; /* Of the last line that was given, and of the next. */
};

/* Borrows `bytes`. With a NULL encoding, tells UTF-8 from UTF-16. Close it even on failure. */
bool lines_open(struct lines *lines, struct bytes *bytes, const char *encoding, struct error *err);
void lines_close(struct lines *lines);

/* The line has no line end, and lasts until the next call. Never gives FLOW_WAIT. */
enum flow lines_next(struct lines *lines, struct text *line, struct error *err);
/* Gives the last line again, with a '\n' and the next after it. */
enum flow lines_extend(struct lines *lines, struct text *line, struct error *err);
/* The next line that is not blank. */
enum flow lines_next_filled(struct lines *lines, struct text *line, struct error *err);

/* Joined files have a byte order mark at the start of each. One that stands alone is a word. */
void skip_joined_mark(struct text *line);

/* A look ahead, over the lines within the next IMPORT_LINE_MAX bytes. It and its copies are read
 * like the original, last until that is read again, and are not closed. */
bool lines_sample(struct lines *lines, struct lines *sample, struct error *err);

#endif
