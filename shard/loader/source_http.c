/* Files behind an http(s) URL: on any server with ranges, or on a nearshard cluster. */
#include "shard/loader/source.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "shard/loader/cluster.h"
#include "shard/loader/http_service.h"
#include "shard/loader/shortcut.h"
#include "shard/ring.h"

#define PROBE_SIZE (16 * KIB) /* Most headers fit, and then opening takes one round trip. */
#define PARCEL_MAX (32 * MIB)
#define GAP_MAX (512 * KIB) /* Receiving less than this is quicker than a far round trip. */
#define RANGES_MAX 200      /* In one request; Apache takes no more. */
#define RUN_LEAST KIB       /* Each range of a request costs about 100 bytes of framing. */
#define BACKOFF_FIRST_MS 100
#define BACKOFF_MAX_MS (10 * SECOND_MS)
#define RETRY_AFTER_MAX_MS MINUTE_MS
#define FAILOVER_MS (5 * SECOND_MS) /* Silence after which another node is tried. */

struct http_source {
    struct loader_source base;
    struct http_client *client;
    struct http_service *service; /* NULL for a plain server, or a node. */
    struct url_parts url;         /* Its query goes with every file. */
    atomic_bool has_answered;
    _Atomic enum {
        SEVERAL_UNTRIED,
        SEVERAL_WORK,
        SEVERAL_FAIL
    } several_ranges;

    pthread_mutex_t lock; /* Held while finding out what the server can do, so that one asks. */
    char release[RELEASE_NAME_SIZE]; /* Of the first file, if it is of one. */
    bool asked_for_ring;
    struct client_cluster *cluster;
};

struct http_file {
    struct source_file base;
    struct http_version version;
    struct buffer path; /* Encoded. */
    struct client_cluster *cluster;
    uint64_t object_hash;
    struct shortcut shortcut;
    uint64_t probed;
    uint8_t probe[PROBE_SIZE];
};

/* The tries to get one range. */
struct fetch {
    struct http_get get;
    struct http_source *source;
    struct http_file *file;
    struct parcel *parcel; /* NULL while opening. */
    bool cut_by_node;      /* The range is one of the slice, not of the file. */
    uint64_t failures;     /* In a row. */
};

static struct http_source *source_of(const struct source_file *file)
{
    return CONTAINER_OF(file->source, struct http_source, base);
}

static bool is_strong(const char *etag)
{
    return etag[0] && strncmp(etag, "W/", 2) != 0;
}

static bool changed(struct error *err)
{
    return error_set(err, ERROR_CHANGED,
                     "the file changed on the server while it was being loaded; load it again");
}

/* No other try and no other node can make up for these. */
static bool is_final(const struct error *err)
{
    return err->kind == ERROR_CANCELLED || err->kind == ERROR_DAMAGED;
}

static bool check_version(struct http_get *get, struct error *err)
{
    const struct fetch *fetch = CONTAINER_OF(get, struct fetch, get);
    const struct http_version *opened = &fetch->file->version;
    const struct http_version *now = &get->reply.version;
    if (fetch->cut_by_node)
        return (now->size == fetch->parcel->wants->slice.size &&
                strcmp(get->reply.file_etag, opened->etag) == 0) ||
               changed(err);
    return (now->size == opened->size && strcmp(now->etag, opened->etag) == 0 &&
            (is_strong(opened->etag) || strcmp(now->modified, opened->modified) == 0)) ||
           changed(err);
}

static bool put_bytes(struct http_get *get, const uint8_t *bytes, size_t length, struct error *err)
{
    (void)err;
    const struct fetch *fetch = CONTAINER_OF(get, struct fetch, get);
    struct parcel *parcel = fetch->parcel;
    if (!parcel) {
        memcpy(fetch->file->probe + get->start, bytes, length);
    } else if (fetch->cut_by_node) {
        const struct want *want = parcel->wants;
        memcpy(want->data + get->start, bytes, length);
        parcel_advance(parcel, slice_file_offset(&want->slice, get->start + length - 1) + 1,
                       length);
    } else {
        parcel_put(parcel, bytes, length);
    }
    return true;
}

static uint64_t next_wanted(const struct parcel *parcel)
{
    size_t hint = 0;
    uint64_t offset = parcel->start;
    uint8_t *into;
    return parcel_next_run(parcel, &hint, &offset, &into) ? offset : parcel->start;
}

static bool skip_gap(struct http_get *get, uint64_t offset)
{
    struct parcel *parcel = CONTAINER_OF(get, struct fetch, get)->parcel;
    if (next_wanted(parcel) < offset)
        return false;
    parcel_advance(parcel, offset, 0);
    return true;
}

static void write_request(const struct fetch *fetch, const char *server, struct buffer *url,
                          struct buffer *condition)
{
    const struct http_file *file = fetch->file;
    struct http_service *service = fetch->source->service;
    if (service) {
        service->append_server(service, url);
        buffer_append_text(url, buffer_text(&file->path));
    } else if (!fetch->cut_by_node) {
        buffer_printf(url, "%s%s%s", server, file->path.data, fetch->source->url.query);
    } else {
        /* This route refuses a query that it does not know. */
        const struct want *want = fetch->parcel->wants;
        buffer_printf(url, "%s/v1/tensors%s?tensor=", server, file->path.data);
        buffer_append_url_path(url, text_of(want->name));
        buffer_printf(url, "&dim=%d&start=%" PRIu64 "&stop=%" PRIu64, want->cut.dim,
                      want->cut.start, want->cut.stop);
    }
    if (file->cluster)
        buffer_printf(condition, "%s: %s",
                      fetch->cut_by_node ? "Nearshard-If-File-Match" : "If-Match",
                      file->version.etag);
}

static bool try_server(struct fetch *fetch, const char *server, struct error *err)
{
    struct http_get *get = &fetch->get;
    struct http_client *client = fetch->source->client;
    struct buffer url = {0};
    struct buffer condition = {0};
    write_request(fetch, server, &url, &condition);
    get->url = url.data;
    get->service = fetch->source->service;
    get->condition = condition.data;
    get->trusted = true;
    free(get->redirected);
    get->redirected = NULL;
    bool ok = (!url.failed && !condition.failed) || error_no_memory(err);
    /* Each node, and each slice that it cuts, has a URL of its own. */
    if (fetch->parcel && !fetch->file->cluster)
        ok = ok && shortcut_get(&fetch->file->shortcut, client, get, err);
    else
        ok = ok && http_client_get(client, get, err);
    buffer_free(&url);
    buffer_free(&condition);
    return ok;
}

/* Writes the parcel's next runs as a Range header. False if one range over them all is better. */
static bool list_runs(const struct parcel *parcel, struct buffer *line)
{
    size_t hint = 0;
    size_t runs = 0;
    uint64_t wanted = 0;
    uint64_t offset = parcel->start;
    uint8_t *into;
    for (uint64_t length;
         runs < RANGES_MAX && (length = parcel_next_run(parcel, &hint, &offset, &into));
         offset += length, wanted += length, runs++)
        buffer_printf(line, "%s%" PRIu64 "-%" PRIu64, runs ? "," : "Range: bytes=", offset,
                      offset + length - 1);
    return !line->failed && runs > 1 && wanted >= runs * RUN_LEAST &&
           wanted <= (offset - parcel->start) / 4 * 3;
}

/* Asks for a slice's runs without their gaps. Many servers do not take that; S3 is one. Any
 * failure is left to an ordinary request, but for those that are final. */
static bool try_runs(struct fetch *fetch, const char *line, struct error *err)
{
    struct http_source *source = fetch->source;
    bool is_trial = source->several_ranges == SEVERAL_UNTRIED;
    if (is_trial)
        pthread_mutex_lock(&source->lock);
    bool ok = true;
    if (source->several_ranges != SEVERAL_FAIL) {
        fetch->get.ranges = line;
        ok = try_server(fetch, source->url.server, err);
        fetch->get.ranges = NULL;
        if (source->several_ranges == SEVERAL_UNTRIED && (ok || !is_final(err)))
            source->several_ranges = ok && fetch->get.reply.had_parts ? SEVERAL_WORK : SEVERAL_FAIL;
    }
    if (is_trial)
        pthread_mutex_unlock(&source->lock);
    return ok;
}

static bool try_plain_server(struct fetch *fetch, struct error *err)
{
    parcel_advance(fetch->parcel, next_wanted(fetch->parcel), 0);
    fetch->get.start = fetch->parcel->start;
    struct buffer line = {0};
    bool scattered = fetch->parcel->wants->slice.run_count > 1 || fetch->parcel->count > 1;
    bool several = scattered && fetch->failures == 0 &&
                   fetch->source->several_ranges != SEVERAL_FAIL && list_runs(fetch->parcel, &line);
    bool ok = several && try_runs(fetch, line.data, err);
    buffer_free(&line);
    if (ok || (several && (is_final(err) || fetch->get.start == fetch->get.end)))
        return ok;
    return try_server(fetch, fetch->source->url.server, err);
}

/* Goes through the nodes until one delivers, or only those that have failed are left. */
static bool try_nodes(struct fetch *fetch, struct error *err)
{
    const struct http_file *file = fetch->file;
    struct client_cluster *cluster = file->cluster;
    struct http_get *get = &fetch->get;
    get->stall_ms = fetch->source->base.options->timeout_ms;
    if (client_cluster_block_size(cluster))
        get->stall_ms = min_u64(get->stall_ms, FAILOVER_MS << min_u64(fetch->failures, 20));
    size_t node = client_cluster_choose(cluster, file->object_hash, fetch->parcel->start);
    for (int tried = 1; !try_server(fetch, client_cluster_url(cluster, node), err); tried++) {
        bool refused = get->reply.hopeless || err->kind == ERROR_CHANGED;
        if (is_final(err) || (refused && node == CLUSTER_ENTRY))
            return false;
        client_cluster_failed(cluster, node);
        if (get->start == get->end)
            return true;
        node = client_cluster_choose(cluster, file->object_hash, fetch->parcel->start);
        bool exhausted = tried >= RING_OWNERS_MAX || client_cluster_avoids(cluster, node);
        if (exhausted && !refused)
            return false;
        if (exhausted)
            node = CLUSTER_ENTRY; /* Only its refusal counts. */
    }
    client_cluster_succeeded(cluster, node);
    return true;
}

/* After a failure that `err` describes. False if it is final. */
static bool back_off(struct fetch *fetch, struct error *err)
{
    const struct http_reply *reply = &fetch->get.reply;
    if (reply->hopeless || err->kind == ERROR_CHANGED || is_final(err))
        return false;
    if (reply->mended)
        return true;
    uint64_t retries = fetch->source->base.options->retries;
    if (!atomic_load(&fetch->source->has_answered) && !reply->retry_after_ms)
        retries = divide_up(retries, 2); /* A mistyped address should fail soon. */
    if (fetch->failures++ >= retries)
        return retries ? error_wrap(err, "gave up after %" PRIu64 " tries", fetch->failures)
                       : false;
    uint64_t wait =
        min_u64((uint64_t)BACKOFF_FIRST_MS << min_u64(fetch->failures - 1, 20), BACKOFF_MAX_MS);
    wait -= clock_ns() / 1000 % (wait / 4); /* Workers that failed together return apart. */
    return cancel_pause(fetch->get.cancel,
                        max_u64(wait, min_u64(reply->retry_after_ms, RETRY_AFTER_MAX_MS)), err);
}

static bool fetch_parcel(struct http_file *file, struct parcel *parcel, struct error *err)
{
    const struct slice *slice = &parcel->wants->slice;
    struct fetch fetch = {
        .source = source_of(&file->base),
        .file = file,
        .parcel = parcel,
        .cut_by_node = file->base.cuts_slices && slice->run_count > 1,
        .get = {.cancel = parcel->cancel,
                .check = check_version,
                .put = put_bytes,
                .skip = skip_gap},
    };
    struct http_get *get = &fetch.get;
    get->stall_ms = fetch.source->base.options->timeout_ms;
    get->start = fetch.cut_by_node ? slice_bytes_before(slice, parcel->start) : parcel->start;
    get->end = fetch.cut_by_node ? slice_bytes_before(slice, parcel->end) : parcel->end;
    bool ok = true;
    while (ok && get->start < get->end) {
        uint64_t before = get->start;
        ok = cancel_check(get->cancel, err) &&
             (file->cluster ? try_nodes(&fetch, err) : try_plain_server(&fetch, err));
        if (get->start > before)
            fetch.failures = 0;
        ok = ok || back_off(&fetch, err);
    }
    if (!ok && err->kind == ERROR_DAMAGED)
        err->kind = ERROR_UPSTREAM; /* The reply was malformed, not the file. */
    free(get->redirected);
    return ok;
}

static bool http_read(struct source_file *base, struct parcel *parcel, struct error *err)
{
    struct http_file *file = CONTAINER_OF(base, struct http_file, base);
    if (parcel->start < file->probed)
        parcel_put(parcel, file->probe + parcel->start,
                   min_u64(parcel->end, file->probed) - parcel->start);
    return parcel->start == parcel->end || fetch_parcel(file, parcel, err);
}

/* A file that is overwritten in place changes under replies that have already begun. A node
 * breaks such a reply off; other servers show it only in their next one. */
static bool http_confirm(struct source_file *base, const struct cancel *cancel, struct error *err)
{
    struct http_file *file = CONTAINER_OF(base, struct http_file, base);
    if (file->cluster || file->probed == base->size)
        return true;
    uint8_t byte;
    struct want want = want_of_range(base, 0, 1);
    want.data = &byte;
    return fetch_parcel(
        file, &(struct parcel){.wants = &want, .count = 1, .end = 1, .cancel = cancel}, err);
}

static bool probe(struct fetch *fetch, struct error *err)
{
    for (;;) {
        fetch->get.start = 0;
        if (try_server(fetch, fetch->source->url.server, err))
            return true;
        /* A 416 is for an empty file, or from a server that will not shorten a range. */
        if (err->kind == ERROR_CHANGED && fetch->get.end > 1)
            fetch->get.end = 1;
        else if (!back_off(fetch, err))
            return false;
    }
}

/* Last-Modified and nginx's ETag count whole seconds. They tell versions apart only once the
 * second of the last change is over. */
static bool probe_settled(struct fetch *fetch, struct error *err)
{
    const struct http_get *get = &fetch->get;
    for (int waits = 0; probe(fetch, err); waits++) {
        if (!get->reply.just_modified || get->reply.from_node || get->service ||
            get->start == get->reply.version.size || waits == 2)
            return true;
        if (!cancel_pause(get->cancel, SECOND_MS, err))
            break;
    }
    return false;
}

static void join_cluster(struct http_source *source, struct http_file *file,
                         const struct cancel *cancel)
{
    pthread_mutex_lock(&source->lock);
    if (!source->asked_for_ring)
        source->cluster = client_cluster_discover(source->client, source->url.server,
                                                  source->base.options->timeout_ms, cancel);
    source->asked_for_ring = true;
    file->cluster = source->cluster;
    pthread_mutex_unlock(&source->lock);
    if (!file->cluster)
        return;
    file->base.cuts_slices = true;
    file->base.gap_max = UINT64_MAX;
    file->base.block_size = client_cluster_block_size(file->cluster);

    /* The path is /{origin}/{path}. A wrong hash would only cost a hop. */
    char decoded[PATH_MAX * 3];
    struct text path;
    struct text origin;
    if (file->path.length <= sizeof decoded &&
        text_percent_decode(text_of(file->path.data + 1), decoded, &path) &&
        text_split(&path, '/', &origin))
        file->object_hash = ring_object_hash(origin, path);
}

static uint64_t identity_of(const struct http_source *source, const struct http_file *file)
{
    const struct http_version *version = &file->version;
    if (!is_strong(version->etag) && !version->modified[0])
        return 0;
    const char *parts[] = {source->url.server, file->path.data, version->etag,
                           is_strong(version->etag) ? "" : version->modified};
    uint64_t hash = version->size;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        hash = XXH3_64bits_withSeed(parts[i], strlen(parts[i]), hash);
    return hash | 1;
}

static bool adopt_probe(struct fetch *fetch, struct error *err)
{
    struct http_source *source = fetch->source;
    struct http_file *file = fetch->file;
    struct http_get *get = &fetch->get;
    file->version = get->reply.version;
    file->probed = get->start;
    file->base = (struct source_file){.size = file->version.size,
                                      .identity = identity_of(source, file),
                                      .parcel_max = PARCEL_MAX,
                                      .gap_max = GAP_MAX};
    if (get->redirected) {
        shortcut_adopt(&file->shortcut, get);
    } else if (get->reply.from_node && !source->service && is_strong(file->version.etag)) {
        join_cluster(source, file, get->cancel);
        if (get->reply.object_hash)
            file->object_hash = get->reply.object_hash;
    }
    if (!file->base.identity && file->probed < file->base.size &&
        !source->base.options->unversioned)
        return error_set(err, ERROR_UPSTREAM,
                         "the server sends neither a strong ETag nor Last-Modified, so a change of "
                         "the file would go unseen; if it never changes, use the unversioned "
                         "option");
    return true;
}

static bool write_path(struct http_source *source, struct http_file *file, const char *name,
                       struct error *err)
{
    file->path.length = 0;
    pthread_mutex_lock(&source->lock);
    url_append_folder(&source->url, source->service ? "" : source->release, &file->path);
    pthread_mutex_unlock(&source->lock);
    if (source->base.leaf && strcmp(name, source->base.leaf) == 0)
        buffer_append_text(&file->path, text_of(source->url.leaf));
    else
        buffer_append_url_path(&file->path, text_of(name));
    return !file->path.failed || error_no_memory(err);
}

/* An alias can switch at any time, so the first reply decides which release all requests name. */
static bool keep_to_release(struct http_source *source, const char *release, struct error *err)
{
    if (!*release)
        return true;
    pthread_mutex_lock(&source->lock);
    if (!*source->release)
        text_copy(text_of(release), source->release, sizeof source->release);
    pthread_mutex_unlock(&source->lock);
    return strcmp(release, source->release) == 0 ||
           error_set(err, ERROR_CHANGED,
                     "it is of release %s, but an earlier file is of %s; load again", release,
                     source->release);
}

static bool open_by_probe(struct http_source *source, struct http_file *file, const char *name,
                          const struct cancel *cancel, struct error *err)
{
    struct fetch fetch = {.source = source,
                          .file = file,
                          .get = {.end = PROBE_SIZE,
                                  .stall_ms = source->base.options->timeout_ms,
                                  .cancel = cancel,
                                  .put = put_bytes}};
    bool ok = probe_settled(&fetch, err);
    if (ok || fetch.get.reply.hopeless)
        atomic_store(&source->has_answered, true);
    /* This is how servers answer for a folder's name without its slash. */
    const char *led_to = fetch.get.redirected;
    if (led_to && led_to[strcspn(led_to, "?") - 1] == '/')
        ok = error_set(err, ERROR_NOT_FOUND, "it is a folder");
    ok = ok && keep_to_release(source, fetch.get.reply.release, err) &&
         write_path(source, file, name, err) && adopt_probe(&fetch, err);
    free(fetch.get.redirected);
    return ok;
}

static void http_close(struct source_file *base)
{
    struct http_file *file = CONTAINER_OF(base, struct http_file, base);
    buffer_free(&file->path);
    shortcut_free(&file->shortcut);
    free(file);
}

static struct source_file *http_open(struct loader_source *base, const char *name,
                                     const struct cancel *cancel, struct error *err)
{
    struct http_source *source = CONTAINER_OF(base, struct http_source, base);
    struct http_file *file = calloc(1, sizeof *file);
    if (!file) {
        error_no_memory(err);
        return NULL;
    }
    shortcut_init(&file->shortcut);
    if (write_path(source, file, name, err) && open_by_probe(source, file, name, cancel, err))
        return &file->base;
    http_close(&file->base);
    return NULL;
}

static void http_destroy(struct loader_source *base)
{
    struct http_source *source = CONTAINER_OF(base, struct http_source, base);
    client_cluster_destroy(source->cluster);
    http_client_destroy(source->client);
    if (source->service)
        source->service->destroy(source->service);
    pthread_mutex_destroy(&source->lock);
    url_parts_free(&source->url);
    free(source);
}

static const struct loader_source_ops http_ops = {
    .open = http_open,
    .close = http_close,
    .read = http_read,
    .confirm = http_confirm,
    .destroy = http_destroy,
};

static bool service_list(struct loader_source *base, bool deep, const struct cancel *cancel,
                         struct name_list *out, struct error *err)
{
    struct http_service *service = CONTAINER_OF(base, struct http_source, base)->service;
    return service->list(service, base->folder, deep, cancel, out, err);
}

static const struct loader_source_ops service_ops = {
    .open = http_open,
    .close = http_close,
    .read = http_read,
    .confirm = http_confirm,
    .list = service_list,
    .destroy = http_destroy,
};

static bool name_source(struct http_source *source, struct error *err)
{
    struct loader_source *base = &source->base;
    if (!(base->folder = url_shown_folder(&source->url)) ||
        (*source->url.leaf && !(base->leaf = url_decoded_leaf(&source->url))))
        return error_no_memory(err);
    struct text decoded;
    if (source->service && text_percent_decode(text_of(base->folder), base->folder, &decoded))
        base->folder[decoded.length] = '\0';
    return true;
}

struct loader_source *http_source_create(const char *url, bool as_folder,
                                         struct loader_options *options, struct error *err)
{
    return http_service_source_create(NULL, url, as_folder, options, err);
}

struct loader_source *http_service_source_create(struct http_service *service, const char *url,
                                                 bool as_folder, struct loader_options *options,
                                                 struct error *err)
{
    struct http_source *source = calloc(1, sizeof *source);
    if (!source) {
        if (service)
            service->destroy(service);
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&source->lock, NULL);
    source->service = service;
    source->several_ranges = service ? SEVERAL_FAIL : SEVERAL_UNTRIED;
    source->base.ops = service ? &service_ops : &http_ops;
    source->base.may_hide_files = true;
    source->base.options = options;
    /* A far server limits each connection, so even a small machine needs many. */
    source->base.workers = source_pick_workers(options->connections, options->threads, 2, 32, 64);
    if (!url_split(url, as_folder, &source->url, err) || !name_source(source, err) ||
        !loader_options_find_credentials(options, err) ||
        !(source->client = http_client_create(options, err))) {
        source_destroy(&source->base);
        return NULL;
    }
    return &source->base;
}
