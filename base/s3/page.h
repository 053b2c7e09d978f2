/* One reply to ListObjectsV2. No I/O. For one thread at a time. */
#ifndef BASE_S3_PAGE_H
#define BASE_S3_PAGE_H

#include "base/buffer.h"
#include "base/error.h"

#define S3_PAGE_KEYS 1000

/* A common prefix has only its key. */
struct s3_entry {
    struct buffer key, etag; /* The ETag has its quotes. */
    uint64_t size;
    int64_t modified; /* Seconds since 1970, or 0. */
};

/* Start from {0}. */
struct s3_page {
    struct s3_entry *entries; /* Keys and common prefixes together, in byte order. */
    size_t count;
    struct buffer next; /* The continuation token; empty on the last page. */
};

/* Fails with ERROR_UPSTREAM. Free the page in any case. */
bool s3_page_parse(struct s3_page *page, struct text document, struct error *err);
/* Leaves it as {0}. */
void s3_page_free(struct s3_page *page);

#endif
