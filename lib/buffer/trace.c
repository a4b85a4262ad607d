/*
 * The leak detector (FYKE_TRACE_LEAKS). Each block gets a record with the stack that allocated it,
 * and a report groups the remaining records by stack. Records are on the heap, so that they take
 * nothing from a pool's budget.
 */
#include "lib/buffer/trace.h"

#include "lib/base/symbolize.h"

#include <fyke/log.h>

#include <bsd/sys/queue.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>

enum { MAX_FRAMES = 8, MAX_OWN_FRAMES = 6, MAX_SITES = 16 };

struct fk__trace {
    LIST_ENTRY(fk__trace) link;
    fk__pool *pool;
    size_t size;
    bool reported;
    void *frames[MAX_FRAMES]; /* the innermost first; the unused ones are NULL */
};

bool fk__tracing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, fk__trace) traces;
static size_t count;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void record_stack(fk__trace *trace, const void *caller)
{
    void *frames[MAX_OWN_FRAMES + MAX_FRAMES] = { 0 };
    size_t first = 0;

    backtrace(frames, MAX_OWN_FRAMES + MAX_FRAMES);
    while (first < MAX_OWN_FRAMES && frames[first] != caller)
        first++;
    memcpy(trace->frames, frames + (frames[first] == caller ? first : 0), sizeof trace->frames);
}

fk__trace *fk__trace_new(fk__pool *pool, size_t size, const void *caller)
{
    fk__trace *trace = malloc(sizeof *trace);
    if (!trace)
        return NULL;

    *trace = (fk__trace){ .pool = pool, .size = size };
    record_stack(trace, caller);
    take_lock();
    LIST_INSERT_HEAD(&traces, trace, link);
    count++;
    release_lock();
    return trace;
}

fk__pool *fk__trace_free(fk__trace *trace)
{
    fk__pool *pool = trace->pool;

    take_lock();
    LIST_REMOVE(trace, link);
    count--;
    release_lock();
    free(trace);
    return pool;
}

size_t fk__trace_count(void)
{
    take_lock();
    size_t now = count;
    release_lock();
    return now;
}

static bool should_report(const fk__trace *trace, const fk__pool *pool)
{
    return !trace->reported && (!pool || trace->pool == pool);
}

/* Reports this block together with the later ones that have the same stack. */
static void report_site(fk__trace *first, const fk__pool *pool)
{
    size_t blocks = 0;
    size_t bytes = 0;

    for (fk__trace *trace = first; trace; trace = LIST_NEXT(trace, link)) {
        if (should_report(trace, pool) &&
            !memcmp(trace->frames, first->frames, sizeof trace->frames)) {
            trace->reported = true;
            blocks++;
            bytes += trace->size;
        }
    }
    fk_log(FK_LOG_ERROR, "leak: %zu bytes in %zu block%s, allocated by", bytes, blocks,
           blocks == 1 ? "" : "s");
    fk__code_log_stack(first->frames, MAX_FRAMES);
}

void fk__trace_report(const fk__pool *pool)
{
    size_t sites = 0;
    fk__trace *trace;

    take_lock();
    LIST_FOREACH (trace, &traces, link) {
        if (!should_report(trace, pool))
            continue;
        if (++sites > MAX_SITES) {
            fk_log(FK_LOG_ERROR, "leak: there are more places than these %d", MAX_SITES);
            break;
        }
        report_site(trace, pool);
    }
    release_lock();
}

size_t fk_leaks_report(void)
{
    fk__trace_report(NULL);
    return fk__trace_count();
}

static void report_at_exit(void)
{
    fk__trace_report(NULL);
}

/* Blocks that a child inherits are not its leaks. */
static void ignore_inherited(void)
{
    fk__trace *trace;

    LIST_FOREACH (trace, &traces, link)
        trace->reported = true;
    release_lock();
}

__attribute__((constructor)) static void read_environment(void)
{
    const char *wanted = secure_getenv("FYKE_TRACE_LEAKS");

    if (!wanted || !wanted[0] || strcmp(wanted, "0") == 0)
        return;
    fk__tracing = true;
    pthread_atfork(take_lock, release_lock, ignore_inherited);
    atexit(report_at_exit);
}
