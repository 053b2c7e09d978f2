/* A client's socket: reading, TLS, writing and closing, for whichever protocol it speaks.
 * For its worker's thread unless noted. */
#ifndef SERVER_HTTP_CONNECTION_H
#define SERVER_HTTP_CONNECTION_H

#include "base/tcp_sample.h"
#include "server/http/listener.h"
#include "server/http/worker.h"

/* How long a client must be silent before a close cannot destroy what it has yet to read. */
#define LINGER_MS 1000

/* A longer reply is bulk: it is sent in the turns that short replies leave. */
#define BULK_FROM MIB
/* What is queued and sent of it at a time, where short replies could be kept waiting. */
#define SHORT_WINDOW (128 * KIB)

struct connection;
struct exchange;

/* A protocol only turns input into requests and replies into output. */
struct protocol {
    /* Sets the connection's state, or fails for want of memory. */
    bool (*open)(struct connection *connection);
    /* Takes what it can use off *input, and adds to the output until that has no room. */
    void (*advance)(struct connection *connection, struct text *input);
    /* Applies timeouts. It has no output to add to, so it schedules the connection instead. */
    void (*check)(struct connection *connection);
    /* Frees the state and its requests. */
    void (*close)(struct connection *connection);
    size_t window; /* Output that is queued at a time, which a stalled client holds. */
    /* Whether a reply has bytes that the client's flow control holds back. May be NULL. */
    bool (*lacks_credit)(const struct connection *connection);
};

extern const struct protocol http1_protocol, http2_protocol;

enum phase {
    PHASE_OPEN,
    PHASE_FINISHING, /* Writing the last output. */
    PHASE_LINGERING, /* Our side is closed, and input is thrown away. */
    PHASE_BROKEN,    /* About to be reset. */
};

struct connection {
    struct list link; /* In the worker's connections. */
    struct worker *worker;
    enum phase phase;
    enum admission admission;
    enum listener_kind listener;
    int fd;
    const struct protocol *protocol; /* NULL until the first bytes tell, and once it finishes. */
    union {
        struct http1 *http1;
        struct http2 *http2;
    };
    struct tls *tls;
    struct output *output, *records; /* Held only while being served or blocked. */
    struct parking *parking;         /* Goes before `output`; usually NULL. */
    struct buffer backlog;           /* Input that the protocol has not taken yet. */
    struct list news;                /* Exchanges whose replies can go on. */
    size_t request_bytes;            /* Its share of the site's. */
    size_t turn_size;

    bool serving, has_work, reading, writing, resets_on_close;
    bool is_bulk;         /* What it has left to write is of a long reply. */
    bool was_put_off;     /* In this turn, a long reply was told to wait for one of its own. */
    bool is_shared;       /* Long and short replies meet on it. */
    bool heard;           /* A byte has come. */
    bool input_ended;     /* The client has left, or has only closed its sending side. */
    bool wrote_since_end; /* Then one that has left answers with a reset. */
    bool missed_tls;      /* It spoke plain HTTP to a TLS listener. */
    bool is_from_peer;
    uint64_t phase_began_ms, read_ms, wrote_ms, linger_ms;
    uint64_t blocked_ms; /* Since when the socket has not taken all that was queued, or 0. */
    uint64_t sent, acknowledged;
    uint64_t sent_at_sample;
    struct tcp_sample sample;

    struct list scheduled, bulk;
    struct event readable, writable;
    struct task arrival;
    union socket_address client;
};

/* Any thread. Hands a socket to the worker, or closes it if memory has run out. */
void connection_open(struct worker *worker, int fd, const union socket_address *client,
                     enum listener_kind listener, enum admission admission);

/* For the worker. Each of these three may free the connection. */
void connection_serve(struct connection *connection, bool readable);
void connection_check(struct connection *connection);
void connection_cut_off(struct connection *connection);

/* Whether it has more to send than the network or the client takes. */
bool connection_waits_for_client(const struct connection *connection);

/* Has the protocol's advance() called soon. */
void connection_schedule(struct connection *connection);
bool connection_has_room(const struct connection *connection);
/* Ask before each pull of a reply. If false, advance() is called again when it is the turn of bulk.
 */
bool connection_may_pull(struct connection *connection, const struct exchange *exchange);
/* Call after the last pull. */
void connection_note_reply(struct connection *connection, const struct exchange *exchange);
static inline bool connection_is_writing(const struct connection *connection)
{
    return connection->writing || connection->parking || list_is_linked(&connection->bulk);
}
/* Closes once the output has arrived and the client has been silent for linger_ms, which is 0
 * for an idle one. */
void connection_finish(struct connection *connection, uint64_t linger_ms);
/* Resets the connection soon, so that the client cannot take the end for a proper one. */
void connection_break(struct connection *connection);
/* Makes any close a reset, even by the death of this process, until a finish has written all. */
void connection_reset_on_close(struct connection *connection, bool reset);

#endif
