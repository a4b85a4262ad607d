/* The columns, and numbers in few characters. */
#include "master/control/view.h"

#include "lib/metrics/status.h"

#include <inttypes.h>
#include <sys/param.h>

#define SECOND 1e6

struct cell {
    char text[32];
};

static const struct column {
    const char *heading;      /* NULL if it is only for rates */
    const char *rate_heading; /* NULL if it is never a rate */
    fk__figure figure;
    enum { PLAIN, STATE, COUNT, BYTES, PERCENT, DURATION } form;
    int width;
    int rank; /* the highest is the first to be left out */
} columns[] = {
    { "#", NULL, FK__FIGURE_SLOT, PLAIN, 4, 0 },
    { "PID", NULL, FK__FIGURE_PID, PLAIN, 8, 6 },
    { "STATE", NULL, FK__FIGURE_STATE, STATE, 9, 4 },
    { "CONNS", NULL, FK__FIGURE_CONNECTIONS, COUNT, 6, 1 },
    { "OPENED", "NEW/S", FK__FIGURE_ACCEPTED, COUNT, 7, 10 },
    { "REQS", "REQ/S", FK__FIGURE_REQUESTS, COUNT, 6, 2 },
    { "IN", "IN/S", FK__FIGURE_RECEIVED, BYTES, 6, 9 },
    { "OUT", "OUT/S", FK__FIGURE_SENT, BYTES, 6, 8 },
    { NULL, "CPU", FK__FIGURE_CPU, PERCENT, 6, 3 },
    { "LAG", NULL, FK__FIGURE_LAG, DURATION, 7, 7 },
    { "POOL", NULL, FK__FIGURE_POOL, BYTES, 6, 5 },
    { "BUDGET", NULL, FK__FIGURE_BUDGET, BYTES, 7, 12 },
    { "UPTIME", NULL, FK__FIGURE_UPTIME, DURATION, 7, 11 },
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
    if (column->form == COUNT)
        return with_unit(amount, 1000, " kMGTPE");
    if (column->form == BYTES)
        return with_unit(amount, 1024, "BKMGTPE");
    if (column->form == DURATION)
        return duration(amount);

    if (column->form == STATE)
        snprintf(cell.text, sizeof cell.text, "%s",
                 fk__worker_state_name((fk__worker_state)MIN(amount, FK__WORKER_DRAINING)));
    else if (column->form == PERCENT)
        snprintf(cell.text, sizeof cell.text, "%.0f%%", 100 * amount / SECOND);
    else
        snprintf(cell.text, sizeof cell.text, "%.0f", amount);
    return cell;
}

/* A worker that is new has counted from zero since it started. */
static double rate(const fk__row *row, const fk__figures *earlier, fk__figure figure)
{
    const fk__row *before = &(fk__row){ 0 };
    for (size_t i = 0; i < earlier->count; i++)
        if (earlier->rows[i].of[FK__FIGURE_PID] == row->of[FK__FIGURE_PID])
            before = &earlier->rows[i];
    double time = (double)row->of[FK__FIGURE_UPTIME] - (double)before->of[FK__FIGURE_UPTIME];
    double growth = (double)row->of[figure] - (double)before->of[figure];
    return time > 0 && growth > 0 ? growth * SECOND / time : 0;
}

static struct cell cell_of(const struct column *column, const fk__row *row, bool is_total,
                           const fk__figures *earlier)
{
    if (is_total && column->figure == FK__FIGURE_SLOT)
        return (struct cell){ "all" };
    if (is_total && (column->figure == FK__FIGURE_STATE || column->figure == FK__FIGURE_PID))
        return (struct cell){ "" };
    return format(column, earlier && column->rate_heading ? rate(row, earlier, column->figure)
                                                          : (double)row->of[column->figure]);
}

static const char *heading_of(const struct column *column, bool has_rates)
{
    return has_rates && column->rate_heading ? column->rate_heading : column->heading;
}

static void choose_columns(bool shown[COLUMNS], const fk__row *total, bool has_rates, int room)
{
    for (int rank = 0; rank < COLUMNS; rank++) {
        for (int i = 0; i < COLUMNS; i++) {
            if (columns[i].rank == rank && heading_of(&columns[i], has_rates) &&
                total->of[columns[i].figure] != FK__NOT_COUNTED) {
                room -= columns[i].width;
                shown[i] = room >= 0;
            }
        }
    }
}

void fk__view_table(FILE *out, const fk__figures *figures, const fk__figures *earlier, int width)
{
    bool shown[COLUMNS] = { false };
    choose_columns(shown, &figures->rows[0], earlier != NULL, width);
    for (int i = 0; i < COLUMNS; i++)
        if (shown[i])
            fprintf(out, "%*s", columns[i].width, heading_of(&columns[i], earlier != NULL));
    fputc('\n', out);

    for (size_t row = 0; row < figures->count; row++) {
        for (int i = 0; i < COLUMNS; i++)
            if (shown[i])
                fprintf(out, "%*s", columns[i].width,
                        cell_of(&columns[i], &figures->rows[row], row == 0, earlier).text);
        fputc('\n', out);
    }
}

void fk__view_summary(FILE *out, const char *program, const fk__figures *figures)
{
    const uint64_t *total = figures->rows[0].of;
    fprintf(out, "%s (pid %" PRIu64 ") is %s\n", program, total[FK__FIGURE_PID],
            figures->condition);
    fprintf(out,
            "up %s; reloads: %" PRIu64 " done, %" PRIu64 " failed; worker restarts: %" PRIu64 "\n",
            duration((double)total[FK__FIGURE_UPTIME]).text, total[FK__FIGURE_RELOADS],
            total[FK__FIGURE_FAILED_RELOADS], total[FK__FIGURE_RESTARTS]);
}
