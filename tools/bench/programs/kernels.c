/* Converts or pools rows that fit in the processor's cache, with one set of kernels. Prints the
 * values handled in a CPU-second. */
#include <stdio.h>
#include <time.h>

#include "shard/compute/compute.h"
#include "tools/bench/programs/support.h"

#define USAGE "usage: kernels best|portable FROM F32|F16|BF16|sum BATCHES"
#define ROW_ELEMENTS ((size_t)768)
#define BATCH_ROWS 64

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    static uint8_t rows[BATCH_ROWS * ROW_ELEMENTS * sizeof(double)];
    static float result[BATCH_ROWS * ROW_ELEMENTS];
    const struct dtype *from = argc == 5 ? dtype_by_name(text_of(argv[2])) : NULL, *to = NULL;
    struct error error;
    uint64_t row_size;
    if (!from || !dtype_size(from, ROW_ELEMENTS, &row_size))
        errx(2, USAGE);
    if (!compute_check_source(from, &error) ||
        (strcmp(argv[3], "sum") != 0 && !compute_target_by_name(text_of(argv[3]), &to, &error)))
        errx(2, "%s", error.message);
    const struct kernels *kernels =
        strcmp(argv[1], "best") == 0 ? kernels_best() : kernels_portable();
    /* In every type, such bytes make ordinary numbers: no NaNs, and no slow subnormals. */
    for (size_t i = 0; i < sizeof rows; i++)
        rows[i] = (uint8_t)(0x3a + i * i % 5);

    uint64_t batches = number_argument(argv[4]);
    double start = cpu_seconds();
    for (uint64_t batch = 0; batch < batches; batch++) {
        if (to)
            compute_convert(kernels, from, rows, to, result, BATCH_ROWS * ROW_ELEMENTS);
        for (size_t row = 0; !to && row < BATCH_ROWS; row++)
            compute_accumulate(kernels, from, rows + row * row_size, 0.5F, result, ROW_ELEMENTS);
    }
    printf("%.0f\n", (double)(batches * BATCH_ROWS * ROW_ELEMENTS) / (cpu_seconds() - start));
    return 0;
}
