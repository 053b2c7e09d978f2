#include "tests/faults/cache/web_origin.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EDITIONS = 2,
    THREADS = 8
};

static _Alignas(PAGE_BYTES) uint8_t content[CONTENT_SIZE + EDITIONS * PAGE_BYTES];
static atomic_uint *current_edition;
static int listener;
static pid_t server;

void web_origin_publish(unsigned edition)
{
    *current_edition = edition % EDITIONS;
}

const uint8_t *web_origin_content(void)
{
    return content + *current_edition * PAGE_BYTES;
}

static bool read_request(int fd, char *request, size_t size)
{
    for (size_t length = 0;;) {
        ssize_t count = recv(fd, request + length, size - 1 - length, 0);
        if (count <= 0)
            return false;
        length += (size_t)count;
        request[length] = '\0';
        if (strstr(request, "\r\n\r\n"))
            return true;
    }
}

/* False if the connection is at its end. */
static bool answer(int fd, const char *request)
{
    uint64_t size = strtoull(strchr(request + strlen("GET /"), '/') + 1, NULL, 10);
    uint64_t start = 0, end = size;
    bool is_bare = strstr(request, "GET /bare/") != NULL;
    char *range = strstr(request, "GET /ranges/") ? strstr(request, "bytes=") : NULL;
    if (range) {
        start = strtoull(range + strlen("bytes="), &range, 10);
        end = min_u64(strtoull(range + 1, NULL, 10) + 1, size);
        dprintf(fd,
                "HTTP/1.1 206 Part\r\nContent-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64 "\r\n",
                start, end - 1, size);
    } else {
        dprintf(fd, "HTTP/1.1 200 OK\r\n");
    }
    if (is_bare)
        dprintf(fd, "Connection: close\r\n\r\n");
    else
        dprintf(fd, "ETag: \"same\"\r\nContent-Length: %" PRIu64 "\r\n\r\n", end - start);
    return send(fd, web_origin_content() + start, end - start, 0) > 0 && !is_bare;
}

static void *serve(void *unused)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
        char request[4 * KIB];
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        while (read_request(fd, request, sizeof request) && answer(fd, request)) {
        }
    }
    return unused;
}

static _Noreturn void run_server(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    pthread_t thread;
    for (int i = 1; i < THREADS; i++)
        if (pthread_create(&thread, NULL, serve, NULL) != 0)
            _exit(1);
    serve(NULL);
    _exit(1);
}

int web_origin_start(void)
{
    uint64_t noise = 1;
    for (size_t i = 0; i < sizeof content; i += sizeof noise) {
        noise = noise * 6364136223846793005U + 1442695040888963407U;
        memcpy(content + i, &noise, sizeof noise);
    }
    current_edition = mmap(NULL, sizeof *current_edition, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (current_edition == MAP_FAILED || listener < 0 ||
        bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 64) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0 || (server = fork()) < 0)
        return 0;
    if (server == 0)
        run_server();
    close(listener);
    return ntohs(address.sin_port);
}

void web_origin_stop(void)
{
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
}
