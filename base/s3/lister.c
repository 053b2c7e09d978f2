#include "base/s3/lister.h"

#include "base/checksum.h"
#include "base/clock.h"
#include "base/s3/bucket_state.h"
#include "base/secret.h"

#define PAGE_BYTES_MAX (16 * MIB)
#define BACKOFF_LEAST_MS 100
#define BACKOFF_MOST_MS (5 * SECOND_MS)
#define RETRY_AFTER_MOST_S 60

static void add_parameter(struct buffer *url, const char *name, struct text value)
{
    if (value.length == 0)
        return;
    buffer_printf(url, "&%s=", name);
    buffer_append_url_part(url, value);
}

static void write_url(const struct s3_lister *lister, struct buffer *url)
{
    s3_bucket_append_url(lister->bucket, url);
    /* Without the encoding, a key with a control character would break the XML. */
    buffer_printf(url, "%s?list-type=2&encoding-type=url&max-keys=%zu",
                  lister->bucket->is_virtual ? "/" : "", lister->page_size);
    add_parameter(url, "prefix", lister->prefix);
    add_parameter(url, "delimiter", lister->delimiter);
    if (lister->pages == 0)
        add_parameter(url, "start-after", lister->after);
    else
        add_parameter(url, "continuation-token", buffer_text(&lister->page.next));
}

static bool send_request(struct s3_lister *lister, struct error *err)
{
    struct s3_bucket *bucket = lister->bucket;
    struct buffer url = {0};
    struct buffer lines = {0};
    write_url(lister, &url);
    buffer_append_text(&lines, lister->headers);
    for (size_t i = 0; i < bucket->header_count; i++)
        buffer_printf(&lines, "%s\n", bucket->headers[i]);
    bool ok = url.failed || lines.failed ? error_no_memory(err)
                                         : s3_bucket_sign(bucket, url.data, &lines, err);
    lister->call.url = url.data;
    lister->call.headers = buffer_text(&lines);
    lister->call.ca_file = bucket->ca_file;
    lister->call.body_max = PAGE_BYTES_MAX;
    lister->requests += ok;
    ok = ok && web_call_make(&lister->call, err);
    buffer_free(&url);
    secret_free(&lines);
    return ok;
}

static enum s3_advice judge(struct s3_lister *lister, unsigned *mended, struct error *err)
{
    const struct web_call *call = &lister->call;
    char region[S3_REGION_SIZE];
    text_copy(web_call_header(call, "x-amz-bucket-region"), region, sizeof region);
    struct s3_refusal refusal = {call->status, text_of(region), web_call_header(call, "Date"),
                                 buffer_text(&call->body)};
    enum s3_advice advice = s3_bucket_judge(lister->bucket, &refusal, mended, err);
    if (advice != S3_UNKNOWN)
        return advice;
    int status = call->status;
    error_set(err, status == 403 ? ERROR_FORBIDDEN : ERROR_UPSTREAM, "it answered %d", status);
    bool may_pass = status == 408 || status == 429 || (status >= 500 && status != 501);
    return may_pass ? S3_LATER : S3_FINAL;
}

/* True once the call holds a page. */
static bool try_once(struct s3_lister *lister, unsigned *mended, enum s3_advice *advice,
                     struct error *err)
{
    struct keyring *keyring = lister->bucket->keyring;
    if (keyring && !keyring_await(keyring, lister->call.cancel, err))
        *advice = err->kind == ERROR_INVALID ? S3_FINAL : S3_LATER;
    else if (!send_request(lister, err))
        *advice = lister->call.is_hopeless ? S3_FINAL : S3_LATER;
    else if (lister->call.status != 200)
        *advice = judge(lister, mended, err);
    else
        return true;
    return false;
}

static uint64_t time_to_wait(const struct s3_lister *lister, uint64_t failures)
{
    uint64_t step = min_u64((uint64_t)BACKOFF_LEAST_MS << min_u64(failures, 16), BACKOFF_MOST_MS);
    uint64_t asked;
    if (!lister->call.status || !text_to_u64(web_call_header(&lister->call, "Retry-After"), &asked))
        asked = 0;
    return max_u64(step / 2 + scramble(clock_ns()) % (step / 2),
                   min_u64(asked, RETRY_AFTER_MOST_S) * SECOND_MS);
}

static bool fetch_page(struct s3_lister *lister, struct error *err)
{
    unsigned mended = 0;
    enum s3_advice advice;
    for (uint64_t failures = 0; !try_once(lister, &mended, &advice, err);) {
        if (advice == S3_MENDED)
            continue;
        if (advice == S3_FINAL || failures == lister->retries ||
            !cancel_pause(lister->call.cancel, time_to_wait(lister, failures++), err))
            return false;
    }
    return true;
}

bool s3_lister_next(struct s3_lister *lister, struct error *err)
{
    if (lister->pages == S3_PAGES_MAX)
        return error_set(err, ERROR_LIMIT, "the listing has over %d pages", S3_PAGES_MAX);
    struct s3_page page = {0};
    bool ok = fetch_page(lister, err) && s3_page_parse(&page, buffer_text(&lister->call.body), err);
    if (ok && page.next.length > 0 &&
        text_equals(buffer_text(&page.next), buffer_text(&lister->page.next)))
        ok = error_set(err, ERROR_UPSTREAM, "the store gives the same page again and again");
    s3_page_free(&lister->page);
    lister->page = page;
    lister->pages++;
    return ok;
}

void s3_lister_free(struct s3_lister *lister)
{
    web_call_free(&lister->call);
    s3_page_free(&lister->page);
}
