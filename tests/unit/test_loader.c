/* The library's public functions on local files, and the planning beneath them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "shard/loader/arena.h"
#include "shard/loader/byteranges.h"
#include "shard/loader/nearshard.h"
#include "shard/loader/plan.h"
#include "shard/loader/source.h"

/* Each U32 element holds its own position in the file's data. */
static const struct spec {
    const char *name;
    uint64_t shape[3];
} specs[] = {
    {"tiny", {1, 1, 3}},      {"empty", {4, 0, 2}},    {"cube", {7, 11, 13}},
    {"wide", {3, 2, 300000}}, {"tall", {900, 33, 41}}, {"a", {1, 512, 512}},
    {"b", {1, 512, 512}},     {"c", {1, 512, 512}},    {"d", {1, 512, 512}},
};

struct fixture {
    char path[64];
    uint32_t first[COUNT_OF(specs)];
    uint64_t data_size;
    nearshard_model *model;
    nearshard_load *load;
};

static uint64_t elements_of(const uint64_t shape[3])
{
    return shape[0] * shape[1] * shape[2];
}

static void write_model(struct fixture *f, int fd)
{
    struct buffer file = {0};
    buffer_printf(&file, "LENGTH..{\"__metadata__\":{\"by\":\"test\"}");
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        const uint64_t *shape = specs[i].shape;
        f->first[i] = (uint32_t)(f->data_size / 4);
        f->data_size += 4 * elements_of(shape);
        buffer_printf(&file,
                      ",\"%s\":{\"dtype\":\"U32\",\"shape\":[%d,%d,%d],\"data_offsets\":[%d,%d]}",
                      specs[i].name, (int)shape[0], (int)shape[1], (int)shape[2],
                      (int)f->first[i] * 4, (int)f->data_size);
    }
    buffer_printf(&file, "}%s", file.length % 2 ? " " : ""); /* The data is not even 2-aligned. */
    uint64_t header = file.length - 8;
    char *data = buffer_extend(&file, f->data_size);
    assert_non_null(data);
    memcpy(file.data, &header, 8);
    for (uint32_t i = 0; i < f->data_size / 4; i++)
        memcpy(data + 4 * (size_t)i, &i, 4);
    assert_true(file_write_at(fd, file.data, file.length, 0));
    const struct timespec long_ago[] = {{1, 0}, {1, 0}};
    assert_int_equal(futimens(fd, long_ago), 0);
    buffer_free(&file);
}

static int set_up(void **state)
{
    struct fixture *f = *state = calloc(1, sizeof *f);
    if (!f)
        return -1;
    snprintf(f->path, sizeof f->path, "/tmp/nearshard-XXXXXX.safetensors");
    int fd = mkstemps(f->path, strlen(".safetensors"));
    write_model(f, fd);
    close(fd);
    f->model = nearshard_model_new();
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    nearshard_model_free(f->model);
    nearshard_load_free(f->load);
    unlink(f->path);
    free(f);
    return 0;
}

static void open_model(struct fixture *f)
{
    assert_int_equal(nearshard_model_open(f->model, f->path), NEARSHARD_OK);
    f->load = nearshard_load_new(f->model);
    assert_non_null(f->load);
}

static void start_all(struct fixture *f, uint64_t memory_limit)
{
    assert_int_equal(nearshard_load_add_all(f->load), NEARSHARD_OK);
    assert_int_equal(nearshard_load_start(f->load, memory_limit), NEARSHARD_OK);
}

struct cut_spec {
    size_t tensor;
    int dim;
    uint64_t start, stop;
};

static void assert_holds(const struct fixture *f, const nearshard_result *result,
                         struct cut_spec cut)
{
    const uint64_t *shape = specs[cut.tensor].shape;
    uint64_t from[3] = {0};
    uint64_t to[3] = {shape[0], shape[1], shape[2]};
    from[cut.dim] = cut.start;
    to[cut.dim] = cut.stop;
    const uint32_t *data = nearshard_result_data(result);
    uint64_t count = 0;
    uint64_t wrong = 0;
    for (uint64_t i = from[0]; i < to[0]; i++)
        for (uint64_t j = from[1]; j < to[1]; j++)
            for (uint64_t k = from[2]; k < to[2]; k++)
                wrong += data[count++] != f->first[cut.tensor] + (i * shape[1] + j) * shape[2] + k;
    assert_int_equal(wrong, 0);
    assert_int_equal(nearshard_result_size(result), 4 * count);
    assert_string_equal(nearshard_result_name(result), specs[cut.tensor].name);
}

static void assert_whole(const struct fixture *f, const nearshard_result *result)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(specs) && strcmp(specs[i].name, nearshard_result_name(result)) != 0)
        i++;
    assert_holds(f, result, (struct cut_spec){i, 0, 0, specs[i].shape[0]});
}

/* Checks and frees each result, and returns the status that ended them. */
static nearshard_status drain(const struct fixture *f, size_t *count)
{
    nearshard_result *result;
    nearshard_status status;
    for (*count = 0; (status = nearshard_load_next(f->load, -1, &result)) == NEARSHARD_OK;
         ++*count) {
        assert_whole(f, result);
        nearshard_result_free(result);
    }
    return status;
}

static void test_lists_tensors(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    assert_int_equal(nearshard_model_count(f->model), COUNT_OF(specs));
    const nearshard_tensor *cube = nearshard_model_find(f->model, "cube");
    assert_string_equal(nearshard_tensor_dtype(cube), "U32");
    assert_int_equal(nearshard_tensor_ndim(cube), 3);
    assert_memory_equal(nearshard_tensor_shape(cube), specs[2].shape, sizeof specs[2].shape);
    assert_int_equal(nearshard_tensor_size(cube), 7 * 11 * 13 * 4);
    assert_string_equal(nearshard_tensor_file(cube), strrchr(f->path, '/') + 1);
    assert_non_null(strstr(nearshard_model_metadata(f->model), "\"test\""));
    assert_null(nearshard_model_find(f->model, "absent"));
    assert_null(nearshard_model_tensor(f->model, COUNT_OF(specs)));
}

static void test_results_are_aligned_and_outlive_the_load(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    start_all(f, 0);
    nearshard_model_free(f->model);
    f->model = NULL;
    nearshard_result *results[COUNT_OF(specs) + 1];
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        assert_int_equal(nearshard_load_next(f->load, -1, &results[i]), NEARSHARD_OK);
    assert_int_equal(nearshard_load_next(f->load, -1, &results[COUNT_OF(specs)]), NEARSHARD_END);
    uint64_t counts[3];
    nearshard_load_progress(f->load, &counts[0], &counts[1], &counts[2]);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_int_equal(counts[i], f->data_size);
    nearshard_load_free(f->load);
    f->load = NULL;
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        assert_int_equal((uintptr_t)nearshard_result_data(results[i]) % 64, 0);
        assert_whole(f, results[i]);
        nearshard_result_free(results[i]);
    }
}

/* The buffers are exact and from malloc(), so that a sanitizer sees any byte beyond them. */
static void check_slices(struct fixture *f, const char *direct_io)
{
    assert_int_equal(nearshard_model_set(f->model, "direct_io", direct_io), NEARSHARD_OK);
    open_model(f);
    struct cut_spec cuts[60];
    void *buffers[COUNT_OF(cuts)];
    unsigned seed = 1;
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        struct cut_spec *cut = &cuts[i];
        *cut = (struct cut_spec){i % 5, (int)(i / 5 % 3), 0, 0};
        const uint64_t *shape = specs[cut->tensor].shape;
        uint64_t length = shape[cut->dim];
        cut->start = (uint64_t)rand_r(&seed) % (length + 1);
        cut->stop = cut->start + (uint64_t)rand_r(&seed) % (length - cut->start + 1);
        size_t size = length ? 4 * elements_of(shape) / length * (cut->stop - cut->start) : 0;
        buffers[i] = i % 2 && size ? malloc(size) : NULL;
        const nearshard_tensor *tensor = nearshard_model_find(f->model, specs[cut->tensor].name);
        assert_int_equal(nearshard_load_add_slice(f->load, tensor, i % 4 ? cut->dim : cut->dim - 3,
                                                  cut->start, cut->stop, buffers[i], size),
                         NEARSHARD_OK);
    }
    assert_int_equal(nearshard_load_start(f->load, 0), NEARSHARD_OK);
    for (size_t n = 0; n < COUNT_OF(cuts); n++) {
        nearshard_result *result;
        assert_int_equal(nearshard_load_next(f->load, -1, &result), NEARSHARD_OK);
        size_t i = nearshard_result_index(result);
        assert_true(!buffers[i] || buffers[i] == nearshard_result_data(result));
        assert_holds(f, result, cuts[i]);
        nearshard_result_free(result);
        free(buffers[i]);
    }
    uint64_t done;
    uint64_t total;
    nearshard_load_progress(f->load, &done, &total, NULL);
    assert_int_equal(done, total);
}

static void test_slices_through_the_page_cache(void **state)
{
    check_slices(*state, "never");
}

static void test_slices_by_direct_io(void **state)
{
    check_slices(*state, "always");
}

static void test_a_limit_holds_back_what_is_not_asked_for(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    for (size_t i = 5; i < COUNT_OF(specs); i++)
        nearshard_load_add(f->load, nearshard_model_find(f->model, specs[i].name), NULL, 0);
    assert_int_equal(nearshard_load_start(f->load, 3 * MIB), NEARSHARD_OK);
    for (uint64_t taken = 1; taken <= 4; taken++) {
        nearshard_result *result;
        assert_int_equal(nearshard_load_next(f->load, -1, &result), NEARSHARD_OK);
        assert_whole(f, result);
        nearshard_result_free(result);
        clock_sleep_ms(20); /* Time for the workers to go too far, if they would. */
        uint64_t done;
        nearshard_load_progress(f->load, &done, NULL, NULL);
        assert_in_range(done, taken * MIB, max_u64(taken, 2) * MIB);
    }
}

static void test_tensors_beyond_the_limit_still_load(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    start_all(f, 1);
    size_t count;
    assert_int_equal(drain(f, &count), NEARSHARD_END);
    assert_int_equal(count, COUNT_OF(specs));
}

static void test_cancelling_is_final(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    start_all(f, 1);
    nearshard_load_cancel(f->load);
    size_t count;
    assert_int_equal(drain(f, &count), NEARSHARD_CANCELLED);
    assert_int_equal(count, 0);
    assert_int_equal(drain(f, &count), NEARSHARD_CANCELLED);
}

static void test_a_file_written_to_fails_the_load(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    int fd = open(f->path, O_WRONLY);
    assert_true(file_write_at(fd, "new", 3, MIB));
    close(fd);
    nearshard_load_add(f->load, nearshard_model_find(f->model, "wide"), NULL, 0);
    nearshard_load_start(f->load, 0);
    size_t count;
    assert_int_equal(drain(f, &count), NEARSHARD_CHANGED);
    assert_int_equal(count, 0);
    assert_non_null(strstr(nearshard_error(), f->path));
    assert_non_null(strstr(nearshard_error(), "tensor 'wide'"));
}

static void test_a_replaced_file_keeps_its_version(void **state)
{
    struct fixture *f = *state;
    open_model(f);
    unlink(f->path);
    close(creat(f->path, 0600));
    start_all(f, 0);
    size_t count;
    assert_int_equal(drain(f, &count), NEARSHARD_END);
    assert_int_equal(count, COUNT_OF(specs));
}

static void assert_invalid(nearshard_status status, const char *reason)
{
    assert_int_equal(status, NEARSHARD_INVALID);
    assert_non_null(strstr(nearshard_error(), reason));
}

static void test_misuse_is_explained(void **state)
{
    struct fixture *f = *state;
    assert_invalid(nearshard_model_set(f->model, "thread", "2"), "no option 'thread'");
    assert_invalid(nearshard_model_set(f->model, "threads", "-1"), "from 0 to 256");
    assert_invalid(nearshard_model_set(f->model, "header", "A: b\r\nC: d"), "one line");
    assert_invalid(nearshard_model_open(f->model, "ftp://127.0.0.1/a.npy"), "ftp://");
    assert_int_equal(nearshard_model_open(f->model, "/absent/a.npy"), NEARSHARD_NOT_FOUND);
    assert_null(nearshard_load_new(f->model));
    open_model(f);
    assert_invalid(nearshard_model_set(f->model, "threads", "2"), "before opening");

    const nearshard_tensor *tiny = nearshard_model_find(f->model, "tiny");
    char small[11];
    nearshard_result *result;
    assert_invalid(nearshard_load_add(f->load, tiny, small, sizeof small), "needs 12 bytes");
    assert_invalid(nearshard_load_add(f->load, NULL, NULL, 0), "no such tensor");
    assert_invalid(nearshard_load_add_slice(f->load, tiny, 2, 0, 4, NULL, 0), "tiny");
    assert_invalid(nearshard_load_next(f->load, 0, &result), "start the load");
    assert_int_equal(nearshard_load_start(f->load, 0), NEARSHARD_OK);
    assert_invalid(nearshard_load_add_all(f->load), "has started");
    assert_int_equal(nearshard_load_next(f->load, 0, &result), NEARSHARD_END);
}

static size_t count_parcels(struct want *wants, size_t count, uint64_t *read)
{
    struct plan plan;
    plan_init(&plan, wants, count, 4, 0);
    size_t parcels = 0;
    for (*read = 0; plan.left > 0; parcels++) {
        struct parcel parcel;
        plan_take(&plan, UINT64_MAX, &parcel);
        uint64_t block = parcel.wants->file->block_size;
        assert_true(!block || parcel.start / block == (parcel.end - 1) / block);
        *read += parcel.end - parcel.start;
    }
    return parcels;
}

static void test_plan_merges_neighbours_but_not_across_other_shares(void **state)
{
    (void)state;
    struct source_file file = {.parcel_max = 32 * MIB};
    static struct want wants[200];
    uint64_t read;
    for (size_t i = 0; i < COUNT_OF(wants); i++)
        wants[i] = want_of_range(&file, (COUNT_OF(wants) - i) * KIB, KIB);
    assert_int_equal(count_parcels(wants, COUNT_OF(wants), &read), 1);
    for (size_t i = 0; i < COUNT_OF(wants); i++)
        wants[i] = want_of_range(&file, i * 4 * KIB, KIB);
    count_parcels(wants, COUNT_OF(wants), &read);
    assert_int_equal(read, COUNT_OF(wants) * KIB);
}

static void test_plan_splits_at_blocks_and_wide_gaps(void **state)
{
    (void)state;
    struct source_file file = {.parcel_max = 32 * MIB, .block_size = 4 * MIB, .gap_max = MIB};
    struct want want = want_of_range(&file, 100, 40 * MIB);
    uint64_t read;
    assert_int_equal(count_parcels(&want, 1, &read), 11);
    assert_int_equal(read, 40 * MIB);
    want.slice = (struct slice){.run_length = 8, .stride = 2 * MIB, .run_count = 5, .size = 40};
    assert_int_equal(count_parcels(&want, 1, &read), 5);
    assert_int_equal(read, 40);
}

static bool is_resident(uint8_t *page)
{
    unsigned char resident = 0;
    assert_int_equal(mincore(page, 1, &resident), 0);
    return resident & 1;
}

static void test_arena_returns_a_page_with_its_last_tensor(void **state)
{
    (void)state;
    struct error err;
    struct arena *arena = arena_create(6 * MIB, false, &err);
    uint8_t *first = arena_claim(arena, 0, 3 * MIB);
    uint8_t *second = arena_claim(arena, 3 * MIB, 3 * MIB);
    memset(first, 7, 6 * MIB);
    arena_give_back(arena, first, 3 * MIB);
    assert_false(is_resident(first));
    assert_int_equal(second[0], 7);
    arena_give_back(arena, second, 3 * MIB);
    assert_false(is_resident(second));
    arena_release(arena);
}

/* Feeds the body in steps, and writes each part's first offset and bytes, or "!" for a refusal. */
static void assert_parts(const char *body, const char *expected)
{
    for (size_t step = 1; step < 200; step += 7) {
        struct byteranges parser;
        assert_true(byteranges_start(&parser, TEXT("Multipart/ByteRanges; a=b; boundary=\"XY\"")));
        struct buffer seen = {0};
        enum byteranges_step found = BYTERANGES_MORE;
        for (size_t at = 0; at < strlen(body) && found == BYTERANGES_MORE; at += step) {
            struct text input = {body + at, min_u64(step, strlen(body) - at)};
            struct text bytes;
            while ((found = byteranges_next(&parser, &input, &bytes)) == BYTERANGES_PART ||
                   found == BYTERANGES_BYTES)
                if (found == BYTERANGES_PART)
                    buffer_printf(&seen, "<%d>", (int)parser.part.first);
                else
                    buffer_append_text(&seen, bytes);
        }
        buffer_printf(&seen, "%s",
                      found == BYTERANGES_MALFORMED || !byteranges_finish(&parser) ? "!" : "");
        assert_string_equal(seen.data, expected);
        buffer_free(&seen);
    }
}

#define PART(range, bytes) \
    "\r\n--XY\r\nContent-Type: a/b\r\ncontent-range: bytes " range "\r\n\r\n" bytes
#define LAST "\r\n--XY--\r\n"

static void test_parts_are_measured_by_their_ranges(void **state)
{
    (void)state;
    assert_parts(PART("2-4/99", "abc") PART("50-57/99", "\r\n--XY\r\n") LAST,
                 "<2>abc<50>\r\n--XY\r\n");
    assert_parts(PART("2-4/99", "abcd") LAST, "<2>abc!");
    assert_parts(PART("2-4/99", "ab") LAST, "<2>ab\r!");
    assert_parts(PART("2-4/99", "a") LAST, "<2>a\r\n!");
    assert_parts(PART("2-4/99", "abc\r\n") LAST, "<2>abc!");
    assert_parts(PART("2-4/99", "abc") "\r\n--XY--", "<2>abc");
    assert_parts(PART("2-12/99", "a") LAST, "<2>a" LAST "!");
    assert_parts(PART("4-2/99", "abc") LAST, "!");
    assert_parts(PART("2-4/4", "abc") LAST, "!");
    assert_parts(PART("2-4/99", "abc") "\r\n--XY\r\n\r\nabc" LAST, "<2>abc!");
    struct byteranges parser;
    assert_false(byteranges_start(&parser, TEXT("multipart/byteranges")));
    assert_false(byteranges_start(&parser, TEXT("text/plain; boundary=XY")));
    assert_false(byteranges_start(&parser, (struct text){0}));
}

#define WITH_MODEL(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_MODEL(test_lists_tensors),
        WITH_MODEL(test_results_are_aligned_and_outlive_the_load),
        WITH_MODEL(test_slices_through_the_page_cache),
        WITH_MODEL(test_slices_by_direct_io),
        WITH_MODEL(test_a_limit_holds_back_what_is_not_asked_for),
        WITH_MODEL(test_tensors_beyond_the_limit_still_load),
        WITH_MODEL(test_cancelling_is_final),
        WITH_MODEL(test_a_file_written_to_fails_the_load),
        WITH_MODEL(test_a_replaced_file_keeps_its_version),
        WITH_MODEL(test_misuse_is_explained),
        cmocka_unit_test(test_plan_merges_neighbours_but_not_across_other_shares),
        cmocka_unit_test(test_plan_splits_at_blocks_and_wide_gaps),
        cmocka_unit_test(test_parts_are_measured_by_their_ranges),
        cmocka_unit_test(test_arena_returns_a_page_with_its_last_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
