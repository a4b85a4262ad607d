/* The server, each worker, and every metric by its name. */
#include "lib/metrics/status.h"

#include "lib/metrics/standard.h"
#include "lib/metrics/text.h"

#include <inttypes.h>

const char *fk__worker_state_name(fk__worker_state state)
{
    static const char *const names[] = { "starting", "serving", "draining" };
    return names[state];
}

static void put_seconds(fk_buf *out, const char *name, fk_time time)
{
    fk_buf_printf(out, ",\"%s\":", name);
    fk__put_fixed(out, time > 0 ? (uint64_t)time / 1000 : 0, 6);
}

static void put_health(fk_buf *out, const char *health_problem)
{
    if (!health_problem || !*health_problem) {
        fk_buf_put(out, FK_LIT(",\"healthy\":true,\"reason\":null"));
        return;
    }
    fk_buf_put(out, FK_LIT(",\"healthy\":false,\"reason\":"));
    fk__put_quoted(out, health_problem);
}

static void put_histogram(fk_buf *out, const fk_metric *metric, const uint64_t *cells)
{
    uint64_t count = 0;
    fk_buf_put(out, FK_LIT("{\"bounds\":["));
    for (size_t i = 0; i < metric->bound_count; i++) {
        fk_buf_put(out, fk_text(i ? "," : ""));
        fk__put_amount(out, metric, metric->bounds[i]);
    }
    fk_buf_put(out, FK_LIT("],\"buckets\":["));
    for (size_t i = 0; i <= metric->bound_count; i++) {
        fk_buf_printf(out, "%s%" PRIu64, i ? "," : "", cells[1 + i]);
        count += cells[1 + i];
    }
    fk_buf_printf(out, "],\"count\":%" PRIu64 ",\"sum\":", count);
    fk__put_amount(out, metric, cells[0]);
    fk_buf_put(out, FK_LIT("}"));
}

/* The series of one name make an object, by their label's value. */
static void put_metrics(fk_buf *out, const uint64_t *cells)
{
    bool begins_family = true;
    fk_buf_put(out, FK_LIT(",\"metrics\":{"));
    FK__EACH_METRIC (metric) {
        if (begins_family)
            fk_buf_printf(out, "\"%s\":%s", metric->name, metric->label ? "{" : "");
        if (metric->label) {
            fk__put_quoted(out, metric->value);
            fk_buf_put(out, FK_LIT(":"));
        }
        if (metric->kind == FK_HISTOGRAM)
            put_histogram(out, metric, cells + metric->index_);
        else
            fk__put_amount(out, metric, cells[metric->index_]);
        begins_family = !fk__family_goes_on(metric);
        fk_buf_printf(out, "%s%s", metric->label && begins_family ? "}" : "",
                      metric->next_ ? "," : "");
    }
    fk_buf_put(out, FK_LIT("}"));
}

static uint64_t standard(const uint64_t *cells, int which)
{
    return cells[fk__standard[which].index_];
}

static void put_pool(fk_buf *out, const fk__worker_snapshot *worker)
{
    const fk__chunk_map *map = &worker->report.map;
    fk_buf_printf(
        out,
        ",\"pool\":{\"used_bytes\":%" PRIu64 ",\"committed_bytes\":%" PRIu64
        ",\"budget_bytes\":%" PRIu64 ",\"tile_bytes\":%" PRIu64 ",\"tiles\":[",
        standard(worker->cells, FK__POOL_USED), standard(worker->cells, FK__POOL_COMMITTED),
        standard(worker->cells, FK__POOL_BUDGET), (uint64_t)map->chunks_per_tile * FK__CHUNK_SIZE);
    for (size_t i = 0; i < map->count; i++) {
        fk_buf_put(out, fk_text(i ? "," : ""));
        if (map->tiles[i] == FK__UNCOMMITTED)
            fk_buf_put(out, FK_LIT("null"));
        else
            fk_buf_put_decimal(out, map->tiles[i]);
    }
    fk_buf_put(out, FK_LIT("]}"));
}

static void put_worker(fk_buf *out, const fk__worker_snapshot *worker)
{
    fk_buf_printf(out,
                  "{\"pid\":%d,\"number\":%d,\"generation\":%" PRIu32
                  ",\"state\":\"%s\",\"connections\":%" PRIu64,
                  worker->pid, worker->slot, worker->generation,
                  fk__worker_state_name(worker->state), standard(worker->cells, FK__CONNECTIONS));
    put_seconds(out, "uptime_seconds", worker->uptime);
    put_seconds(out, "loop_lag_seconds", worker->report.lag);
    put_health(out, worker->state == FK__WORKER_STARTING ? "it is starting"
                                                         : worker->report.health_problem);
    put_pool(out, worker);
    put_metrics(out, worker->cells);
    fk_buf_put(out, FK_LIT("}"));
}

void fk__status_write(fk_buf *out, const fk__snapshot *snapshot)
{
    fk_buf_put(out, FK_LIT("{\"name\":"));
    fk__put_quoted(out, fk__metrics()->name);
    fk_buf_put(out, FK_LIT(",\"version\":"));
    fk__put_quoted(out, fk__metrics()->version);
    fk_buf_printf(out, ",\"pid\":%d,\"generation\":%" PRIu32 ",\"connections\":%" PRIu64,
                  snapshot->pid, snapshot->generation, standard(snapshot->totals, FK__CONNECTIONS));
    put_seconds(out, "uptime_seconds", snapshot->uptime);
    put_health(out, snapshot->health_problem);

    fk_buf_put(out, FK_LIT(",\"workers\":["));
    for (size_t i = 0; i < snapshot->worker_count; i++) {
        fk_buf_put(out, fk_text(i ? "," : ""));
        put_worker(out, &snapshot->workers[i]);
    }
    fk_buf_put(out, FK_LIT("]"));
    put_metrics(out, snapshot->totals);
    fk_buf_put(out, FK_LIT("}\n"));
}
