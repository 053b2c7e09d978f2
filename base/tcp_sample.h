/* Counts what the kernel knows of a TCP connection into the metrics. A sample is one system call,
 * so callers take few. Any thread. */
#ifndef BASE_TCP_SAMPLE_H
#define BASE_TCP_SAMPLE_H

#include <stdint.h>

/* No connection needs sampling more often. */
#define TCP_SAMPLE_MS 1000

/* In the order of the metrics table. */
enum tcp_remote {
    REMOTE_CLIENT,
    REMOTE_ORIGIN,
    REMOTE_PEER,
};

/* A connection's last sample. Zero it for a new connection. */
struct tcp_sample {
    uint64_t taken_ms;
    uint32_t sent, retransmitted, received, out_of_order;
};

/* Counts what has happened since the last one. Does nothing for a socket that is not connected. */
void tcp_sample_take(struct tcp_sample *last, int fd, enum tcp_remote remote, uint64_t now_ms);

#endif
