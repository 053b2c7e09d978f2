/* Packs tables, and looks their keys up as a node does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "config/small_file.h"
#include "shard/keys/layout.h"
#include "shard/keys/packer.h"

static char folder[] = "/tmp/nearshard-keys-XXXXXX", path[64];
static struct error err;

struct table {
    struct buffer bytes;
    struct tensor_file *file;
    struct key_index index;
    uint64_t reads;
};

typedef struct text key_maker(uint64_t number);

static struct text padded_key(uint64_t number, size_t length)
{
    static char key[KEY_LENGTH_MAX];
    char digits[20];
    struct text text = text_from_u64(number, digits);
    length = max_u64(length, text.length);
    memset(key, '0', length);
    memcpy(key + length - text.length, text.data, text.length);
    return (struct text){key, length};
}

static struct text short_key(uint64_t number)
{
    return padded_key(number, 0);
}

static struct text sparse_key(uint64_t number)
{
    return padded_key(scramble(number), 0);
}

static struct text widest_inline_key(uint64_t number)
{
    return padded_key(number, KEY_INLINE_MAX);
}

static struct text uneven_key(uint64_t number)
{
    return padded_key(number, number % 4 ? 0 : KEY_INLINE_MAX);
}

static struct text long_key(uint64_t number)
{
    return padded_key(number, KEY_INLINE_MAX + 1 + number % (KEY_LENGTH_MAX - KEY_INLINE_MAX));
}

static struct text mixed_key(uint64_t number)
{
    return padded_key(number, number * 7 % 150);
}

static bool add_row(struct packer *packer, struct text key, double value)
{
    struct pack_batch batch = {1, &key, (double[]){value, -value, 1}, dtype_by_name(TEXT("F64")),
                               3, NULL};
    return packer_add(packer, &batch, &err);
}

static void load(struct table *table)
{
    *table = (struct table){0};
    uint64_t needed;
    assert_true(small_file_read(path, GIB, &table->bytes, &err));
    assert_int_equal(tensor_file_parse(text_of(path), buffer_text(&table->bytes),
                                       table->bytes.length, &table->file, &needed, &err),
                     PARSE_DONE);
    assert_true(key_index_present(table->file));
    assert_true(key_index_open(table->file, &table->index, &err));
}

static void unload(struct table *table)
{
    tensor_file_free(table->file);
    buffer_free(&table->bytes);
}

/* Row N has the key of N % `distinct`, and N as its first value. */
static bool pack(key_maker *key_of, uint64_t count, uint64_t distinct, struct pack_options options)
{
    struct packer *packer = packer_open(path, &options, &err);
    assert_non_null(packer);
    for (uint64_t i = 0; i < count; i++)
        assert_true(add_row(packer, key_of(i % distinct), (double)i));
    struct pack_summary summary;
    bool ok = packer_finish(packer, &summary, &err);
    packer_close(packer);
    if (ok) {
        assert_int_equal(summary.rows, distinct);
        assert_int_equal(summary.dropped, count - distinct);
    }
    return ok;
}

static void pack_and_load(struct table *table, key_maker *key_of, uint64_t count)
{
    assert_true(pack(key_of, count, count, (struct pack_options){.memory = PACK_MEMORY_MIN}));
    load(table);
}

static uint8_t *block_at(struct table *table, uint64_t block)
{
    uint64_t size = table->index.block_size, offset = table->index.blocks_offset + block * size;
    assert_true(block < table->index.block_count && offset + size <= table->bytes.length);
    assert_int_equal(offset / KEYS_PAGE, (offset + size - 1) / KEYS_PAGE);
    table->reads++;
    return (uint8_t *)table->bytes.data + offset;
}

static enum key_step find(struct table *table, struct text key, uint64_t *row)
{
    struct key_probe probe = {0};
    enum key_step step = key_probe_start(&table->index, key, &probe);
    while (step == KEY_READ)
        step = key_probe_feed(&table->index, key, &probe, block_at(table, probe.block), &err);
    *row = probe.row;
    return step;
}

static enum key_step recall_key(struct table *table, uint64_t row, struct buffer *key)
{
    struct key_recall recall;
    key->length = 0;
    enum key_step step = key_recall_start(&table->index, row, &recall);
    while (step == KEY_READ)
        step = key_recall_feed(&table->index, &recall, block_at(table, recall.block), key, &err);
    return step;
}

static uint64_t first_value(const struct table *table, uint64_t row)
{
    float value;
    memcpy(&value, table->bytes.data + table->index.table->offset + row * 12, sizeof value);
    return (uint64_t)value;
}

static void assert_says(const char *words)
{
    if (!strstr(err.message, words))
        fail_msg("'%s' lacks '%s'", err.message, words);
}

static void keys_and_rows_find_each_other(void **state)
{
    (void)state;
    key_maker *const makers[] = {short_key,  sparse_key, widest_inline_key,
                                 uneven_key, long_key,   mixed_key};
    const uint64_t counts[] = {1, 2, 9, 10000};
    struct buffer key = {0};
    for (size_t i = 0; i < COUNT_OF(makers) * COUNT_OF(counts); i++) {
        key_maker *key_of = makers[i / COUNT_OF(counts)];
        uint64_t count = counts[i % COUNT_OF(counts)], row;
        struct table table;
        pack_and_load(&table, key_of, count);
        for (uint64_t n = 0; n < count; n++) {
            assert_int_equal(find(&table, key_of(n), &row), KEY_FOUND);
            assert_int_equal(row, n);
            assert_int_equal(first_value(&table, row), n);
        }
        if (count > 1000 && key_of != long_key && key_of != mixed_key)
            assert_in_range(table.reads, count, count + count * 3 / 100);
        for (uint64_t n = 0; n < count; n++) {
            assert_int_equal(find(&table, key_of(count + n), &row), KEY_MISSING);
            assert_int_equal(recall_key(&table, n, &key), KEY_FOUND);
            assert_true(text_equals(buffer_text(&key), key_of(n)));
        }
        assert_int_equal(recall_key(&table, count, &key), KEY_MISSING);
        assert_int_equal(find(&table, TEXT("007"), &row), KEY_MISSING);
        assert_int_equal(find(&table, TEXT(""), &row), KEY_MISSING);
        unload(&table);
    }
    buffer_free(&key);
}

static void assert_same_file(const struct table *table)
{
    struct table other;
    load(&other);
    assert_true(text_equals(buffer_text(&table->bytes), buffer_text(&other.bytes)));
    unload(&other);
}

static void the_bytes_depend_on_the_table_alone(void **state)
{
    (void)state;
    struct table table;
    pack_and_load(&table, mixed_key, 9000);
    assert_true(pack(mixed_key, 9000, 9000, (struct pack_options){0}));
    assert_same_file(&table);
    struct pack_options keep_first = {.duplicates = PACK_DUPLICATES_FIRST, .memory = 1};
    assert_true(pack(mixed_key, 20000, 9000, keep_first));
    assert_same_file(&table);
    unload(&table);
}

static void duplicates_are_named_or_dropped(void **state)
{
    (void)state;
    unlink(path);
    assert_false(pack(short_key, 9000, 5000, (struct pack_options){.memory = 1}));
    assert_says("row 5000: the key '0' is also on row 0 (4000 repeated in all)");
    assert_int_equal(access(path, F_OK), -1);

    struct pack_options keep_last = {.duplicates = PACK_DUPLICATES_LAST, .memory = 1};
    assert_true(pack(mixed_key, 25000, 10000, keep_last));
    struct table table;
    load(&table);
    for (uint64_t n = 0, row; n < 10000; n++) {
        assert_int_equal(find(&table, mixed_key(n), &row), KEY_FOUND);
        assert_int_equal(first_value(&table, row), n + (n < 5000 ? 20000 : 10000));
    }
    unload(&table);
    assert_true(pack(long_key, 5000, 1, keep_last));
}

static void any_flipped_bit_gives_the_right_row_or_an_error(void **state)
{
    (void)state;
    struct table table;
    pack_and_load(&table, mixed_key, 24);
    struct buffer key = {0};
    size_t noticed = 0;
    for (size_t at = table.file->tensors[1].offset; at < table.bytes.length; at++) {
        ((uint8_t *)table.bytes.data)[at] ^= 1U << at % 8;
        for (uint64_t n = 0, row; n < 24; n++) {
            enum key_step step = find(&table, mixed_key(n), &row);
            assert_true(step == KEY_DAMAGED || (step == KEY_FOUND && row == n));
            noticed += step == KEY_DAMAGED;
            recall_key(&table, n, &key);
            assert_true(key.length <= KEY_LENGTH_MAX);
        }
        ((uint8_t *)table.bytes.data)[at] ^= 1U << at % 8;
    }
    assert_true(noticed > 1000);
    buffer_free(&key);
    unload(&table);
}

static uint8_t *bucket_at(struct table *table, uint64_t number)
{
    return block_at(table, table->index.first_bucket + number);
}

static void seal(struct table *table, uint64_t number)
{
    uint8_t *bucket = bucket_at(table, number);
    field_put(bucket, 4,
              bucket_check(bucket, table->index.block_size, table->index.check_seed, number));
}

static void forged_buckets_keep_a_search_within_bounds(void **state)
{
    (void)state;
    struct table table;
    pack_and_load(&table, mixed_key, 1000);
    uint64_t buckets = table.index.block_count - table.index.first_bucket, random = 1, row;
    size_t errors = 0;
    for (size_t round = 0; round < 30; round++) {
        for (uint64_t number = 0; number < buckets; number++) {
            uint8_t *bucket = bucket_at(&table, number);
            random = scramble(random + 1);
            bucket[random % table.index.block_size] = (uint8_t)(random >> 32);
            bucket[BUCKET_SPILLS_AT] = 1;
            seal(&table, number);
        }
        for (uint64_t n = 0; n < 1000; n += 3) {
            table.reads = 0;
            enum key_step step = find(&table, mixed_key(n), &row);
            assert_true(step == KEY_DAMAGED || (step == KEY_FOUND && row < 1000));
            assert_true(table.reads <= 2 * BUCKET_VISITS_MAX);
            errors += step == KEY_DAMAGED;
        }
    }
    assert_true(errors > 0);
    unload(&table);
}

/* Gives the first key's entry the second's tag, as if their hashes were equal. */
static void a_key_with_the_same_hash_is_passed_over(void **state)
{
    (void)state;
    struct packer *packer = packer_open(path, &(struct pack_options){0}, &err);
    struct pack_summary summary;
    assert_true(add_row(packer, padded_key(0, 300), 0) && add_row(packer, padded_key(1, 300), 1) &&
                packer_finish(packer, &summary, &err));
    packer_close(packer);
    struct table table;
    load(&table);
    uint8_t *first = bucket_at(&table, 0) + BUCKET_ENTRIES_AT, *second = first + APART_SIZE;
    memcpy(first + APART_TAG_AT, second + APART_TAG_AT, 4);
    seal(&table, 0);
    uint64_t wanted = field_get(second + ENTRY_ROW_AT, 4), row;
    assert_int_equal(find(&table, padded_key(wanted, 300), &row), KEY_FOUND);
    assert_int_equal(row, wanted);
    second[0] = 0;
    seal(&table, 0);
    assert_int_equal(find(&table, padded_key(wanted, 300), &row), KEY_MISSING);
    unload(&table);
}

static void a_changed_header_is_refused(void **state)
{
    (void)state;
    struct table table;
    pack_and_load(&table, short_key, 100);
    struct tensor_file file = *table.file;
    struct key_index index;
    file.metadata = TEXT("{\"nearshard.keys.version\":\"2\"}");
    assert_false(key_index_open(&file, &index, &err));
    assert_says("version 2");
    file.metadata = TEXT("{}");
    assert_false(key_index_open(&file, &index, &err));
    file.metadata = TEXT("{\"nearshard.keys.version\":\"1\",\"nearshard.keys.homes\":\"999\"}");
    assert_false(key_index_open(&file, &index, &err));
    file.metadata = TEXT("{\"nearshard.keys.version\":\"1\",\"nearshard.keys.homes\":\"1\"}");
    assert_true(key_index_open(&file, &table.index, &err));
    uint64_t row;
    assert_int_equal(find(&table, TEXT("1"), &row), KEY_DAMAGED);
    unload(&table);
}

static void refuse_row(struct pack_options options, struct text key, double value, const char *why)
{
    struct packer *packer = packer_open(path, &options, &err);
    assert_true(add_row(packer, TEXT("good"), 1));
    assert_false(add_row(packer, key, value));
    struct pack_summary summary;
    assert_false(packer_finish(packer, &summary, &err));
    assert_says(why);
    packer_close(packer);
}

static void bad_rows_are_refused(void **state)
{
    (void)state;
    static char too_long[KEY_LENGTH_MAX + 1];
    struct pack_options plain = {0};
    refuse_row(plain, TEXT(""), 1, "row 1: the key is empty");
    refuse_row(plain, TEXT("\xff"), 1, "not UTF-8");
    refuse_row(plain, (struct text){too_long, sizeof too_long}, 1, "1025 bytes");
    refuse_row(plain, TEXT("a"), NAN, "value 1 is NaN");
    refuse_row(plain, TEXT("a"), 1e39, "too large for F32");
    refuse_row((struct pack_options){.dtype = dtype_by_name(TEXT("F16")), .allow_nonfinite = true},
               TEXT("a"), 70000, "too large for F16");
}

static int make_folder(void **state)
{
    (void)state;
    return !mkdtemp(folder) || snprintf(path, sizeof path, "%s/t.safetensors", folder) < 0;
}

/* Fails if a working file was left. */
static int remove_folder(void **state)
{
    (void)state;
    unlink(path);
    return rmdir(folder);
}

/* As NFS does. It lasts until the process ends. */
static void refuse_unnamed_files(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static size_t hidden_files(void)
{
    char pattern[sizeof path];
    snprintf(pattern, sizeof pattern, "%s/.nearshard-pack-*", folder);
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void without_unnamed_files_a_hidden_one_serves(void **state)
{
    refuse_unnamed_files();
    struct packer *abandoned = packer_open(path, &(struct pack_options){0}, &err);
    assert_int_equal(hidden_files(), 1);
    packer_close(abandoned);
    duplicates_are_named_or_dropped(state);
    assert_int_equal(hidden_files(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_rows_find_each_other),
        cmocka_unit_test(the_bytes_depend_on_the_table_alone),
        cmocka_unit_test(duplicates_are_named_or_dropped),
        cmocka_unit_test(any_flipped_bit_gives_the_right_row_or_an_error),
        cmocka_unit_test(forged_buckets_keep_a_search_within_bounds),
        cmocka_unit_test(a_key_with_the_same_hash_is_passed_over),
        cmocka_unit_test(a_changed_header_is_refused),
        cmocka_unit_test(bad_rows_are_refused),
        cmocka_unit_test(without_unnamed_files_a_hidden_one_serves), /* Last. */
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
