/* nearshard rows: prints rows of a table through a node. */
#include <endian.h>
#include <inttypes.h>

#include "shard/client/table_url.h"
#include "shard/format/encode.h"
#include "tools/command/call.h"

struct rows_options {
    const char *tensor, *ids;
    bool as_json;
};

/* The ids as the binary body, which has room for more than a URL. */
static bool pack_ids(struct text list, struct buffer *body, struct error *err)
{
    struct text item;
    while (text_split(&list, ',', &item)) {
        uint64_t id;
        if (!text_to_u64(text_trim(item), &id))
            return error_set(err, ERROR_INVALID,
                             "--ids has '%.*s'; give whole numbers from 0, as in --ids 3,1,3",
                             (int)min_u64(item.length, 40), item.data);
        id = htole64(id);
        buffer_append(body, &id, sizeof id);
    }
    return !body->failed || error_no_memory(err);
}

static bool build_url(const char *pasted, const struct rows_options *options, struct buffer *url,
                      struct error *err)
{
    if (!table_url(pasted, "rows", url, err))
        return false;
    buffer_printf(url, "?format=%s", options->as_json ? "json" : "raw");
    struct text pasted_tensor = table_url_parameter(pasted, "tensor");
    if (options->tensor || pasted_tensor.data)
        buffer_append_text(url, TEXT("&tensor="));
    if (options->tensor)
        buffer_append_url_path(url, text_of(options->tensor));
    else
        buffer_append_text(url, pasted_tensor);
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

static bool print_rows(const struct call *call, struct error *err)
{
    const struct dtype *dtype = dtype_by_name(call_header(call, "nearshard-dtype"));
    size_t count = call->body.length / sizeof(uint64_t);
    if (!dtype || call->reply.length % (count * dtype->block_bytes) != 0)
        return error_set(err, ERROR_UPSTREAM, "the reply is not rows; is that a nearshard node?");
    const uint8_t *rows = (const uint8_t *)buffer_text(&call->reply).data;
    size_t row_size = call->reply.length / count;
    struct buffer line = {0};
    for (size_t i = 0; i < count && !line.failed; i++) {
        uint64_t id;
        memcpy(&id, call->body.data + i * sizeof id, sizeof id);
        line.length = 0;
        buffer_printf(&line, "%" PRIu64 "\t", le64toh(id));
        append_row(&line, dtype, rows + i * row_size, row_size);
        if (!line.failed)
            puts(line.data);
    }
    bool failed = line.failed;
    buffer_free(&line);
    return !failed || error_no_memory(err);
}

static int fetch_and_print(struct call *call, bool as_json)
{
    struct error err;
    bool ok = call_run(call, &err) && (as_json || print_rows(call, &err));
    if (ok && as_json)
        fwrite(buffer_text(&call->reply).data, 1, call->reply.length, stdout);
    call_close(call);
    return ok ? EXIT_DONE : command_fail(&err);
}

static int run(int argc, char **argv)
{
    struct rows_options given = {0};
    struct call call = {.content_type = "application/octet-stream"};
    const struct option_spec options[] = {
        {.name = "--ids",
         .type = OPTION_STRING,
         .target = &given.ids,
         .value_name = "LIST",
         .help = "Row positions from 0, with commas between"},
        {.name = "--tensor",
         .type = OPTION_STRING,
         .target = &given.tensor,
         .value_name = "NAME",
         .help = "The table; needed where the file has several"},
        JSON_OPTION(&given.as_json),
        TOKEN_OPTION,
        TLS_OPTIONS,
        {0},
    };
    int status = EXIT_DONE;
    if (!command_parse(&rows_command, options, argc, argv, &status))
        return status;
    struct text list = given.ids ? text_of(given.ids) : table_url_parameter(argv[0], "ids");
    if (list.length == 0)
        return command_misuse(&rows_command, "say which rows, as in --ids 3,1,3");
    struct buffer url = {0}, ids = {0};
    struct error err;
    if (build_url(argv[0], &given, &url, &err) && pack_ids(list, &ids, &err)) {
        call.url = url.data;
        call.body = buffer_text(&ids);
        status = fetch_and_print(&call, given.as_json);
    } else {
        status = command_misuse(&rows_command, "%s", err.message);
    }
    buffer_free(&url);
    buffer_free(&ids);
    return status;
}

const struct command rows_command = {
    .name = "rows",
    .operands = "URL",
    .summary = "Print rows of an embedding table",
    .description = TABLE_URL_HELP " Each line is an id, a tab and the row's values; quantised, "
                                  "complex and 8-bit or smaller float types show as hex.",
    .example = "nearshard rows http://127.0.0.1:8470/models/gpt2/model.safetensors "
               "--tensor wte.weight --ids 3,1,3",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
