/* Files in an S3 bucket: those of a server with ranges, but signed for, and listed. */
#include <stdlib.h>

#include "base/s3/lister.h"
#include "base/s3/profile.h"
#include "shard/loader/http_service.h"

#define CONNECT_MS (10 * SECOND_MS)

struct s3_service {
    struct http_service base;
    struct s3_bucket *bucket;
    const struct loader_options *options;
    char *ca_file;
};

static struct s3_service *s3_of(struct http_service *service)
{
    return CONTAINER_OF(service, struct s3_service, base);
}

static void append_server(struct http_service *service, struct buffer *url)
{
    s3_bucket_append_url(s3_of(service)->bucket, url);
}

static bool authorize(struct http_service *service, const char *url, const struct cancel *cancel,
                      struct buffer *lines, struct error *err)
{
    struct s3_bucket *bucket = s3_of(service)->bucket;
    struct keyring *keyring = s3_bucket_keyring(bucket);
    return (!keyring || keyring_await(keyring, cancel, err)) &&
           s3_bucket_sign(bucket, url, lines, err);
}

static enum s3_advice judge(struct http_service *service, const struct s3_refusal *refusal,
                            unsigned *mended, struct error *err)
{
    return s3_bucket_judge(s3_of(service)->bucket, refusal, mended, err);
}

/* Names become paths on a disk. Those with ".." count as hidden. */
static bool add_key(struct name_list *out, const struct s3_entry *entry, struct text prefix,
                    struct error *err)
{
    struct text name = buffer_text(&entry->key);
    if (!text_skip(&name, prefix) || name.length == 0 ||
        (text_ends_with(name, TEXT("/")) && entry->size == 0))
        return true;
    for (struct text rest = name, part; text_split(&rest, '/', &part);) {
        if (part.length == 0 || memchr(part.data, '\0', part.length))
            return error_set(err, ERROR_INVALID, "the key '%s' cannot be the name of a file",
                             name.data);
        if (part.data[0] == '.')
            return true;
    }
    return name_list_add(out, name.data, err);
}

static bool list(struct http_service *service, const char *folder, bool deep,
                 const struct cancel *cancel, struct name_list *out, struct error *err)
{
    const struct loader_options *options = s3_of(service)->options;
    struct s3_location location;
    bool ok = s3_location_parse(text_of(folder), &location, err);
    struct s3_lister lister = {
        .bucket = s3_of(service)->bucket,
        .prefix = location.key,
        .delimiter = deep ? TEXT("") : TEXT("/"),
        .page_size = S3_PAGE_KEYS,
        .retries = options->retries,
        .call = {.connect_ms = CONNECT_MS, .stall_ms = options->timeout_ms, .cancel = cancel}};
    while (ok && s3_lister_has_more(&lister)) {
        ok = s3_lister_next(&lister, err);
        for (size_t i = 0; ok && i < lister.page.count; i++)
            ok = add_key(out, &lister.page.entries[i], location.key, err);
    }
    s3_lister_free(&lister);
    return ok || error_wrap(err, "list %s", folder);
}

static void destroy(struct http_service *service)
{
    s3_bucket_close(s3_of(service)->bucket);
    free(s3_of(service)->ca_file);
    free(s3_of(service));
}

/* Leaves `out` empty for AWS. */
static void find_endpoint(const struct loader_options *options, struct buffer *out)
{
    const char *named = options->s3_endpoint;
    if (named || (named = aws_variable("AWS_ENDPOINT_URL_S3")) ||
        (named = aws_variable("AWS_ENDPOINT_URL"))) {
        buffer_append_text(out, text_of(named));
        return;
    }
    struct aws_profile profile = {0};
    struct error told_later; /* By the search for credentials. */
    if (aws_profile_read(&profile, options->s3_profile, &told_later) && profile.endpoint.data)
        buffer_append_text(out, profile.endpoint);
    aws_profile_free(&profile);
}

static bool open_bucket(struct s3_service *s3, struct text name, struct error *err)
{
    const struct loader_options *options = s3->options;
    const char *ca_file = options->ca_file ? options->ca_file : aws_variable("SSL_CERT_FILE");
    if (ca_file && !(s3->ca_file = strdup(ca_file)))
        return error_no_memory(err);
    struct buffer endpoint = {0};
    find_endpoint(options, &endpoint);
    struct s3_options wanted = {.bucket = name,
                                .endpoint = endpoint.data,
                                .region = options->s3_region,
                                .profile = options->s3_profile,
                                .ca_file = s3->ca_file,
                                .is_anonymous = options->s3_anonymous,
                                .asks_instance = options->s3_instance_metadata,
                                .headers = options->headers,
                                .header_count = options->header_count};
    bool ok = (!endpoint.failed || error_no_memory(err)) &&
              (!options->s3_addressing ||
               s3_addressing_parse(text_of(options->s3_addressing), &wanted.addressing, err)) &&
              (s3->bucket = s3_bucket_open(&wanted, err));
    buffer_free(&endpoint);
    return ok;
}

/* libcurl would resolve these after the path was signed. */
static bool check_key(struct text key, struct error *err)
{
    for (struct text part; text_split(&key, '/', &part);)
        if (text_equals(part, TEXT(".")) || text_equals(part, TEXT("..")))
            return error_set(err, ERROR_INVALID, "a key cannot have a '.' or '..' part");
    return true;
}

struct loader_source *s3_source_create(const char *url, bool as_folder,
                                       struct loader_options *options, struct error *err)
{
    struct s3_location location;
    if (!s3_location_parse(text_of(url), &location, err) || !check_key(location.key, err) ||
        !loader_options_find_credentials(options, err))
        return NULL;
    struct buffer encoded = {0};
    buffer_printf(&encoded, "s3://%.*s/", TEXT_ARGS(location.bucket));
    buffer_append_url_path(&encoded, location.key);
    struct s3_service *s3 = encoded.failed ? NULL : calloc(1, sizeof *s3);
    struct loader_source *source = NULL;
    if (s3) {
        s3->base = (struct http_service){append_server, authorize, judge, list, destroy};
        s3->options = options;
        if (open_bucket(s3, location.bucket, err))
            source = http_service_source_create(&s3->base, encoded.data, as_folder, options, err);
        else
            destroy(&s3->base);
    } else {
        error_no_memory(err);
    }
    buffer_free(&encoded);
    return source;
}
