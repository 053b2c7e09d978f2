/* What the rows and tensors routes have in common. For the request's loop. */
#ifndef SERVER_ROUTES_TABLE_REQUEST_H
#define SERVER_ROUTES_TABLE_REQUEST_H

#include "server/routes/route.h"
#include "server/tables/model.h"

/* Lives inside a route's state, zeroed. It ends with table_request_close(). */
struct table_request {
    struct request *request;
    struct model model;
    unsigned changes;
    struct text etag; /* From table_request_precondition(). */
    char etag_bytes[2 * sizeof(struct key) + 32];
};

/* A route's query parameters. */
struct table_options {
    const char *const *names;
    size_t count;
    const char *repeats; /* The one that may be given several times; or NULL. */
    const char *advice;  /* Lists them. */
};

/* `wake` is called with `state` whenever there may be news. */
bool table_request_open(struct table_request *table, struct node *node, struct request *request,
                        struct text rest, void (*wake)(void *), void *state, struct error *err);
void table_request_close(struct table_request *table);

/* Sets values[i], which start absent, for each names[i] that is given. Fails with ERROR_INVALID
 * for any other parameter, and for a repeated one. */
bool table_request_options(struct request *request, const struct table_options *options,
                           struct text *values, struct error *err);

/* Makes the ETag from the key and the short words, empty or not, that name the reply's form, and
 * evaluates the request's preconditions. `holder` is the file that holds the data, or NULL if there
 * are several. Returns 0 to go on, 304 or 412. */
int table_request_precondition(struct table_request *table, const struct key *key,
                               const struct text *form, size_t words, const struct header *holder);
/* Sends the 304 or 412. Here and below, `source` is the file whose freshness the reply has. */
void table_reply_unmet(struct table_request *table, int status, const struct header *source);

/* Adds the ETag and the headers about caching. */
void table_reply_validators(struct table_request *table, const struct header *source,
                            enum tier tier);
/* Adds the headers that say what the body is, and which version of a file it is from. */
void table_reply_layout(struct table_request *table, const struct header *holder,
                        const struct dtype *dtype, const uint64_t *shape, size_t rank);

/* Closes the model. Returns true if the request should start over because a file has changed;
 * otherwise it has sent the error. */
bool table_request_recover(struct table_request *table, struct error *err);

#endif
