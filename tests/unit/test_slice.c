#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "shard/slice.h"

#define DATA_AT 7

static struct tensor tensor_of(const char *dtype, const uint64_t *shape, uint32_t rank)
{
    struct tensor tensor = {
        .dtype = dtype_by_name(text_of(dtype)), .shape = shape, .rank = rank, .offset = DATA_AT};
    uint64_t elements = 1;
    for (size_t i = 0; i < rank; i++)
        elements *= shape[i];
    assert_true(dtype_size(tensor.dtype, elements, &tensor.size));
    return tensor;
}

static const uint64_t cube_shape[] = {3, 4, 5};

/* The slice of a 3 x 4 x 5 tensor of bytes, element by element. Byte i of the file is i. */
static size_t naive_slice(size_t dim, uint64_t start, uint64_t stop, uint8_t *out)
{
    size_t length = 0;
    for (uint64_t i = 0; i < 60; i++) {
        uint64_t index[] = {i / 20, i / 5 % 4, i % 5};
        if (index[dim] >= start && index[dim] < stop)
            out[length++] = (uint8_t)(DATA_AT + i);
    }
    return length;
}

static void check_cube_slice(size_t dim, uint64_t start, uint64_t stop)
{
    struct tensor cube = tensor_of("U8", cube_shape, 3);
    uint8_t file[80], expected[60] = {0}, actual[60];
    for (size_t i = 0; i < sizeof file; i++)
        file[i] = (uint8_t)i;
    struct slice slice;
    struct error err;
    assert_true(slice_range(&cube, (int64_t)dim, start, stop, &slice, &err));
    assert_int_equal(slice.size, naive_slice(dim, start, stop, expected));
    assert_int_equal(slice.size, slice.run_length * slice.run_count);
    assert_int_equal(slice.shape[dim], stop - start);
    for (size_t i = 0; i < slice.size; i++)
        assert_int_equal(slice_file_offset(&slice, i), expected[i]);
    for (size_t piece = 1; piece <= sizeof file; piece++) {
        size_t length = 0;
        for (size_t at = 0; at < sizeof file; at += piece) {
            assert_int_equal(slice_bytes_before(&slice, at), length);
            length += slice_extract(&slice, at, file + at, min_u64(piece, sizeof file - at),
                                    actual + length);
        }
        assert_int_equal(length, slice.size);
        assert_memory_equal(actual, expected, length);
    }
}

static void every_slice_of_a_cube_matches_indexing(void **state)
{
    (void)state;
    for (size_t dim = 0; dim < 3; dim++)
        for (uint64_t start = 0; start <= cube_shape[dim]; start++)
            for (uint64_t stop = start; stop <= cube_shape[dim]; stop++)
                check_cube_slice(dim, start, stop);
}

static void contiguous_slices_have_one_run(void **state)
{
    (void)state;
    struct tensor tensor = tensor_of("F32", (uint64_t[]){1, 6, 4}, 3);
    struct slice slice;
    struct error err;
    assert_true(slice_range(&tensor, 1, 2, 5, &slice, &err));
    assert_int_equal(slice.run_count, 1);
    assert_int_equal(slice.offset, DATA_AT + 32);
    assert_true(slice_range(&tensor, -1, 0, 4, &slice, &err));
    assert_int_equal(slice.run_count, 1);
    assert_int_equal(slice.run_length, 96);
}

static void parts_divide_as_array_split_does(void **state)
{
    (void)state;
    struct tensor tensor = tensor_of("U8", (uint64_t[]){10}, 1);
    const uint64_t bounds[] = {0, 3, 6, 8, 10};
    struct slice slice;
    struct error err;
    for (uint64_t part = 0; part < 4; part++) {
        assert_true(slice_part(&tensor, 0, part, 4, &slice, &err));
        assert_int_equal(slice.offset, DATA_AT + bounds[part]);
        assert_int_equal(slice.size, bounds[part + 1] - bounds[part]);
    }
    assert_true(slice_part(&tensor, 0, UINT64_MAX - 1, UINT64_MAX, &slice, &err));
    assert_int_equal(slice.run_count, 0);
    assert_false(slice_part(&tensor, 0, 0, 0, &slice, &err));
    assert_false(slice_part(&tensor, 0, 4, 4, &slice, &err));
}

static void arguments_out_of_range_are_refused(void **state)
{
    (void)state;
    struct tensor cube = tensor_of("U8", cube_shape, 3), scalar = tensor_of("F32", cube_shape, 0);
    struct slice slice;
    struct error err;
    uint64_t size;
    assert_false(slice_range(&cube, 3, 0, 1, &slice, &err));
    assert_false(slice_range(&cube, -4, 0, 1, &slice, &err));
    assert_false(slice_range(&cube, INT64_MIN, 0, 1, &slice, &err));
    assert_false(slice_range(&cube, 0, 2, 1, &slice, &err));
    assert_false(slice_range(&cube, 0, 0, 4, &slice, &err));
    assert_false(slice_range(&scalar, 0, 0, 1, &slice, &err));
    assert_false(slice_row_size(&scalar, &size, &err));
    assert_int_equal(err.kind, ERROR_INVALID);
}

static void blocks_and_bytes_are_not_split(void **state)
{
    (void)state;
    struct tensor quantised = tensor_of("Q8_0", (uint64_t[]){4, 96}, 2);
    struct slice slice;
    struct error err;
    assert_true(slice_part(&quantised, 1, 1, 3, &slice, &err));
    assert_int_equal(slice.offset, DATA_AT + 34);
    assert_int_equal(slice.run_length, 34);
    assert_int_equal(slice.stride, 102);
    assert_false(slice_part(&quantised, 1, 0, 2, &slice, &err));
    assert_non_null(strstr(err.message, "quantisation block"));

    struct tensor nibbles = tensor_of("F4", (uint64_t[]){4, 3}, 2);
    uint64_t size;
    assert_true(slice_range(&nibbles, 0, 2, 4, &slice, &err));
    assert_int_equal(slice.size, 3);
    assert_false(slice_range(&nibbles, 1, 0, 2, &slice, &err));
    assert_false(slice_row_size(&nibbles, &size, &err));
    assert_non_null(strstr(err.message, "split a byte"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_slice_of_a_cube_matches_indexing),
        cmocka_unit_test(contiguous_slices_have_one_run),
        cmocka_unit_test(parts_divide_as_array_split_does),
        cmocka_unit_test(arguments_out_of_range_are_refused),
        cmocka_unit_test(blocks_and_bytes_are_not_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
