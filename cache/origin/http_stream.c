/* Whole-object mode. A stream runs as far as fills are waiting and then pauses, so an object larger
 * than the cache passes through. A fill behind every stream starts a new one from the first byte.
 *
 * Without a validator, only the bytes can show that a second stream is of the same version. So the
 * first stream over each block leaves a digest of all up to its end, and any later stream holds
 * that block back from readers until it has matched the digest. */
#include <stdlib.h>

#include "base/checksum.h"
#include "cache/origin/errands.h"

#define IDLE_MS (10 * SECOND_MS)
#define IDLE_IF_CROWDED_MS 500
/* libcurl inflates all that it has read before it pauses, so this bounds that memory. */
#define DECODING_BUFFER_SIZE (16L * 1024)

struct stream_proof {
    bool is_extending; /* A stream has given readers bytes beyond the last digest. */
    size_t count;
    XXH128_hash_t digests[];
};

struct stream {
    struct errand errand;
    struct list link;
    struct version *version;
    struct list fills;
    uint64_t position;  /* Bytes dealt with. */
    uint64_t delivered; /* Where libcurl's next bytes start; before `position` after a pause. */
    uint64_t proven;    /* Where the last block that it has proved ends. */
    uint64_t farthest, idle_since;
    XXH3_state_t *hash; /* Only without a validator. */
    bool is_holding;    /* The current block must match its digest first. */
};

static struct stream *stream_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct stream, errand);
}

static struct fill *fill_of(struct list *link)
{
    return CONTAINER_OF(link, struct fill, link);
}

static size_t proven_blocks(const struct version *version)
{
    return version->stream_proof->count;
}

/* After a reload an origin has two drivers for a while, and a proof is for one loop at a time. So
 * this gives the fill to the other if that is using the proof, and then returns false. */
static bool take_proof(struct http_origin *http, struct version *version, struct fill *fill)
{
    pthread_mutex_lock(&version->lock);
    bool is_ours = !fill || !version->prover || version->prover == http;
    if (is_ours) {
        version->prover = http;
        version->prover_uses++;
    } else {
        struct list alone;
        list_init_with(&alone, &fill->link);
        inbox_put_fills(&version->prover->inbox, &alone);
    }
    pthread_mutex_unlock(&version->lock);
    return is_ours;
}

static void leave_proof(struct version *version)
{
    pthread_mutex_lock(&version->lock);
    if (--version->prover_uses == 0)
        version->prover = NULL;
    pthread_mutex_unlock(&version->lock);
}

static enum verdict changed(struct stream *stream)
{
    return errand_fail(&stream->errand, VERDICT_REFUSED, ERROR_CHANGED,
                       "it changed, or cannot be resumed, while it was being read");
}

static void publish(struct stream *stream)
{
    LIST_EACH (link, &stream->fills) {
        struct fill *fill = fill_of(link);
        fill_publish(fill, stream->position);
        if (fill->position >= min_u64(fill->end, stream->version->size)) {
            list_remove(link);
            fill_finish(fill);
        }
    }
}

static void drop_unwanted(struct stream *stream)
{
    struct list all;
    list_init(&all);
    list_splice(&all, &stream->fills);
    for (struct list *link; (link = list_pop(&all));)
        if (!fill_abandon(fill_of(link)))
            list_append(&stream->fills, link);
}

static void begin_block(struct stream *stream)
{
    struct version *version = stream->version;
    struct fill *passing =
        fill_offer(version, stream->position, BLOCK_SIZE, stream->errand.trace, NULL);
    if (passing)
        list_append(&stream->fills, &passing->link);
    if (!stream->hash)
        return;
    struct stream_proof *proof = version->stream_proof;
    stream->is_holding = stream->position / BLOCK_SIZE < proof->count || proof->is_extending;
    proof->is_extending |= !stream->is_holding;
}

static enum verdict extend_proof(struct stream *stream, XXH128_hash_t digest)
{
    struct version *version = stream->version;
    size_t count = proven_blocks(version);
    struct stream_proof *proof =
        realloc(version->stream_proof, sizeof *proof + (count + 1) * sizeof digest);
    if (!proof) {
        error_no_memory(&stream->errand.error);
        return VERDICT_REFUSED;
    }
    proof->digests[proof->count++] = digest;
    proof->is_extending = false;
    version->stream_proof = proof;
    return VERDICT_GO_ON;
}

static enum verdict prove_block(struct stream *stream)
{
    stream->proven = stream->position;
    if (!stream->hash)
        return VERDICT_GO_ON;
    size_t block = (stream->position - 1) / BLOCK_SIZE;
    XXH128_hash_t digest = XXH3_128bits_digest(stream->hash);
    if (!stream->is_holding)
        return extend_proof(stream, digest);
    bool matches = block < proven_blocks(stream->version) &&
                   XXH128_isEqual(digest, stream->version->stream_proof->digests[block]);
    return matches ? VERDICT_GO_ON : changed(stream);
}

static enum verdict take_within_block(struct stream *stream, const uint8_t *data, size_t length)
{
    uint64_t size = stream->version->size;
    if (length > size - stream->position || stream->position >= OBJECT_SIZE_MAX)
        return changed(stream);
    if (stream->position % BLOCK_SIZE == 0)
        begin_block(stream);
    LIST_EACH (link, &stream->fills)
        fill_write(fill_of(link), stream->position, data, length);
    if (stream->hash)
        XXH3_128bits_update(stream->hash, data, length);
    stream->position += length;
    stream->errand.progressed |= stream->position > stream->farthest;
    stream->farthest = max_u64(stream->farthest, stream->position);

    bool ends_block = stream->position % BLOCK_SIZE == 0 || stream->position == size;
    enum verdict verdict = ends_block ? prove_block(stream) : VERDICT_GO_ON;
    if (verdict == VERDICT_GO_ON && (ends_block || !stream->is_holding))
        publish(stream);
    return verdict;
}

/* At a block's start. A fill for it may be on its way here, and would need a second stream. */
static bool should_pause(struct stream *stream)
{
    drop_unwanted(stream);
    LIST_EACH (link, &stream->fills)
        if (fill_of(link)->offset == stream->position)
            return false;
    return list_is_empty(&stream->fills) || fill_is_under_way(stream->version, stream->position);
}

static enum verdict body(struct errand *errand, const uint8_t *data, size_t length)
{
    struct stream *stream = stream_of(errand);
    for (size_t done = stream->position - stream->delivered; done < length;) {
        uint64_t within = stream->position % BLOCK_SIZE;
        if (within == 0 && stream->position > 0 && should_pause(stream))
            return VERDICT_PAUSE;
        size_t part = min_u64(length - done, BLOCK_SIZE - within);
        enum verdict verdict = take_within_block(stream, data + done, part);
        if (verdict != VERDICT_GO_ON)
            return verdict;
        done += part;
    }
    stream->delivered += length;
    return VERDICT_GO_ON;
}

/* Whether some stream of this version has been further. */
static bool ends_too_soon(const struct stream *stream)
{
    const struct stream_proof *proof = stream->version->stream_proof;
    uint64_t size = stream->version->size;
    return stream->position < stream->farthest ||
           (size != SIZE_UNKNOWN && stream->position < size) ||
           (proof && divide_up(stream->position, BLOCK_SIZE) < proof->count + proof->is_extending);
}

static enum verdict complete(struct errand *errand)
{
    struct stream *stream = stream_of(errand);
    struct version *version = stream->version;
    if (ends_too_soon(stream))
        return changed(stream);
    enum verdict verdict = stream->proven < stream->position ? prove_block(stream) : VERDICT_GO_ON;
    if (verdict != VERDICT_GO_ON)
        return verdict;
    /* Another stream may have found the size since this one took its last bytes. */
    if (!version_set_size(version, stream->position))
        return changed(stream);
    LIST_EACH (link, &stream->fills) {
        list_remove(link);
        fill_publish(fill_of(link), stream->position);
        fill_finish(fill_of(link));
    }
    return VERDICT_DONE;
}

static enum priority priority(struct errand *errand)
{
    enum priority best = PRIORITY_BACKGROUND;
    LIST_EACH (link, &stream_of(errand)->fills)
        best = fill_of(link)->priority < best ? fill_of(link)->priority : best;
    return best;
}

static bool is_pointless(struct errand *errand)
{
    struct stream *stream = stream_of(errand);
    uint64_t now = clock_ms();
    drop_unwanted(stream);
    if (!list_is_empty(&stream->fills)) {
        stream->idle_since = now;
        return false;
    }
    return stream->position == 0 ||
           now - stream->idle_since >
               (exchanges_are_crowded(errand->http) ? IDLE_IF_CROWDED_MS : IDLE_MS);
}

void errand_accept_encodings(struct transfer *transfer)
{
    curl_easy_setopt(transfer->easy, CURLOPT_BUFFERSIZE, DECODING_BUFFER_SIZE);
    if (curl_easy_setopt(transfer->easy, CURLOPT_ACCEPT_ENCODING, "") != CURLE_OK)
        transfer->out_of_memory = true;
}

static void prepare(struct errand *errand, struct transfer *transfer)
{
    struct stream *stream = stream_of(errand);
    stream->position = stream->delivered = stream->proven = 0;
    if (stream->hash)
        XXH3_128bits_reset(stream->hash);
    errand_accept_encodings(transfer);
}

static enum verdict head(struct errand *errand, const struct http_reply *reply)
{
    struct stream *stream = stream_of(errand);
    if (reply->status == 206)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it answered 206 unasked");
    /* Bytes past the last digest were given out by a stream that has since broken off. */
    if (stream->hash && stream->farthest > proven_blocks(stream->version) * BLOCK_SIZE)
        return changed(stream);
    return errand_check_version(errand, reply, stream->version);
}

static void end(struct errand *errand, const struct error *failure)
{
    struct stream *stream = stream_of(errand);
    struct version *version = stream->version;
    list_remove(&stream->link);
    /* The next request is better off with a new stream than with the hope of matching this one. */
    if (stream->hash && proven_blocks(version) < divide_up(version->size, BLOCK_SIZE))
        version_retire(version);
    for (struct list *link; (link = list_pop(&stream->fills));)
        errand_fail_fill(fill_of(link), failure);
    if (stream->hash)
        leave_proof(version);
    XXH3_freeState(stream->hash);
    version_release(version);
    free(stream);
}

static struct stream *create(struct http_origin *http, struct version *version)
{
    static const struct errand_ops ops = {priority, is_pointless, prepare, head,
                                          body,     complete,     end};
    struct stream *stream = calloc(1, sizeof *stream);
    bool needs_proof = version->validator.data[0] == VALIDATOR_MADE_UP;
    if (!stream || (needs_proof && !(stream->hash = XXH3_createState()))) {
        free(stream);
        return NULL;
    }
    if (stream->hash) {
        XXH3_128bits_reset(stream->hash);
        take_proof(http, version, NULL);
    }
    stream->errand =
        (struct errand){.ops = &ops, .http = http, .path = version->path, .version = version};
    stream->version = version_retain(version);
    stream->idle_since = clock_ms();
    list_init(&stream->fills);
    list_append(&http->streams, &stream->link);
    return stream;
}

struct errand *http_stream_take_over(struct errand *probe, struct version *version,
                                     struct fill *first_fill, struct text start)
{
    if (version->validator.data[0] == VALIDATOR_MADE_UP &&
        !(version->stream_proof = calloc(1, sizeof *version->stream_proof)))
        return NULL;
    struct stream *stream = create(probe->http, version);
    if (!stream)
        return NULL;
    if (first_fill)
        list_append(&stream->fills, &first_fill->link);
    errand_hand_over(probe, &stream->errand);
    if (start.length > 0)
        body(&stream->errand, (const uint8_t *)start.data, start.length);
    return &stream->errand;
}

static struct stream *nearest_before(struct http_origin *http, const struct fill *fill)
{
    struct stream *nearest = NULL;
    LIST_EACH (link, &http->streams) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        if (stream->version == fill->version && stream->position <= fill->position &&
            (!nearest || stream->position > nearest->position))
            nearest = stream;
    }
    return nearest;
}

static void join_stream(struct http_origin *http, struct fill *fill)
{
    struct version *version = fill->version;
    struct error err;
    char kind = version->validator.data[0];
    if (fill->position >= version->size) {
        fill_finish(fill);
        return;
    }
    if (kind == VALIDATOR_CONTENT || (kind == VALIDATOR_MADE_UP && !version->stream_proof)) {
        error_set(&err, ERROR_CHANGED,
                  "%s/%s has no validator, so what is missing of it cannot be fetched",
                  version->origin->name.data, version->path.data);
        fill_fail(fill, &err);
        return;
    }
    struct stream *running = nearest_before(http, fill);
    struct stream *stream = running ? running : create(http, version);
    if (!stream) {
        error_no_memory(&err);
        fill_fail(fill, &err);
        return;
    }
    list_append(&stream->fills, &fill->link);
    if (running) {
        errand_resume(&stream->errand);
    } else {
        stream->errand.trace = fill->trace;
        errand_start(&stream->errand);
    }
}

void http_fetch_from_stream(struct http_origin *http, struct fill *fill)
{
    struct version *version = version_retain(fill->version);
    if (take_proof(http, version, fill)) {
        join_stream(http, fill);
        leave_proof(version);
    }
    version_release(version);
}
