/* A loop that serves connections, and what they share. For that loop's thread unless noted. */
#ifndef SERVER_HTTP_WORKER_H
#define SERVER_HTTP_WORKER_H

#include "base/clock.h"
#include "server/http/hpack_literals.h"
#include "server/http/output.h"
#include "server/http/server.h"
#include "server/http/tls.h"

#define READ_SIZE (64 * KIB)
#define DELAYED_WRITES_MAX 16
#define OUTPUTS_PER_TURN 2 /* Plain bytes, and TLS records. */

/* Which allowance a connection counts against. */
enum admission {
    ADMITTED_CLIENT,
    ADMITTED_ADMIN,   /* Apart, so that a full node can still be watched. */
    ADMITTED_REFUSED, /* Kept only to be told that the node is full. */
    ADMISSION_COUNT,
};

/* What all workers have in common. Only the atomic fields change. */
struct site {
    const struct settings *settings;
    server_handler *handler;
    void *context;
    struct tls_context *tls;
    struct access_log *access_log; /* Or NULL. */
    atomic_size_t connections[ADMISSION_COUNT];
    atomic_size_t request_bytes; /* Held by large heads and bodies. */
};

struct worker {
    struct site *site;
    struct loop *loop;
    atomic_size_t load; /* Its connections, and those on their way to it. Any thread. */

    struct list connections;
    struct list scheduled; /* Those with work that no socket event will bring. */
    struct event run_scheduled;
    size_t delayed_writes, delayed_bytes; /* Of those. */
    struct list bulk;                     /* Those that wait for a turn at their long replies. */
    struct event run_bulk;
    bool is_bulk_turn;
    uint64_t short_reply_ms; /* When the last one was sent. */
    struct timer sweep;      /* One timer checks every timeout, so requests never touch one. */
    uint64_t now_ms, now_ns; /* When the current piece of work began. */
    bool draining;
    uint64_t drain_began_ms;

    /* For server/http/meter.c, as of the last sweep. */
    uint64_t metered_ns;
    int64_t cpu_ns;
    int64_t held_back;      /* Connections that waited for their client. */
    size_t closing_samples; /* Taken since. */

    /* Kept here, so that an idle connection holds no buffer. */
    struct list spare_exchanges;
    size_t spare_exchange_count;
    struct output *spare_outputs[DELAYED_WRITES_MAX + OUTPUTS_PER_TURN];
    size_t spare_output_count;
    struct splicer splicer;
    struct buffer log_line;
    uint64_t request_serial;
    int64_t date_second;
    char date[HTTP_DATE_SIZE];
    size_t literals_length; /* Of the HEADERS frame that nghttp2 is handing over; or 0. */
    char literals[HPACK_LITERALS_MAX];
    char received[READ_SIZE];
    char decrypted[READ_SIZE + 2 * TLS_RECORD_SIZE];
};

/* These four are for the server's thread, and do what their namesakes in server.h say. */
struct worker *worker_create(struct site *site, size_t number, struct error *err);
void worker_drain(struct worker *worker);
void worker_stop(struct worker *worker);
void worker_destroy(struct worker *worker);

/* Queues a connection's link, unless it is queued. Each time that the loop has polled its sockets
 * and seen to all else, one such connection gets a turn. */
void worker_queue_bulk(struct worker *worker, struct list *link);

/* Replies to sockets that became ready together are written together, after the last has been read.
 * That keeps the processor's caches on one job at a time, and wakes a local client once for all. */
bool worker_has_others_ready(const struct worker *worker);
/* If true, schedule the connection instead of writing. False once enough is waiting. */
bool worker_delay_write(struct worker *worker, size_t bytes);

/* An empty batch, or NULL. */
struct output *worker_take_output(struct worker *worker);
/* Takes back *output and clears it, if it is empty. */
void worker_return_output(struct worker *worker, struct output **output);
/* Now, for a Date header. Valid until the next call. */
struct text worker_date(struct worker *worker);

static inline void worker_read_clock(struct worker *worker)
{
    worker->now_ns = clock_ns();
    worker->now_ms = worker->now_ns / 1000000;
}

static inline bool worker_has_passed(const struct worker *worker, uint64_t since_ms, uint64_t ms)
{
    return worker->now_ms >= since_ms + ms;
}

#endif
