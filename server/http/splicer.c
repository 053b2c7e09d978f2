#include "server/http/splicer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"

#define PIPE_SIZE ((int)MIB)
/* With less, the extra system calls cost more than the copy. */
#define LEAST_PIPE_SIZE ((int)(64 * KIB))

void splicer_close(struct splicer *splicer)
{
    if (!splicer->is_open)
        return;
    close(splicer->pipe[0]);
    close(splicer->pipe[1]);
    if (splicer->sink >= 0)
        close(splicer->sink);
    splicer->is_open = false;
}

static void forbid(struct splicer *splicer)
{
    log_info("this system does not allow splicing, so replies are copied to sockets");
    splicer_close(splicer);
    splicer->is_forbidden = true;
}

static void open_pipe(struct splicer *splicer)
{
    splicer->is_open = pipe2(splicer->pipe, O_NONBLOCK | O_CLOEXEC) == 0;
    if (!splicer->is_open)
        return;
    splicer->sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (fcntl(splicer->pipe[1], F_SETPIPE_SZ, PIPE_SIZE) < 0 &&
        fcntl(splicer->pipe[1], F_GETPIPE_SZ) < LEAST_PIPE_SIZE)
        forbid(splicer);
}

static bool was_forbidden(int number)
{
    return number == EPERM || number == ENOSYS || number == EINVAL;
}

size_t splicer_load(struct splicer *splicer, const struct iovec *vector, size_t count)
{
    if (!splicer->is_open && !splicer->is_forbidden)
        open_pipe(splicer);
    if (!splicer->is_open)
        return 0;
    ssize_t loaded = vmsplice(splicer->pipe[1], vector, count, SPLICE_F_NONBLOCK);
    if (loaded < 0 && was_forbidden(errno))
        forbid(splicer);
    return loaded < 0 ? 0 : (size_t)loaded;
}

ssize_t splicer_send(struct splicer *splicer, int socket, size_t loaded, bool more_follows)
{
    ssize_t sent = splice(splicer->pipe[0], NULL, socket, NULL, loaded,
                          SPLICE_F_NONBLOCK | (more_follows ? SPLICE_F_MORE : 0));
    int number = errno;
    size_t left = sent < 0 ? loaded : loaded - (size_t)sent;
    if (sent < 0 && was_forbidden(number)) {
        forbid(splicer);
        number = EAGAIN;
    } else if (left > 0 && splice(splicer->pipe[0], NULL, splicer->sink, NULL, left,
                                  SPLICE_F_NONBLOCK) != (ssize_t)left) {
        splicer_close(splicer); /* Or the next client would get this one's bytes. */
    }
    errno = number;
    return sent;
}
