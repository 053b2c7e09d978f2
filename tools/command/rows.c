/* nearshard rows: prints rows of a table through a node. */
#include <inttypes.h>

#include "shard/client/table_url.h"
#include "shard/format/encode.h"
#include "shard/format/json.h"
#include "tools/command/call.h"
#include "tools/command/list_file.h"

/* Options of the route, which the pasted URL may have as well. */
enum passed_option {
    PASS_TENSOR,
    PASS_DTYPE,
    PASS_POOL,
    PASS_MISSING,
    PASS_OFFSETS,
    PASS_WEIGHTS,
    PASS_COUNT
};

static const char *const passed_names[] = {"tensor",  "dtype",   "pool",
                                           "missing", "offsets", "weights"};

struct rows_options {
    const char *passed[PASS_COUNT], *ids, *keys, *keys_file;
    struct option_values key;
    bool as_json;
};

static json_t *parse_ids(struct text list, struct error *err)
{
    json_t *ids = json_array();
    for (struct text item; text_split(&list, ',', &item);) {
        uint64_t id;
        bool is_id = text_to_u64(text_trim(item), &id) && id <= INT64_MAX;
        if (is_id && json_array_append_new(ids, json_integer((json_int_t)id)) == 0)
            continue;
        json_decref(ids);
        error_set(err, ERROR_INVALID,
                  "--ids has '%.*s'; give whole numbers from 0, as in --ids 3,1,3",
                  (int)min_u64(item.length, 40), item.data);
        return NULL;
    }
    return ids;
}

static bool append_key(json_t *keys, struct text key, struct error *err)
{
    return json_array_append_new(keys, json_stringn(key.data, key.length)) == 0 ||
           error_set(err, ERROR_INVALID, "a key is not UTF-8");
}

static bool append_pasted_keys(json_t *keys, const char *pasted, struct error *err)
{
    struct buffer query = {0};
    const char *mark = strchr(pasted, '?');
    buffer_append_text(&query, text_trim(text_of(mark ? mark + 1 : "")));
    for (size_t i = 0; i < query.length; i++)
        if (query.data[i] == '+')
            query.data[i] = ' ';
    bool ok = !query.failed || error_no_memory(err);
    for (struct text rest = buffer_text(&query), key; ok && text_split(&rest, '&', &key);)
        if (text_skip(&key, TEXT("key=")))
            ok = text_percent_decode(key, query.data + (key.data - query.data), &key)
                     ? append_key(keys, key, err)
                     : error_set(err, ERROR_INVALID, "the URL has a broken %% escape");
    buffer_free(&query);
    return ok;
}

/* An array of ids, or of keys, which are strings. Options beat the URL. */
static json_t *choose_rows(const char *pasted, const struct rows_options *options,
                           struct error *err)
{
    int lists = !!options->ids + !!options->keys + !!options->keys_file + (options->key.count > 0);
    struct text ids = lists ? text_of(options->ids) : table_url_parameter(pasted, "ids");
    if (lists > 1) {
        error_set(err, ERROR_INVALID, "give only one of --ids, --keys, --key and --keys-file");
        return NULL;
    }
    if (ids.length > 0)
        return parse_ids(ids, err);
    if (options->keys)
        return keys_parse(text_of(options->keys), err);
    if (options->keys_file)
        return keys_read(options->keys_file, err);
    json_t *keys = json_array();
    bool ok = lists || append_pasted_keys(keys, pasted, err);
    for (size_t i = 0; ok && i < options->key.count; i++)
        ok = append_key(keys, text_of(options->key.items[i]), err);
    if (ok && json_array_size(keys) > 0)
        return keys;
    if (ok)
        error_set(err, ERROR_INVALID, "say which rows, as in --ids 3,1,3 or --keys a,b");
    json_decref(keys);
    return NULL;
}

static struct text key_of(const json_t *row)
{
    return (struct text){json_string_value(row), json_string_length(row)};
}

static bool build_body(const json_t *rows, struct buffer *body, struct error *err)
{
    bool by_key = json_is_string(json_array_get(rows, 0));
    buffer_printf(body, "{\"%s\":[", by_key ? "keys" : "ids");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (by_key)
            json_write_string(body, key_of(json_array_get(rows, i)));
        else
            buffer_append_u64(body, (uint64_t)json_integer_value(json_array_get(rows, i)));
        buffer_append_text(body, i + 1 < json_array_size(rows) ? TEXT(",") : TEXT("]}"));
    }
    return !body->failed || error_no_memory(err);
}

static bool build_url(const char *pasted, const struct rows_options *options, struct buffer *url,
                      struct error *err)
{
    if (!table_url(pasted, "rows", url, err))
        return false;
    buffer_printf(url, "?format=%s", options->as_json ? "json" : "raw");
    for (size_t i = 0; i < PASS_COUNT; i++) {
        struct text in_url = table_url_parameter(pasted, passed_names[i]);
        if (options->passed[i] || in_url.data)
            buffer_printf(url, "&%s=", passed_names[i]);
        if (options->passed[i])
            buffer_append_url_path(url, text_of(options->passed[i]));
        else
            buffer_append_text(url, in_url);
    }
    return !url->failed || error_no_memory(err);
}

/* Types that are not plain numbers, such as quantised ones, show as hex. */
static void append_row(struct buffer *line, const struct dtype *dtype, const uint8_t *row,
                       size_t size)
{
    if (dtype->kind == DTYPE_OPAQUE) {
        char *digits = buffer_extend(line, 2 * size);
        if (digits)
            hex_encode(row, size, digits);
        return;
    }
    for (size_t at = 0; at < size; at += dtype->block_bytes) {
        if (at > 0)
            buffer_append_text(line, TEXT(" "));
        encode_element(line, dtype, row + at);
    }
}

/* `label` is an id or a key; or NULL for a bag, which has its number. */
static void append_label(struct buffer *line, const json_t *label, size_t number)
{
    if (json_is_string(label))
        buffer_append_printable(line, key_of(label));
    else
        buffer_append_u64(line, label ? (uint64_t)json_integer_value(label) : number);
    buffer_append_text(line, TEXT("\t"));
}

static bool print_rows(const struct call *call, const json_t *labels, struct error *err)
{
    const struct dtype *dtype = dtype_by_name(call_header(call, "nearshard-dtype"));
    struct text shape = call_header(call, "nearshard-shape"), first = {0};
    uint64_t count, missing;
    text_split(&shape, ',', &first);
    if (!dtype || !text_to_u64(first, &count) || count == 0 || count > UINT32_MAX ||
        call->reply.length % (count * dtype->block_bytes) != 0)
        return error_set(err, ERROR_UPSTREAM, "the reply is not rows; is that a nearshard node?");
    if (text_to_u64(call_header(call, "nearshard-missing"), &missing) && missing > 0)
        fprintf(stderr, "Missing keys, taken as zeros: %" PRIu64 ". --json lists them.\n", missing);
    const uint8_t *rows = (const uint8_t *)buffer_text(&call->reply).data;
    size_t row_size = call->reply.length / count;
    struct buffer line = {0};
    for (size_t i = 0; i < count && !line.failed; i++) {
        line.length = 0;
        append_label(&line, json_array_get(labels, i), i);
        append_row(&line, dtype, rows + i * row_size, row_size);
        if (!line.failed)
            puts(line.data);
    }
    bool failed = line.failed;
    buffer_free(&line);
    return !failed || error_no_memory(err);
}

static int fetch_and_print(struct call *call, const json_t *labels, bool as_json)
{
    struct error err;
    bool ok = call_run(call, &err) && (as_json || print_rows(call, labels, &err));
    if (ok && as_json)
        fwrite(buffer_text(&call->reply).data, 1, call->reply.length, stdout);
    call_close(call);
    return ok ? EXIT_DONE : command_fail(&err);
}

static int look_up(const char *pasted, const struct rows_options *options)
{
    struct buffer url = {0}, body = {0};
    struct error err;
    json_t *rows = choose_rows(pasted, options, &err);
    int status;
    if (rows && build_url(pasted, options, &url, &err) && build_body(rows, &body, &err)) {
        struct call call = {
            .url = url.data, .content_type = "application/json", .body = buffer_text(&body)};
        bool pools = options->passed[PASS_POOL] || table_url_parameter(pasted, "pool").data;
        status = fetch_and_print(&call, pools ? NULL : rows, options->as_json);
    } else {
        status = command_misuse(&rows_command, "%s", err.message);
    }
    json_decref(rows);
    buffer_free(&url);
    buffer_free(&body);
    return status;
}

static int run(int argc, char **argv)
{
    struct rows_options given = {0};
    const char **passed = given.passed;
    const struct option_spec options[] = {
        {"--ids", OPTION_STRING, &given.ids, "LIST",
         .help = "Row positions from 0, with commas between"},
        {"--keys", OPTION_STRING, &given.keys, "LIST",
         .help = "Keys of a packed table, with commas between"},
        {"--key", OPTION_STRINGS, &given.key, "KEY",
         .help = "One key, exactly as given; may be repeated"},
        {"--keys-file", OPTION_STRING, &given.keys_file, "FILE",
         .help = "One key a line; - for standard input"},
        {"--tensor", OPTION_STRING, &passed[PASS_TENSOR], "NAME",
         .help = "The table; needed where the file has several"},
        {"--missing", OPTION_STRING, &passed[PASS_MISSING], "error|zero",
         .help = "What a key that the table lacks gives; by default an error"},
        {"--dtype", OPTION_STRING, &passed[PASS_DTYPE], "F32|F16|BF16",
         .help = "Convert or dequantise the rows"},
        {"--pool", OPTION_STRING, &passed[PASS_POOL], "sum|mean",
         .help = "Make one row of each bag of rows"},
        {"--offsets", OPTION_STRING, &passed[PASS_OFFSETS], "LIST",
         .help = "Where each bag starts, as in 0,2; by default there is one bag"},
        {"--weights", OPTION_STRING, &passed[PASS_WEIGHTS], "LIST",
         .help = "With --pool sum, a factor for each row"},
        JSON_OPTION(&given.as_json),
        TOKEN_OPTION,
        TLS_OPTIONS,
        {0},
    };
    int status = EXIT_DONE;
    return command_parse(&rows_command, options, argc, argv, &status) ? look_up(argv[0], &given)
                                                                      : status;
}

const struct command rows_command = {
    .name = "rows",
    .operands = "URL",
    .summary = "Print rows of an embedding table",
    .description = TABLE_URL_HELP " Each line is an id, key or bag's number, a tab and the row's "
                                  "values; unless converted, quantised, "
                                  "complex and 8-bit or smaller float types show as hex.",
    .example = "nearshard rows http://127.0.0.1:8470/models/gpt2/model.safetensors "
               "--tensor wte.weight --ids 3,1,3",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
