#include "shard/loader/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/secret.h"

#define HEADER_LENGTH_MAX (16 * KIB)

static const struct number_option {
    const char *name;
    size_t offset;
    uint64_t initial, least, most;
} numbers[] = {
    {"threads", offsetof(struct loader_options, threads), 0, 0, LOADER_WORKERS_MAX},
    {"connections", offsetof(struct loader_options, connections), 0, 0, LOADER_WORKERS_MAX},
    {"retries", offsetof(struct loader_options, retries), 6, 0, LOADER_RETRIES_MAX},
    {"timeout_ms", offsetof(struct loader_options, timeout_ms), 30 * SECOND_MS, 1, DAY_MS},
    {"unversioned", offsetof(struct loader_options, unversioned), 0, 0, 1},
    {"inward_redirects", offsetof(struct loader_options, inward_redirects), 0, 0, 1},
    {"s3_anonymous", offsetof(struct loader_options, s3_anonymous), 0, 0, 1},
    {"s3_instance_metadata", offsetof(struct loader_options, s3_instance_metadata), 0, 0, 1},
};

static const struct path_option {
    const char *name;
    size_t offset;
    const char *variable; /* NULL where base/secret.h knows it. */
} paths[] = {
    {"ca_file", offsetof(struct loader_options, ca_file), "NEARSHARD_CA_FILE"},
    {"client_cert", offsetof(struct loader_options, client_cert), "NEARSHARD_CLIENT_CERT"},
    {"client_key", offsetof(struct loader_options, client_key), "NEARSHARD_CLIENT_KEY"},
    {"token_file", offsetof(struct loader_options, token_file), NULL},
};

/* The source that uses one judges it. */
static const struct string_option {
    const char *name;
    size_t offset;
} strings[] = {
    {"s3_endpoint", offsetof(struct loader_options, s3_endpoint)},
    {"s3_region", offsetof(struct loader_options, s3_region)},
    {"s3_addressing", offsetof(struct loader_options, s3_addressing)},
    {"s3_profile", offsetof(struct loader_options, s3_profile)},
};

static char **string_of(struct loader_options *options, const struct string_option *option)
{
    return (char **)((char *)options + option->offset);
}

static char **path_of(struct loader_options *options, const struct path_option *option)
{
    return (char **)((char *)options + option->offset);
}

static uint64_t *field_of(struct loader_options *options, const struct number_option *option)
{
    return (uint64_t *)((char *)options + option->offset);
}

void loader_options_init(struct loader_options *options)
{
    *options = (struct loader_options){.token_variable = "NEARSHARD_TOKEN"};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *field_of(options, &numbers[i]) = numbers[i].initial;
}

void loader_options_free(struct loader_options *options)
{
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        free(*path_of(options, &paths[i]));
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        free(*string_of(options, &strings[i]));
    secret_free(&options->token);
    for (size_t i = 0; i < options->header_count; i++)
        free(options->headers[i]);
}

bool option_number(const char *name, const char *value, uint64_t least, uint64_t most,
                   uint64_t *out, struct error *err)
{
    uint64_t number;
    if (!text_to_u64(text_of(value), &number) || number < least || number > most)
        return error_set(err, ERROR_INVALID,
                         "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                         name, least, most, value);
    *out = number;
    return true;
}

/* The value may be a secret, so no message repeats it. */
static bool add_header(struct loader_options *options, const char *line, struct error *err)
{
    static const char token[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "!#$%&'*+-.^_`|~";
    struct text name = {line, strspn(line, token)};
    if (name.length == 0 || line[name.length] != ':' || strpbrk(line, "\r\n"))
        return error_set(err, ERROR_INVALID, "a header must be one line of the form 'Name: value'");
    if (text_equals_nocase(name, TEXT("Range")))
        return error_set(err, ERROR_INVALID, "the loader sets the Range header itself");
    if (options->header_count == LOADER_HEADERS_MAX || strlen(line) > HEADER_LENGTH_MAX)
        return error_set(err, ERROR_INVALID, "there may be at most %d headers, of 16 KiB each",
                         LOADER_HEADERS_MAX);
    if (!(options->headers[options->header_count] = strdup(line)))
        return error_no_memory(err);
    options->header_count++;
    return true;
}

bool option_text(char **field, const char *value, struct error *err)
{
    char *copy = strdup(value);
    if (!copy)
        return error_no_memory(err);
    free(*field);
    *field = copy;
    return true;
}

static bool set_path(struct loader_options *options, const struct path_option *option,
                     const char *path, struct error *err)
{
    if (access(path, R_OK) != 0)
        return error_set(err, ERROR_INVALID, "%s: cannot read '%s'", option->name, path);
    return option_text(path_of(options, option), path, err);
}

static bool set_token(struct loader_options *options, const char *value, struct error *err)
{
    if (!token_check(text_of(value), err))
        return false;
    struct buffer token = {0};
    buffer_append_text(&token, text_of(value));
    if (token.failed)
        return error_no_memory(err);
    secret_free(&options->token);
    options->token = token;
    return true;
}

static bool set_direct_io(struct loader_options *options, const char *value, struct error *err)
{
    static const char *const names[] = {
        [DIRECT_IO_AUTO] = "auto", [DIRECT_IO_ALWAYS] = "always", [DIRECT_IO_NEVER] = "never"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(value, names[i]) == 0) {
            options->direct_io = (enum direct_io)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "direct_io must be auto, always or never, not '%s'",
                     value);
}

bool loader_options_set(struct loader_options *options, const char *name, const char *value,
                        struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (strcmp(name, numbers[i].name) == 0)
            return option_number(name, value, numbers[i].least, numbers[i].most,
                                 field_of(options, &numbers[i]), err);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (strcmp(name, paths[i].name) == 0)
            return set_path(options, &paths[i], value, err);
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        if (strcmp(name, strings[i].name) == 0)
            return option_text(string_of(options, &strings[i]), value, err);
    if (strcmp(name, "header") == 0)
        return add_header(options, value, err);
    if (strcmp(name, "token") == 0)
        return set_token(options, value, err);
    if (strcmp(name, "direct_io") == 0)
        return set_direct_io(options, value, err);
    return error_set(err, ERROR_INVALID,
                     "there is no option '%s'; the options are threads, connections, retries, "
                     "timeout_ms, header, token, token_file, client_cert, client_key, ca_file, "
                     "direct_io, unversioned, inward_redirects, s3_endpoint, s3_region, "
                     "s3_addressing, s3_profile, s3_anonymous and s3_instance_metadata",
                     name);
}

bool loader_options_find_credentials(struct loader_options *options, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const char *path = paths[i].variable ? secure_getenv(paths[i].variable) : NULL;
        if (path && *path && !*path_of(options, &paths[i]) &&
            !set_path(options, &paths[i], path, err))
            return error_wrap(err, "%s", paths[i].variable);
    }
    if (options->token.length ||
        token_find(options->token_file, options->token_variable, &options->token, err))
        return true;
    secret_free(&options->token);
    return false;
}
