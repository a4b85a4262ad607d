/*
 * Detects from the supervisor's slots that no worker can serve. The master then answers admin
 * requests with 503.
 */
#include "master/outage.h"

#include "lib/base/log.h"
#include "lib/metrics/registry.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A shorter gap is no outage: a worker is being replaced, or a burst has filled the queues. */
#define GRACE FK_SECONDS(1)
#define CLIENT_TIMEOUT FK_SECONDS(1)

/* The master needs its descriptors for starting workers. */
enum { MAX_ANSWERING = 4 };

/* Why a slot's worker takes no connections, or NULL if it does. */
static const char *slot_problem(const fk__worker_slot *slot, fk_time now)
{
    const fk__worker_process *worker = slot->current;
    if (fk__backoff_is_crash_loop(&slot->backoff, worker ? now - worker->ready_at : 0))
        return "the workers keep dying";
    if (!worker)
        return "no worker is serving";
    if (worker->shortage == EMFILE)
        return "the workers are out of file descriptors";
    if (worker->shortage == ENOMEM)
        return "the memory budget is spent";
    return worker->available && worker->silence < GRACE ? NULL : "the workers do not respond";
}

/* NULL if any worker takes connections, or else the first slot's problem. */
static const char *diagnose(const fk__supervisor *supervisor, fk_time now)
{
    const char *problem = slot_problem(&supervisor->slots[0], now);
    for (int i = 1; problem && i < supervisor->slot_count; i++)
        if (!slot_problem(&supervisor->slots[i], now))
            return NULL;
    return problem;
}

fk_time fk__outage_check(fk__outage *outage, const fk__supervisor *supervisor, bool starting,
                         fk_time now)
{
    static const char STARTING[] = "the server is starting";
    const char *problem = diagnose(supervisor, now);
    if (!problem && !outage->failing_since)
        return FK_NEVER;
    if (!problem)
        outage->failing_since = 0;
    else if (!outage->failing_since)
        outage->failing_since = now;

    fk_time due = problem ? outage->failing_since + GRACE : FK_NEVER;
    const char *cause = now < due ? NULL : starting ? STARTING : problem;
    bool was_logged = outage->cause && outage->cause != STARTING;
    if (cause && !starting && !was_logged)
        fk__log_always(FK_LOG_WARN, "no connection can be served: %s", cause);
    else if (!cause && was_logged)
        fk_log(FK_LOG_INFO, "connections are served again");
    outage->cause = cause;

    /* A problem in the master's own counters is reported for the whole server. */
    snprintf(fk__metrics()->counters->report.health_problem, FK__HEALTH_PROBLEM_SIZE, "%s",
             cause ? cause : "");
    return cause ? FK_NEVER : due;
}

static void start_deadline(fk_ctx *ctx)
{
    fk_set_deadline(ctx, CLIENT_TIMEOUT);
}

/* The master may be root, so it parses nothing: any request gets the same answer. */
static void respond(fk_ctx *ctx, fk_msg request)
{
    (void)request;
    const char *cause = fk_config(ctx);
    fk_buf response = { 0 };
    fk_buf_printf(&response,
                  "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Cache-Control: no-store\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s\n",
                  strlen(cause) + 1, cause);
    fk_write_bytes(ctx, fk_buf_bytes(&response));
    fk_buf_clear(&response);
    fk_close(ctx);
}

static void count_closed(void *arg)
{
    fk__outage *outage = arg;
    outage->answering--;
}

bool fk__outage_answer(fk__outage *outage, fk_loop *loop, fk__dispatcher *dispatcher,
                       uint32_t admin_id)
{
    static const fk_handler responder = {
        .name = "outage", .on_active = start_deadline, .on_read = respond, .on_deadline = fk_abort
    };
    outage->pipeline[0] = (fk_stage){ .handler = &responder, .cfg = outage->cause };
    outage->listener_config = (fk__listener_config){ .pipeline = outage->pipeline,
                                                     .on_closed = count_closed,
                                                     .arg = outage };
    for (int fd; (fd = fk__dispatch_take(dispatcher, admin_id)) >= 0;) {
        outage->answering++;
        fk__socket_adopt(loop, fd, &outage->listener_config, (fk_bytes){ 0 });
    }
    return outage->answering < MAX_ANSWERING;
}
