/* Conditional requests, by RFC 9110 section 13. No I/O and no clock. */
#ifndef SERVER_ROUTES_CONDITIONS_H
#define SERVER_ROUTES_CONDITIONS_H

#include "base/text.h"

/* A request's headers, absent where not sent. */
struct conditions {
    struct text if_match, if_unmodified_since, if_none_match, if_modified_since;
    bool is_get_or_head;
};

/* For something that exists. last_modified may be absent. Returns 0 to go on, 304 or 412. */
int conditions_evaluate(const struct conditions *conditions, struct text etag,
                        struct text last_modified);

/* Whether a Range that comes with this If-Range applies. `validated` is when the origin gave these
 * validators, in seconds: a date from that same second may stand for two versions. */
bool if_range_holds(struct text if_range, struct text etag, struct text last_modified,
                    int64_t validated);

#endif
