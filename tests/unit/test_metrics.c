#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <pthread.h>

#include "base/metrics.h"
#include "base/metrics_text.h"

#define US ((uint64_t)1000)
#define MS (1000 * US)

static void observe(struct histogram *histogram, uint64_t ns, uint64_t count)
{
    histogram->buckets[histogram_bucket_of(ns)] += count;
    histogram->sum_ns += ns * count;
}

static void test_a_bound_belongs_to_its_bucket(void **state)
{
    (void)state;
    assert_int_equal(histogram_bucket_of(0), 0);
    assert_int_equal(histogram_bucket_of(UINT64_MAX), HISTOGRAM_BUCKETS - 1);
    assert_int_equal(histogram_bound_ns(0), 10 * US);
    assert_int_equal(histogram_bound_ns(HISTOGRAM_BUCKETS - 2), 600000 * MS);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS - 1; i++) {
        uint64_t bound = histogram_bound_ns(i);
        assert_int_equal(histogram_bucket_of(bound), i);
        assert_int_equal(histogram_bucket_of(bound + 1), i + 1);
        assert_true(i == 0 || 3 * bound <= 5 * histogram_bound_ns(i - 1));
    }
}

static void test_quantiles_of_a_window_leave_out_what_came_before(void **state)
{
    (void)state;
    struct histogram earlier = {0};
    assert_int_equal(histogram_quantile_ns(&earlier, 0.5), 0);
    observe(&earlier, 3000 * MS, 1000);
    struct histogram later = {0};
    observe(&later, 50 * US, 75);
    observe(&later, 200 * MS, 25);
    histogram_add(&later, &earlier);
    assert_in_range(histogram_quantile_ns(&later, 0.5), 2500 * MS, 4000 * MS);

    histogram_subtract(&later, &earlier);
    assert_int_equal(histogram_count(&later), 100);
    assert_int_equal(later.sum_ns, 75 * (50 * US) + 25 * (200 * MS));
    assert_int_equal(histogram_quantile_ns(&later, 0), 40 * US);
    assert_int_equal(histogram_quantile_ns(&later, 0.375), 50 * US);
    assert_int_equal(histogram_quantile_ns(&later, 0.875), 200 * MS);
    assert_int_equal(histogram_quantile_ns(&later, 1), 250 * MS);
    observe(&later, 5000000 * MS, 100);
    assert_int_equal(histogram_quantile_ns(&later, 0.99), 600000 * MS);
}

enum {
    THREADS = 300, /* More than there are shards. */
    UPDATES = 1000,
};

static void *count(void *barrier)
{
    metric_add(METRIC_FILLS, 1);
    pthread_barrier_wait(barrier);
    for (int i = 0; i < UPDATES; i++) {
        metric_add(METRIC_SENT_BYTES, 3);
        timing_observe(TIMING_DISK_WRITE, 2 * MS);
    }
    return NULL;
}

static void test_no_count_is_lost_as_threads_come_and_go(void **state)
{
    (void)state;
    for (uint64_t round = 1; round <= 2; round++) {
        pthread_barrier_t barrier;
        pthread_barrier_init(&barrier, NULL, THREADS);
        pthread_t threads[THREADS];
        for (size_t i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, count, &barrier), 0);
        for (size_t i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        pthread_barrier_destroy(&barrier);

        metric_add(METRIC_FILLS, -THREADS);
        assert_int_equal(metric_value(METRIC_FILLS), 0);
        uint64_t updates = round * THREADS * UPDATES;
        assert_int_equal(metric_value(METRIC_SENT_BYTES), 3 * updates);
        struct histogram writes = timing_read(TIMING_DISK_WRITE);
        assert_int_equal(writes.buckets[histogram_bucket_of(2 * MS)], updates);
        assert_int_equal(writes.sum_ns, updates * 2 * MS);
    }
}

static void test_a_label_stays_one_value(void **state)
{
    (void)state;
    struct buffer labels = {0};
    metrics_add_label(&labels, "a", TEXT("x\",b=\"\\\n\r\0"));
    metrics_add_label(&labels, "b", TEXT("\xc3\xa9\xff\xc3"));
    assert_string_equal(labels.data, "a=\"x\\\",b=\\\"\\\\\\n??\",b=\"\xc3\xa9??\"");
    buffer_free(&labels);
}

static void test_seconds_are_exact_and_buckets_add_up(void **state)
{
    (void)state;
    struct histogram histogram = {0};
    observe(&histogram, 15 * US, 2);
    observe(&histogram, 10000 * MS, 1);
    struct buffer out = {0};
    struct metric_spec spec = {"histogram", "t_seconds", "", ""};
    metrics_render_histogram(&out, &spec, TEXT("a=\"b\""), &histogram);
    metrics_render_sample(&out, &spec, TEXT(""), 0);
    static const char *const lines[] = {
        "t_seconds_bucket{a=\"b\",le=\"0.00001\"} 0\nt_seconds_bucket{a=\"b\",le=\"0.000015\"} 2\n",
        "le=\"6\"} 2\nt_seconds_bucket{a=\"b\",le=\"10\"} 3\n",
        "le=\"+Inf\"} 3\nt_seconds_sum{a=\"b\"} 10.00003\n",
        "t_seconds_count{a=\"b\"} 3\nt_seconds 0\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (!strstr(out.data, lines[i]))
            fail_msg("%s is not in\n%s", lines[i], out.data);
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_bound_belongs_to_its_bucket),
        cmocka_unit_test(test_quantiles_of_a_window_leave_out_what_came_before),
        cmocka_unit_test(test_no_count_is_lost_as_threads_come_and_go),
        cmocka_unit_test(test_a_label_stays_one_value),
        cmocka_unit_test(test_seconds_are_exact_and_buckets_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
