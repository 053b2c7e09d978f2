/* nearshard load: a file or a model, in parallel, into a folder or into memory. */
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "config/units.h"
#include "shard/loader/download.h"
#include "shard/loader/engine.h"
#include "tools/command/credentials.h"
#include "tools/command/progress.h"

#define DOWNLOAD_MEMORY (256 * MIB)
#define PROGRESS_MS 100

struct load {
    const char *output, *direct_io, *s3_endpoint, *s3_region, *s3_addressing, *s3_profile;
    bool measure, json, unversioned, inward_redirects, s3_anonymous, s3_instance_metadata;
    uint64_t memory_limit;
    struct option_values headers;
    struct loader_options options;

    struct checkpoint model;
    struct download download;
    struct progress progress;
    uint64_t started_ns;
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
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct rlimit files; /* Each file of a folder holds a descriptor or two. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static double seconds_so_far(const struct load *load)
{
    return (double)(clock_ns() - load->started_ns) / 1e9;
}

static void print_summary(size_t count, const char *noun, uint64_t bytes, uint64_t fetched,
                          double seconds)
{
    char size[UNIT_TEXT_SIZE];
    char rate[UNIT_TEXT_SIZE];
    printf("Loaded %zu %s%s, %s, in %.2f s (%s/s)", count, noun, count == 1 ? "" : "s",
           size_describe(bytes, size), seconds,
           size_describe((uint64_t)((double)fetched / seconds), rate));
    if (fetched < bytes)
        printf("; %s was there already", size_describe(bytes - fetched, size));
    putchar('\n');
}

/* Takes over the reference to `more`. */
static int print_json_summary(json_t *more, uint64_t bytes, uint64_t fetched,
                              const struct tally *tally, double seconds)
{
    json_t *summary = json_pack("{sI sI sf sf}", "bytes", (json_int_t)bytes, "received_bytes",
                                (json_int_t)tally->received, "seconds", seconds, "bytes_per_second",
                                (double)fetched / seconds);
    if (json_object_update_new(summary, more) != 0) {
        json_decref(summary);
        summary = NULL;
    }
    return print_json(summary);
}

static json_t *describe_file(const struct source_file *file)
{
    json_t *name = json_string(file->name);
    if (!name) { /* It is not UTF-8. */
        struct buffer escaped = {0};
        buffer_append_printable(&escaped, text_of(file->name));
        name = json_string(escaped.data);
        buffer_free(&escaped);
    }
    return json_pack("{so sI}", "name", name, "size", (json_int_t)file->size);
}

static int report_download(const struct load *load)
{
    const struct download *download = &load->download;
    double seconds = seconds_so_far(load);
    uint64_t fetched = download->total - download->resumed;
    json_t *files = load->json ? json_array() : NULL;
    size_t count = 0;
    for (size_t i = 0; i < download->names.count; i++) {
        const struct source_file *file = download->files[i].file;
        count += file != NULL;
        if (file && load->json) {
            json_array_append_new(files, describe_file(file));
        } else if (file) {
            print_escaped(stdout, text_of(file->name));
            putchar('\n');
        }
    }
    if (!load->json) {
        print_summary(count, "file", download->total, fetched, seconds);
        return EXIT_DONE;
    }
    if (json_array_size(files) != count) {
        json_decref(files);
        files = NULL;
    }
    return print_json_summary(
        json_pack("{sI so}", "resumed_bytes", (json_int_t)download->resumed, "files", files),
        download->total, fetched, &download->tally, seconds);
}

static void show_progress(struct download *download, uint64_t done)
{
    progress_update(&CONTAINER_OF(download, struct load, download)->progress, done,
                    download->total);
}

static int fail(struct load *load, struct error *err)
{
    progress_end(&load->progress);
    if (err->kind == ERROR_CANCELLED)
        error_set(err, ERROR_CANCELLED, "interrupted%s",
                  load->output ? "; the same command goes on from here" : "");
    return command_fail(err);
}

static int load_into_folder(struct load *load)
{
    struct download *download = &load->download;
    download->folder = load->output;
    download->memory_limit = load->memory_limit ? load->memory_limit : DOWNLOAD_MEMORY;
    download->cancel = &interrupted;
    download->on_progress = show_progress;
    struct error err;
    if (!download_run(download, &load->model, &err))
        return fail(load, &err);
    progress_end(&load->progress);
    return report_download(load);
}

/* Every tensor; or, of a file of another type, its blocks. The caller frees the result. */
static struct want *list_wants(struct checkpoint *model, size_t *count, struct error *err)
{
    struct source_file *file = model->head.file;
    enum tensor_format format;
    bool plain = file && !checkpoint_format_of(file->name, &format);
    if (!plain && !checkpoint_read(model, &interrupted, err))
        return NULL;
    const uint64_t block = 4 * MIB;
    *count = plain ? divide_up(file->size, block) : model->table->count;
    struct want *wants = calloc(*count + 1, sizeof *wants);
    if (!wants)
        error_no_memory(err);
    for (size_t i = 0; wants && i < *count; i++)
        wants[i] = plain ? want_of_range(file, i * block, min_u64(block, file->size - i * block))
                         : checkpoint_want(model, &model->table->tensors[i]);
    return wants;
}

static int report_measurement(const struct load *load, uint64_t bytes, const struct tally *tally)
{
    double seconds = seconds_so_far(load);
    const struct tensor_file *table = load->model.table;
    if (!load->json) {
        print_summary(table ? table->count : 1, table ? "tensor" : "file", bytes, bytes, seconds);
        return EXIT_DONE;
    }
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return print_json_summary(json_pack("{sI sI}", "tensors",
                                        (json_int_t)(table ? table->count : 0), "peak_memory_bytes",
                                        (json_int_t)usage.ru_maxrss * 1024),
                              bytes, bytes, tally, seconds);
}

static void drop(struct engine *engine, struct want *want)
{
    arena_give_back(engine_arena(engine), want->data, want->slice.size);
}

/* Without a limit, everything stays in memory until the time has been taken. */
static int measure_wants(struct load *load, struct want *wants, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += wants[i].slice.size;
    struct tally tally = {0};
    struct error err;
    struct engine *engine = engine_start(load->model.source, wants, count, load->memory_limit,
                                         &tally, &interrupted, &err);
    struct want *kept = NULL;
    enum engine_step step = engine ? ENGINE_PENDING : ENGINE_FAILED;
    while (step == ENGINE_PENDING || step == ENGINE_READY) {
        struct want *want;
        step = engine_next(engine, PROGRESS_MS, &want, &err);
        progress_update(&load->progress, tally.placed, total);
        if (step == ENGINE_READY && load->memory_limit) {
            drop(engine, want);
        } else if (step == ENGINE_READY) {
            want->next = kept;
            kept = want;
        }
    }
    progress_end(&load->progress);
    int status = step == ENGINE_END ? report_measurement(load, total, &tally) : fail(load, &err);
    for (; kept; kept = kept->next)
        drop(engine, kept);
    engine_destroy(engine);
    return status;
}

static int load_into_memory(struct load *load)
{
    size_t count;
    struct error err;
    struct want *wants = list_wants(&load->model, &count, &err);
    int status = wants ? measure_wants(load, wants, count) : fail(load, &err);
    free(wants);
    return status;
}

static bool apply_options(struct load *load, struct error *err)
{
    struct loader_options *options = &load->options;
    options->unversioned = load->unversioned;
    options->inward_redirects = load->inward_redirects;
    options->s3_anonymous = load->s3_anonymous;
    options->s3_instance_metadata = load->s3_instance_metadata;
    for (size_t i = 0; i < load->headers.count; i++)
        if (!loader_options_set(options, "header", load->headers.items[i], err))
            return false;
    const struct credentials *given = &command_credentials;
    const char *const strings[][2] = {
        {"token_file", given->token_file}, {"client_cert", given->client_cert},
        {"client_key", given->client_key}, {"ca_file", given->ca_file},
        {"direct_io", load->direct_io},    {"s3_endpoint", load->s3_endpoint},
        {"s3_region", load->s3_region},    {"s3_addressing", load->s3_addressing},
        {"s3_profile", load->s3_profile},
    };
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        if (strings[i][1] && !loader_options_set(options, strings[i][0], strings[i][1], err))
            return false;
    return true;
}

static int run_load(struct load *load, const char *location)
{
    struct error err;
    if (load->measure == (load->output != NULL))
        return command_misuse(&load_command, "give either -o DIR or --measure");
    if (load->output && !*load->output)
        return command_misuse(&load_command, "the output folder's name is empty");
    if (!apply_options(load, &err))
        return command_misuse(&load_command, "%s", err.message);
    prepare_process();
    load->started_ns = clock_ns();
    progress_start(&load->progress, "loading");
    if (!checkpoint_locate(&load->model, location, &load->options, &interrupted, &err))
        return fail(load, &err);
    return load->measure ? load_into_memory(load) : load_into_folder(load);
}

static int run(int argc, char **argv)
{
    struct load load = {0};
    struct loader_options *options = &load.options;
    loader_options_init(options);
    const struct option_spec specs[] = {
        {"--output", OPTION_STRING, &load.output, "DIR", "Write the files into this folder", 'o', 0,
         0},
        {"--measure", OPTION_SWITCH, &load.measure,
         .help = "Load into memory, and report the time and rate"},
        {"--threads", OPTION_COUNT, &options->threads, "N",
         "Reads in flight on local files, and ranges if --connections is not given; automatic by "
         "default",
         .least = 1, .most = LOADER_WORKERS_MAX},
        {"--connections", OPTION_COUNT, &options->connections, "N",
         "Ranges in flight over HTTP; automatic by default", .least = 1,
         .most = LOADER_WORKERS_MAX},
        {"--memory-limit", OPTION_SIZE, &load.memory_limit, "SIZE",
         "Hold no more than this; by default 256MiB with -o, and the whole model with --measure",
         .least = MIB},
        {"--header", OPTION_STRINGS, &load.headers, "'NAME: VALUE'",
         "Send this with each request; may be repeated", .letter = 'H'},
        TOKEN_OPTION,
        TLS_OPTIONS,
        {"--retries", OPTION_COUNT, &options->retries, "N",
         "Further tries of a range that makes no progress; 6 by default",
         .most = LOADER_RETRIES_MAX},
        {"--timeout", OPTION_DURATION, &options->timeout_ms, "DURATION",
         "How long a server may send nothing; 30s by default", .least = 1, .most = DAY_MS},
        {"--direct-io", OPTION_STRING, &load.direct_io, "WHEN",
         .help = "Bypass the page cache: auto (for cold files), always or never"},
        {"--unversioned", OPTION_SWITCH, &load.unversioned,
         .help = "Accept a server that sends neither ETag nor Last-Modified"},
        {"--inward-redirects", OPTION_SWITCH, &load.inward_redirects,
         .help = "Let a public server redirect to a private or local address"},
        {"--s3-endpoint", OPTION_STRING, &load.s3_endpoint, "URL",
         .help = "Where s3:// lives; by default $AWS_ENDPOINT_URL, the profile's, or AWS"},
        {"--s3-region", OPTION_STRING, &load.s3_region, "NAME",
         .help = "The bucket's region; by default $AWS_REGION, or what the store names"},
        {"--s3-addressing", OPTION_STRING, &load.s3_addressing, "STYLE",
         .help = "Where the bucket's name goes: auto, path or virtual"},
        {"--s3-profile", OPTION_STRING, &load.s3_profile, "NAME",
         .help = "Take credentials from this profile of the shared AWS files"},
        {"--s3-anonymous", OPTION_SWITCH, &load.s3_anonymous, .help = "Sign no S3 request"},
        {"--s3-instance-metadata", OPTION_SWITCH, &load.s3_instance_metadata,
         .help = "Ask EC2's instance metadata for credentials if there are no others"},
        JSON_OPTION(&load.json),
        {0},
    };
    int status;
    if (command_parse(&load_command, specs, argc, argv, &status))
        status = run_load(&load, argv[0]);
    download_close(&load.download);
    checkpoint_close(&load.model);
    loader_options_free(options);
    return status;
}

const struct command load_command = {
    .name = "load",
    .operands = "URL",
    .summary = "Load a file or a model in parallel, into a folder or into memory",
    .description =
        "URL is a local path, s3://BUCKET/KEY, hf://ORG/MODEL[@REVISION][/PATH], or an http(s) URL "
        "of a nearshard node or any server "
        "with ranges. An index or a split GGUF brings its shards. A local folder, an S3 prefix or "
        "a Hub repository is copied whole; a server's folder gives its model's weights and the "
        "usual configuration and tokenizer files. Each "
        "file gets its name only when it is whole, and the same command resumes after any "
        "interruption.",
    .example = "nearshard load http://127.0.0.1:8470/models/gpt2/ -o gpt2\n"
               "nearshard load gpt2/model.safetensors --measure",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
