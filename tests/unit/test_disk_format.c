#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cache/disk/format.h"
#include "cache/origin/origin.h"

static const struct file_id record_id = {
    {{0xab, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}, RECORD_NUMBER};

static void test_only_our_own_names_are_recognised(void **state)
{
    (void)state;
    static const char *const strangers[] = {
        "ab0102030405060708090a0b0c0d0e0f",        "ab0102030405060708090a0b0c0d0e0f.07",
        "AB0102030405060708090a0b0c0d0e0f.7",      "bb0102030405060708090a0b0c0d0e0f.7",
        "ab0102030405060708090a0b0c0d0e0f.7.bak",  "ab0102030405060708090a0b0c0d0e0f.4294967303",
        "ab0102030405060708090a0b0c0d0e0f.record", "notes.txt"};
    struct file_id id;
    assert_true(file_name_parse(16 + 0xa, "ab0102030405060708090a0b0c0d0e0f.7", &id));
    assert_int_equal(id.number, 7);
    assert_true(file_name_parse(0xa, "ab0102030405060708090a0b0c0d0e0f.record", &id));
    assert_memory_equal(&id, &record_id, sizeof id);
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        assert_false(file_name_parse(16 + 0xa, strangers[i], &id));
}

static void test_a_record_fails_with_any_bit_changed_or_any_byte_missing(void **state)
{
    (void)state;
    struct buffer bytes = {0};
    struct text content;
    record_encode(&record_id, TEXT("content"), &bytes);
    assert_true(record_decode(buffer_text(&bytes), &record_id, &content));
    assert_true(text_equals(content, TEXT("content")));
    assert_false(record_decode(buffer_text(&bytes), &(struct file_id){record_id.key, 0}, &content));
    for (size_t bit = 0; bit < 8 * bytes.length; bit++) {
        ((uint8_t *)bytes.data)[bit / 8] ^= 1U << bit % 8;
        assert_false(record_decode(buffer_text(&bytes), &record_id, &content));
        ((uint8_t *)bytes.data)[bit / 8] ^= 1U << bit % 8;
        assert_false(record_decode((struct text){bytes.data, bit / 8}, &record_id, &content));
    }
    buffer_free(&bytes);
}

static void test_a_segments_head_gives_back_its_layout(void **state)
{
    (void)state;
    static char longest[OBJECT_PATH_MAX];
    struct origin origin = {.name = {longest, 63}};
    struct version version = {.origin = &origin,
                              .path = {longest, OBJECT_PATH_MAX},
                              .validator = {longest, VALIDATOR_MAX - 1},
                              .size = 20 * SEGMENT_SIZE - 1};
    struct buffer bytes = {0};
    segment_encode_head(&version, 19, &bytes);
    struct segment_layout layout = segment_layout(&version, 19);
    assert_int_equal(bytes.length, layout.chunks_at);
    for (uint64_t block = 0; block < SEGMENT_BLOCKS; block++)
        encode_u64(&bytes, block);
    assert_true(bytes.length <= SEGMENT_HEAD_READ);

    struct segment_head head;
    assert_true(
        segment_decode_head(buffer_text(&bytes), &(struct file_id){version.key, 19}, &head));
    assert_memory_equal(&head.layout, &layout, sizeof layout);
    assert_int_equal(layout.capacity, SEGMENT_SIZE - 1);
    assert_int_equal(layout.data_at, 129 * PAGE_BYTES);
    assert_int_equal(head.chunks[63], 63);
    buffer_free(&bytes);
}

static void test_a_page_is_good_only_in_its_own_place(void **state)
{
    (void)state;
    static const uint8_t zeros[PAGE_BYTES];
    struct version version = {0};
    struct version other = {.key = record_id.key};
    uint64_t sum = page_checksum(&version.key, 0, zeros, PAGE_BYTES);
    assert_int_not_equal(sum, 0);
    assert_int_not_equal(sum, page_checksum(&version.key, PAGE_BYTES, zeros, PAGE_BYTES));
    assert_int_not_equal(sum, page_checksum(&other.key, 0, zeros, PAGE_BYTES));
}

static void test_chunk_masks(void **state)
{
    (void)state;
    assert_int_equal(chunk_mask(0, 1), 1);
    assert_int_equal(chunk_mask(CHUNK_SIZE - 1, CHUNK_SIZE + 1), 3);
    assert_int_equal(chunk_mask(2 * BLOCK_SIZE - 1, 2 * BLOCK_SIZE), (uint64_t)1 << 63);
    assert_int_equal(chunk_mask(BLOCK_SIZE, 2 * BLOCK_SIZE), UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_our_own_names_are_recognised),
        cmocka_unit_test(test_a_record_fails_with_any_bit_changed_or_any_byte_missing),
        cmocka_unit_test(test_a_segments_head_gives_back_its_layout),
        cmocka_unit_test(test_a_page_is_good_only_in_its_own_place),
        cmocka_unit_test(test_chunk_masks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
