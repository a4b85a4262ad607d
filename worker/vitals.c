/* Whatever is too costly to publish at each change is sampled on a timer, whose delay is the lag.
 */
#include "worker/vitals.h"

#include "lib/loop/arena.h"
#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"

#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#define TICK FK_MS(250)

enum { TICKS_REMEMBERED = 4 };

static struct {
    fk_loop *loop;
    const char *(*check_health)(void *arg);
    void *arg;
    fk_timer timer;
    uint64_t ticks, cpu_microseconds;
    fk_time lags[TICKS_REMEMBERED];
} vitals;

static void count_cpu_time(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    uint64_t used = (uint64_t)((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
                               usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    fk_counter_add(&fk__standard[FK__CPU_TIME], used - vitals.cpu_microseconds);
    vitals.cpu_microseconds = used;
}

static void report_pool(fk__report *report, const fk__pool *pool)
{
    fk_gauge_set(&fk__standard[FK__POOL_USED], (int64_t)fk__pool_in_use(pool));
    fk_gauge_set(&fk__standard[FK__POOL_COMMITTED], (int64_t)fk__pool_committed(pool));
    fk_gauge_set(&fk__standard[FK__POOL_BUDGET], (int64_t)fk__pool_budget(pool));
    fk__chunk_map_draw(&report->map, pool);
}

static const char *find_health_problem(void)
{
    if (fk_loop_spare_memory(vitals.loop) == 0)
        return "the memory budget is spent";
    return vitals.check_health ? vitals.check_health(vitals.arg) : NULL;
}

/* It is kept to ASCII, so neither cutting it short nor reading it halfway breaks a character. */
static void report_health(fk__report *report)
{
    const char *health_problem = find_health_problem();
    char text[FK__HEALTH_PROBLEM_SIZE] = { 0 };
    for (size_t i = 0; health_problem && health_problem[i] && i < sizeof text - 1; i++)
        text[i] =
            (char)(health_problem[i] >= ' ' && health_problem[i] <= '~' ? health_problem[i] : '?');
    memcpy(report->health_problem, text, sizeof text);
    report->was_healthy |= !health_problem;
}

void fk__vitals_refresh(void)
{
    fk__report *report = &fk__metrics()->counters->report;
    count_cpu_time();
    report_pool(report, fk__loop_pool(vitals.loop));
    report_health(report);
    FK__EACH_METRIC (metric)
        if (metric->sample)
            fk_gauge_set(metric, metric->sample(metric->arg));
}

static void await_tick(void)
{
    fk__metrics()->counters->report.next_tick = fk_clock_now() + TICK;
    fk_timer_start(vitals.loop, &vitals.timer, TICK);
}

static void tick(void *arg)
{
    fk__report *report = arg;
    fk_time lag = fk_clock_now() - report->next_tick, worst = 0;
    lag = MAX(lag, 0);
    fk_histogram_add(&fk__standard[FK__LOOP_LAG], (uint64_t)lag / 1000);
    vitals.lags[vitals.ticks++ % TICKS_REMEMBERED] = lag;
    for (size_t i = 0; i < TICKS_REMEMBERED; i++)
        worst = MAX(worst, vitals.lags[i]);
    report->lag = worst;

    fk__vitals_refresh();
    await_tick();
}

static void enter(fk__worker_state state)
{
    FK__STORE(fk__metrics()->counters->state, state);
    fk_gauge_set(&fk__standard[FK__WORKERS], state == FK__WORKER_SERVING);
}

void fk__vitals_start(fk_loop *loop, const char *(*check_health)(void *arg), void *arg)
{
    vitals.loop = loop;
    vitals.check_health = check_health;
    vitals.arg = arg;
    vitals.timer = (fk_timer){ .run = tick, .arg = &fk__metrics()->counters->report };
    fk__vitals_refresh();
    await_tick();
    enter(FK__WORKER_SERVING);
}

void fk__vitals_note_drain(void)
{
    enter(FK__WORKER_DRAINING);
}

void fk__vitals_stop(void)
{
    count_cpu_time();
    fk_timer_cancel(vitals.loop, &vitals.timer);
}
