#include "tests/fuzz/target.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/log.h"
#include "base/secret.h"
#include "cache/cache.h"
#include "cache/object.h"
#include "cache/version_state.h"
#include "config/settings.h"
#include "server/node.h"

#define NO_FAULT ((struct allocation_fault){.after = UINT64_MAX})

static const struct fuzz_target *sown;
static void (*take_seed)(struct text input, bool is_good);
static struct text current_input;
static struct allocation_fault current_fault = {.after = UINT64_MAX};
static uint64_t digest;
static struct error last_refusal;
static char file_path[32];

void fuzz_fail(const char *file, int line, const char *condition)
{
    allocations_restore();
    struct buffer shown = {0};
    buffer_append_printable(&shown,
                            (struct text){current_input.data, min_u64(current_input.length, 600)});
    fprintf(stderr, "%s:%d: not true: %s\ninput: %.*s\nlast refusal: %s\n", file, line, condition,
            TEXT_ARGS(buffer_text(&shown)), last_refusal.message);
    if (memory_is_short())
        fprintf(stderr, "allocation %" PRIu64 " failed%s\n", current_fault.after,
                current_fault.persists ? ", and all later ones" : "");
    abort();
}

static void add_seed(fuzz_parser *parser, struct text input, bool is_good)
{
    char number = 0;
    while (sown->parsers[(size_t)number] != parser)
        REQUIRE(++number < FUZZ_PARSERS_MAX);
    struct buffer whole = {0};
    buffer_append(&whole, &number, 1);
    buffer_append_text(&whole, input);
    take_seed(buffer_text(&whole), is_good);
    buffer_free(&whole);
}

void seed(fuzz_parser *parser, struct text input)
{
    add_seed(parser, input, true);
}

void seed_refused(fuzz_parser *parser, struct text input)
{
    add_seed(parser, input, false);
}

void seed_buffer(fuzz_parser *parser, struct buffer *input)
{
    seed(parser, buffer_text(input));
    buffer_free(input);
}

void observe(struct text bytes)
{
    digest = checksum(bytes.data, bytes.length, digest + bytes.length);
}

void observe_number(uint64_t number)
{
    digest = scramble(digest + number + 1);
}

/* Without json_dumps(), which allocates. NOLINTNEXTLINE(misc-no-recursion) */
void observe_json(const json_t *value)
{
    observe_number(json_typeof(value));
    observe_number((uint64_t)json_integer_value(value));
    observe((struct text){json_string_value(value), json_string_length(value)});
    for (size_t i = 0; i < json_array_size(value); i++)
        observe_json(json_array_get(value, i));
    for (void *at = json_object_iter((json_t *)value); at;
         at = json_object_iter_next((json_t *)value, at)) {
        observe(text_of(json_object_iter_key(at)));
        observe_json(json_object_iter_value(at));
    }
}

bool refused(const struct error *err)
{
    REQUIRE(err->kind != ERROR_NONE && err->message[0] != '\0');
    REQUIRE(memchr(err->message, '\0', sizeof err->message));
    last_refusal = *err;
    return false;
}

const char *fuzz_refusal(void)
{
    return last_refusal.message;
}

bool memory_is_short(void)
{
    return current_fault.after != UINT64_MAX;
}

struct text take_line(struct text *input)
{
    struct text line = TEXT("");
    text_split(input, '\n', &line);
    if (!input->data)
        *input = TEXT("");
    return line;
}

void require_within(struct text part, struct text whole)
{
    REQUIRE(part.length == 0 || (part.data >= whole.data && part.length <= whole.length &&
                                 (size_t)(part.data - whole.data) <= whole.length - part.length));
}

void mend_checksum(struct text bytes)
{
    if (bytes.length < sizeof(uint64_t))
        return;
    size_t covered = bytes.length - sizeof(uint64_t);
    uint64_t sum = htole64(checksum(bytes.data, covered, 0));
    memcpy((char *)bytes.data + covered, &sum, sizeof sum);
}

const char *as_file(struct text contents)
{
    static int fd = -1;
    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(file_path, sizeof file_path, "/proc/self/fd/%d", fd);
    }
    REQUIRE(pwrite(fd, contents.data, contents.length, 0) == (ssize_t)contents.length);
    REQUIRE(ftruncate(fd, (off_t)contents.length) == 0);
    return file_path;
}

/* Settings can name files to read, and the fuzzer must not get to choose among the machine's. */
bool __real_secret_read_file(const char *path, struct buffer *out, struct error *err);
bool __wrap_secret_read_file(const char *path, struct buffer *out, struct error *err);
bool __wrap_secret_read_file(const char *path, struct buffer *out, struct error *err)
{
    return strcmp(path, file_path) == 0 ? __real_secret_read_file(path, out, err)
                                        : error_set(err, ERROR_INVALID, "cannot read %s", path);
}

struct node *fuzz_node(void)
{
    static struct node node;
    if (!node.cache) {
        char *flags[] = {"--origin=m=/proc/self/fd", "--ram=32M", "--disk=none", "--workers=1",
                         "--max-ids=500"};
        node.settings = settings_load(COUNT_OF(flags), flags, (char *[]){NULL}, &last_refusal);
        REQUIRE(node.settings);
        node.cache = cache_open(node.settings, &last_refusal);
        REQUIRE(node.cache);
    }
    return &node;
}

struct object *fuzz_object(const char *path, uint64_t size)
{
    struct version_spec spec = {.origin = cache_origin(fuzz_node()->cache, TEXT("m")),
                                .path = text_of(path),
                                .validator = TEXT("made up"),
                                .size = size};
    struct version *version = version_open(&spec, true, &last_refusal);
    REQUIRE(version);
    struct text headers[OBJECT_HEADER_COUNT] = {[OBJECT_CONTENT_TYPE] = TEXT("text/plain")};
    struct object *object = object_create(version, &(struct freshness){.storable = true}, headers);
    version_release(version);
    REQUIRE(object);
    return object;
}

void fuzz_sow(const struct fuzz_target *target, void (*take)(struct text input, bool is_good))
{
    log_set_level(LOG_ERROR);
    sown = target;
    take_seed = take;
    target->sow();
}

static struct outcome run(const struct fuzz_target *target, struct text input,
                          struct allocation_fault fault)
{
    size_t count = 1;
    while (count < FUZZ_PARSERS_MAX && target->parsers[count])
        count++;
    if (input.length == 0)
        return (struct outcome){0};
    /* Of the exact size, so that a read past the end is caught. */
    char *copy = malloc(input.length);
    REQUIRE(copy);
    memcpy(copy, input.data, input.length);
    current_input = input;
    current_fault = fault;
    digest = 0;
    last_refusal = (struct error){0};
    allocations_fail(fault);
    bool is_accepted =
        target->parsers[(uint8_t)copy[0] % count]((struct text){copy + 1, input.length - 1});
    allocations_restore();
    free(copy);
    return (struct outcome){is_accepted, digest, allocations_seen()};
}

struct outcome fuzz_run(const struct fuzz_target *target, struct text input)
{
    struct outcome outcome = run(target, input, NO_FAULT);
    current_input = (struct text){0};
    return outcome;
}

void fuzz_run_short(const struct fuzz_target *target, struct text input, struct outcome usual,
                    struct allocation_fault fault)
{
    struct outcome outcome = run(target, input, fault);
    REQUIRE(!outcome.is_accepted || (usual.is_accepted && outcome.digest == usual.digest));
    current_fault = NO_FAULT;
    current_input = (struct text){0};
}
