/* nearshard pack: builds a keyed embedding table from a file of keys and vectors. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/json_text.h"
#include "config/units.h"
#include "shard/compute/compute.h"
#include "shard/import/import.h"
#include "tools/command/command.h"
#include "tools/command/progress.h"

struct input {
    const char *path;
    int fd;
    uint64_t size, done; /* The size is 0 for a pipe. */
    struct progress *progress;
};

struct pack {
    /* Options that need parsing. */
    const char *output, *dtype, *duplicates, *format, *header, *delimiter, *decimal;
    bool json;

    struct input input, keys;
    struct import_options import;
    struct pack_options options;
    struct packer *packer;
    struct progress progress;
    uint64_t key_bytes;
    json_t *notes;
};

static struct cancel interrupted;

static void on_signal(int number)
{
    (void)number;
    cancel_request(&interrupted);
}

static void prepare_process(void)
{
    /* A second signal ends the process at once. */
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static bool is_standard(const struct input *input)
{
    return input->path && strcmp(input->path, "-") == 0;
}

static const char *name_of(const struct input *input)
{
    return is_standard(input) ? "standard input" : input->path;
}

static bool open_input(struct input *input, struct error *err)
{
    struct stat status;
    input->fd = is_standard(input) ? dup(STDIN_FILENO) : open(input->path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0 || fstat(input->fd, &status) != 0)
        return error_errno(err, errno, "open %s", name_of(input));
    if (S_ISDIR(status.st_mode))
        return error_set(
            err, ERROR_INVALID,
            "%s is a folder; pipe its files in: cat FOLDER/*.csv | nearshard pack - ...",
            name_of(input));
    input->size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    return true;
}

static bool read_input(void *context, void *into, size_t capacity, size_t *count, struct error *err)
{
    struct input *input = context;
    for (;;) {
        int ready = poll(&(struct pollfd){.fd = input->fd, .events = POLLIN}, 1, CANCEL_POLL_MS);
        ssize_t got = ready > 0 ? read(input->fd, into, capacity) : -1;
        int number = errno;
        /* After the read: the signal may be what ended a pipe, and that is not the table's end. */
        if (!cancel_check(&interrupted, err))
            return false;
        if (got >= 0) {
            input->done += *count = (size_t)got;
            if (input->progress)
                progress_update(input->progress, input->done, input->size);
            return true;
        }
        if (ready != 0 && number != EINTR && number != EAGAIN)
            return error_errno(err, number, "read %s", name_of(input));
    }
}

static bool take_rows(void *context, const struct pack_batch *batch, struct error *err)
{
    struct pack *pack = context;
    for (size_t i = 0; i < batch->count; i++)
        pack->key_bytes += batch->keys[i].length;
    return packer_add(pack->packer, batch, err);
}

static void take_note(void *context, const char *message)
{
    struct pack *pack = context;
    progress_end(&pack->progress);
    fputs("note: ", stderr);
    print_escaped(stderr, text_of(message));
    fputc('\n', stderr);
    json_array_append_new(pack->notes, json_from_text(text_of(message)));
}

static bool show_indexing(void *context, double done)
{
    struct pack *pack = context;
    progress_update(&pack->progress, (uint64_t)(done * (double)pack->key_bytes), pack->key_bytes);
    struct error ignored;
    return cancel_check(&interrupted, &ignored);
}

/* `words` has '|' between them, and `values` a character for each. */
static bool parse_word(const char *flag, const char *given, const char *words, struct text values,
                       char *out, struct error *err)
{
    struct text word, rest = text_of(words);
    for (size_t i = 0; given && i < values.length && text_split(&rest, '|', &word); i++) {
        if (text_equals_nocase(word, text_of(given))) {
            *out = values.data[i];
            return true;
        }
    }
    return !given || error_set(err, ERROR_INVALID, "%s takes %s, not '%s'", flag, words, given);
}

static bool parse_delimiter(const char *given, char *out, struct error *err)
{
    if (!given || strlen(given) != 1 || strchr("\"\r\n", given[0]))
        return parse_word("--delimiter", given, "tab|\\t|comma|semicolon|space", TEXT("\t\t,; "),
                          out, err);
    *out = given[0];
    return true;
}

static bool apply_options(struct pack *pack, struct error *err)
{
    struct import_options *import = &pack->import;
    struct pack_options *options = &pack->options;
    char header = HEADER_AUTO;
    if (!pack->output)
        return error_set(err, ERROR_INVALID, "name the table with -o TABLE.safetensors");
    if (is_standard(&pack->input) && is_standard(&pack->keys))
        return error_set(err, ERROR_INVALID, "only one of INPUT and --keys can be standard input");
    if (pack->dtype && !compute_target_by_name(text_of(pack->dtype), &options->dtype, err))
        return error_wrap(err, "--dtype");
    if (pack->duplicates &&
        !pack_duplicates_by_name(text_of(pack->duplicates), &options->duplicates, err))
        return error_wrap(err, "--duplicates");
    if (pack->format && !import_format_by_name(text_of(pack->format), &import->format, err))
        return error_wrap(err, "--format");
    if (!parse_word("--header", pack->header, "auto|yes|no",
                    (struct text){(char[]){HEADER_AUTO, HEADER_YES, HEADER_NO}, 3}, &header, err) ||
        !parse_word("--decimal", pack->decimal, "point|comma|.|,", TEXT(".,.,"), &import->decimal,
                    err) ||
        !parse_delimiter(pack->delimiter, &import->delimiter, err))
        return false;
    import->header = (enum import_header)header;
    import->dtype = options->dtype;
    import->take = take_rows;
    import->note = take_note;
    options->progress = show_indexing;
    import->context = options->context = pack;
    return true;
}

static bool build_table(struct pack *pack, struct pack_summary *summary, struct error *err)
{
    struct import_source source = {.read = read_input, .context = &pack->input};
    struct import_source keys = {
        .name = pack->keys.path, .read = read_input, .context = &pack->keys};
    struct import_options import = pack->import;
    import.keys = keys.name ? &keys : NULL;
    if (!open_input(&pack->input, err) || (import.keys && !open_input(&pack->keys, err)))
        return false;
    progress_start(pack->input.progress = &pack->progress, "reading");
    bool ok = import_rows(&source, &import, err);
    progress_end(&pack->progress);
    progress_start(&pack->progress, "indexing keys");
    ok = ok && packer_finish(pack->packer, summary, err);
    progress_end(&pack->progress);
    if (ok || err->kind == ERROR_SYSTEM)
        return ok;
    if (err->kind == ERROR_CANCELLED)
        error_set(err, ERROR_CANCELLED, "interrupted, so %s was not written", pack->output);
    else
        error_wrap(err, "%s%s%s", name_of(&pack->input), import.keys ? " with " : "",
                   import.keys ? name_of(&pack->keys) : "");
    return false;
}

static int report(const struct pack *pack, const struct pack_summary *summary, uint64_t ms)
{
    if (pack->json) {
        struct rusage usage = {0};
        getrusage(RUSAGE_SELF, &usage);
        return print_json(json_pack(
            "{so ss ss sI sI sI sI sI sf sI sO}", "path", json_from_text(text_of(pack->output)),
            "tensor", pack->options.tensor, "dtype", summary->dtype->name, "rows",
            (json_int_t)summary->rows, "width", (json_int_t)summary->width, "duplicates_dropped",
            (json_int_t)summary->dropped, "bytes", (json_int_t)summary->size, "index_bytes",
            (json_int_t)summary->index_size, "seconds", (double)ms / SECOND_MS, "peak_memory_bytes",
            (json_int_t)usage.ru_maxrss * 1024, "notes", pack->notes));
    }
    char size[UNIT_TEXT_SIZE], time[UNIT_TEXT_SIZE];
    printf("Packed %" PRIu64 " row%s of %" PRIu64 " %s value%s into ", summary->rows,
           summary->rows == 1 ? "" : "s", summary->width, summary->dtype->name,
           summary->width == 1 ? "" : "s");
    print_escaped(stdout, text_of(pack->output));
    printf(" (%s) in %s\n", size_describe(summary->size, size), duration_describe(ms, time));
    if (summary->dropped > 0)
        printf("Rows dropped for a repeated key: %" PRIu64 "\n", summary->dropped);
    return EXIT_DONE;
}

static int run_pack(struct pack *pack)
{
    struct error err;
    uint64_t started_ms = clock_ms();
    if (!apply_options(pack, &err))
        return command_misuse(&pack_command, "%s", err.message);
    prepare_process();
    if (!(pack->packer = packer_open(pack->output, &pack->options, &err)))
        return err.kind == ERROR_INVALID ? command_misuse(&pack_command, "%s", err.message)
                                         : command_fail(&err);
    struct pack_summary summary;
    return build_table(pack, &summary, &err) ? report(pack, &summary, clock_ms() - started_ms)
                                             : command_fail(&err);
}

static int run(int argc, char **argv)
{
    struct pack pack = {.input.fd = -1, .keys.fd = -1, .options.tensor = PACK_TENSOR_DEFAULT};
    struct import_options *import = &pack.import;
    const struct option_spec specs[] = {
        {"--output", OPTION_STRING, &pack.output, "TABLE.safetensors", "The table to write",
         .letter = 'o'},
        {"--dtype", OPTION_STRING, &pack.dtype, "TYPE",
         .help = "Store F32, F16 or BF16; by default F32, or F16 from a .npy of that"},
        {"--tensor", OPTION_STRING, &pack.options.tensor, "NAME",
         .help = "Name the vectors this; " PACK_TENSOR_DEFAULT " by default"},
        {"--keys", OPTION_STRING, &pack.keys.path, "FILE",
         .help =
             "Keys for an input that has only vectors: one on each line, or a .npy of integers"},
        {"--keys-header", OPTION_SWITCH, &import->keys_header,
         .help = "The first line of that file is a header"},
        {"--duplicates", OPTION_STRING, &pack.duplicates, "WHICH",
         .help = "Of rows that share a key, keep the first or the last; an error by default"},
        {"--allow-nonfinite", OPTION_SWITCH, &pack.options.allow_nonfinite,
         .help = "Accept NaN and infinities"},
        {"--format", OPTION_STRING, &pack.format, "FORMAT",
         .help = "csv, tsv, jsonl, word2vec, glove or npy"},
        {"--encoding", OPTION_STRING, &import->encoding, "NAME",
         .help = "For text that is neither UTF-8 nor UTF-16, such as windows-1252"},
        {"--skip", OPTION_COUNT, &import->skip, "N", .help = "Pass over the first N lines"},
        {"--header", OPTION_STRING, &pack.header, "yes|no",
         .help = "Whether the first line after those names the columns"},
        {"--delimiter", OPTION_STRING, &pack.delimiter, "CHAR",
         .help = "What separates cells: a character, or tab"},
        {"--decimal", OPTION_STRING, &pack.decimal, "point|comma", .help = "The decimal mark"},
        {"--no-quotes", OPTION_SWITCH, &import->no_quotes, .help = "Quotes are plain characters"},
        {"--keep-spaces", OPTION_SWITCH, &import->keep_spaces,
         .help = "Spaces around a key are part of it, even without quotes"},
        {"--key-column", OPTION_STRING, &import->key_column, "NAME|N",
         .help = "The column, counted from 1, or the JSON field that holds the keys"},
        {"--vector-columns", OPTION_STRING, &import->vector_columns, "FIRST[:LAST]",
         .help = "Likewise for the values"},
        {"--width", OPTION_COUNT, &import->width, "N", "How many values each row has", .least = 1,
         .most = PACK_WIDTH_MAX},
        {"--memory", OPTION_SIZE, &pack.options.memory, "SIZE",
         "For sorting the keys; 64MiB by default", .least = PACK_MEMORY_MIN, .most = TIB},
        {"--scratch", OPTION_STRING, &pack.options.scratch, "DIR",
         .help = "Keep working files here, rather than beside the table"},
        JSON_OPTION(&pack.json),
        {0},
    };
    int status;
    if (!command_parse(&pack_command, specs, argc, argv, &status))
        return status;
    pack.input.path = argv[0];
    pack.notes = json_array();
    status = run_pack(&pack);
    packer_close(pack.packer);
    json_decref(pack.notes);
    if (pack.input.fd >= 0)
        close(pack.input.fd);
    if (pack.keys.fd >= 0)
        close(pack.keys.fd);
    return status;
}

const struct command pack_command = {
    .name = "pack",
    .operands = "INPUT",
    .summary = "Build a keyed embedding table",
    .description =
        "INPUT is CSV, TSV, JSON Lines, word2vec or GloVe text, or a .npy file with --keys; - is "
        "standard input. Its form is worked out from its start, and where that is unclear, a "
        "message names the option that settles it. Keys stay text, so 007 is not 7. The table "
        "appears only when it is whole.",
    .example = "nearshard pack items.csv -o tables/items.safetensors\n"
               "nearshard pack vectors.npy --keys ids.txt --dtype F16 -o users.safetensors\n"
               "zcat cc.en.300.vec.gz | nearshard pack - -o words.safetensors",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
