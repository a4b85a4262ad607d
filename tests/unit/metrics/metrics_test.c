/* Histograms' buckets, and the series table under several processes, damage and exhaustion. */
#include "tests/support/unit.h"

#include "lib/metrics/snapshot.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 4, VALUES = 2000 };

static fk_metric latency = { .name = "latency",
                             .kind = FK_HISTOGRAM,
                             .bounds = fk_latency_bounds,
                             .bound_count = FK_LATENCY_BOUND_COUNT };
static fk_metric family = { .name = "family_total", .labels = { "number" } };
static uint64_t bounds[FK_METRIC_MAX_BOUNDS + 1];
static fk_metric widest = { .name = "widest",
                            .kind = FK_HISTOGRAM,
                            .labels = { "a", "b", "c", "d" },
                            .bounds = bounds,
                            .bound_count = 256 };
static fk__metrics_segment *segment;
static fk__counters *blocks[1 + WORKERS];

static int start_server(void **state)
{
    (void)state;
    int fd = fk__metrics_segment_create();
    assert_int_equal(fk__metrics_segment_map(fd, &segment), 0);
    assert_int_equal(fk_metrics_register(&latency, 1), 0);
    assert_int_equal(fk_metrics_register(&family, 1), 0);
    for (size_t i = 0; i < widest.bound_count; i++)
        bounds[i] = i;
    assert_int_equal(fk_metrics_register(&widest, 1), -EINVAL);
    widest.bound_count = 255;
    assert_int_equal(fk_metrics_register(&widest, 1), 0);
    assert_int_equal(fk__metrics_assign_cells(segment, "test", "1"), 0);
    for (size_t i = 0; i <= WORKERS; i++) {
        assert_int_equal(fk__metrics_segment_alloc_counters(segment, fd, &blocks[i]), 0);
        blocks[i]->pid = getpid();
    }
    fk__metrics_use_counters(blocks[1]);
    return close(fd);
}

static fk_metric *series_of(int number)
{
    char value[16];
    snprintf(value, sizeof value, "%d", number);
    return fk_metric_series(&family, (const char *[]){ value });
}

static void latency_bounds_are_within_fifteen_percent(void **state)
{
    (void)state;
    for (size_t i = 1; i < FK_LATENCY_BOUND_COUNT; i++)
        assert_true(100 * fk_latency_bounds[i] < 115 * fk_latency_bounds[i - 1]);
    assert_int_equal(fk_latency_bounds[FK_LATENCY_BOUND_COUNT - 1], 1000000000);
}

static void assert_counted_in_its_bucket(uint64_t value)
{
    size_t bucket = 0;
    while (bucket < FK_LATENCY_BOUND_COUNT && value > fk_latency_bounds[bucket])
        bucket++;
    uint64_t before = latency.cells_[1 + bucket];
    fk_histogram_add(&latency, value);
    assert_int_equal(latency.cells_[1 + bucket], before + 1);
}

static void a_value_goes_to_the_first_bucket_that_is_high_enough(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (uint64_t near = 0; near < 3; near++) {
        for (size_t i = 0; i < FK_LATENCY_BOUND_COUNT; i++)
            assert_counted_in_its_bucket(fk_latency_bounds[i] + near - 1);
        for (int bit = 0; bit < 64; bit++)
            assert_counted_in_its_bucket((UINT64_C(1) << bit) + near - 1);
    }
    for (int i = 0; i < 10000; i++) {
        uint64_t bits = random_next(&seed);
        assert_counted_in_its_bucket(bits >> random_below(&seed, 64));
    }
}

static void workers_that_add_the_same_series_at_once_get_one_each(void **state)
{
    (void)state;
    for (size_t worker = 1; worker <= WORKERS; worker++) {
        if (fork() == 0) {
            fk__metrics_use_counters(blocks[worker]);
            for (int i = 0; i < VALUES; i++)
                fk_counter_add(series_of(i), 1);
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);

    fk__snapshot *snapshot = fk__snapshot_take();
    assert_int_equal(snapshot->row_count, 1 + VALUES);
    for (size_t i = 1; i <= VALUES; i++)
        assert_int_equal(snapshot->totals[snapshot->rows[i].index], WORKERS);
    free(snapshot);
}

static void label_values_have_1000_bytes(void **state)
{
    char values[4][252] = { 0 };
    const char *const pointers[] = { values[0], values[1], values[2], values[3] };

    (void)state;
    for (size_t i = 0; i < 4; i++)
        memset(values[i], 'x', 250);
    assert_non_null(fk_metric_series(&widest, pointers)->cells_);
    values[3][250] = 'x';
    assert_null(fk_metric_series(&widest, pointers)->cells_);
}

static void without_room_a_new_series_counts_nothing_and_the_old_go_on(void **state)
{
    (void)state;
    segment->series.lines_used = FK__SERIES_LINES - 2;
    assert_null(series_of(-1)->cells_);
    assert_non_null(series_of(1)->cells_);
    assert_ptr_equal(series_of(1), series_of(1));
}

static void a_damaged_table_neither_crashes_nor_hangs_a_reader(void **state)
{
    uint32_t *words = (void *)segment->series.lines;
    uint64_t seed = 2;

    (void)state;
    for (int i = 0; i < 2000; i++) {
        size_t word = random_below(&seed, (size_t)VALUES * FK__CACHE_LINE);
        words[word] = (uint32_t)random_next(&seed) >> (i % 2 ? 0 : 19);
    }
    fk__snapshot *snapshot = fk__snapshot_take();
    assert_non_null(snapshot);
    free(snapshot);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(latency_bounds_are_within_fifteen_percent),
        cmocka_unit_test(a_value_goes_to_the_first_bucket_that_is_high_enough),
        cmocka_unit_test(workers_that_add_the_same_series_at_once_get_one_each),
        cmocka_unit_test(label_values_have_1000_bytes),
        cmocka_unit_test(without_room_a_new_series_counts_nothing_and_the_old_go_on),
        cmocka_unit_test(a_damaged_table_neither_crashes_nor_hangs_a_reader),
    };
    return cmocka_run_group_tests(tests, start_server, NULL);
}
