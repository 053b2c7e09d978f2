/* A line per request, written by a thread of its own. When the file cannot keep up, lines are
 * dropped and counted, so that no loop waits. */
#ifndef SERVER_HTTP_ACCESS_LOG_H
#define SERVER_HTTP_ACCESS_LOG_H

#include "server/http/exchange.h"

struct access_log;

/* Borrows the path; "-" is standard output. On failure returns NULL and fills err. */
struct access_log *access_log_open(const char *path, enum log_format format, struct error *err);
/* Any thread. On failure the old file stays in use. */
bool access_log_reopen(struct access_log *log, struct error *err);
/* Writes what is left, giving a file that takes nothing two seconds. Accepts NULL. */
void access_log_close(struct access_log *log);

/* For the exchange's loop, as it ends. */
void access_log_add(struct access_log *log, const struct exchange *exchange);

#endif
