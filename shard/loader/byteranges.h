/* Reads Content-Range, and a multipart/byteranges body as it arrives. No I/O, no allocation. */
#ifndef SHARD_LOADER_BYTERANGES_H
#define SHARD_LOADER_BYTERANGES_H

#include "base/text.h"

struct content_range {
    uint64_t first, end, size;
};

struct byteranges {
    struct content_range part; /* The current one. */
    enum {
        BEFORE_BOUNDARY,
        IN_PART_HEAD,
        IN_PART,
        AFTER_PART,
        AFTER_LAST_PART,
    } place;
    uint64_t left;     /* Of the part's bytes. */
    size_t framing;    /* Bytes since the last part. */
    char boundary[73]; /* With its dashes. */
    char line[256];
    size_t line_length;
};

enum byteranges_step {
    BYTERANGES_MORE,  /* The input is used up. */
    BYTERANGES_PART,  /* `part` begins. */
    BYTERANGES_BYTES, /* Its next bytes are in *bytes. */
    BYTERANGES_MALFORMED,
};

/* False unless it names a range within a known size. */
bool content_range_parse(struct text value, struct content_range *out);

/* False if the Content-Type is not multipart/byteranges with a boundary. */
bool byteranges_start(struct byteranges *parser, struct text content_type);
/* Consumes input up to the next thing to report. */
enum byteranges_step byteranges_next(struct byteranges *parser, struct text *input,
                                     struct text *bytes);
/* At the end of the body: was it closed where its last part ended? */
bool byteranges_finish(struct byteranges *parser);

#endif
