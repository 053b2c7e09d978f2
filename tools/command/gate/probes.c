#include "tools/command/gate/probes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "tools/command/call.h"

struct probe {
    struct call call; /* Its handle is NULL while idle. */
    struct buffer url;
    uint64_t length, received;
    bool is_repeat;
};

struct prober {
    const struct probe_plan *plan;
    struct probe_results *results;
    CURLM *multi;
    uint64_t places; /* How many different reads the files have room for. */
    uint64_t seed;   /* Another in each run, which would otherwise warm the next one's reads. */
    uint64_t started;
    struct probe probes[PROBE_CONNECTIONS_MAX];
};

static bool open_call(struct call *call, struct buffer *joined, const char *url, const char *target,
                      struct error *err)
{
    struct text base = text_of(url);
    while (text_ends_with(base, TEXT("/")))
        base.length--;
    joined->length = 0;
    buffer_printf(joined, "%.*s%s", TEXT_ARGS(base), target);
    call->url = joined->data;
    return joined->failed ? error_no_memory(err) : call_open(call, err);
}

static bool check_status(const struct call *call, CURLcode result, struct error *err)
{
    long status = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status == 401 || status == 403)
        return error_set(err, ERROR_FORBIDDEN, "%s: HTTP %ld; %s", call->url, status,
                         credentials_advice(false));
    if (status != 0 && status / 100 != 2)
        return error_set(err, ERROR_UPSTREAM, "%s: HTTP %ld", call->url, status);
    return result == CURLE_OK ||
           error_set(err, ERROR_UPSTREAM, "%s: %s", call->url, curl_easy_strerror(result));
}

bool probe_head(const char *url, const char *target, uint64_t time_limit_ms, uint64_t *size,
                struct error *err)
{
    struct call call = {0};
    struct buffer joined = {0};
    bool ok = open_call(&call, &joined, url, target, err);
    if (ok) {
        curl_easy_setopt(call.easy, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(call.easy, CURLOPT_TIMEOUT_MS, (long)time_limit_ms);
        ok = check_status(&call, curl_easy_perform(call.easy), err);
    }
    if (ok && size && !text_to_u64(call_header(&call, "content-length"), size))
        ok = error_set(err, ERROR_UPSTREAM, "%s: its size is not known yet", call.url);
    call_close(&call);
    buffer_free(&joined);
    return ok;
}

static size_t discard(const char *data, size_t size, size_t count, void *state)
{
    (void)data;
    struct probe *probe = state;
    probe->received += size * count;
    return probe->received > probe->length ? CURL_WRITEFUNC_ERROR : size * count;
}

static uint64_t places_in(const struct probe_plan *plan, const struct probe_file *file)
{
    return file->size < plan->least_file_size ? 0 : divide_up(file->size, plan->size);
}

/* One from each of `count` equal stretches, so that none comes twice while there are enough. */
static uint64_t choose_place(const struct prober *prober, uint64_t index)
{
    uint64_t count = prober->plan->count, places = prober->places;
    if (places <= count)
        return index % places;
    uint64_t width = places / count, wider = places % count;
    return index * width + min_u64(index, wider) +
           scramble(prober->seed + index) % (width + (index < wider));
}

static bool start_probe(struct prober *prober, struct probe *probe, struct error *err)
{
    const struct probe_plan *plan = prober->plan;
    uint64_t index = prober->started++, place = choose_place(prober, index);
    const struct probe_file *file = plan->files;
    for (; place >= places_in(plan, file); file++)
        place -= places_in(plan, file);
    uint64_t offset = place * plan->size;
    probe->length = min_u64(plan->size, file->size - offset);
    probe->received = 0;
    probe->is_repeat = index >= prober->places;

    /* Each pass over the places moves them on by one node. */
    uint64_t turn = index % prober->places + index / prober->places;
    if (!open_call(&probe->call, &probe->url, plan->urls[turn % plan->url_count], file->target,
                   err))
        return false;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, offset, offset + probe->length - 1);
    CURL *easy = probe->call.easy;
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, probe);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, probe);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)(512 * KIB));
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    return (curl_easy_setopt(easy, CURLOPT_RANGE, range) == CURLE_OK &&
            curl_multi_add_handle(prober->multi, easy) == CURLM_OK) ||
           error_no_memory(err);
}

static void count_success(struct probe_results *results, const struct probe *probe)
{
    curl_off_t sent_at = 0, ended_at = 0;
    curl_easy_getinfo(probe->call.easy, CURLINFO_PRETRANSFER_TIME_T, &sent_at);
    curl_easy_getinfo(probe->call.easy, CURLINFO_TOTAL_TIME_T, &ended_at);
    results->latencies_us[results->done++] = (uint64_t)(ended_at - sent_at);
    if (probe->is_repeat)
        return;
    struct text status = call_header(&probe->call, "cache-status");
    results->distinct_bytes += probe->length;
    if (!status.data || text_ends_with(status, TEXT("detail=origin")))
        results->origin_bytes += probe->length;
}

static void stop_probe(struct prober *prober, struct probe *probe)
{
    if (probe->call.easy)
        curl_multi_remove_handle(prober->multi, probe->call.easy);
    call_close(&probe->call);
}

static void finish_probe(struct prober *prober, struct probe *probe, CURLcode result)
{
    struct probe_results *results = prober->results;
    struct error failure;
    bool ok =
        check_status(&probe->call, result == CURLE_WRITE_ERROR ? CURLE_OK : result, &failure) &&
        (probe->received == probe->length ||
         error_set(&failure, ERROR_UPSTREAM, "%s: the reply has the wrong length",
                   probe->call.url));
    if (ok) {
        count_success(results, probe);
        results->bytes += probe->length;
    } else if (results->failed++ == 0) {
        results->first_failure = failure;
    }
    stop_probe(prober, probe);
}

/* Returns whether any ended. */
static bool collect(struct prober *prober)
{
    int count;
    bool any = false;
    curl_multi_perform(prober->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(prober->multi, &count)); any = true) {
        void *probe = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &probe);
        finish_probe(prober, probe, message->data.result);
    }
    return any;
}

static bool drive(struct prober *prober, struct error *err)
{
    const struct probe_plan *plan = prober->plan;
    const struct probe_results *results = prober->results;
    uint64_t deadline = clock_ms() + plan->time_limit_ms;
    for (uint64_t now;
         results->done + results->failed < plan->count && (now = clock_ms()) < deadline;) {
        for (size_t i = 0; i < plan->connections && prober->started < plan->count; i++)
            if (!prober->probes[i].call.easy && !start_probe(prober, &prober->probes[i], err))
                return false;
        if (!collect(prober))
            curl_multi_poll(prober->multi, NULL, 0, (int)min_u64(deadline - now, SECOND_MS), NULL);
    }
    return true;
}

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

bool probes_run(const struct probe_plan *plan, struct probe_results *results, struct error *err)
{
    struct prober prober = {.plan = plan, .results = results, .seed = clock_ns()};
    for (size_t i = 0; i < plan->file_count; i++)
        prober.places += places_in(plan, &plan->files[i]);
    if (prober.places == 0)
        return error_set(err, ERROR_INVALID, "there are no bytes to read");
    results->latencies_us = calloc(plan->count, sizeof *results->latencies_us);
    prober.multi = results->latencies_us ? curl_multi_init() : NULL;
    if (!prober.multi)
        return error_no_memory(err);
    curl_multi_setopt(prober.multi, CURLMOPT_MAXCONNECTS, 512L);

    uint64_t began_ns = clock_ns();
    bool ok = drive(&prober, err);
    results->elapsed_us = (clock_ns() - began_ns) / 1000 + 1;
    for (struct probe *probe = prober.probes; probe < prober.probes + plan->connections; probe++) {
        results->bytes += probe->call.easy ? probe->received : 0;
        stop_probe(&prober, probe);
        buffer_free(&probe->url);
    }
    curl_multi_cleanup(prober.multi);
    qsort(results->latencies_us, results->done, sizeof *results->latencies_us, ascending);
    return ok;
}

uint64_t probes_percentile_us(const struct probe_results *results, unsigned percent)
{
    return results->latencies_us[divide_up(results->done * percent, 100) - 1];
}
