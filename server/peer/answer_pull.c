#include "cache/catalog.h"
#include "cache/disk/store.h"
#include "cache/prefetch.h"
#include "cache/reader.h"
#include "cache/source.h"
#include "server/peer/answer.h"
#include "server/peer/routes.h"

#define STORED_CHECK_MS 5
#define STORED_WAIT_MS (8 * SECOND_MS)

struct pull_answer {
    struct answer answer;
    struct version *version;
    uint64_t offset, end;
    struct reader *reader; /* Only if the peer waits. */
    uint64_t read_at;
};

static struct pull_answer *pull_of(struct answer *answer)
{
    return CONTAINER_OF(answer, struct pull_answer, answer);
}

static bool take_object(struct pull_answer *pull, struct decoder *in, struct error *err)
{
    if (in->rest.length == 0)
        return true;
    struct object *object = object_decode(pull->answer.node->cache, in, clock_wall_ms(), err);
    if (object)
        catalog_offer(object);
    object_release(object);
    return object != NULL;
}

static bool begin(struct answer *answer, struct decoder *in, struct error *err)
{
    struct pull_answer *pull = pull_of(answer);
    pull->version = answer_read_version(answer, in, err);
    if (!pull->version)
        return false;
    pull->offset = decode_u64(in);
    uint64_t length = decode_u64(in);
    bool waits = decode_u64(in);
    uint64_t size = min_u64(pull->version->size, OBJECT_SIZE_MAX);
    if (in->failed || pull->offset > size ||
        (waits && length > BLOCK_SIZE - pull->offset % BLOCK_SIZE))
        return error_set(err, ERROR_INVALID, "a pull has a malformed range");
    length = min_u64(length, size - pull->offset);
    pull->end = pull->offset + length;
    if (!take_object(pull, in, err))
        return false;
    if (!waits) {
        prefetch_range(pull->version, pull->offset, length, &answer->request->trace);
        return true;
    }
    struct read_options options = {answer->wake, PRIORITY_BACKGROUND, REACH_ORIGIN,
                                   &answer->request->trace};
    pull->reader = reader_open(pull->version, pull->offset, length, &options, err);
    return pull->reader != NULL;
}

static bool is_stored(const struct pull_answer *pull)
{
    struct store *store = cache_store(pull->answer.node->cache);
    uint64_t end = min_u64(pull->end, pull->version->size);
    return !store || end <= pull->offset ||
           store_presence(store, pull->version, pull->offset, end) == STORE_HAS;
}

static enum flow await_disk(struct pull_answer *pull, struct error *err)
{
    if (pull->read_at == 0) {
        pull->read_at = pull->answer.fed_at = clock_ms();
        pull->answer.beat_ms = STORED_CHECK_MS;
        timer_stop(&pull->answer.beat);
    }
    if (is_stored(pull))
        return FLOW_END;
    if (clock_ms() - pull->read_at < STORED_WAIT_MS)
        return FLOW_WAIT;
    error_set(err, ERROR_SYSTEM, "its disk did not take the bytes");
    return FLOW_ERROR;
}

static enum flow read_through(struct pull_answer *pull, struct error *err)
{
    struct span span;
    enum flow flow;
    while ((flow = reader_next(pull->reader, SIZE_MAX, &span, err)) == FLOW_DATA)
        ref_release(span.owner);
    pull->answer.waits_for = reader_tier(pull->reader);
    return flow == FLOW_END ? await_disk(pull, err) : flow;
}

static enum flow next(struct answer *answer, struct error *err)
{
    struct pull_answer *pull = pull_of(answer);
    enum flow flow = pull->reader ? read_through(pull, err) : FLOW_END;
    return flow == FLOW_END ? answer_with_number(answer, FRAME_RESULT, 0, err) : flow;
}

static void close_pull(struct answer *answer)
{
    reader_close(pull_of(answer)->reader);
    version_release(pull_of(answer)->version);
}

void route_peer_pull(struct node *node, struct request *request, struct text rest)
{
    static const struct answer_ops ops = {sizeof(struct pull_answer), begin, next, close_pull};
    (void)rest;
    answer_request(node, request, &ops);
}
