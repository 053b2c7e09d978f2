/* Operations are the admin API, and what nodes ask of each other besides bytes. Each is a function
 * from JSON to JSON with a row in operations_table.h, which also declares it.
 *
 * An operation runs on a pool, several at a time, and may block. One that may take long gives up
 * once node->stopping is set. One that is BY_PEERS must not call other members: that is what keeps
 * two nodes from waiting for each other. */
#ifndef SERVER_ADMIN_OPERATION_H
#define SERVER_ADMIN_OPERATION_H

#include <jansson.h>

#include "base/clock.h"
#include "server/admin/operations_table.h"
#include "server/cluster/member.h"
#include "server/node.h"

#define OPERATION_RESULT_MAX (256 * MIB)
#define OPERATION_TIMEOUT_MS MINUTE_MS

/* `arguments` is a borrowed object, not to be changed. For a route it is the POST's body, plus the
 * query's parameters and the path's as strings. Returns an object or array that the caller owns,
 * and that shares nothing with what other threads change; or NULL, having filled err. A NULL that
 * leaves err alone is a lack of memory, so `return json_pack(...)` is enough. */
typedef json_t *operation_function(struct node *node, json_t *arguments, struct error *err);

#define AS_DECLARATION(function, ...) operation_function function;
OPERATIONS(AS_DECLARATION)
#undef AS_DECLARATION

/* json_unpack() for arguments; it fails with ERROR_INVALID. What it gives is borrowed. */
bool operation_unpack(json_t *arguments, struct error *err, const char *format, ...);

/* This node's id, also when it is alone. Lives as long as the node. */
const char *operation_node_id(const struct node *node);

/* The calls below are for BY_PEERS operations. They block: use them on any thread but a loop's, and
 * end that thread before the cache closes. `arguments` is borrowed, may be NULL for none, and must
 * fit in max_body_size. This node's part runs on the calling thread. A call to another member fails
 * at once if that is down or this node is stopping, after peer_timeout if it is silent, and after
 * OPERATION_TIMEOUT_MS in any case. A call that failed may still have been carried out. */

/* The caller owns the result. On failure returns NULL and fills err, with the operation's own error
 * if it had one, and with ERROR_NOT_FOUND for an id that is no member's. */
json_t *operation_call(struct node *node, const char *id, operation_function *function,
                       json_t *arguments, struct error *err);

struct outcome {
    char id[MEMBER_NAME_MAX + 1];
    bool is_self;
    json_t *result; /* NULL if it failed. */
    struct error failure;
};

struct outcomes {
    size_t count;
    struct outcome items[]; /* Sorted by id. */
};

/* Calls every member at once, this node included, but none that has left the ring and is down. A
 * node alone has one outcome. The caller frees the result; NULL, with err, if memory runs out. */
struct outcomes *operation_call_all(struct node *node, operation_function *function,
                                    json_t *arguments, struct error *err);
/* The same, with a limit of the caller's in place of OPERATION_TIMEOUT_MS. */
struct outcomes *operation_call_all_within(struct node *node, operation_function *function,
                                           json_t *arguments, uint64_t limit_ms, struct error *err);
/* Accepts NULL. */
void outcomes_free(struct outcomes *outcomes);

#endif
