#include "master/health.h"

#include "lib/base/log.h"
#include "lib/metrics/registry.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A shorter gap is a worker's replacement, or a burst. */
#define GRACE FK_SECONDS(1)
#define CLIENT_TIMEOUT FK_SECONDS(1)

/* The master's descriptors are needed for starting workers. */
enum { MOST_ANSWERING = 4 };

/* Why a seat takes no connections, or NULL. */
static const char *health_problem_of(const fk__worker_slot *slot, fk_time now)
{
    const fk__member *member = slot->holder;
    if (fk__backoff_is_looping(&slot->backoff, member ? now - member->ready_at : 0))
        return "the workers keep dying";
    if (!member)
        return "no worker is serving";
    if (member->shortage == EMFILE)
        return "the workers are out of file descriptors";
    if (member->shortage == ENOMEM)
        return "the memory budget is spent";
    return member->available && member->silence < GRACE ? NULL : "the workers do not respond";
}

static const char *diagnose(const fk__crew *crew, fk_time now)
{
    for (int i = 1; i < crew->slot_count; i++)
        if (!health_problem_of(&crew->slots[i], now))
            return NULL;
    return health_problem_of(&crew->slots[0], now);
}

/* The master's own sheet speaks for the whole server. */
static void publish(const char *outage)
{
    char *health_problem = fk__metrics()->counters->report.health_problem;
    if (strcmp(health_problem, outage ? outage : "") != 0)
        snprintf(health_problem, FK__HEALTH_PROBLEM_SIZE, "%s", outage ? outage : "");
}

fk_time fk__health_check(fk__health *health, const fk__crew *crew, bool starting)
{
    static const char STARTING[] = "the server is starting";
    fk_time now = fk_loop_now(crew->loop);
    const char *cause = diagnose(crew, now);
    if (!cause)
        health->failing_since = 0;
    else if (!health->failing_since)
        health->failing_since = now;

    fk_time due = cause ? health->failing_since + GRACE : FK_NEVER;
    const char *outage = now < due ? NULL : starting ? STARTING : cause;
    bool was_logged = health->outage && health->outage != STARTING;
    if (outage && !starting && !was_logged)
        fk__log_always(FK_LOG_WARN, "no connection can be served: %s", outage);
    else if (!outage && was_logged)
        fk_log(FK_LOG_INFO, "connections are served again");
    health->outage = outage;
    publish(outage);
    return outage ? FK_NEVER : due;
}

static void start_deadline(fk_ctx *ctx)
{
    fk_set_deadline(ctx, CLIENT_TIMEOUT);
}

/* The master may be root, so it parses nothing: any request gets the same answer. */
static void refuse(fk_ctx *ctx, fk_msg request)
{
    (void)request;
    const char *outage = fk_config(ctx);
    fk_buf response = { 0 };
    fk_buf_printf(&response,
                  "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Cache-Control: no-store\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s\n",
                  strlen(outage) + 1, outage);
    fk_write_bytes(ctx, fk_buf_bytes(&response));
    fk_buf_clear(&response);
    fk_close(ctx);
}

static void count_closed(void *arg)
{
    fk__health *health = arg;
    health->answering--;
}

static void answer(fk__health *health, fk_loop *loop, int fd)
{
    static const fk_handler refuser = {
        .name = "outage", .on_active = start_deadline, .on_read = refuse, .on_deadline = fk_abort
    };
    health->pipeline[0] = (fk_stage){ .handler = &refuser, .cfg = health->outage };
    health->listener_config = (fk__listener_config){ .pipeline = health->pipeline,
                                                     .on_closed = count_closed,
                                                     .arg = health };
    health->answering++;
    fk__socket_adopt(loop, fd, &health->listener_config, (fk_bytes){ 0 });
}

void fk__health_answer(fk__health *health, fk_loop *loop, fk__endpoint *admin,
                       fk__dispatcher *dispatcher)
{
    for (int fd; health->outage && (fd = fk__dispatch_take(dispatcher, admin->binding.id)) >= 0;)
        answer(health, loop, fd);
    admin->never_pauses = health->outage && health->answering < MOST_ANSWERING;
}
