/* nearshard inspect: lists a file's tensors through a node. */
#include <inttypes.h>
#include <jansson.h>

#include "tools/command/table_url.h"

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

static int append_json(const char *bytes, size_t length, void *buffer)
{
    buffer_append(buffer, bytes, length);
    return 0;
}

/* A string as it is, and anything else as JSON. The result lasts until scratch is used again. */
static struct text show_value(const json_t *value, struct buffer *scratch)
{
    if (json_is_string(value))
        return (struct text){json_string_value(value), json_string_length(value)};
    scratch->length = 0;
    json_dump_callback(value, append_json, scratch, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return buffer_text(scratch);
}

/* Prints a tensor, or the titles for NULL. With a NULL stream it only widens the columns. */
static void print_line(FILE *stream, const json_t *tensor, size_t widths[static COLUMN_COUNT],
                       struct buffer *scratch)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        struct text cell =
            tensor ? show_value(json_object_get(tensor, members[i]), scratch) : text_of(titles[i]);
        size_t width = print_escaped(NULL, cell);
        widths[i] = max_u64(widths[i], width);
        if (!stream)
            continue;
        int padding = (int)(widths[i] - width);
        fprintf(stream, "%*s", i == COLUMN_BYTES ? padding : 0, "");
        print_escaped(stream, cell);
        if (i + 1 < COLUMN_COUNT)
            fprintf(stream, "%*s  ", i == COLUMN_BYTES ? 0 : padding, "");
    }
    if (stream)
        fputc('\n', stream);
}

static void print_tensors(const json_t *tensors, struct buffer *scratch)
{
    size_t widths[COLUMN_COUNT] = {0}, count = json_array_size(tensors);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        print_line(NULL, json_array_get(tensors, i), widths, scratch);
        bytes += (uint64_t)json_number_value(json_object_get(json_array_get(tensors, i), "size"));
    }
    print_line(stdout, NULL, widths, scratch);
    for (size_t i = 0; i < count; i++)
        print_line(stdout, json_array_get(tensors, i), widths, scratch);
    printf("%zu tensor%s, %" PRIu64 " bytes\n", count, count == 1 ? "" : "s", bytes);
}

static void print_metadata(json_t *metadata, struct buffer *scratch)
{
    const char *key;
    json_t *value;
    if (json_object_size(metadata) > 0)
        puts("\nMetadata:");
    json_object_foreach(metadata, key, value)
    {
        struct text text = show_value(value, scratch);
        size_t shown = min_u64(text.length, METADATA_SHOWN);
        while (shown > 0 && shown < text.length && (text.data[shown] & 0xc0) == 0x80)
            shown--;
        fputs("  ", stdout);
        print_escaped(stdout, text_of(key));
        fputs(" = ", stdout);
        print_escaped(stdout, (struct text){text.data, shown});
        puts(shown < text.length ? "..." : "");
    }
}

/* Metadata may hold a NUL, or an unsigned 64-bit number, which jansson takes only as a real. */
static json_t *parse_listing(struct text body, struct error *err)
{
    json_t *listing = json_loadb(body.data, body.length, JSON_ALLOW_NUL, NULL);
    if (!listing)
        listing =
            json_loadb(body.data, body.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (json_is_array(json_object_get(listing, "tensors")))
        return listing;
    json_decref(listing);
    error_set(err, ERROR_UPSTREAM, "the reply is not a listing; is that a nearshard node?");
    return NULL;
}

static bool print_listing(struct text body, bool as_json, struct error *err)
{
    if (as_json) {
        fwrite(body.data, 1, body.length, stdout);
        return true;
    }
    json_t *listing = parse_listing(body, err);
    if (!listing)
        return false;
    struct buffer scratch = {0};
    print_tensors(json_object_get(listing, "tensors"), &scratch);
    print_metadata(json_object_get(listing, "metadata"), &scratch);
    bool failed = scratch.failed;
    buffer_free(&scratch);
    json_decref(listing);
    return !failed || error_no_memory(err);
}

static int run(int argc, char **argv)
{
    bool as_json = false;
    struct call call = {0};
    const struct option_spec options[] = {
        JSON_OPTION(&as_json), CA_FILE_OPTION(&call.ca_file), {0}};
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
