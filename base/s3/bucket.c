#include "base/s3/bucket_state.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/s3/profile.h"
#include "base/secret.h"

#define OWN_HEADERS 4
#define HEADER_NAME_SIZE 128

struct url {
    struct text scheme, host, path, query;
};

/* The host is as a Host header has it, so without the scheme's own port. */
static struct url split_url(const char *text)
{
    struct url url = {.scheme = {text, strcspn(text, ":")}};
    struct text rest = text_of(text + url.scheme.length);
    text_skip(&rest, TEXT("://"));
    url.host = (struct text){rest.data, strcspn(rest.data, "/?")};
    url.query = text_of(rest.data + url.host.length);
    text_split(&url.query, '?', &url.path);
    struct text port = text_equals_nocase(url.scheme, TEXT("https")) ? TEXT(":443") : TEXT(":80");
    if (text_ends_with(url.host, port))
        url.host.length -= port.length;
    return url;
}

static bool is_address(struct text host)
{
    return host.data[0] == '[' || strspn(host.data, "0123456789.:") >= host.length;
}

static bool set_root(struct s3_bucket *bucket, const char *endpoint, struct error *err)
{
    struct url url = split_url(endpoint);
    if ((strncasecmp(endpoint, "http://", 7) != 0 && strncasecmp(endpoint, "https://", 8) != 0) ||
        url.host.length == 0 || strpbrk(endpoint, "@?# \t\r\n"))
        return error_set(err, ERROR_INVALID,
                         "an S3 endpoint is a URL such as https://HOST:PORT, with no user, "
                         "password or query");
    if (bucket->is_virtual && is_address(url.host))
        return error_set(err, ERROR_INVALID,
                         "virtual addressing needs an endpoint with a name, not an IP address");
    while (text_ends_with(url.path, TEXT("/")))
        url.path.length--;
    if (bucket->is_virtual)
        buffer_printf(&bucket->root, "%.*s://%s.%.*s%.*s", TEXT_ARGS(url.scheme), bucket->name,
                      TEXT_ARGS(url.host), TEXT_ARGS(url.path));
    else
        buffer_printf(&bucket->root, "%.*s://%.*s%.*s/%s", TEXT_ARGS(url.scheme),
                      TEXT_ARGS(url.host), TEXT_ARGS(url.path), bucket->name);
    return !bucket->root.failed || error_no_memory(err);
}

static bool set_place(struct s3_bucket *bucket, const struct s3_options *options, struct error *err)
{
    text_copy(options->bucket, bucket->name, sizeof bucket->name);
    /* Amazon's certificates cover one label, so a name with dots goes in the path. */
    bool is_label = options->bucket.length < 64 &&
                    !bucket->name[strspn(bucket->name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
    bucket->is_virtual = options->addressing == S3_ADDRESSING_AUTO
                             ? !options->endpoint && is_label
                             : options->addressing == S3_ADDRESSING_VIRTUAL;
    return !options->endpoint || set_root(bucket, options->endpoint, err);
}

static bool set_region(struct s3_bucket *bucket, const struct s3_options *options,
                       struct error *err)
{
    struct aws_profile profile = {0};
    struct error told_later; /* By the search for credentials, if they need the files. */
    aws_profile_read(&profile, options->profile, &told_later);
    const struct text choices[] = {text_of(options->region), text_of(aws_variable("AWS_REGION")),
                                   text_of(aws_variable("AWS_DEFAULT_REGION")), profile.region,
                                   TEXT("us-east-1")};
    const struct text *region = choices;
    while (!region->data)
        region++;
    bool ok = s3_region_check(*region, err);
    text_copy(*region, bucket->first_region, S3_REGION_SIZE);
    text_copy(*region, bucket->region, S3_REGION_SIZE);
    aws_profile_free(&profile);
    return ok;
}

static bool set_keyring(struct s3_bucket *bucket, const struct s3_options *options,
                        struct error *err)
{
    bool signs = !options->is_anonymous;
    for (size_t i = 0; i < options->header_count; i++)
        signs &= strncasecmp(options->headers[i], "Authorization:", strlen("Authorization:")) != 0;
    struct aws_search search = {.profile = options->profile,
                                .region = bucket->first_region,
                                .ca_file = options->ca_file,
                                .asks_instance = options->asks_instance};
    return !signs || (bucket->keyring = keyring_create(&search, options->is_discreet)) ||
           error_no_memory(err);
}

struct s3_bucket *s3_bucket_open(const struct s3_options *options, struct error *err)
{
    struct s3_bucket *bucket = calloc(1, sizeof *bucket);
    if (!bucket) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&bucket->lock, NULL);
    bucket->ca_file = options->ca_file;
    bucket->is_discreet = options->is_discreet;
    bucket->headers = options->headers;
    bucket->header_count = min_u64(options->header_count, S3_HEADERS_MAX);
    if (set_place(bucket, options, err) && set_region(bucket, options, err) &&
        set_keyring(bucket, options, err))
        return bucket;
    s3_bucket_close(bucket);
    return NULL;
}

void s3_bucket_close(struct s3_bucket *bucket)
{
    if (!bucket)
        return;
    keyring_destroy(bucket->keyring);
    buffer_free(&bucket->root);
    pthread_mutex_destroy(&bucket->lock);
    free(bucket);
}

struct keyring *s3_bucket_keyring(const struct s3_bucket *bucket)
{
    return bucket->keyring;
}

static void copy_region(struct s3_bucket *bucket, char out[static S3_REGION_SIZE])
{
    pthread_mutex_lock(&bucket->lock);
    memcpy(out, bucket->region, S3_REGION_SIZE);
    pthread_mutex_unlock(&bucket->lock);
}

void s3_bucket_append_url(struct s3_bucket *bucket, struct buffer *url)
{
    char region[S3_REGION_SIZE];
    copy_region(bucket, region);
    if (bucket->root.length > 0)
        buffer_append_text(url, buffer_text(&bucket->root));
    else if (bucket->is_virtual)
        buffer_printf(url, "https://%s.s3.%s.%s", bucket->name, region, aws_domain(region));
    else
        buffer_printf(url, "https://s3.%s.%s/%s", region, aws_domain(region), bucket->name);
}

/* The headers that a signature covers. */
struct covered {
    struct sigv4_header items[OWN_HEADERS + S3_HEADERS_MAX];
    char names[OWN_HEADERS + S3_HEADERS_MAX][HEADER_NAME_SIZE];
    size_t count;
};

/* Keeps them in order, and those of one name as they came. */
static void cover(struct covered *covered, struct text name, struct text value)
{
    char *lower = covered->names[covered->count];
    if (!text_copy(name, lower, HEADER_NAME_SIZE))
        return;
    for (char *c = lower; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    size_t at = covered->count++;
    for (; at > 0 && strcmp(covered->items[at - 1].name.data, lower) > 0; at--)
        covered->items[at] = covered->items[at - 1];
    covered->items[at] = (struct sigv4_header){text_of(lower), value};
}

static void add_own(struct covered *covered, struct buffer *lines, const char *name,
                    struct text value)
{
    cover(covered, text_of(name), value);
    buffer_printf(lines, "%s: %.*s\n", name, TEXT_ARGS(value));
}

static bool sign_with(struct s3_bucket *bucket, const struct aws_credentials *keys, struct url url,
                      struct buffer *lines, struct error *err)
{
    char time[SIGV4_TIME_SIZE];
    struct covered covered;
    covered.count = 0;
    add_own(&covered, lines, "Host", url.host);
    add_own(&covered, lines, "X-Amz-Content-SHA256", TEXT(SIGV4_EMPTY_PAYLOAD));
    add_own(&covered, lines, "X-Amz-Date",
            sigv4_format_time(clock_wall_ms() / 1000 + bucket->clock_offset, time));
    if (keys->token[0])
        add_own(&covered, lines, "X-Amz-Security-Token", text_of(keys->token));
    for (size_t i = 0; i < bucket->header_count; i++) {
        struct text value = text_of(bucket->headers[i]);
        struct text name;
        if (strncasecmp(value.data, "x-amz-", 6) == 0 && text_split(&value, ':', &name))
            cover(&covered, name, value);
    }
    char region[S3_REGION_SIZE];
    copy_region(bucket, region);
    struct sigv4_request request = {TEXT("GET"), url.path, url.query, covered.items, covered.count};
    struct sigv4_signer signer = {text_of(keys->access_key), text_of(keys->secret),
                                  text_of(region)};
    buffer_append_text(lines, TEXT("Authorization: "));
    bool ok = sigv4_sign(&request, &signer, lines, err);
    buffer_append_text(lines, TEXT("\n"));
    return ok && (!lines->failed || error_no_memory(err));
}

bool s3_bucket_sign(struct s3_bucket *bucket, const char *url, struct buffer *lines,
                    struct error *err)
{
    if (!bucket->keyring)
        return true;
    struct aws_credentials keys;
    keyring_copy(bucket->keyring, &keys);
    bool ok = !keys.source || sign_with(bucket, &keys, split_url(url), lines, err);
    explicit_bzero(&keys, sizeof keys);
    return ok;
}
