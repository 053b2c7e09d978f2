#include "cache/cache.h"
#include "cache/gather.h"
#include "cache/prefetch.h"
#include "cache/reader.h"
#include "server/peer/answer.h"
#include "server/peer/context.h"
#include "server/peer/routes.h"

/* One gather each, since a question may find some of its ranges and not others. */
struct batch_item {
    struct byte_range range;
    struct gather *gather;
    bool is_missing;
};

struct bytes_answer {
    struct answer answer;
    struct version *version;
    bool freezes; /* It counts in the version's `frozen`. */
    struct read_options options;
    struct batch_item *items;
    size_t count;

    struct reader *reader; /* For one long range. */

    struct span memory; /* For a batch. Moves up as frames go out. */
    size_t gathered, sent;
};

static struct bytes_answer *bytes_of(struct answer *answer)
{
    return CONTAINER_OF(answer, struct bytes_answer, answer);
}

/* The asker may not know yet where a stream ends, so a range may reach past that. */
static bool read_ranges(struct bytes_answer *bytes, struct decoder *in, uint64_t *total)
{
    uint64_t size = bytes->version->size;
    for (size_t i = 0; i < bytes->count; i++) {
        uint64_t offset = decode_u64(in);
        uint64_t end = decode_u64(in);
        if (offset >= end || end > OBJECT_SIZE_MAX ||
            offset / BLOCK_SIZE != (end - 1) / BLOCK_SIZE ||
            (bytes->count > 1 && (end > size || size == SIZE_UNKNOWN)))
            return false;
        bytes->items[i].range = (struct byte_range){offset, end - offset};
        *total += end - offset;
    }
    return *total <= READ_BYTES_MAX;
}

static bool start_batch(struct bytes_answer *bytes, uint64_t total, struct error *err)
{
    uint8_t *into = cache_alloc_span(bytes->answer.node->cache, total, &bytes->memory, err);
    for (size_t i = 0; into && i < bytes->count; i++) {
        struct batch_item *item = &bytes->items[i];
        item->gather = gather_ranges(bytes->version, &item->range, 1, into, &bytes->options, err);
        if (!item->gather)
            return false;
        into += item->range.length;
        struct error shows_again;
        gather_poll(item->gather, &shows_again);
    }
    return into != NULL;
}

static bool begin(struct answer *answer, struct decoder *in, struct error *err)
{
    struct bytes_answer *bytes = bytes_of(answer);
    bytes->version = answer_read_version(answer, in, err);
    if (!bytes->version)
        return false;
    bytes->options.wake = answer->wake;
    bytes->options.trace = &answer->request->trace;
    bytes->options.priority = (enum priority)min_u64(decode_u64(in), PRIORITY_BACKGROUND);
    uint64_t kind = decode_u64(in);
    bytes->options.reach = kind == READ_QUESTION ? REACH_CACHE : REACH_ORIGIN;
    bytes->freezes = kind == READ_FROZEN;
    if (bytes->freezes)
        bytes->version->frozen++;
    uint64_t count = decode_u64(in);
    if (count == 0 || count > READ_RANGES_MAX)
        return error_set(err, ERROR_INVALID, "a read has from 1 to %d ranges", READ_RANGES_MAX);
    bytes->items = request_alloc(answer->request, count * sizeof *bytes->items);
    if (!bytes->items)
        return error_no_memory(err);
    bytes->count = count;
    uint64_t total = 0;
    if (!read_ranges(bytes, in, &total))
        return error_set(err, ERROR_INVALID, "a read has a malformed range");

    struct byte_range first = bytes->items[0].range;
    uint64_t size = bytes->version->size;
    if (count > 1 || (total <= CHUNK_SIZE && size != SIZE_UNKNOWN && first.offset + total <= size))
        return start_batch(bytes, total, err);
    bytes->reader = reader_open(bytes->version, first.offset, first.length, &bytes->options, err);
    return bytes->reader != NULL;
}

/* A replica that is found wanting gets its copy now. */
static void note_missing(struct bytes_answer *bytes, struct byte_range range)
{
    struct version *version = bytes->version;
    struct peer_source *peers = &bytes->answer.node->peers->source;
    if (range.offset < version->size &&
        peers->custody(peers, version->origin, version->path,
                       version_placed_block(version, range.offset)) == CUSTODY_REPLICA)
        prefetch_range(version, range.offset, min_u64(range.length, version->size - range.offset),
                       bytes->options.trace);
}

static enum flow next_of_range(struct bytes_answer *bytes, struct error *err)
{
    struct span span;
    enum flow flow = reader_next(bytes->reader, FRAME_PAYLOAD_MAX, &span, err);
    bytes->answer.waits_for = reader_tier(bytes->reader);
    if (flow == FLOW_DATA)
        return answer_with_span(&bytes->answer, FRAME_DATA, span, err);
    if (flow == FLOW_END)
        return answer_with_number(&bytes->answer, FRAME_RESULT, bytes->version->size, err);
    if (flow == FLOW_ERROR && err->kind == ERROR_NOT_FOUND)
        note_missing(bytes, bytes->items[0].range);
    return flow;
}

/* All are polled until one waits; they were all started at the beginning. */
static enum flow gather_batch(struct bytes_answer *bytes, struct error *err)
{
    for (; bytes->gathered < bytes->count; bytes->gathered++) {
        struct batch_item *item = &bytes->items[bytes->gathered];
        struct error failure;
        enum flow flow = gather_poll(item->gather, &failure);
        bytes->answer.waits_for = gather_tier(item->gather);
        item->is_missing = flow == FLOW_ERROR && failure.kind == ERROR_NOT_FOUND;
        if (item->is_missing) {
            note_missing(bytes, item->range);
        } else if (flow != FLOW_END) {
            if (flow == FLOW_ERROR)
                *err = failure;
            return flow;
        }
    }
    return FLOW_END;
}

static enum flow next_of_batch(struct bytes_answer *bytes, struct error *err)
{
    enum flow flow = gather_batch(bytes, err);
    if (flow != FLOW_END)
        return flow;
    if (bytes->sent == bytes->count)
        return answer_with_number(&bytes->answer, FRAME_RESULT, bytes->version->size, err);

    bool is_missing = bytes->items[bytes->sent].is_missing;
    struct span run = bytes->memory;
    run.length = 0;
    while (bytes->sent < bytes->count && bytes->items[bytes->sent].is_missing == is_missing &&
           run.length < FRAME_PAYLOAD_MAX) {
        struct byte_range *range = &bytes->items[bytes->sent].range;
        uint64_t part = min_u64(range->length, FRAME_PAYLOAD_MAX - run.length);
        run.length += part;
        range->length -= part;
        bytes->sent += range->length == 0;
    }
    bytes->memory.data += run.length;
    if (is_missing)
        return answer_with_number(&bytes->answer, FRAME_MISSING, run.length, err);
    ref_retain(run.owner);
    return answer_with_span(&bytes->answer, FRAME_DATA, run, err);
}

static enum flow next(struct answer *answer, struct error *err)
{
    struct bytes_answer *bytes = bytes_of(answer);
    return bytes->reader ? next_of_range(bytes, err) : next_of_batch(bytes, err);
}

static void close_reads(struct answer *answer)
{
    struct bytes_answer *bytes = bytes_of(answer);
    reader_close(bytes->reader);
    for (size_t i = 0; i < bytes->count; i++)
        gather_close(bytes->items[i].gather);
    ref_release(bytes->memory.owner);
    if (bytes->freezes)
        bytes->version->frozen--;
    version_release(bytes->version);
}

void route_peer_read(struct node *node, struct request *request, struct text rest)
{
    static const struct answer_ops ops = {sizeof(struct bytes_answer), begin, next, close_reads};
    (void)rest;
    answer_request(node, request, &ops);
}
