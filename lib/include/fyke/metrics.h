/*
 * Counters, gauges and histograms, which the admin listener shows summed over a server's processes.
 * Each process has cells of its own in shared memory, so an update takes no lock. What a worker has
 * counted stays in the total when it ends, and through reloads. Its gauges go with it.
 *
 * Only the thread of the process's loop may update a metric. Outside a server, that does nothing.
 */
#ifndef FYKE_METRICS_H
#define FYKE_METRICS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { FK_COUNTER, FK_GAUGE, FK_HISTOGRAM } fk_metric_kind;

enum { FK_METRIC_MAX_LABELS = 4, FK_METRIC_MAX_BOUNDS = 255 };

/* One series, or with `labels` a family of them. Set the named fields and zero the rest. */
typedef struct fk_metric {
    const char *name;          /* as Prometheus has it, such as "shop_orders_total" */
    const char *help;          /* a sentence; of the series that share a name, the first has it */
    const char *label, *value; /* tell apart the series that share a name; may both be NULL */
    fk_metric_kind kind;       /* a counter by default */
    unsigned decimals;         /* up to 9: with 6, count microseconds and name it "_seconds" */

    const uint64_t *bounds; /* a histogram's: the rising upper ends of all buckets but the last */
    size_t bound_count;     /* 1 to FK_METRIC_MAX_BOUNDS */

    int64_t (*sample)(void *arg); /* may set a gauge, in each worker, a few times a second */
    void *arg;

    /* In place of `label` and `value`, for a family whose series fk_metric_series() gives. */
    const char *labels[FK_METRIC_MAX_LABELS];

    uint64_t *cells_;
    uint32_t index_;
    struct fk_metric *next_;
    uint8_t first_buckets_[64]; /* the lowest bucket for a value, by its highest bit */

    uint64_t reserved_[4];
} fk_metric;

/*
 * Bounds for a histogram of microseconds, from 20 µs to 1,000 s. Each is less than 15% above the
 * one before, so a quantile is that close to the truth.
 */
enum { FK_LATENCY_BOUND_COUNT = 155 };
extern const uint64_t fk_latency_bounds[FK_LATENCY_BOUND_COUNT];

/*
 * Adds `count` metrics, which must last as long as the server. Call it before fk_serve(), or in
 * on_configure or on_bound. After a reload, a series goes on from its total if its name, kind,
 * labels, decimals and bounds are the same. Returns 0, or logs why not and returns -EINVAL, -EEXIST
 * or, once workers may have started, -EBUSY.
 */
int fk_metrics_register(fk_metric *metrics, size_t count);

/*
 * In a worker: the series of a registered family that has these values, one for each label. The
 * values are copied. It is a look-up, so keep the result, which lasts as long as the process.
 *
 * The first call adds the series, which is then shown until the server stops. So take values from a
 * set that you control, and never from a client's text. If there is no room, or the values have
 * more than 1,000 bytes, it logs that and returns a series that counts nothing; never NULL.
 */
fk_metric *fk_metric_series(const fk_metric *family, const char *const *values);

/* With one writer there is no need for a locked instruction: this is a plain add. */
static inline void fk_metric_add_(fk_metric *metric, size_t cell, uint64_t amount)
{
    uint64_t *cells = metric->cells_;
    if (cells)
        __atomic_store_n(&cells[cell], cells[cell] + amount, __ATOMIC_RELAXED);
}

/* Adds to a counter. */
static inline void fk_counter_add(fk_metric *counter, uint64_t amount)
{
    fk_metric_add_(counter, 0, amount);
}

/* Changes this process's share of a gauge, which starts at 0. */
static inline void fk_gauge_add(fk_metric *gauge, int64_t amount)
{
    fk_metric_add_(gauge, 0, (uint64_t)amount);
}

/* Replaces that share. */
static inline void fk_gauge_set(fk_metric *gauge, int64_t value)
{
    if (gauge->cells_)
        __atomic_store_n(gauge->cells_, (uint64_t)value, __ATOMIC_RELAXED);
}

/* Counts a value in the first bucket whose bound is at least as high. */
static inline void fk_histogram_add(fk_metric *histogram, uint64_t value)
{
    size_t bucket = histogram->first_buckets_[63 - __builtin_clzll(value | 1)];
    while (bucket < histogram->bound_count && value > histogram->bounds[bucket])
        bucket++;
    fk_metric_add_(histogram, 0, value);
    fk_metric_add_(histogram, 1 + bucket, 1);
}

#ifdef __cplusplus
}
#endif

#endif
