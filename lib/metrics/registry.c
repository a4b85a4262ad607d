/*
 * Checks and registers metrics, and binds each series to cells of the metrics segment. Cells are
 * found by a key made from the series' definition, so a total lasts through a reload.
 */
#include "lib/metrics/registry.h"

#include <fyke/log.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_BOUNDS = 32, MAX_DECIMALS = 9 };

static fk__registry registry;

const fk__registry *fk__metrics(void)
{
    return &registry;
}

static bool is_name(const char *text)
{
    static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return text && strspn(text, "0123456789") == 0 && *text && !text[strspn(text, allowed)];
}

static bool has_valid_bounds(const fk_metric *metric)
{
    if (metric->kind != FK_HISTOGRAM)
        return metric->bound_count == 0;
    if (!metric->bounds || metric->bound_count == 0 || metric->bound_count > MAX_BOUNDS)
        return false;
    for (size_t i = 1; i < metric->bound_count; i++)
        if (metric->bounds[i] <= metric->bounds[i - 1])
            return false;
    return true;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* The key has everything that gives the cells their meaning. Returns whether it fits. */
static bool write_key(const fk_metric *metric, char key[FK__KEY_SIZE])
{
    int len = snprintf(key, FK__KEY_SIZE, "%s %d %u %s=%s\n", metric->name, metric->kind,
                       metric->decimals, or_empty(metric->label), or_empty(metric->value));
    for (size_t i = 0; i < metric->bound_count && len < FK__KEY_SIZE; i++)
        len += snprintf(key + len, (size_t)(FK__KEY_SIZE - len), " %" PRIx64, metric->bounds[i]);
    return len < FK__KEY_SIZE;
}

static const char *find_problem(const fk_metric *metric)
{
    char key[FK__KEY_SIZE];
    if (!is_name(metric->name) || (metric->label && !is_name(metric->label)))
        return "a name or label has letters, digits and '_', and starts with no digit";
    if (!metric->label != !metric->value)
        return "a label and its value go together";
    if (metric->label && strcmp(metric->label, "le") == 0)
        return "the label \"le\" is for a histogram's buckets";
    if (metric->kind > FK_HISTOGRAM || metric->decimals > MAX_DECIMALS)
        return "its kind or its decimals are out of range";
    if (metric->sample && metric->kind != FK_GAUGE)
        return "only a gauge is sampled";
    if (!has_valid_bounds(metric))
        return "a histogram, and nothing else, has 1 to 32 rising bounds";
    return write_key(metric, key) ? NULL : "its name, label and bounds are too long";
}

static bool can_share_name(const fk_metric *left, const fk_metric *right)
{
    return left->kind == right->kind && left->label && right->label &&
           strcmp(left->label, right->label) == 0 && strcmp(left->value, right->value) != 0;
}

static int reject(const fk_metric *metric, int err, const char *reason)
{
    fk_log(FK_LOG_ERROR, "cannot register the metric \"%s\": %s", or_empty(metric->name), reason);
    return err;
}

static int add(fk_metric *metric)
{
    const char *problem = find_problem(metric);
    if (problem)
        return reject(metric, -EINVAL, problem);
    if (registry.segment)
        return reject(metric, -EBUSY, "the server has started");

    fk_metric **end = &registry.first, **after_family = NULL;
    for (; *end; end = &(*end)->next_) {
        if (strcmp((*end)->name, metric->name) != 0)
            continue;
        if (!can_share_name(*end, metric))
            return reject(metric, -EEXIST, "the name is taken");
        after_family = &(*end)->next_;
    }
    fk_metric **place = after_family ? after_family : end;
    metric->next_ = *place;
    *place = metric;
    return 0;
}

int fk_metrics_register(fk_metric *metrics, size_t count)
{
    int err = 0;
    for (size_t i = 0; i < count && !err; i++)
        err = add(&metrics[i]);
    return err;
}

int fk__metrics_assign_cells(fk__metrics_segment *segment, const char *name, const char *version)
{
    FK__EACH_METRIC (metric) {
        char key[FK__KEY_SIZE];
        write_key(metric, key);
        unsigned cells = metric->kind == FK_HISTOGRAM ? (unsigned)metric->bound_count + 2 : 1;
        int index = fk__metrics_segment_assign_cells(segment, key, metric->kind == FK_GAUGE, cells);
        if (index < 0)
            return reject(metric, index,
                          "there are too many, with those that reloads have dropped since the "
                          "last restart");
        metric->index_ = (uint32_t)index;
    }
    registry.segment = segment;
    registry.name = name;
    registry.version = version;
    return 0;
}

void fk__metrics_use_counters(fk__counters *counters)
{
    registry.counters = counters;
    FK__EACH_METRIC (metric)
        metric->cells_ = &counters->cells[metric->index_];
}
