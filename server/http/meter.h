/* Times requests and samples connections for the metrics. For the worker's thread.
 *
 * A request begins with the turn that read it, whose time the worker has anyway. So a short reply
 * costs one reading of the clock, and no system call. */
#ifndef SERVER_HTTP_METER_H
#define SERVER_HTTP_METER_H

#include "server/http/exchange.h"

/* When the reply's head is about to be queued. */
void meter_reply_begins(struct exchange *exchange);
/* However the exchange ends. */
void meter_exchange_ends(struct exchange *exchange);
/* Before its socket is closed. */
void meter_connection_ends(struct connection *connection);
/* A few times a second. */
void meter_worker(struct worker *worker);

#endif
