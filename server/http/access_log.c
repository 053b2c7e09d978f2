#include "server/http/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"

#define MOST_WAITING (4 * MIB)
#define LONGEST_FIELD 2048
#define WRITE_INTERVAL_MS 20
#define CLOSE_WAIT_MS 2000

struct access_log {
    const char *path;
    enum log_format format;
    int fd;
    pthread_t thread;
    bool is_failing;             /* The thread's. */
    _Atomic uint64_t give_up_ms; /* Set on closing. */

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t has_lines;
    struct buffer waiting;
};

/* Writing */

/* A pipe can block for ever, so it is given only what it has room for. Returns 0 or an errno. */
static int write_all(struct access_log *log, struct text *rest)
{
    struct stat file;
    bool is_regular = fstat(log->fd, &file) == 0 && S_ISREG(file.st_mode);
    while (rest->length > 0) {
        if (!is_regular && poll(&(struct pollfd){.fd = log->fd, .events = POLLOUT}, 1, 100) == 0) {
            if (log->give_up_ms != 0 && clock_ms() >= log->give_up_ms)
                return ETIMEDOUT;
            continue;
        }
        ssize_t length =
            write(log->fd, rest->data, is_regular ? rest->length : min_u64(rest->length, PIPE_BUF));
        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return errno;
        if (length > 0)
            *rest = (struct text){rest->data + length, rest->length - (size_t)length};
    }
    return 0;
}

static void write_lines(struct access_log *log, struct text lines)
{
    int number = write_all(log, &lines);
    if (number != 0 && !log->is_failing) {
        struct error err;
        error_errno(&err, number, "cannot write the access log %s", log->path);
        log_error("%s", err.message);
    }
    log->is_failing = number != 0;
    for (struct text line; text_split(&lines, '\n', &line);)
        metric_add(METRIC_LOG_DROPPED, line.length > 0);
}

static void *run_writer(void *argument)
{
    struct access_log *log = argument;
    for (;;) {
        pthread_mutex_lock(&log->lock);
        while (log->waiting.length == 0 && log->give_up_ms == 0)
            pthread_cond_wait(&log->has_lines, &log->lock);
        struct buffer lines = log->waiting;
        log->waiting = (struct buffer){0};
        bool is_last = log->give_up_ms != 0;
        pthread_mutex_unlock(&log->lock);

        write_lines(log, buffer_text(&lines));
        buffer_free(&lines);
        if (is_last)
            return NULL;
        clock_sleep_ms(WRITE_INTERVAL_MS);
    }
}

static int open_file(const char *path, struct error *err)
{
    int fd = strcmp(path, "-") == 0
                 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                 : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);
    if (fd < 0)
        error_errno(err, errno, "cannot open access_log %s", path);
    return fd;
}

static void free_log(struct access_log *log)
{
    if (log->fd >= 0)
        close(log->fd);
    pthread_cond_destroy(&log->has_lines);
    pthread_mutex_destroy(&log->lock);
    free(log);
}

struct access_log *access_log_open(const char *path, enum log_format format, struct error *err)
{
    struct access_log *log = calloc(1, sizeof *log);
    if (!log) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&log->lock, NULL);
    pthread_cond_init(&log->has_lines, NULL);
    log->path = path;
    log->format = format;
    log->fd = open_file(path, err);
    if (log->fd < 0 || !thread_start(&log->thread, "access-log", run_writer, log, err)) {
        free_log(log);
        return NULL;
    }
    return log;
}

bool access_log_reopen(struct access_log *log, struct error *err)
{
    int fd = open_file(log->path, err);
    if (fd < 0)
        return false;
    bool replaced = dup3(fd, log->fd, O_CLOEXEC) >= 0 ||
                    error_errno(err, errno, "cannot reopen access_log %s", log->path);
    close(fd);
    return replaced;
}

void access_log_close(struct access_log *log)
{
    if (!log)
        return;
    pthread_mutex_lock(&log->lock);
    log->give_up_ms = clock_ms() + CLOSE_WAIT_MS;
    pthread_cond_signal(&log->has_lines);
    pthread_mutex_unlock(&log->lock);
    pthread_join(log->thread, NULL);
    free_log(log);
}

/* Formatting */

static void add_escaped(struct buffer *line, struct text text)
{
    if (!text.data)
        text = TEXT("-");
    buffer_append_printable(line, (struct text){text.data, min_u64(text.length, LONGEST_FIELD)});
    if (text.length > LONGEST_FIELD)
        buffer_append_text(line, TEXT("..."));
}

static void add_quoted(struct buffer *line, struct text text)
{
    buffer_append_text(line, TEXT(" \""));
    add_escaped(line, text);
    buffer_append_text(line, TEXT("\""));
}

/* nearshard takes no secret from a query, but clients put them there all the same. */
static bool names_a_secret(struct text parameter)
{
    static const char *const endings[] = {"token",  "signature", "sig",
                                          "secret", "password",  "credential",
                                          "apikey", "api_key",   "api-key"};
    char decoded[LONGEST_FIELD + 1];
    struct text plain;
    if (text_percent_decode(parameter, decoded, &plain))
        parameter = plain;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct text ending = text_of(endings[i]);
        size_t start = parameter.length - min_u64(parameter.length, ending.length);
        if (text_equals_nocase((struct text){parameter.data + start, parameter.length - start},
                               ending))
            return true;
    }
    return false;
}

/* Keeps one byte more than a field shows, so that it is seen to be cut. */
static struct text mask_secrets(struct text target, char shown[static LONGEST_FIELD + 1])
{
    size_t length = min_u64(target.length, LONGEST_FIELD + 1);
    const char *query = length > 0 ? memchr(target.data, '?', length) : NULL;
    if (!query)
        return target;
    memcpy(shown, target.data, length);
    struct text rest = {query + 1, length - (size_t)(query + 1 - target.data)};
    for (struct text value, name; text_split(&rest, '&', &value);)
        if (text_split(&value, '=', &name) && value.data && names_a_secret(name))
            memset(shown + (value.data - target.data), '*', value.length);
    return (struct text){shown, length};
}

/* What both formats say beyond the exchange's own fields. */
struct entry {
    char client[ADDRESS_TEXT_SIZE];
    struct text target;
    uint64_t micros;
    const char *outcome;
    struct {
        const char *name;
        struct text value;
    } quoted[9];
};

static void end_as_text(struct buffer *line, const struct exchange *exchange,
                        const struct entry *entry)
{
    buffer_printf(line, " %s \"", entry->client);
    add_escaped(line, exchange->request.method_name);
    buffer_append_text(line, TEXT(" "));
    add_escaped(line, entry->target);
    buffer_printf(line, " %s\" %03d %" PRIu64 " %" PRIu64 ".%06" PRIu64 " %s", exchange->version,
                  exchange->status, exchange->delivered, entry->micros / 1000000,
                  entry->micros % 1000000, entry->outcome);
    for (size_t i = 0; i < COUNT_OF(entry->quoted); i++)
        add_quoted(line, entry->quoted[i].value);
    buffer_append_text(line, TEXT("\n"));
}

static void add_member(struct buffer *line, const char *name, struct text value)
{
    char cut[LONGEST_FIELD + sizeof "..."];
    if (value.length > LONGEST_FIELD) {
        memcpy(mempcpy(cut, value.data, LONGEST_FIELD), "...", sizeof "...");
        value = (struct text){cut, sizeof cut - 1};
    }
    log_add_member(line, name, value);
}

static void end_as_json(struct buffer *line, const struct exchange *exchange,
                        const struct entry *entry)
{
    add_member(line, "client", text_of(entry->client));
    add_member(line, "method", exchange->request.method_name);
    add_member(line, "target", entry->target);
    buffer_printf(line,
                  ",\"protocol\":\"%s\",\"status\":%d,\"bytes\":%" PRIu64 ",\"seconds\":%" PRIu64
                  ".%06" PRIu64 ",\"outcome\":\"%s\"",
                  exchange->version, exchange->status, exchange->delivered, entry->micros / 1000000,
                  entry->micros % 1000000, entry->outcome);
    for (size_t i = 0; i < COUNT_OF(entry->quoted); i++)
        add_member(line, entry->quoted[i].name, entry->quoted[i].value);
    buffer_append_text(line, TEXT("}\n"));
}

static void format_line(struct buffer *line, enum log_format format,
                        const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct fields *sent = &exchange->reply_fields;
    struct reply_source source = exchange->source ? *exchange->source : (struct reply_source){0};
    char shown[LONGEST_FIELD + 1];
    struct entry entry = {
        .target = mask_secrets(exchange->target, shown),
        .micros = (clock_ns() - exchange->began_ns) / 1000,
        .outcome = exchange->aborted    ? "aborted"
                   : exchange->complete ? "complete"
                                        : "closed",
        .quoted = {{"cache_status", fields_find(sent, TEXT("cache-status"))},
                   {"etag", fields_find(sent, TEXT("etag"))},
                   {"range", request_header(request, TEXT("range"))},
                   {"user_agent", request_header(request, TEXT("user-agent"))},
                   {"request_id", request->trace.id},
                   {"trace_id", trace_w3c_id(&request->trace)},
                   {"object", source.object},
                   {"version", source.etag},
                   {"release", fields_find(sent, TEXT("nearshard-release"))}},
    };
    socket_address_format(&exchange->connection->client, entry.client);

    log_begin_line(line, format, clock_wall_ms());
    if (format == LOG_JSON)
        end_as_json(line, exchange, &entry);
    else
        end_as_text(line, exchange, &entry);
}

void access_log_add(struct access_log *log, const struct exchange *exchange)
{
    struct buffer *line = &exchange->connection->worker->log_line;
    line->length = 0;
    line->failed = false;
    format_line(line, log->format, exchange);

    pthread_mutex_lock(&log->lock);
    bool fits = !line->failed && log->waiting.length + line->length < MOST_WAITING;
    if (fits && log->waiting.length == 0)
        pthread_cond_signal(&log->has_lines);
    if (fits)
        buffer_append_text(&log->waiting, buffer_text(line));
    bool dropped = !fits || log->waiting.failed;
    log->waiting.failed = false;
    pthread_mutex_unlock(&log->lock);
    if (dropped)
        metric_add(METRIC_LOG_DROPPED, 1);
}
