#include "server/peer/call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/metrics.h"
#include "base/turns.h"

#define TICK_MS 10
/* A member that health checks have given up on gets this long to show life in a call. */
#define DOWN_SILENCE_MS 750
/* A member that only ever says "wait" is passed over in the end. */
#define WAITING_MAX_MS (5 * MINUTE_MS)
#define QUEUED_MAX 8192

struct lanes {
    struct ref ref;
    struct lane {
        struct turns turns;
        size_t queued;
    } items[CALL_LANE_COUNT];
};

static void free_lanes(struct ref *ref)
{
    free(CONTAINER_OF(ref, struct lanes, ref));
}

/* NULL if memory runs out. */
static struct lane *lane_of(struct member *member, enum call_lane lane)
{
    struct ref *attached = member_attachment(member);
    if (!attached) {
        struct lanes *lanes = calloc(1, sizeof *lanes);
        if (!lanes)
            return NULL;
        ref_init(&lanes->ref, free_lanes);
        for (size_t i = 0; i < CALL_LANE_COUNT; i++)
            turns_init(&lanes->items[i].turns);
        attached = member_attach(member, &lanes->ref);
    }
    return &CONTAINER_OF(attached, struct lanes, ref)->items[lane];
}

/* Pulls and operations take as long as their work does, and no client waits for them. */
static bool is_for_a_read(const struct peer_call *call)
{
    return call->lane < CALL_PULL;
}

static void time_first_byte(struct peer_call *call)
{
    if (is_for_a_read(call) && !call->was_fed)
        timing_observe(TIMING_PEER_FIRST_BYTE, clock_ns() - call->sent_ns);
    call->was_fed = true;
}

static void count_end(struct peer_call *call, enum call_outcome outcome)
{
    metric_add(METRIC_QUEUE_PEER, list_is_linked(&call->queue_link) ? -1 : 0);
    if (!is_for_a_read(call))
        return;
    metric_add(METRIC_PEER_ERRORS, outcome == CALL_BROKEN);
    if (call->is_connected && call->failure.kind == ERROR_TIMEOUT)
        time_first_byte(call);
    if (call->was_fed)
        timing_observe(TIMING_PEER_DURATION, clock_ns() - call->sent_ns);
}

static void end(struct peer_call *call, enum call_outcome outcome)
{
    struct member *member = call->member;
    count_end(call, outcome);
    if (call->is_connected || list_is_linked(&call->queue_link)) {
        struct lane *lane = lane_of(member, call->lane);
        *(call->is_connected ? &lane->turns.running[call->priority] : &lane->queued) -= 1;
    }
    list_remove(&call->link);
    list_remove(&call->queue_link);
    transfer_close(&call->transfer);
    buffer_free(&call->body);
    buffer_free(&call->frame);
    free(call->trace);
    struct error failure = call->failure;
    call->ops->end(call, outcome, outcome == CALL_DONE ? NULL : &failure);
    member_release(member);
}

static void blame_member(struct peer_call *call)
{
    error_wrap(&call->failure, "peer %s", call->member->id);
    if (member_is_up(call->member))
        log_for(call->trace, LOG_WARN, "passing over %s", call->failure.message);
    member_report_failure(call->member);
    end(call, CALL_BROKEN);
}

static bool take_frame(struct peer_call *call)
{
    struct text payload = {call->frame.data + FRAME_HEAD_SIZE, call->head.length};
    if (!frame_payload_is_intact(&call->head, payload)) {
        metric_add(METRIC_CHECKSUM_FAILURES_PEER, 1);
        return error_set(&call->failure, ERROR_UPSTREAM, "its reply failed a checksum");
    }
    call->frame.length = 0;
    call->has_result = call->head.kind == FRAME_RESULT;
    call->is_declined = call->head.kind == FRAME_FAILURE;
    bool is_sound =
        call->is_declined || !call->ops->frame || call->ops->frame(call, call->head.kind, payload);
    call->heard_at = clock_ms();
    if (call->head.kind != FRAME_WAIT) {
        call->fed_at = call->heard_at;
        time_first_byte(call);
    }
    if (call->is_declined)
        failure_decode(payload, &call->failure);
    call->has_result &= is_sound;
    return is_sound || error_set(&call->failure, ERROR_UPSTREAM, "its reply is malformed");
}

static bool take_bytes(struct peer_call *call, const uint8_t *data, size_t length)
{
    while (length > 0) {
        bool has_head = call->frame.length >= FRAME_HEAD_SIZE;
        size_t part = min_u64(length, FRAME_HEAD_SIZE + (has_head ? call->head.length : 0) -
                                          call->frame.length);
        buffer_append(&call->frame, data, part);
        data += part;
        length -= part;
        if (call->frame.failed)
            return error_no_memory(&call->failure);
        if (call->frame.length < FRAME_HEAD_SIZE)
            break;
        if (!has_head &&
            !frame_read_head(&call->series, (const uint8_t *)call->frame.data, &call->head))
            return error_set(&call->failure, ERROR_UPSTREAM, "its reply does not prove the secret");
        if (call->frame.length == FRAME_HEAD_SIZE + call->head.length && !take_frame(call))
            return false;
        if (call->has_result || call->is_declined)
            break;
    }
    return true;
}

static enum transfer_verdict on_body(struct transfer *transfer, const uint8_t *data, size_t length)
{
    struct peer_call *call = CONTAINER_OF(transfer, struct peer_call, transfer);
    bool go_on = transfer_status(transfer) == 200 && !call->has_result && !call->is_declined &&
                 take_bytes(call, data, length);
    return go_on ? TRANSFER_CONTINUE : TRANSFER_STOP;
}

static void connect_next(struct peers *peers, struct member *member, enum call_lane which);

static void on_done(struct transfer *transfer, const struct error *failure)
{
    struct peer_call *call = CONTAINER_OF(transfer, struct peer_call, transfer);
    struct peers *peers = call->peers;
    struct member *member = member_retain(call->member);
    enum call_lane lane = call->lane;
    int status = transfer_status(transfer);
    if (call->has_result || call->is_declined) {
        end(call, call->has_result ? CALL_DONE : CALL_DECLINED);
    } else {
        if (status != 200 && status != 0)
            error_set(&call->failure, ERROR_UPSTREAM, "it answered %d", status);
        else if (call->failure.kind == ERROR_NONE)
            error_set(&call->failure, ERROR_UPSTREAM, "%s",
                      failure ? failure->message : "its reply ended early");
        blame_member(call);
    }
    connect_next(peers, member, lane);
    member_release(member);
}

static bool connect_call(struct peer_call *call)
{
    struct peers *peers = call->peers;
    call->sent_ns = clock_ns();
    call->heard_at = call->fed_at = clock_ms();
    call->series.trust = cluster_trust(peers->cluster);
    call->transfer = (struct transfer){.on_body = on_body, .on_done = on_done};
    if (is_for_a_read(call))
        metric_add(call->lane == CALL_QUESTION ? METRIC_PEER_QUESTIONS : METRIC_PEER_REQUESTS, 1);
    if (!cluster_open_transfer(peers->cluster, call->member, &call->transfer, peers->transfers,
                               call->target, buffer_text(&call->body), &call->series.proof,
                               &call->failure))
        return false;
    transfer_add_trace(&call->transfer, call->trace);
    return transfer_start(&call->transfer, &call->failure);
}

/* Puts the call in the queue for its priority, unless it is there. */
static void queue_call(struct peer_call *call, struct lane *lane)
{
    enum priority priority = call->ops->priority ? call->ops->priority(call) : PRIORITY_URGENT;
    if (list_is_linked(&call->queue_link) && priority == call->priority)
        return;
    call->priority = priority;
    list_remove(&call->queue_link);
    list_append(&lane->turns.queues[priority], &call->queue_link);
}

/* Calls for a member that is down stay queued until the tick ends them. */
static void connect_next(struct peers *peers, struct member *member, enum call_lane which)
{
    struct lane *lane = lane_of(member, which);
    size_t all = peers->settings->peer_connections;
    struct turn_limits limits = {all, turns_beside_reserve(all, 8), divide_up(all, 2)};
    enum priority priority;
    for (struct list *link;
         member_is_up(member) && (link = turns_take(&lane->turns, limits, &priority));) {
        struct peer_call *call = CONTAINER_OF(link, struct peer_call, queue_link);
        lane->queued--;
        metric_add(METRIC_QUEUE_PEER, -1);
        call->is_connected = true;
        if (!connect_call(call))
            end(call, CALL_BROKEN);
    }
}

static void check_call(struct peer_call *call, uint64_t now)
{
    uint64_t silence = call->is_connected && now > call->heard_at ? now - call->heard_at : 0;
    bool is_down = !member_is_up(call->member);
    if (call->ops->watch && !call->ops->watch(call, now)) {
        end(call, CALL_DONE);
    } else if (is_down && !call->is_connected) {
        error_set(&call->failure, ERROR_UPSTREAM, "peer %s is down", call->member->id);
        end(call, CALL_BROKEN);
    } else if (silence > call->peers->settings->peer_timeout ||
               (is_down && silence > DOWN_SILENCE_MS)) {
        error_set(&call->failure, ERROR_TIMEOUT, "it was silent for %" PRIu64 " ms", silence);
        blame_member(call);
    } else if (call->is_connected && now > call->fed_at + WAITING_MAX_MS) {
        error_set(&call->failure, ERROR_TIMEOUT, "peer %s kept waiting", call->member->id);
        end(call, CALL_BROKEN);
    }
}

/* Checking a call may start or end others, so each is moved over before it is looked at. */
static void tick(struct timer *timer)
{
    struct peers *peers = CONTAINER_OF(timer, struct peers, tick);
    uint64_t now = clock_ms();
    struct list unchecked;
    list_init(&unchecked);
    list_splice(&unchecked, &peers->calls);
    for (struct list *link; (link = list_pop(&unchecked));) {
        struct peer_call *call = CONTAINER_OF(link, struct peer_call, link);
        struct member *member = member_retain(call->member);
        enum call_lane lane = call->lane;
        list_append(&peers->calls, link);
        if (!call->is_connected)
            queue_call(call, lane_of(member, lane));
        check_call(call, now);
        connect_next(peers, member, lane);
        member_release(member);
    }
    if (!list_is_empty(&peers->calls))
        timer_start(timer, TICK_MS);
}

void peer_call_init(struct peer_call *call, const struct peer_call_ops *ops, struct peers *peers,
                    struct member *member, enum call_lane lane, const char *target,
                    const struct trace *trace)
{
    *call = (struct peer_call){.ops = ops,
                               .peers = peers,
                               .member = member_retain(member),
                               .lane = lane,
                               .target = target,
                               .trace = trace_clone(trace)};
    request_encode_start(peers->settings->peer_timeout, &call->body);
}

void peer_call_start(struct peer_call *call)
{
    struct peers *peers = call->peers;
    struct lane *lane = lane_of(call->member, call->lane);
    if (!lane || call->body.failed || lane->queued >= QUEUED_MAX) {
        error_set(&call->failure, ERROR_OVERLOAD, "no room to queue a call to peer %s",
                  call->member->id);
        end(call, CALL_BROKEN);
        return;
    }
    list_append(&peers->calls, &call->link);
    queue_call(call, lane);
    lane->queued++;
    metric_add(METRIC_QUEUE_PEER, 1);
    if (!timer_is_running(&peers->tick))
        timer_start(&peers->tick, TICK_MS);
    struct member *member = member_retain(call->member);
    connect_next(peers, member, call->lane);
    member_release(member);
}

void peer_call_post(struct peer_call *call)
{
    struct peers *peers = call->peers;
    pthread_mutex_lock(&peers->outbox_lock);
    list_append(&peers->outbox, &call->link);
    pthread_mutex_unlock(&peers->outbox_lock);
    loop_post(peers->loop, &peers->outbox_task);
}

static void start_posted(struct task *task)
{
    struct peers *peers = CONTAINER_OF(task, struct peers, outbox_task);
    struct list posted;
    list_init(&posted);
    pthread_mutex_lock(&peers->outbox_lock);
    list_splice(&posted, &peers->outbox);
    pthread_mutex_unlock(&peers->outbox_lock);
    for (struct list *link; (link = list_pop(&posted));)
        peer_call_start(CONTAINER_OF(link, struct peer_call, link));
}

void peer_calls_init(struct peers *peers)
{
    pthread_mutex_init(&peers->outbox_lock, NULL);
    list_init(&peers->outbox);
    list_init(&peers->calls);
    peers->outbox_task.run = start_posted;
    timer_init(&peers->tick, peers->loop, tick);
}

void peer_calls_close(struct peers *peers)
{
    list_splice(&peers->calls, &peers->outbox);
    for (struct list *link; (link = list_pop(&peers->calls));) {
        struct peer_call *call = CONTAINER_OF(link, struct peer_call, link);
        call->failure = source_closing;
        end(call, CALL_CLOSED);
    }
    timer_stop(&peers->tick);
    pthread_mutex_destroy(&peers->outbox_lock);
}
