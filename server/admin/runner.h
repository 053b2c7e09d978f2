/* Runs operations on pools, for requests that may end before they do. */
#ifndef SERVER_ADMIN_RUNNER_H
#define SERVER_ADMIN_RUNNER_H

#include "base/span.h"
#include "cache/wake.h"
#include "server/admin/operation.h"

enum operation_callers {
    BY_GET = 1 << 0,
    BY_POST = 1 << 1,
    BY_PEERS = 1 << 2,
};

struct operation {
    const char *name;
    operation_function *function;
    unsigned callers;
    const char *path;
};

/* Ends with a zeroed row. */
extern const struct operation operations[];

struct runner;
struct run;

/* On failure returns NULL and fills err. */
struct runner *runner_open(struct node *node, struct error *err);
/* Once node->stopping is set and no request is left. Waits for what is running, and drops the rest.
 * Both accept NULL. */
void runner_stop(struct runner *runner);
void runner_close(struct runner *runner);

/* Calls the function here and now, with the defaults that operation.h promises. */
json_t *runner_call(struct node *node, operation_function *function, json_t *arguments,
                    struct error *err);

/* The rest is for the wake's loop. */

/* Copies `body`, which is a JSON object or empty, and takes over `parameters`, an object or NULL,
 * whose members are added to it. Peers have a pool of their own. On failure returns NULL and fills
 * err. */
struct run *run_start(struct runner *runner, const struct operation *operation, bool is_for_peer,
                      struct text body, json_t *parameters, struct wake wake, struct error *err);
/* FLOW_WAIT until woken, FLOW_ERROR, or FLOW_END with the result's text, which is borrowed until
 * closing unless its owner is retained. */
enum flow run_poll(struct run *run, struct span *result, struct error *err);
/* An operation that has begun goes on to its end. Accepts NULL. */
void run_close(struct run *run);

#endif
