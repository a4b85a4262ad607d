/* From a snapshot to text in the master, and from that to numbers in the command. */
#include "master/control/figures.h"

#include "lib/metrics/standard.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { NS_PER_US = 1000 };

static uint64_t count_requests(const uint64_t *cells)
{
    uint64_t sum = 0;
    bool is_counted = false;
    FK__EACH_METRIC (metric) {
        if (metric->kind == FK_COUNTER && fnmatch("*_requests_total", metric->name, 0) == 0) {
            sum += cells[metric->index_];
            is_counted = true;
        }
    }
    return is_counted ? sum : FK__NOT_COUNTED;
}

static fk__row row_of(pid_t pid, fk_time uptime, fk_time lag, const uint64_t *cells)
{
    static const struct {
        fk__figure figure;
        int metric;
    } sources[] = {
        { FK__FIGURE_CONNECTIONS, FK__CONNECTIONS },
        { FK__FIGURE_ACCEPTED, FK__ACCEPTED },
        { FK__FIGURE_RECEIVED, FK__RECEIVED_BYTES },
        { FK__FIGURE_SENT, FK__SENT_BYTES },
        { FK__FIGURE_CPU, FK__CPU_TIME },
        { FK__FIGURE_POOL, FK__POOL_USED },
        { FK__FIGURE_BUDGET, FK__POOL_BUDGET },
        { FK__FIGURE_RESTARTS, FK__RESTARTS },
        { FK__FIGURE_RELOADS, FK__RELOADS_DONE },
        { FK__FIGURE_FAILED_RELOADS, FK__RELOADS_FAILED },
    };
    fk__row row = { { [FK__FIGURE_PID] = (uint64_t)pid,
                      [FK__FIGURE_UPTIME] = (uint64_t)MAX(uptime, 0) / NS_PER_US,
                      [FK__FIGURE_LAG] = (uint64_t)MAX(lag, 0) / NS_PER_US,
                      [FK__FIGURE_REQUESTS] = count_requests(cells) } };
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++)
        row.of[sources[i].figure] = cells[fk__standard[sources[i].metric].index_];
    return row;
}

static void put_row(fk_buf *out, fk__row row)
{
    for (int i = 0; i < FK__FIGURES; i++)
        fk_buf_printf(out, "%" PRIu64 "%c", row.of[i], i + 1 < FK__FIGURES ? ' ' : '\n');
}

void fk__figures_write(fk_buf *out, const fk__snapshot *snapshot, const char *activity)
{
    const char *health_problem = snapshot->health_problem ? snapshot->health_problem : "";
    fk_buf_printf(out, "%s, %s%.*s\n", activity, *health_problem ? "unhealthy: " : "healthy",
                  (int)strcspn(health_problem, "\n"), health_problem);

    const fk__worker_snapshot *workers = snapshot->workers;
    fk_time worst_lag = 0;
    for (size_t i = 0; i < snapshot->worker_count; i++)
        worst_lag = MAX(worst_lag, workers[i].report.lag);
    put_row(out, row_of(snapshot->pid, snapshot->uptime, worst_lag, snapshot->totals));

    for (const fk__worker_snapshot *at = workers; at < workers + snapshot->worker_count; at++) {
        fk__row row = row_of(at->pid, at->uptime, at->report.lag, at->cells);
        row.of[FK__FIGURE_SLOT] = (uint64_t)at->slot;
        row.of[FK__FIGURE_STATE] = at->state;
        put_row(out, row);
    }
}

fk__figures *fk__figures_read(const char *text)
{
    size_t lines = 0;
    for (const char *at = text; *at; at++)
        lines += *at == '\n';
    fk__figures *figures = lines > 1 ? calloc(1, sizeof *figures + lines * sizeof(fk__row)) : NULL;
    if (!figures)
        return NULL;

    char *at = strchr(text, '\n');
    snprintf(figures->condition, sizeof figures->condition, "%.*s", (int)(at - text), text);
    for (; at && at[0] && at[1] && figures->count < lines; at = strchr(at, '\n')) {
        fk__row *row = &figures->rows[figures->count++];
        for (int i = 0; i < FK__FIGURES && (i == 0 || *at == ' '); i++)
            row->of[i] = strtoull(at + 1, &at, 10);
    }
    return figures;
}
