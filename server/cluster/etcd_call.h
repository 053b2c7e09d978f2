/* One call to etcd's JSON gateway, whose reply is a JSON message on each line: one for most
 * methods, and a stream for a watch. For its client's loop. */
#ifndef SERVER_CLUSTER_ETCD_CALL_H
#define SERVER_CLUSTER_ETCD_CALL_H

#include <jansson.h>

#include "base/buffer.h"
#include "server/cluster/dialer.h"

#define ETCD_MESSAGE_MAX (32 * MIB)

/* Its calls borrow it. */
struct etcd_client {
    struct loop *loop;
    struct transfers *transfers;
    const struct dialer *dialer;
    uint64_t timeout_ms;
};

/* Lives inside its owner, who zeroes it and sets the first three fields. Either callback may stop
 * or start any call. */
struct etcd_call {
    /* Borrows the message, with the "result" of a streaming method unwrapped. A call that is no
     * stream has ended by then. */
    void (*on_message)(struct etcd_call *call, json_t *message);
    /* The call has ended; a stream never ends well. */
    void (*on_failure)(struct etcd_call *call, const struct error *failure);
    bool is_stream; /* Has no time limit. */

    const struct etcd_client *client; /* NULL while idle. */
    struct transfer transfer;
    struct buffer received;
    struct task deliver;
};

/* `method` is like "kv/put". Takes over the request's reference; NULL is a lack of memory. No
 * callback comes from within this call, nor after it fails. */
bool etcd_call_start(struct etcd_call *call, const struct etcd_client *client, const char *endpoint,
                     const char *method, json_t *request, struct error *err);
/* No callback follows. Accepts an idle call. */
void etcd_call_stop(struct etcd_call *call);

/* The gateway writes bytes as base64, and 64-bit numbers as strings that it leaves out when 0. */
json_t *etcd_bytes(struct text bytes);
bool etcd_read_bytes(const json_t *value, struct buffer *out);
uint64_t etcd_read_number(const json_t *value);

#endif
