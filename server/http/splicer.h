/* Sends memory to a socket without copying it, by way of a pipe. The socket then refers to the
 * pages, so they must never be written again. For one thread; start from zeroes. */
#ifndef SERVER_HTTP_SPLICER_H
#define SERVER_HTTP_SPLICER_H

#include <stdbool.h>
#include <sys/uio.h>

struct splicer {
    bool is_open, is_forbidden;
    int pipe[2]; /* Empty between calls, as all of a worker's connections share it. */
    int sink;
};

/* Puts some of the bytes into the pipe, and returns how many; 0 if they must be copied instead. */
size_t splicer_load(struct splicer *splicer, const struct iovec *vector, size_t count);
/* Sends what was loaded, and returns as send() does. What the socket refuses is unloaded. */
ssize_t splicer_send(struct splicer *splicer, int socket, size_t loaded, bool more_follows);
void splicer_close(struct splicer *splicer);

#endif
