/* nearshard inspect: lists a file's tensors through a node. */
#include <inttypes.h>

#include "shard/client/table_url.h"
#include "shard/format/json.h"
#include "shard/format/tensor_file.h"
#include "shard/keys/index.h"
#include "tools/command/call.h"

#define METADATA_SHOWN 100 /* Bytes of a value. */

enum column {
    COLUMN_NAME,
    COLUMN_DTYPE,
    COLUMN_SHAPE,
    COLUMN_BYTES,
    COLUMN_FILE,
    COLUMN_COUNT
};

static const char *const titles[] = {"NAME", "DTYPE", "SHAPE", "BYTES", "FILE"};
static const char *const members[] = {"name", "dtype", "shape", "size", "file"};

/* The listing is scanned twice: to measure the columns, with no stream, and to print. */
struct printer {
    FILE *stream;
    struct json_scan scan;
    struct buffer cells[COLUMN_COUNT];
    size_t widths[COLUMN_COUNT];
};

/* A string's contents, and any other value as it is written. */
static struct text scan_value(struct json_scan *scan)
{
    struct text value;
    if (json_scan_peek(scan) == '"') {
        json_scan_string(scan, &value);
        return value;
    }
    value.data = scan->at;
    json_scan_skip(scan, TENSOR_NESTING_MAX + 1);
    value.length = (size_t)(scan->at - value.data);
    return value;
}

static void set_cell(struct printer *printer, enum column column, struct text text)
{
    struct buffer *cell = &printer->cells[column];
    cell->length = 0;
    buffer_append_text(cell, text);
    if (cell->failed) {
        error_no_memory(printer->scan.err);
        json_scan_fail(&printer->scan);
    }
}

static void print_cells(struct printer *printer)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        struct text cell = buffer_text(&printer->cells[i]);
        size_t width = print_escaped(NULL, cell);
        printer->widths[i] = max_u64(printer->widths[i], width);
        if (!printer->stream)
            continue;
        int padding = (int)(printer->widths[i] - width);
        fprintf(printer->stream, "%*s", i == COLUMN_BYTES ? padding : 0, "");
        print_escaped(printer->stream, cell);
        if (i + 1 < COLUMN_COUNT)
            fprintf(printer->stream, "%*s  ", i == COLUMN_BYTES ? 0 : padding, "");
        else
            fputc('\n', printer->stream);
    }
}

static void scan_tensor(struct printer *printer)
{
    struct json_scan *scan = &printer->scan;
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}')) {
        struct text key;
        json_scan_key(scan, &key);
        enum column column = COLUMN_NAME;
        while (column < COLUMN_COUNT && !text_equals(key, text_of(members[column])))
            column++;
        struct text value = scan_value(scan);
        if (column < COLUMN_COUNT)
            set_cell(printer, column, value);
    }
}

static void print_tensors(struct printer *printer)
{
    struct json_scan *scan = &printer->scan;
    uint64_t count = 0, total = 0, index_size = 0, size;
    for (enum column column = COLUMN_NAME; column < COLUMN_COUNT; column++)
        set_cell(printer, column, text_of(titles[column]));
    print_cells(printer);
    for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']')) {
        scan_tensor(printer);
        print_cells(printer);
        count++;
        if (!text_to_u64(buffer_text(&printer->cells[COLUMN_BYTES]), &size))
            continue;
        total += size;
        if (key_index_owns(buffer_text(&printer->cells[COLUMN_NAME])))
            index_size += size;
    }
    if (printer->stream)
        fprintf(printer->stream, "%" PRIu64 " tensor%s, %" PRIu64 " bytes\n", count,
                count == 1 ? "" : "s", total);
    if (printer->stream && index_size > 0)
        fprintf(printer->stream,
                "A packed table, whose rows are looked up by key. Its key index takes %" PRIu64
                " bytes.\n",
                index_size);
}

static void print_metadata(FILE *stream, struct json_scan *scan)
{
    bool more = json_scan_enter(scan, '{');
    if (more)
        fputs("\nMetadata:\n", stream);
    for (struct text key; more && json_scan_key(scan, &key); more = json_scan_next(scan, '}')) {
        fputs("  ", stream);
        print_escaped(stream, key);
        fputs(" = ", stream);
        struct text value = scan_value(scan);
        size_t shown = min_u64(value.length, METADATA_SHOWN);
        while (shown < value.length && (value.data[shown] & 0xc0) == 0x80)
            shown++;
        print_escaped(stream, (struct text){value.data, shown});
        fputs(shown < value.length ? "...\n" : "\n", stream);
    }
}

static bool scan_listing(struct printer *printer, struct text body, struct error *err)
{
    struct json_scan *scan = &printer->scan;
    bool has_tensors = false;
    json_scan_open(scan, body, ERROR_UPSTREAM, err);
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}')) {
        struct text key;
        json_scan_key(scan, &key);
        if (text_equals(key, TEXT("tensors"))) {
            has_tensors = true;
            print_tensors(printer);
        } else if (printer->stream && text_equals(key, TEXT("metadata"))) {
            print_metadata(printer->stream, scan);
        } else {
            json_scan_skip(scan, TENSOR_NESTING_MAX + 2);
        }
    }
    if (json_scan_close(scan) && (has_tensors || error_set(err, ERROR_UPSTREAM, "no tensors")))
        return true;
    return error_wrap(err, "the reply is not a nearshard node's listing");
}

static bool print_listing(struct text body, bool as_json, struct error *err)
{
    struct printer printer = {0};
    bool ok = scan_listing(&printer, body, err);
    printer.stream = stdout;
    if (ok && as_json)
        fwrite(body.data, 1, body.length, stdout);
    else if (ok)
        ok = scan_listing(&printer, body, err);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        buffer_free(&printer.cells[i]);
    return ok;
}

static int run(int argc, char **argv)
{
    bool as_json = false;
    struct call call = {0};
    const struct option_spec options[] = {JSON_OPTION(&as_json), TOKEN_OPTION, TLS_OPTIONS, {0}};
    int status = EXIT_DONE;
    if (!command_parse(&inspect_command, options, argc, argv, &status))
        return status;
    struct buffer url = {0};
    struct error err;
    if (!table_url(argv[0], "tensors", &url, &err)) {
        buffer_free(&url);
        return command_misuse(&inspect_command, "%s", err.message);
    }
    call.url = url.data;
    bool ok = call_run(&call, &err) && print_listing(buffer_text(&call.reply), as_json, &err);
    call_close(&call);
    buffer_free(&url);
    return ok ? EXIT_DONE : command_fail(&err);
}

const struct command inspect_command = {
    .name = "inspect",
    .operands = "URL",
    .summary = "List the tensors of a file or a sharded model",
    .description = TABLE_URL_HELP " The node fetches only the headers.",
    .example = "nearshard inspect http://127.0.0.1:8470/models/gpt2/model.safetensors",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
