/* Requests take turns. The one whose turn it is reads the bytes and hands them to a compute thread,
 * which needs nothing of the request, and then waits like the others. When a turn ends, because
 * the parser is done or wants more, or the reader failed or left, all are woken. */
#include "server/tables/header.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "base/pool.h"
#include "cache/cache.h"
#include "cache/gather.h"
#include "server/routes/route.h"

/* A version's attachment. */
struct parsed {
    struct ref ref;
    _Atomic(struct tensor_file *) file; /* Set once, and read without the lock. */
    pthread_mutex_t lock;               /* Guards the rest. */
    struct list waiters;
    bool busy;            /* Somebody's turn is under way. */
    uint64_t needed;      /* Bytes for the next turn to read. */
    struct error failure; /* Of the last turn; final if it is ERROR_DAMAGED. */
    uint64_t failures;    /* Lets a waiter tell a new failure from one before it came. */
};

struct parse_job {
    struct task task;
    struct version *version;
    struct parsed *parsed;
    struct span bytes;
};

struct header {
    struct node *node;
    struct read_options options;
    struct resolve *resolve;
    struct reader *measurer; /* Reads to the end of a version of unknown size. */
    struct parsed *parsed;
    const struct tensor_file *file;
    struct error *failure; /* What polling repeats. */
    enum tier tier;

    struct parse_job *job; /* While it is this request's turn to read. */
    struct gather *gather;

    struct list link; /* In the waiters, under their lock. */
    struct task wakeup;
    bool has_waited;
    uint64_t failures_seen;
};

static void parsed_destroy(struct ref *ref)
{
    struct parsed *parsed = CONTAINER_OF(ref, struct parsed, ref);
    tensor_file_free(atomic_load(&parsed->file));
    pthread_mutex_destroy(&parsed->lock);
    free(parsed);
}

static struct parsed *parsed_of(struct version *version, struct error *err)
{
    struct ref *attachment = version_attachment(version);
    if (attachment)
        return CONTAINER_OF(attachment, struct parsed, ref);
    if (!version_charge(version, sizeof(struct parsed), err))
        return NULL;
    struct parsed *parsed = calloc(1, sizeof *parsed);
    if (!parsed) {
        error_no_memory(err);
        return NULL;
    }
    ref_init(&parsed->ref, parsed_destroy);
    pthread_mutex_init(&parsed->lock, NULL);
    list_init(&parsed->waiters);
    parsed->needed = min_u64(version_size(version), TENSOR_HEADER_GUESS);
    return CONTAINER_OF(version_attach(version, &parsed->ref), struct parsed, ref);
}

/* Any thread. Frees the job. The waiters share a failure, or else each would sit through its own
 * time-out, one after another. */
static void end_turn(struct parse_job *job, uint64_t needed, const struct error *failure)
{
    struct parsed *parsed = job->parsed;
    ref_release(job->bytes.owner);
    pthread_mutex_lock(&parsed->lock);
    parsed->busy = false;
    parsed->needed = max_u64(parsed->needed, needed);
    if (failure) {
        parsed->failure = *failure;
        parsed->failures++;
    }
    for (struct list *link; (link = list_pop(&parsed->waiters));) {
        struct header *waiter = CONTAINER_OF(link, struct header, link);
        loop_post(waiter->options.wake.loop, &waiter->wakeup);
    }
    pthread_mutex_unlock(&parsed->lock);
    version_release(job->version);
    free(job);
}

static void run_parse(struct task *task)
{
    struct parse_job *job = CONTAINER_OF(task, struct parse_job, task);
    struct text path = version_path(job->version);
    struct text start = {(const char *)job->bytes.data, job->bytes.length};
    struct tensor_file *file = NULL;
    uint64_t needed = 0;
    struct error err;
    enum parse_result result =
        tensor_file_parse(path, start, version_size(job->version), &file, &needed, &err);
    ref_release(job->bytes.owner); /* Makes room for the table. */
    job->bytes.owner = NULL;
    if (result == PARSE_DONE && !version_charge(job->version, file->memory, &err)) {
        tensor_file_free(file);
        result = PARSE_FAILED;
    }
    if (result == PARSE_DONE) {
        metric_add(METRIC_HEADERS_PARSED, 1);
        atomic_store(&job->parsed->file, file);
    } else if (result == PARSE_FAILED) {
        metric_add(METRIC_HEADERS_DAMAGED, err.kind == ERROR_DAMAGED);
        error_wrap(&err, "%s", path.data);
    }
    end_turn(job, needed, result == PARSE_FAILED ? &err : NULL);
}

/* Takes the job from the header, which stops reading for it. */
static struct parse_job *stop_reading(struct header *header)
{
    struct parse_job *job = header->job;
    if (header->gather)
        header->tier = (enum tier)max_u64(header->tier, gather_tier(header->gather));
    gather_close(header->gather);
    header->gather = NULL;
    header->job = NULL;
    return job;
}

static bool start_reading(struct header *header, struct error *err)
{
    struct parse_job *job = header->job;
    /* No lock: only the end of this turn changes it. */
    struct byte_range range = {0, header->parsed->needed};
    if (range.length == 0)
        return true;
    uint8_t *into = cache_alloc_span(header->node->cache, range.length, &job->bytes, err);
    if (into)
        header->gather = gather_ranges(job->version, &range, 1, into, &header->options, err);
    return header->gather != NULL;
}

/* FLOW_END once the bytes have gone to the parser. */
static enum flow read_for_parser(struct header *header, struct error *err)
{
    enum flow flow = header->gather || start_reading(header, err) ? FLOW_END : FLOW_ERROR;
    if (header->gather)
        flow = gather_poll(header->gather, err);
    if (flow == FLOW_END)
        pool_submit(header->node->compute, &stop_reading(header)->task, PRIORITY_URGENT);
    else if (flow == FLOW_ERROR)
        end_turn(stop_reading(header), 0, err);
    return flow;
}

static bool take_turn(struct header *header, struct error *err)
{
    header->job = calloc(1, sizeof *header->job);
    if (!header->job)
        return error_no_memory(err);
    header->job->task.run = run_parse;
    header->job->version = version_retain(header_version(header));
    header->job->parsed = header->parsed;
    header->parsed->busy = true;
    return true;
}

/* Under the lock. FLOW_DATA means that it is now this request's turn. */
static enum flow consult(struct header *header, struct error *err)
{
    struct parsed *parsed = header->parsed;
    header->file = atomic_load(&parsed->file);
    if (header->file)
        return FLOW_END;
    if (parsed->failure.kind == ERROR_DAMAGED ||
        (header->has_waited && parsed->failures != header->failures_seen)) {
        *err = parsed->failure;
        return FLOW_ERROR;
    }
    header->has_waited = true;
    header->failures_seen = parsed->failures;
    if (!parsed->busy)
        return take_turn(header, err) ? FLOW_DATA : FLOW_ERROR;
    if (!list_is_linked(&header->link))
        list_append(&parsed->waiters, &header->link);
    return FLOW_WAIT;
}

static enum flow await_parse(struct header *header, struct error *err)
{
    for (;;) {
        enum flow flow = header->job ? read_for_parser(header, err) : FLOW_END;
        if (flow != FLOW_END)
            return flow;
        pthread_mutex_lock(&header->parsed->lock);
        flow = consult(header, err);
        pthread_mutex_unlock(&header->parsed->lock);
        if (flow != FLOW_DATA)
            return flow;
    }
}

static enum flow advance(struct header *header, struct error *err)
{
    if (!header->parsed) {
        enum flow flow = resolve_poll(header->resolve, err);
        if (flow == FLOW_END)
            flow =
                route_await_size(header_version(header), &header->measurer, &header->options, err);
        if (flow != FLOW_END)
            return flow;
        header->parsed = parsed_of(header_version(header), err);
        if (!header->parsed)
            return FLOW_ERROR;
        header->file = atomic_load(&header->parsed->file);
    }
    return header->file ? FLOW_END : await_parse(header, err);
}

enum flow header_poll(struct header *header, struct error *err)
{
    if (header->failure) {
        *err = *header->failure;
        return FLOW_ERROR;
    }
    enum flow flow = advance(header, err);
    if (flow != FLOW_WAIT || header->measurer)
        resolve_release_block(header->resolve);
    if (flow == FLOW_ERROR) {
        header->failure = malloc(sizeof *err);
        if (header->failure) /* Without it the next poll tries again, which is safe. */
            *header->failure = *err;
    }
    return flow;
}

static void on_wakeup(struct task *task)
{
    struct wake *wake = &CONTAINER_OF(task, struct header, wakeup)->options.wake;
    wake->call(wake->state);
}

struct header *header_open(struct node *node, const struct target *target, struct text path,
                           const struct resolve_options *options, struct error *err)
{
    enum tensor_format format;
    if (!tensor_format_of(path, &format, err))
        return NULL;
    struct resolve *resolve = target_resolve(target, path, options, err);
    return resolve ? header_adopt(node, resolve, options, err) : NULL;
}

struct header *header_adopt(struct node *node, struct resolve *resolve,
                            const struct resolve_options *options, struct error *err)
{
    struct header *header = malloc(sizeof *header);
    if (!header) {
        resolve_close(resolve);
        error_no_memory(err);
        return NULL;
    }
    *header = (struct header){
        .node = node,
        .options = {.wake = options->wake,
                    .priority = PRIORITY_URGENT,
                    .reach = options->reach,
                    .trace = options->trace},
        .resolve = resolve,
        .wakeup.run = on_wakeup,
    };
    return header;
}

const struct resolve *header_resolve(const struct header *header)
{
    return header->resolve;
}

struct version *header_version(const struct header *header)
{
    return resolve_object(header->resolve)->version;
}

const struct tensor_file *header_file(const struct header *header)
{
    return header->file;
}

enum tier header_tier(const struct header *header)
{
    return header->tier;
}

void header_close(struct header *header)
{
    if (!header)
        return;
    if (header->has_waited) {
        pthread_mutex_lock(&header->parsed->lock);
        list_remove(&header->link);
        pthread_mutex_unlock(&header->parsed->lock);
        loop_cancel(header->options.wake.loop, &header->wakeup);
    }
    if (header->job)
        end_turn(stop_reading(header), 0, NULL);
    reader_close(header->measurer);
    resolve_close(header->resolve);
    free(header->failure);
    free(header);
}
