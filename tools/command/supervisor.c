#include "tools/command/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

/* How long a supervisor whose queue is full is waited for. */
#define SEND_TIMEOUT_S 5

/* Returns 0 or an errno. A name that starts with '@' is an abstract one. */
static int send_to(struct text name, struct text message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (name.length >= sizeof address.sun_path)
        return ENAMETOOLONG;
    memcpy(address.sun_path, name.data, name.length);
    if (name.data[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_TIMEOUT_S, 0},
               sizeof(struct timeval));
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.length);
    ssize_t sent =
        sendto(fd, message.data, message.length, MSG_NOSIGNAL, (struct sockaddr *)&address, size);
    int failure = sent < 0 ? errno : 0;
    close(fd);
    return failure;
}

/* Frees the message. */
static void tell(struct buffer *message)
{
    struct text name = text_of(getenv("NOTIFY_SOCKET"));
    int failure = name.length == 0  ? 0
                  : message->failed ? ENOMEM
                                    : send_to(name, buffer_text(message));
    buffer_free(message);
    if (failure == 0)
        return;
    struct error err;
    error_errno(&err, failure, "cannot notify the supervisor at $NOTIFY_SOCKET, %s", name.data);
    log_warn("%s", err.message);
}

void supervisor_tell_ready(const char *status)
{
    struct buffer message = {0};
    buffer_append_text(&message, TEXT("READY=1\nSTATUS="));
    buffer_append_printable(&message, text_of(status));
    tell(&message);
}

void supervisor_tell_reloading(void)
{
    struct buffer message = {0};
    buffer_printf(&message, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_ns() / 1000);
    tell(&message);
}

void supervisor_tell_stopping(void)
{
    struct buffer message = {0};
    buffer_append_text(&message, TEXT("STOPPING=1\nSTATUS=letting replies finish"));
    tell(&message);
}
