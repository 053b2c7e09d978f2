/* Linked into the command by `make coverage`. A process saves its counts when it exits, which a
 * killed one never does. So tests send SIGRTMIN instead: it saves them, and then kills. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/task.h"

void save_counts(void) __asm__("__gcov_dump");

static sigset_t awaited;

static void *await_kill(void *unused)
{
    int number;
    sigwait(&awaited, &number);
    save_counts();
    kill(getpid(), SIGKILL);
    return unused;
}

__attribute__((constructor)) static void start_waiting(void)
{
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);

    pthread_t thread;
    struct error err;
    if (!thread_start(&thread, "coverage", await_kill, NULL, &err))
        abort();
    pthread_detach(thread);
}
