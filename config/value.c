#include "config/value.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/s3/location.h"
#include "base/secret.h"
#include "config/input.h"
#include "config/units.h"

#define ORIGIN_NAME_MAX 63
#define DISK_SIZE_LEAST MIB
#define DISK_SIZE_MOST (1024 * TIB)

const char *const log_level_names[] = {"debug", "info", "warn", "error"};
const char *const log_format_names[] = {"text", "json"};

bool is_word(struct text text, const char *others)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isalnum((unsigned char)text.data[i]) && !strchr(others, text.data[i]))
            return false;
    return text.length > 0;
}

static bool copy(struct text text, char **out, struct error *err)
{
    *out = strndup(text.data ? text.data : "", text.length);
    if (!*out)
        error_no_memory(err);
    return *out != NULL;
}

static bool means_none(struct text value)
{
    return text_equals_nocase(value, TEXT("none")) || text_equals_nocase(value, TEXT("off")) ||
           text_equals_nocase(value, TEXT("false"));
}

static bool has_controls(struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (iscntrl((unsigned char)text.data[i]) && text.data[i] != '\t')
            return true;
    return false;
}

static void append_parts(struct buffer *out, struct text path)
{
    for (struct text part; text_split(&path, '/', &part);)
        if (part.length > 0 && !text_equals(part, TEXT(".")))
            buffer_printf(out, "/%.*s", TEXT_ARGS(part));
}

static bool append_home(struct buffer *out, char *const environment[], struct error *err)
{
    const char *home = environment_find(environment, TEXT("HOME"));
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (!home && !user)
        return error_set(err, ERROR_INVALID, "this user has no home folder; give a full path");
    append_parts(out, text_of(home ? home : user->pw_dir));
    return true;
}

static bool append_folder(struct buffer *out, struct text folder, struct error *err)
{
    if (folder.length == 0 || folder.data[0] != '/') {
        char *current = getcwd(NULL, 0);
        if (!current)
            return error_errno(err, errno, "find the current folder");
        append_parts(out, text_of(current));
        free(current);
    }
    append_parts(out, folder);
    return true;
}

bool path_parse(struct text path, const struct value_context *context, char **out,
                struct error *err)
{
    if (path.length == 0)
        return error_set(err, ERROR_INVALID, "the path is empty");
    struct buffer full = {0};
    bool ok = true;
    if (text_skip(&path, path.length == 1 ? TEXT("~") : TEXT("~/")))
        ok = append_home(&full, context->environment, err);
    else if (path.data[0] != '/')
        ok = append_folder(&full, context->folder, err);
    append_parts(&full, path);
    ok = ok && (full.failed ? error_no_memory(err)
                            : copy(full.length ? buffer_text(&full) : TEXT("/"), out, err));
    buffer_free(&full);
    return ok;
}

/* What comes before "://", or absent. */
static struct text scheme_of(struct text url)
{
    const char *end = memmem(url.data, url.length, "://", 3);
    struct text scheme = {url.data, end ? (size_t)(end - url.data) : 0};
    return is_word(scheme, "+") ? scheme : (struct text){0};
}

static bool parse_url(struct text url, char **out, struct error *err)
{
    struct text scheme = scheme_of(url);
    if (!text_equals_nocase(scheme, TEXT("http")) && !text_equals_nocase(scheme, TEXT("https")))
        return error_set(err, ERROR_INVALID, "a URL starts with http:// or https://");
    while (text_ends_with(url, TEXT("/")))
        url.length--;
    if (!copy(url, out, err))
        return false;
    for (size_t i = 0; i < scheme.length; i++)
        (*out)[i] = (char)tolower((unsigned char)scheme.data[i]);
    if (strpbrk(*out, "?# \t"))
        return error_set(err, ERROR_INVALID,
                         "this URL cannot have a query, a fragment or a space; write '?', '#' and "
                         "' ' as %%3F, %%23 and %%20");
    if (url.length <= scheme.length + 3 || url.data[scheme.length + 3] == '/')
        return error_set(err, ERROR_INVALID, "the URL has no host");
    if (strstr(*out, "://" SECRET_HIDDEN "@"))
        return error_set(err, ERROR_INVALID,
                         SECRET_HIDDEN " is what check-config prints for a secret; put the user "
                                       "and password back");
    CURLU *parsed = curl_url();
    CURLUcode result = parsed ? curl_url_set(parsed, CURLUPART_URL, *out, 0) : CURLUE_OUT_OF_MEMORY;
    curl_url_cleanup(parsed);
    return result == CURLUE_OK ||
           error_set(err, ERROR_INVALID, "the URL is malformed: %s", curl_url_strerror(result));
}

/* A port alone is on loopback; ":PORT" and "*:PORT" are on every IPv4 interface. */
static bool parse_address(struct text value, struct address *address, struct error *err)
{
    const char *colon = memrchr(value.data, ':', value.length);
    struct text host = TEXT("127.0.0.1");
    struct text port = value;
    if (colon) {
        host = (struct text){value.data, (size_t)(colon - value.data)};
        port = (struct text){colon + 1, value.length - host.length - 1};
    }
    if (host.length == 0 || text_equals(host, TEXT("*")))
        host = TEXT("0.0.0.0");
    bool bracketed = text_ends_with(host, TEXT("]")) && text_skip(&host, TEXT("["));
    host.length -= bracketed;
    uint64_t number;
    if (!is_word(host, bracketed ? ":.%-_" : ".-_") || !text_to_u64(port, &number) ||
        number > UINT16_MAX)
        return error_set(err, ERROR_INVALID,
                         "'%.*s' is not HOST:PORT with a port up to 65535, such as 127.0.0.1:8470 "
                         "or [::1]:8470",
                         (int)min_u64(value.length, 100), value.data);
    address->port = (uint16_t)number;
    return copy(host, &address->host, err);
}

static bool default_disk_path(const struct value_context *context, char **out, struct error *err)
{
    const char *cache = environment_find(context->environment, TEXT("XDG_CACHE_HOME"));
    if (!cache || cache[0] != '/')
        return path_parse(TEXT("~/.cache/nearshard"), context, out, err);
    return path_parse(TEXT("nearshard"), &(struct value_context){.folder = text_of(cache)}, out,
                      err);
}

/* Takes the class and the write budget off the end, in either order. */
static bool parse_disk_options(struct text *value, struct disk_setting *disk, struct error *err)
{
    static const struct text per_day = {"/day", 4};
    bool has_class = false;
    for (const char *colon; (colon = memrchr(value->data, ':', value->length));) {
        size_t before = (size_t)(colon - value->data);
        struct text option = text_trim((struct text){colon + 1, value->length - before - 1});
        bool is_capacity = text_equals_nocase(option, TEXT("capacity"));
        if (is_capacity || text_equals_nocase(option, TEXT("fast"))) {
            if (has_class)
                return error_set(err, ERROR_INVALID, "a disk has one class");
            has_class = true;
            disk->is_capacity = is_capacity;
        } else if (text_ends_with(option, per_day)) {
            option.length -= per_day.length;
            if (disk->daily_writes != 0)
                return error_set(err, ERROR_INVALID, "a disk has one write budget");
            if (!unit_parse(UNIT_SIZE, option, DISK_SIZE_LEAST, DISK_SIZE_MOST, &disk->daily_writes,
                            err))
                return error_wrap(err, "its daily writes");
        } else if (option.length > 0 && isalpha((unsigned char)option.data[0]) &&
                   !memchr(option.data, '/', option.length)) {
            return error_set(err, ERROR_INVALID,
                             "'%.*s' is not a size, nor a class, which is fast or capacity",
                             (int)min_u64(option.length, 100), option.data);
        } else {
            break;
        }
        *value = text_trim((struct text){value->data, before});
    }
    return true;
}

static bool parse_disk(struct text value, const struct value_context *context,
                       struct disk_setting *disk, struct error *err)
{
    if (!parse_disk_options(&value, disk, err))
        return false;
    struct text path = value;
    const char *colon = memrchr(value.data, ':', value.length);
    struct text size = {0};
    if (colon)
        size = (struct text){colon + 1, (size_t)(value.data + value.length - colon - 1)};
    if (colon && !memchr(size.data, '/', size.length)) {
        path = text_trim((struct text){value.data, (size_t)(colon - value.data)});
        if (!unit_parse(UNIT_SIZE, size, DISK_SIZE_LEAST, DISK_SIZE_MOST, &disk->size, err))
            return false;
    } else if (unit_parse(UNIT_SIZE, value, 0, UINT64_MAX, &disk->size, err)) {
        return error_set(err, ERROR_INVALID,
                         "a size needs a folder, as in /var/cache/nearshard:%.*s or auto:%.*s; "
                         "'none' turns the disk tier off",
                         TEXT_ARGS(value), TEXT_ARGS(value));
    }
    if (text_equals_nocase(path, TEXT("auto")))
        return default_disk_path(context, &disk->path, err);
    return path_parse(path, context, &disk->path, err);
}

static bool parse_peer(struct text value, struct peer_setting *peer, struct error *err)
{
    struct text id;
    if (!text_split(&value, '=', &id) || !value.data || !is_word(text_trim(id), ".-_:"))
        return error_set(err, ERROR_INVALID,
                         "a peer is written as ID=URL, such as a=http://10.0.0.1:8470; an id has "
                         "letters, digits and . - _ :");
    return copy(text_trim(id), &peer->id, err) && parse_url(text_trim(value), &peer->url, err);
}

static bool check_origin_name(const char *name, struct error *err)
{
    static const char *const reserved[] = {"releases", "healthz", "readyz", "metrics"};
    size_t length = strlen(name);
    if (length == 0 || length > ORIGIN_NAME_MAX ||
        strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != length)
        return error_set(
            err, ERROR_INVALID,
            "the name '%.80s' must have 1 to %d lower-case letters, digits and hyphens", name,
            ORIGIN_NAME_MAX);
    bool taken = name[0] == 'v' && length > 1 && strspn(name + 1, "0123456789") == length - 1;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        taken = taken || strcmp(name, reserved[i]) == 0;
    return !taken ||
           error_set(err, ERROR_INVALID,
                     "the name '%s' is reserved for nearshard's own routes; pick another", name);
}

/* s3://BUCKET/PREFIX or hf://PREFIX, where nothing is escaped. */
static bool parse_service(struct text url, enum origin_kind kind, struct origin_settings *origin,
                          struct error *err)
{
    size_t start = strlen("s3://");
    while (url.length > start && text_ends_with(url, TEXT("/")))
        url.length--;
    struct text rest = {url.length > start ? url.data + start : NULL, url.length - start};
    for (struct text part; text_split(&rest, '/', &part);)
        if (part.length == 0 || text_equals(part, TEXT(".")) || text_equals(part, TEXT("..")))
            return error_set(err, ERROR_INVALID, "a prefix cannot have an empty, '.' or '..' part");
    origin->kind = kind;
    if (!copy(url, &origin->url, err))
        return false;
    memcpy(origin->url, kind == ORIGIN_S3 ? "s3" : "hf", 2);
    return true;
}

static bool parse_source(struct text url, const struct value_context *context,
                         struct origin_settings *origin, struct error *err)
{
    if (url.length == 0)
        return error_set(err, ERROR_INVALID, "it needs a URL or a directory");
    struct text scheme = scheme_of(url);
    if (text_equals_nocase(scheme, TEXT("s3")))
        return s3_location_parse(url, &(struct s3_location){0}, err) &&
               parse_service(url, ORIGIN_S3, origin, err);
    if (text_equals_nocase(scheme, TEXT("hf")))
        return parse_service(url, ORIGIN_HUB, origin, err);
    if (scheme.data && !text_skip(&url, TEXT("file://")))
        return parse_url(url, &origin->url, err);
    origin->kind = ORIGIN_DIRECTORY;
    if (!path_parse(url, context, &origin->url, err))
        return false;
    struct stat status;
    if (stat(origin->url, &status) != 0)
        return error_errno(err, errno, "not an http(s):// URL, nor a directory: %s", origin->url);
    return S_ISDIR(status.st_mode) ||
           error_set(err, ERROR_INVALID, "%s is not a directory; name the one that holds it",
                     origin->url);
}

static bool parse_origin(struct text value, const struct value_context *context,
                         struct origin_settings *origin, struct error *err)
{
    struct text name;
    if (!text_split(&value, '=', &name) || !value.data || scheme_of(name).data)
        return error_set(err, ERROR_INVALID,
                         "an origin needs a name: write NAME=URL, such as models=./models");
    return copy(text_trim(name), &origin->name, err) && check_origin_name(origin->name, err) &&
           (parse_source(text_trim(value), context, origin, err) ||
            error_wrap(err, "%s", origin->name));
}

/* Lengthens a list by a zeroed item and returns that, or NULL. `items` points to its array's
 * pointer, whose type differs from list to list. */
static void *grow(void *items, size_t *count, size_t item_size, uint64_t most, struct error *err)
{
    if (*count >= most) {
        error_set(err, ERROR_LIMIT, "at most %zu may be given", *count);
        return NULL;
    }
    char *array;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, *count + 1, item_size);
    if (!array) {
        error_no_memory(err);
        return NULL;
    }
    memcpy(items, &array, sizeof array);
    return memset(array + (*count)++ * item_size, 0, item_size);
}

static bool store_item(const struct setting_spec *spec, void *field, struct text value,
                       const struct value_context *context, struct error *err)
{
#define GROW(type)                                                                         \
    grow(&((type *)field)->items, &((type *)field)->count, sizeof *((type *)field)->items, \
         spec->most, err)
    void *item;
    switch (spec->type) {
    case SETTING_URLS:
        item = GROW(struct string_list);
        return item && parse_url(value, item, err);
    case SETTING_STRINGS:
        item = GROW(struct string_list);
        return item && copy(value, item, err);
    case SETTING_PATHS:
        item = GROW(struct string_list);
        return item && path_parse(value, context, item, err);
    case SETTING_HEADERS:
        item = GROW(struct string_list);
        return item && header_parse(value, context, item, err);
    case SETTING_ADDRESSES:
        item = GROW(struct address_list);
        return item && parse_address(value, item, err);
    case SETTING_DISKS:
        item = GROW(struct disk_list);
        return item && parse_disk(value, context, item, err);
    case SETTING_PEERS:
        item = GROW(struct peer_list);
        return item && parse_peer(value, item, err);
    default:
        item = GROW(struct origin_list);
        return item && parse_origin(value, context, item, err);
    }
#undef GROW
}

static bool store_number(const struct setting_spec *spec, uint64_t *field, struct text value,
                         struct error *err)
{
    if (text_equals_nocase(value, TEXT("auto")) &&
        text_equals(text_of(spec->initial), TEXT("auto")))
        return true;
    enum unit unit = spec->type == SETTING_SIZE       ? UNIT_SIZE
                     : spec->type == SETTING_DURATION ? UNIT_DURATION
                                                      : UNIT_COUNT;
    return unit_parse(unit, value, spec->least, spec->most, field, err);
}

static bool store_log_format(enum log_format *field, struct text value, struct error *err)
{
    *field = text_equals_nocase(value, text_of(log_format_names[LOG_JSON])) ? LOG_JSON : LOG_TEXT;
    return text_equals_nocase(value, text_of(log_format_names[*field])) ||
           error_set(err, ERROR_INVALID, "'%.*s' is not text or json",
                     (int)min_u64(value.length, 60), value.data);
}

static bool store_log_level(enum log_level *field, struct text value, struct error *err)
{
    if (text_equals_nocase(value, TEXT("warning")))
        value = TEXT("warn");
    for (*field = LOG_DEBUG; *field <= LOG_ERROR; ++*field)
        if (text_equals_nocase(value, text_of(log_level_names[*field])))
            return true;
    return error_set(err, ERROR_INVALID, "'%.*s' is not debug, info, warn or error",
                     (int)min_u64(value.length, 60), value.data);
}

static bool store_switch(bool *field, struct text value, struct error *err)
{
    *field = text_equals_nocase(value, TEXT("yes")) || text_equals_nocase(value, TEXT("true")) ||
             text_equals_nocase(value, TEXT("on")) || text_equals(value, TEXT("1"));
    return *field || means_none(value) || text_equals_nocase(value, TEXT("no")) ||
           text_equals(value, TEXT("0")) ||
           error_set(err, ERROR_INVALID, "'%.*s' is not yes or no", (int)min_u64(value.length, 60),
                     value.data);
}

static bool store_string(const struct setting_spec *spec, char **field, struct text value,
                         const struct value_context *context, struct error *err)
{
    if (!spec->initial &&
        (value.length == 0 || (spec->type != SETTING_STRING && means_none(value))))
        return true;
    if (spec->type == SETTING_URL)
        return parse_url(value, field, err);
    if (spec->type == SETTING_PATH)
        return text_equals(value, TEXT("-")) ? copy(value, field, err)
                                             : path_parse(value, context, field, err);
    if (value.length < spec->least || value.length > spec->most)
        return error_set(err, ERROR_INVALID, "it must have %d to %d characters", (int)spec->least,
                         (int)spec->most);
    return copy(value, field, err);
}

bool value_store(const struct setting_spec *spec, void *field, struct text value,
                 const struct value_context *context, struct error *err)
{
    if (has_controls(value))
        return error_set(err, ERROR_INVALID, "the value has a line break or a control character");
    if (setting_is_list(spec))
        return means_none(value) || store_item(spec, field, value, context, err);
    if (spec->type <= SETTING_DURATION)
        return store_number(spec, field, value, err);
    if (spec->type == SETTING_SWITCH)
        return store_switch(field, value, err);
    if (spec->type == SETTING_LOG_LEVEL)
        return store_log_level(field, value, err);
    if (spec->type == SETTING_LOG_FORMAT)
        return store_log_format(field, value, err);
    return store_string(spec, field, value, context, err);
}

void value_free(const struct setting_spec *spec, void *field)
{
#define FREE_LIST(type, free_item)               \
    do {                                         \
        type *list = field;                      \
        for (size_t i = 0; i < list->count; i++) \
            (free_item);                         \
        free(list->items);                       \
    } while (0)
    enum setting_type type = spec->type;
    if (type == SETTING_STRING || type == SETTING_PATH || type == SETTING_URL)
        free(*(char **)field);
    else if (type == SETTING_URLS || type == SETTING_PATHS || type == SETTING_STRINGS ||
             type == SETTING_HEADERS)
        FREE_LIST(struct string_list, free(list->items[i]));
    else if (type == SETTING_ADDRESSES)
        FREE_LIST(struct address_list, free(list->items[i].host));
    else if (type == SETTING_DISKS)
        FREE_LIST(struct disk_list, free(list->items[i].path));
    else if (type == SETTING_PEERS)
        FREE_LIST(struct peer_list, (free(list->items[i].id), free(list->items[i].url)));
    else if (type == SETTING_ORIGINS)
        FREE_LIST(struct origin_list, (free(list->items[i].name), free(list->items[i].url)));
#undef FREE_LIST
}
