/* Goes through a bucket's keys, a page at a time, and retries by itself. It blocks: never use it on
 * an event loop. For one thread at a time. */
#ifndef BASE_S3_LISTER_H
#define BASE_S3_LISTER_H

#include "base/s3/bucket.h"
#include "base/s3/page.h"
#include "base/web_call.h"

#define S3_PAGES_MAX 10000

/* Set the first group, and the call's time limits and cancel flag. Zero the rest, and end with
 * s3_lister_free(). */
struct s3_lister {
    struct s3_bucket *bucket;
    struct text prefix, after, delimiter; /* Any may be empty. */
    size_t page_size;                     /* Up to S3_PAGE_KEYS. */
    struct text headers;                  /* Further lines to send, each with its '\n'. */
    uint64_t retries;
    struct web_call call;

    struct s3_page page;
    size_t pages, requests;
};

/* Replaces `page` with the next, which may be empty though more follow. */
bool s3_lister_next(struct s3_lister *lister, struct error *err);

static inline bool s3_lister_has_more(const struct s3_lister *lister)
{
    return lister->pages == 0 || lister->page.next.length > 0;
}

void s3_lister_free(struct s3_lister *lister);

#endif
