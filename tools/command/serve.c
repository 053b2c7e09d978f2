#include <event2/event.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "base/metrics.h"
#include "base/task.h"
#include "config/change.h"
#include "config/units.h"
#include "server/access/access.h"
#include "server/http/server.h"
#include "server/node.h"
#include "server/reload.h"
#include "tools/command/node_settings.h"
#include "tools/command/supervisor.h"

#define POLL_INTERVAL_NS 10000000
#define STUCK_PATIENCE_NS 2000000000
#define TIDY_INTERVAL_NS 250000000
#define SERVING "serving"

struct serving {
    int argc;
    char **argv;
    sigset_t signals;
    struct node *node;
    bool is_ready;
};

/* They stay blocked, so they wait for this thread to ask and interrupt nothing. */
static sigset_t block_signals(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signals;
}

static void reload(const struct serving *serving)
{
    if (serving->is_ready)
        supervisor_tell_reloading();
    struct error err;
    struct settings *loaded = settings_load_again(serving->argc, serving->argv, environ, &err);
    bool ok = node_reload(serving->node, loaded, &err);
    if (serving->is_ready)
        supervisor_tell_ready(ok ? SERVING
                                 : SERVING ", but the last reload was refused; see the log");
}

/* Waits for one signal, or briefly, and returns whether it was told to stop. */
static bool await_stop(const struct serving *serving, bool briefly)
{
    struct node *node = serving->node;
    bool must_tidy = !briefly && node_tidy(node);
    struct timespec limit = {0, briefly ? POLL_INTERVAL_NS : TIDY_INTERVAL_NS};
    int number = sigtimedwait(&serving->signals, NULL, briefly || must_tidy ? &limit : NULL);
    struct error err;
    if ((number == SIGUSR1 || number == SIGHUP) && !server_reopen_log(node->server, &err))
        log_error("%s", err.message);
    if (number == SIGHUP && !node->stopping)
        reload(serving);
    return number == SIGTERM || number == SIGINT;
}

static void log_listeners(const struct server *server)
{
    static const char *const openings[] = {[LISTENER_CLEARTEXT] = "listening on http",
                                           [LISTENER_TLS] = "listening on https",
                                           [LISTENER_ADMIN] = "admin on http"};
    for (size_t i = 0; server_address(server, i); i++) {
        const struct server_address *address = server_address(server, i);
        log_info("%s://%s", openings[address->kind], address->text);
    }
}

static void serve_until_stopped(struct serving *serving)
{
    struct node *node = serving->node;
    access_log_policies(node->access);
    log_listeners(node->server);
    while (!node_is_ready(node))
        if (await_stop(serving, true))
            return;
    serving->is_ready = true;
    log_info("ready");
    supervisor_tell_ready(SERVING);
    while (!await_stop(serving, false)) {
    }
}

static void drain(const struct serving *serving)
{
    struct node *node = serving->node;
    char limit[UNIT_TEXT_SIZE];
    supervisor_tell_stopping();
    node_drain(node);
    log_info("stopping: replies have %s to finish, unless the signal comes again",
             unit_format(UNIT_DURATION, node->settings->shutdown_timeout, limit));
    while (!server_is_drained(node->server) && !await_stop(serving, true)) {
    }
}

static void *run_close(void *node)
{
    node_close(node);
    return NULL;
}

/* Closing waits for every thread, and one that is stuck in a disk may never come back. */
static void close_or_exit(struct node *node)
{
    pthread_t closer;
    if (!thread_start(&closer, "closing", run_close, node, &(struct error){0})) {
        node_close(node);
        return;
    }
    for (uint64_t stuck_ns = 0; pthread_tryjoin_np(closer, NULL) != 0;) {
        nanosleep(&(struct timespec){0, POLL_INTERVAL_NS}, NULL);
        bool is_stuck = metric_value(METRIC_DISK_CALLS_STUCK) > 0 &&
                        metric_value(METRIC_DISK_WRITES_PENDING) == 0;
        stuck_ns = is_stuck ? stuck_ns + POLL_INTERVAL_NS : 0;
        if (stuck_ns >= STUCK_PATIENCE_NS) {
            log_warn("stopped, without waiting for a disk that hangs");
            _exit(EXIT_DONE);
        }
    }
}

/* Each arena holds on to megabytes that no trim returns. With glibc's eight for each core, the
 * pools' threads would slowly bring every one of them to its peak. */
static void limit_heap_arenas(const struct settings *settings)
{
    mallopt(M_ARENA_MAX, (int)settings->workers + 2);
}

static void log_for_libevent(int severity, const char *message)
{
    log_write(severity >= EVENT_LOG_WARN ? LOG_WARN : LOG_DEBUG, "libevent: %s", message);
}

static int serve(const struct settings *settings, int argc, char **argv)
{
    limit_heap_arenas(settings);
    struct serving serving = {argc, argv, .signals = block_signals()};
    char ram[UNIT_TEXT_SIZE];
    log_set_level(settings->log_level);
    log_set_format(settings->log_format);
    event_set_log_callback(log_for_libevent);
    log_info("nearshard " NEARSHARD_VERSION ", workers: %" PRIu64 ", RAM tier: %s",
             settings->workers, size_describe(settings->ram, ram));
    struct error err;
    serving.node = node_open(settings, &err);
    if (!serving.node) {
        if (settings->log_format == LOG_JSON)
            log_error("%s", err.message);
        else
            command_fail(&err);
        return err.kind == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILED;
    }
    serve_until_stopped(&serving);
    drain(&serving);
    close_or_exit(serving.node);
    log_info("stopped");
    return EXIT_DONE;
}

static int run(int argc, char **argv)
{
    int status;
    struct settings *settings = command_load_settings(&serve_command, argc, argv, NULL, &status);
    if (!settings)
        return status;
    status = serve(settings, argc, argv);
    settings_free(settings);
    return status;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "",
    .summary = "Run a node",
    .description =
        "Each flag is also a variable and a key in the file: --max-ids, NEARSHARD_MAX_IDS "
        "and max_ids. A flag beats a variable, which beats the file. Defaults are in "
        "brackets. SIGHUP reloads certificates, tokens, origins and peers. SIGTERM lets replies "
        "finish and then stops the node.",
    .example =
        "nearshard serve --origin models=./models\n"
        "nearshard serve --origin models=https://store.example/m --ram 8G --disk /mnt/nvme:1T",
    .run = run,
};
