/* The totals only: a series for each process would end with it. */
#include "lib/metrics/prometheus.h"

#include "lib/metrics/text.h"

#include <inttypes.h>

static void put_heading(fk_buf *out, const char *name, const char *help, fk_metric_kind kind)
{
    static const char *const kinds[] = { "counter", "gauge", "histogram" };
    if (help) {
        fk_buf_printf(out, "# HELP %s ", name);
        fk__put_escaped(out, help, "\\");
        fk_buf_put(out, FK_LIT("\n"));
    }
    fk_buf_printf(out, "# TYPE %s %s\n", name, kinds[kind]);
}

static void put_label(fk_buf *out, const fk_metric *metric, const char *before, const char *after)
{
    if (!metric->label)
        return;
    fk_buf_printf(out, "%s%s=", before, metric->label);
    fk__put_quoted(out, metric->value);
    fk_buf_put(out, fk_text(after));
}

static void put_name(fk_buf *out, const fk_metric *metric, const char *suffix)
{
    fk_buf_printf(out, "%s%s", metric->name, suffix);
    put_label(out, metric, "{", "}");
    fk_buf_put(out, FK_LIT(" "));
}

static void put_buckets(fk_buf *out, const fk_metric *metric, const uint64_t *buckets)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= metric->bound_count; i++) {
        fk_buf_printf(out, "%s_bucket{", metric->name);
        put_label(out, metric, "", ",");
        fk_buf_put(out, FK_LIT("le=\""));
        if (i < metric->bound_count)
            fk__put_amount(out, metric, metric->bounds[i]);
        else
            fk_buf_put(out, FK_LIT("+Inf"));
        count += buckets[i];
        fk_buf_printf(out, "\"} %" PRIu64 "\n", count);
    }
    put_name(out, metric, "_count");
    fk_buf_printf(out, "%" PRIu64 "\n", count);
}

static void put_series(fk_buf *out, const fk_metric *metric, const uint64_t *cells)
{
    if (metric->kind == FK_HISTOGRAM)
        put_buckets(out, metric, cells + 1);
    put_name(out, metric, metric->kind == FK_HISTOGRAM ? "_sum" : "");
    fk__put_amount(out, metric, *cells);
    fk_buf_put(out, FK_LIT("\n"));
}

static void put_server(fk_buf *out, const fk__snapshot *snapshot)
{
    put_heading(out, "fyke_build_info", "The program and its version.", FK_GAUGE);
    fk_buf_put(out, FK_LIT("fyke_build_info{program="));
    fk__put_quoted(out, fk__metrics()->name);
    fk_buf_put(out, FK_LIT(",version="));
    fk__put_quoted(out, fk__metrics()->version);
    fk_buf_put(out, FK_LIT("} 1\n"));

    put_heading(out, "fyke_healthy", "Whether requests can be served.", FK_GAUGE);
    fk_buf_printf(out, "fyke_healthy %d\n", !snapshot->health_problem);
    put_heading(out, "fyke_uptime_seconds", "Time since the start, through reloads.", FK_GAUGE);
    fk_buf_printf(out, "fyke_uptime_seconds %" PRId64 "\n", snapshot->uptime / FK_SECONDS(1));
}

void fk__prometheus_write(fk_buf *out, const fk__snapshot *snapshot)
{
    bool begins_family = true;
    put_server(out, snapshot);
    FK__EACH_METRIC (metric) {
        if (begins_family)
            put_heading(out, metric->name, metric->help, metric->kind);
        put_series(out, metric, snapshot->totals + metric->index_);
        begins_family = !fk__family_goes_on(metric);
    }
}
