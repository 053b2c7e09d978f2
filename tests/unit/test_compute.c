#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/macros.h"
#include "shard/compute/compute.h"

#define COUNT 65536

static const char *const sources[] = {"F64",     "F32",     "F16",         "BF16",        "F8_E4M3",
                                      "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "Q8_0",
                                      "Q4_0",    "Q4_K",    "Q6_K"};
/* One byte more, so that nothing is aligned. */
static uint8_t input[8 * COUNT + 1], first[4 * COUNT + 1], second[4 * COUNT + 1];

static const struct dtype *type(const char *name)
{
    return dtype_by_name(text_of(name));
}

static void fill_input(const struct dtype *dtype)
{
    uint64_t state = 1;
    for (size_t i = 0; i < sizeof input; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        input[i] = (uint8_t)(state >> 56);
    }
    for (size_t i = 0; dtype->block_bytes == 2 && i < COUNT; i++)
        memcpy(input + 1 + 2 * i, &(uint16_t){(uint16_t)i}, 2);
}

static void assert_same_floats(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float a, b;
        memcpy(&a, first + 1 + 4 * i, 4);
        memcpy(&b, second + 1 + 4 * i, 4);
        if (!isnan(a) || !isnan(b))
            assert_memory_equal(&a, &b, 4);
    }
}

static void the_best_kernels_agree_with_the_portable_ones(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const struct dtype *from = type(sources[i]);
        size_t count = COUNT - from->block_elements;
        fill_input(from);
        for (size_t j = 1; j < 4; j++) {
            const struct dtype *to = type(sources[j]);
            compute_convert(kernels_portable(), from, input + 1, to, first + 1, count);
            compute_convert(kernels_best(), from, input + 1, to, second + 1, count);
            assert_memory_equal(first, second, sizeof first);
        }
        memset(first, 0, sizeof first);
        memset(second, 0, sizeof second);
        for (size_t j = 0; j < 2; j++) {
            const uint8_t *row = input + 1 + j * from->block_bytes;
            compute_accumulate(kernels_portable(), from, row, 0.3F, first + 1, count);
            compute_accumulate(kernels_best(), from, row, 0.3F, second + 1, count);
        }
        compute_divide(kernels_portable(), first + 1, 7, count);
        compute_divide(kernels_best(), second + 1, 7, count);
        assert_same_floats(COUNT);
        memcpy(second, first, sizeof first);
    }
}

/* Nine times over, so that both the vector loop and its tail see it. */
static void assert_narrows(double value, const char *to, uint16_t expected)
{
    double values[9];
    uint16_t results[9];
    for (size_t i = 0; i < 9; i++)
        values[i] = value;
    compute_convert(kernels_best(), type("F64"), values, type(to), results, 9);
    assert_int_equal(results[0], expected);
    assert_int_equal(results[8], expected);
}

static void rounding_is_to_the_nearest_even(void **state)
{
    (void)state;
    assert_narrows(1 + 0x1p-11, "F16", 0x3c00);
    assert_narrows(1 + 0x3p-11, "F16", 0x3c02);
    assert_narrows(1 + 0x1p-11 + 0x1p-40, "F16", 0x3c01);
    assert_narrows(1 + 0x3p-11 - 0x1p-40, "F16", 0x3c01);
    assert_narrows(65519.9, "F16", 0x7bff);
    assert_narrows(65520, "F16", 0x7c00);
    assert_narrows(-1e300, "F16", 0xfc00);
    assert_narrows(0x1p-25, "F16", 0);
    assert_narrows(-0x3p-25, "F16", 0x8002);
    assert_narrows(-1e-300, "F16", 0x8000);
    assert_narrows(NAN, "F16", 0x7e00);
    assert_narrows(1 + 0x1p-8, "BF16", 0x3f80);
    assert_narrows(1 + 0x3p-8, "BF16", 0x3f82);
    assert_narrows(0x1.ffp127, "BF16", 0x7f80);
    assert_narrows(-INFINITY, "BF16", 0xff80);
    assert_narrows(NAN, "BF16", 0x7fc0);
}

static void a_nan_with_only_low_bits_stays_one(void **state)
{
    (void)state;
    uint32_t nan = 0x7f800001;
    uint16_t result;
    compute_convert(kernels_portable(), type("F32"), &nan, type("F16"), &result, 1);
    assert_int_equal(result, 0x7e00);
    compute_convert(kernels_portable(), type("F32"), &nan, type("BF16"), &result, 1);
    assert_int_equal(result, 0x7fc0);
}

static void other_types_are_refused_by_name(void **state)
{
    (void)state;
    struct error err;
    const struct dtype *to;
    assert_false(compute_check_source(type("Q5_K"), &err));
    assert_non_null(strstr(err.message, "Q5_K cannot"));
    assert_false(compute_target_by_name(TEXT("F64"), &to, &err));
    assert_true(compute_target_by_name(TEXT("bf16"), &to, &err));
    assert_ptr_equal(to, type("BF16"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_kernels_agree_with_the_portable_ones),
        cmocka_unit_test(rounding_is_to_the_nearest_even),
        cmocka_unit_test(a_nan_with_only_low_bits_stays_one),
        cmocka_unit_test(other_types_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
