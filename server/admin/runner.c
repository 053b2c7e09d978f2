#include "server/admin/runner.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/json_tree.h"
#include "base/pool.h"
#include "config/settings.h"
#include "server/cluster/cluster.h"

enum {
    THREADS = 8,
    RUNS_MAX = 1024,
};
#define BODIES_MAX GIB

#define AS_ROW(function, callers, path) {#function, function, callers, path},
const struct operation operations[] = {OPERATIONS(AS_ROW){0}};
#undef AS_ROW

struct lane {
    struct pool *pool;
    atomic_uint_fast64_t runs, body_bytes; /* Queued or running. */
};

struct runner {
    struct node *node;
    struct lane for_operators, for_peers;
    char host_name[MEMBER_NAME_MAX + 1];
};

/* Held by the request and by the pool. */
struct run {
    struct ref ref;
    struct node *node;
    struct lane *lane;
    operation_function *function;
    json_t *parameters;
    struct wake wake;
    struct task work, wakeup;
    pthread_mutex_t lock; /* Guards the two flags. */
    bool is_done, is_closed;
    struct buffer result;
    struct error failure;
    size_t body_length;
    char body[];
};

bool operation_unpack(json_t *arguments, struct error *err, const char *format, ...)
{
    json_error_t problem;
    va_list targets;
    va_start(targets, format);
    int status = json_vunpack_ex(arguments, &problem, 0, format, targets);
    va_end(targets);
    return status == 0 ||
           error_set(err, ERROR_INVALID, "the request's arguments are wrong: %s", problem.text);
}

const char *operation_node_id(const struct node *node)
{
    if (node->cluster)
        return trust_node_id(cluster_trust(node->cluster));
    return node->settings->node_id ? node->settings->node_id : node->runner->host_name;
}

json_t *runner_call(struct node *node, operation_function *function, json_t *arguments,
                    struct error *err)
{
    error_no_memory(err);
    json_t *given = arguments ? json_incref(arguments) : json_object();
    json_t *result = given ? function(node, given, err) : NULL;
    json_decref(given);
    return result;
}

static json_t *read_arguments(const struct run *run, struct error *err)
{
    struct text body =
        run->body_length > 0 ? (struct text){run->body, run->body_length} : TEXT("{}");
    json_t *arguments = json_tree_parse(body, 0, ERROR_INVALID, err);
    if (!arguments) {
        if (err->kind == ERROR_INVALID)
            error_wrap(err, "the request's body must be a JSON object");
        return NULL;
    }
    if (!json_is_object(arguments))
        error_set(err, ERROR_INVALID, "the request's body must be a JSON object");
    else if (run->parameters && json_object_update(arguments, run->parameters) != 0)
        error_no_memory(err);
    else
        return arguments;
    json_decref(arguments);
    return NULL;
}

static int append(const char *data, size_t length, void *state)
{
    struct buffer *out = state;
    buffer_append(out, data, length);
    return out->failed || out->length >= OPERATION_RESULT_MAX ? -1 : 0;
}

static bool carry_out(struct run *run, struct error *err)
{
    if (run->node->stopping)
        return error_set(err, ERROR_CANCELLED, "the node is stopping");
    json_t *arguments = read_arguments(run, err);
    json_t *result = arguments ? runner_call(run->node, run->function, arguments, err) : NULL;
    json_decref(arguments);
    if (!result)
        return false;
    int status = json_dump_callback(result, append, &run->result,
                                    JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(result);
    buffer_append(&run->result, "\n", 1);
    if (run->result.length > OPERATION_RESULT_MAX)
        return error_set(err, ERROR_LIMIT, "the reply would be over %d MiB",
                         (int)(OPERATION_RESULT_MAX / MIB));
    return (status == 0 && !run->result.failed) || error_no_memory(err);
}

static void work(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, work);
    struct error err;
    if (!carry_out(run, &err))
        run->failure = err;
    run->lane->runs -= 1;
    run->lane->body_bytes -= run->body_length;
    pthread_mutex_lock(&run->lock);
    run->is_done = true;
    if (!run->is_closed)
        loop_post(run->wake.loop, &run->wakeup);
    pthread_mutex_unlock(&run->lock);
    ref_release(&run->ref);
}

static void wake_up(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, wakeup);
    run->wake.call(run->wake.state);
}

static void free_run(struct ref *ref)
{
    struct run *run = CONTAINER_OF(ref, struct run, ref);
    json_decref(run->parameters);
    buffer_free(&run->result);
    pthread_mutex_destroy(&run->lock);
    free(run);
}

struct run *run_start(struct runner *runner, const struct operation *operation, bool is_for_peer,
                      struct text body, json_t *parameters, struct wake wake, struct error *err)
{
    struct lane *lane = is_for_peer ? &runner->for_peers : &runner->for_operators;
    bool has_room = lane->runs < RUNS_MAX && lane->body_bytes < BODIES_MAX;
    struct run *run = has_room ? malloc(sizeof *run + body.length) : NULL;
    if (!run) {
        json_decref(parameters);
        error_set(err, ERROR_OVERLOAD, "too many operations are waiting; try again");
        return NULL;
    }
    *run = (struct run){.node = runner->node,
                        .lane = lane,
                        .function = operation->function,
                        .parameters = parameters,
                        .wake = wake,
                        .work.run = work,
                        .wakeup.run = wake_up,
                        .body_length = body.length};
    if (body.length > 0)
        memcpy(run->body, body.data, body.length);
    ref_init(&run->ref, free_run);
    ref_retain(&run->ref);
    pthread_mutex_init(&run->lock, NULL);
    lane->runs += 1;
    lane->body_bytes += body.length;
    pool_submit(lane->pool, &run->work, PRIORITY_URGENT);
    return run;
}

enum flow run_poll(struct run *run, struct span *result, struct error *err)
{
    pthread_mutex_lock(&run->lock);
    bool is_done = run->is_done;
    pthread_mutex_unlock(&run->lock);
    if (!is_done)
        return FLOW_WAIT;
    if (run->failure.kind != ERROR_NONE) {
        *err = run->failure;
        return FLOW_ERROR;
    }
    *result =
        (struct span){(const uint8_t *)run->result.data, run->result.length, &run->ref, false};
    return FLOW_END;
}

void run_close(struct run *run)
{
    if (!run)
        return;
    pthread_mutex_lock(&run->lock);
    run->is_closed = true;
    loop_cancel(run->wake.loop, &run->wakeup);
    pthread_mutex_unlock(&run->lock);
    ref_release(&run->ref);
}

struct runner *runner_open(struct node *node, struct error *err)
{
    struct runner *runner = calloc(1, sizeof *runner);
    if (!runner) {
        error_no_memory(err);
        return NULL;
    }
    runner->node = node;
    gethostname(runner->host_name, MEMBER_NAME_MAX);
    runner->for_operators.pool = pool_create("admin", THREADS, err);
    if (runner->for_operators.pool && node->cluster)
        runner->for_peers.pool = pool_create("admin-peers", THREADS, err);
    if (node->cluster ? runner->for_peers.pool : runner->for_operators.pool)
        return runner;
    runner_close(runner);
    return NULL;
}

void runner_stop(struct runner *runner)
{
    if (!runner)
        return;
    pool_destroy(runner->for_operators.pool);
    pool_destroy(runner->for_peers.pool);
    runner->for_operators.pool = runner->for_peers.pool = NULL;
}

void runner_close(struct runner *runner)
{
    runner_stop(runner);
    free(runner);
}
