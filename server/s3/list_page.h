/* A page of ListObjects, in either version: its question and its XML. No I/O; any thread. */
#ifndef SERVER_S3_LIST_PAGE_H
#define SERVER_S3_LIST_PAGE_H

#include "cache/listing.h"

enum list_parameter {
    LIST_TYPE,
    LIST_PREFIX,
    LIST_DELIMITER,
    LIST_MAX_KEYS,
    LIST_ENCODING,
    LIST_MARKER,
    LIST_START_AFTER,
    LIST_TOKEN,
    LIST_PARAMETER_COUNT,
};

extern const char *const list_parameter_names[LIST_PARAMETER_COUNT];

/* Starts zeroed, does not move, and ends with list_page_free(). */
struct list_page {
    struct text given[LIST_PARAMETER_COUNT]; /* Absent where not given. */
    bool is_version_2;
    uint64_t max_keys; /* With 0, nothing is to be listed. */
    struct listing listing;
    char *memory;
};

/* Copies the decoded parameters, and sets the listing's question. Fails with ERROR_INVALID. */
bool list_page_open(struct list_page *page, const struct text given[static LIST_PARAMETER_COUNT],
                    struct error *err);
/* `now` is in seconds. */
void list_page_write(const struct list_page *page, struct text bucket, int64_t now,
                     struct buffer *out);
void list_page_free(struct list_page *page);

#endif
