/* The master encodes a metrics snapshot as stats. The command decodes them and lays them out. */
#include "master/control/stats.h"

#include "lib/metrics/format.h"
#include "lib/metrics/standard.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { NS_PER_US = 1000 };

static uint64_t sum_of(const fk__snapshot *snapshot, const uint64_t *cells, fk_metric_kind kind,
                       const char *pattern)
{
    uint64_t sum = 0;
    bool is_counted = false;
    for (size_t i = 0; i < snapshot->row_count; i++) {
        const fk_metric *metric = snapshot->rows[i].metric;
        if (metric->kind == kind && fnmatch(pattern, metric->name, 0) == 0) {
            sum += cells[snapshot->rows[i].index];
            is_counted = true;
        }
    }
    return is_counted ? sum : FK__NOT_COUNTED;
}

static fk__stats_row row_of(const fk__snapshot *snapshot, pid_t pid, fk_time uptime, fk_time lag,
                            const uint64_t *cells)
{
    static const struct {
        fk__stat stat;
        int metric;
    } sources[] = {
        { FK__STAT_CONNECTIONS, FK__CONNECTIONS },
        { FK__STAT_ACCEPTED, FK__ACCEPTED },
        { FK__STAT_RECEIVED, FK__RECEIVED_BYTES },
        { FK__STAT_SENT, FK__SENT_BYTES },
        { FK__STAT_CPU, FK__CPU_TIME },
        { FK__STAT_POOL, FK__POOL_USED },
        { FK__STAT_BUDGET, FK__POOL_BUDGET },
        { FK__STAT_RESTARTS, FK__RESTARTS },
        { FK__STAT_RELOADS, FK__RELOADS_DONE },
        { FK__STAT_FAILED_RELOADS, FK__RELOADS_FAILED },
    };
    fk__stats_row row = { { [FK__STAT_PID] = (uint64_t)pid,
                            [FK__STAT_UPTIME] = (uint64_t)MAX(uptime, 0) / NS_PER_US,
                            [FK__STAT_LAG] = (uint64_t)MAX(lag, 0) / NS_PER_US } };
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++)
        row.of[sources[i].stat] = cells[fk__standard[sources[i].metric].index_];
    row.of[FK__STAT_REQUESTS] = sum_of(snapshot, cells, FK_COUNTER, "*_requests_total");
    row.of[FK__STAT_SHARDS] = sum_of(snapshot, cells, FK_GAUGE, "fyke_shards");
    row.of[FK__STAT_SHARD_CALLS] = sum_of(snapshot, cells, FK_COUNTER, "fyke_shard_calls_total");
    row.of[FK__STAT_SHARD_MOVES] = sum_of(snapshot, cells, FK_COUNTER, "fyke_shard_moves_total");
    row.of[FK__STAT_SHARD_LOSSES] = sum_of(snapshot, cells, FK_COUNTER, "fyke_shard_losses_total");
    row.of[FK__STAT_DATAGRAMS] =
        sum_of(snapshot, cells, FK_COUNTER, "fyke_datagrams_received_total");
    row.of[FK__STAT_DATAGRAM_DROPS] =
        sum_of(snapshot, cells, FK_COUNTER, "fyke_datagrams_dropped_total");
    return row;
}

static void put_row(fk_buf *out, fk__stats_row row)
{
    for (int i = 0; i < FK__STAT_COUNT; i++)
        fk_buf_printf(out, "%" PRIu64 "%c", row.of[i], i + 1 < FK__STAT_COUNT ? ' ' : '\n');
}

void fk__stats_encode(fk_buf *out, const fk__snapshot *snapshot, const char *activity)
{
    const char *health_problem = snapshot->health_problem ? snapshot->health_problem : "";
    fk_buf_printf(out, "%s, %s%.*s\n", activity, *health_problem ? "unhealthy: " : "healthy",
                  (int)strcspn(health_problem, "\n"), health_problem);

    const fk__worker_snapshot *workers = snapshot->workers;
    fk_time worst_lag = 0;
    for (size_t i = 0; i < snapshot->worker_count; i++)
        worst_lag = MAX(worst_lag, workers[i].report.lag);
    put_row(out, row_of(snapshot, snapshot->pid, snapshot->uptime, worst_lag, snapshot->totals));

    for (const fk__worker_snapshot *at = workers; at < workers + snapshot->worker_count; at++) {
        fk__stats_row row = row_of(snapshot, at->pid, at->uptime, at->report.lag, at->cells);
        row.of[FK__STAT_SLOT] = (uint64_t)at->slot;
        row.of[FK__STAT_STATE] = at->state;
        put_row(out, row);
    }
}

fk__stats *fk__stats_decode(const char *text)
{
    size_t lines = 0;
    for (const char *at = text; *at; at++)
        lines += *at == '\n';
    fk__stats *stats = lines > 1 ? calloc(1, sizeof *stats + lines * sizeof(fk__stats_row)) : NULL;
    if (!stats)
        return NULL;

    const char *at = strchr(text, '\n');
    snprintf(stats->condition, sizeof stats->condition, "%.*s", (int)(at - text), text);
    for (; at && at[0] && at[1] && stats->count < lines; at = strchr(at, '\n')) {
        fk__stats_row *row = &stats->rows[stats->count++];
        for (int i = FK__STAT_SHARDS; i < FK__STAT_COUNT; i++) /* an older master sends none */
            row->of[i] = FK__NOT_COUNTED;
        for (int i = 0; i < FK__STAT_COUNT && (i == 0 || *at == ' '); i++) {
            char *end;
            row->of[i] = strtoull(at + 1, &end, 10);
            at = end;
        }
    }
    return stats;
}

#define SECOND 1e6

struct cell {
    char text[32];
};

static const struct column {
    const char *heading;      /* NULL if it is only for rates */
    const char *rate_heading; /* NULL if it is never a rate */
    fk__stat stat;
    enum { PLAIN, STATE, COUNT, BYTES, PERCENT, DURATION } unit;
    int width;
    int rank; /* the highest is the first to be left out */
} columns[] = {
    { "#", NULL, FK__STAT_SLOT, PLAIN, 4, 0 },
    { "PID", NULL, FK__STAT_PID, PLAIN, 8, 6 },
    { "STATE", NULL, FK__STAT_STATE, STATE, 9, 4 },
    { "CONNS", NULL, FK__STAT_CONNECTIONS, COUNT, 6, 1 },
    { "OPENED", "NEW/S", FK__STAT_ACCEPTED, COUNT, 7, 10 },
    { "REQS", "REQ/S", FK__STAT_REQUESTS, COUNT, 6, 2 },
    { "DGRAMS", "DGRAM/S", FK__STAT_DATAGRAMS, COUNT, 8, 1 },
    { "DROPS", "DROP/S", FK__STAT_DATAGRAM_DROPS, COUNT, 7, 4 },
    { "SHARDS", NULL, FK__STAT_SHARDS, PLAIN, 7, 5 },
    { "CALLS", "CALL/S", FK__STAT_SHARD_CALLS, COUNT, 7, 2 },
    { "MOVED", NULL, FK__STAT_SHARD_MOVES, COUNT, 6, 10 },
    { "LOST", NULL, FK__STAT_SHARD_LOSSES, COUNT, 5, 7 },
    { "IN", "IN/S", FK__STAT_RECEIVED, BYTES, 6, 9 },
    { "OUT", "OUT/S", FK__STAT_SENT, BYTES, 6, 8 },
    { NULL, "CPU", FK__STAT_CPU, PERCENT, 6, 3 },
    { "LAG", NULL, FK__STAT_LAG, DURATION, 7, 7 },
    { "POOL", NULL, FK__STAT_POOL, BYTES, 6, 5 },
    { "BUDGET", NULL, FK__STAT_BUDGET, BYTES, 7, 12 },
    { "UPTIME", NULL, FK__STAT_UPTIME, DURATION, 7, 11 },
};
enum { COLUMNS = sizeof columns / sizeof *columns };

static struct cell with_unit(double amount, double step, const char *units)
{
    struct cell cell;
    const char *unit = units;
    for (; amount >= 999.5 && unit[1]; unit++)
        amount /= step;
    snprintf(cell.text, sizeof cell.text, "%.*f%.*s", unit > units && amount < 99.95, amount,
             *unit != ' ', unit);
    return cell;
}

static struct cell duration(double microseconds)
{
    struct cell cell;
    long seconds = (long)(microseconds / SECOND), minutes = seconds / 60, hours = minutes / 60;
    if (seconds == 0)
        snprintf(cell.text, sizeof cell.text, "%.*fms", microseconds < 1e4, microseconds / 1e3);
    else if (minutes == 0)
        snprintf(cell.text, sizeof cell.text, "%lds", seconds);
    else if (hours == 0)
        snprintf(cell.text, sizeof cell.text, "%ldm%02lds", minutes, seconds % 60);
    else if (hours < 48)
        snprintf(cell.text, sizeof cell.text, "%ldh%02ldm", hours, minutes % 60);
    else
        snprintf(cell.text, sizeof cell.text, "%ldd", hours / 24);
    return cell;
}

static struct cell format(const struct column *column, double amount)
{
    struct cell cell;
    if (column->unit == COUNT)
        return with_unit(amount, 1000, " kMGTPE");
    if (column->unit == BYTES)
        return with_unit(amount, 1024, "BKMGTPE");
    if (column->unit == DURATION)
        return duration(amount);

    if (column->unit == STATE)
        snprintf(cell.text, sizeof cell.text, "%s",
                 fk__worker_state_name((fk__worker_state)MIN(amount, FK__WORKER_DRAINING)));
    else if (column->unit == PERCENT)
        snprintf(cell.text, sizeof cell.text, "%.0f%%", 100 * amount / SECOND);
    else
        snprintf(cell.text, sizeof cell.text, "%.0f", amount);
    return cell;
}

/* A worker that is not in `earlier` has counted from zero since it started. */
static double rate(const fk__stats_row *row, const fk__stats *earlier, fk__stat stat)
{
    const fk__stats_row *before = &(fk__stats_row){ 0 };
    for (size_t i = 0; i < earlier->count; i++)
        if (earlier->rows[i].of[FK__STAT_PID] == row->of[FK__STAT_PID])
            before = &earlier->rows[i];
    double time = (double)row->of[FK__STAT_UPTIME] - (double)before->of[FK__STAT_UPTIME];
    double growth = (double)row->of[stat] - (double)before->of[stat];
    return time > 0 && growth > 0 ? growth * SECOND / time : 0;
}

static struct cell cell_of(const struct column *column, const fk__stats_row *row, bool is_total,
                           const fk__stats *earlier)
{
    if (is_total && column->stat == FK__STAT_SLOT)
        return (struct cell){ "all" };
    if (is_total && (column->stat == FK__STAT_STATE || column->stat == FK__STAT_PID))
        return (struct cell){ "" };
    return format(column, earlier && column->rate_heading ? rate(row, earlier, column->stat)
                                                          : (double)row->of[column->stat]);
}

static const char *heading_of(const struct column *column, bool has_rates)
{
    return has_rates && column->rate_heading ? column->rate_heading : column->heading;
}

static void choose_columns(bool shown[COLUMNS], const fk__stats_row *total, bool has_rates,
                           int room)
{
    for (int rank = 0; rank < COLUMNS; rank++) {
        for (int i = 0; i < COLUMNS; i++) {
            if (columns[i].rank == rank && heading_of(&columns[i], has_rates) &&
                total->of[columns[i].stat] != FK__NOT_COUNTED) {
                room -= columns[i].width;
                shown[i] = room >= 0;
            }
        }
    }
}

void fk__stats_print_table(FILE *out, const fk__stats *stats, const fk__stats *earlier, int width)
{
    bool shown[COLUMNS] = { false };
    choose_columns(shown, &stats->rows[0], earlier != NULL, width);
    for (int i = 0; i < COLUMNS; i++)
        if (shown[i])
            fprintf(out, "%*s", columns[i].width, heading_of(&columns[i], earlier != NULL));
    fputc('\n', out);

    for (size_t row = 0; row < stats->count; row++) {
        for (int i = 0; i < COLUMNS; i++)
            if (shown[i])
                fprintf(out, "%*s", columns[i].width,
                        cell_of(&columns[i], &stats->rows[row], row == 0, earlier).text);
        fputc('\n', out);
    }
}

void fk__stats_print_summary(FILE *out, const char *program, const fk__stats *stats)
{
    const uint64_t *total = stats->rows[0].of;
    fprintf(out, "%s (pid %" PRIu64 ") is %s\n", program, total[FK__STAT_PID], stats->condition);
    fprintf(out,
            "up %s; reloads: %" PRIu64 " done, %" PRIu64 " failed; worker restarts: %" PRIu64 "\n",
            duration((double)total[FK__STAT_UPTIME]).text, total[FK__STAT_RELOADS],
            total[FK__STAT_FAILED_RELOADS], total[FK__STAT_RESTARTS]);
}
