/* When to connect again, and what to log about it. */
#include "lib/redis/link.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

/* From the start of one attempt to the start of the next. */
#define MIN_BACKOFF FK_MS(50)
#define MAX_BACKOFF FK_SECONDS(2)
#define MAX_PAUSE FK_MS(400)

static void retry_after(fk__link *link, fk_time backoff)
{
    fk_time elapsed = fk_loop_now(link->loop) - link->attempted;
    fk_timer_start(link->loop, &link->retry, backoff - elapsed);
}

void fk__link_hurry(fk__link *link)
{
    if (link->hurried || !fk_timer_is_pending(&link->retry))
        return;
    link->hurried = true;
    retry_after(link, MIN_BACKOFF);
}

/* Only a connection that lasted resets it, so a server that hangs up at once is not hammered. */
static void back_off(fk__link *link)
{
    if (fk_loop_now(link->loop) - link->attempted > MAX_BACKOFF)
        link->backoff = MIN_BACKOFF;
    retry_after(link, link->backoff);
    link->backoff = link->backoff < MAX_BACKOFF / 2 ? link->backoff * 2 : MAX_BACKOFF;
}

fk_time fk__link_pause(const fk__link *link)
{
    bool has_lasted = fk_loop_now(link->loop) - link->attempted > MAX_BACKOFF;

    return has_lasted ? MIN_BACKOFF : MIN(MAX(2 * link->pause, MIN_BACKOFF), MAX_PAUSE);
}

void fk__link_reconnect(fk__link *link)
{
    fk__connection_abandon(link->connection);
    link->connection = (fk_ref){ 0 };
    link->up = false;
    link->pause = fk__link_pause(link);
    link->hurried = true; /* so that waiting calls do not cut the pause short */
    retry_after(link, link->pause);
    link->events->on_lost(link->arg);
}

static void log_outage(fk__link *link)
{
    if (!link->outage_logged)
        fk_log(FK_LOG_WARN, "Redis at %s is unavailable: %s", link->owner.url.address,
               link->problem);
    link->outage_logged = true;
}

static void on_end(void *arg, int err, const char *problem)
{
    fk__link *link = arg;
    bool was_up = link->up;

    link->up = link->is_loading = false;
    snprintf(link->problem, sizeof link->problem, "%s", problem);
    if (err == -ESHUTDOWN) {
        retry_after(link, FK_NEVER); /* only a call may keep the loop from ending */
    } else {
        log_outage(link);
        back_off(link);
    }
    if (was_up)
        link->events->on_lost(link->arg);
    else
        link->events->on_failure(link->arg, err);
}

static void on_loading(void *arg, const char *problem)
{
    fk__link *link = arg;

    snprintf(link->problem, sizeof link->problem, "%s", problem);
    link->is_loading = true;
    log_outage(link);
}

static void on_writable(void *arg)
{
    fk__link *link = arg;

    if (link->up) {
        link->events->on_writable(link->arg);
        return;
    }
    if (link->outage_logged)
        fk_log(FK_LOG_INFO, "Redis at %s is available again", link->owner.url.address);
    link->outage_logged = false;
    link->is_loading = false;
    link->up = true;
    link->events->on_up(link->arg);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    const fk__link *link = arg;
    link->events->on_reply(link->arg, err, reply);
}

static void on_progress(void *arg, fk_time since)
{
    const fk__link *link = arg;
    link->events->on_progress(link->arg, since);
}

static void on_message(void *arg, fk_bytes message)
{
    const fk__link *link = arg;
    link->events->on_message(link->arg, message);
}

static void attempt(void *arg)
{
    fk__link *link = arg;

    link->attempts++;
    link->attempted = fk_loop_now(link->loop);
    link->hurried = false;
    int err = fk__connection_open(&link->connection, link->loop, &link->owner);
    if (err)
        on_end(link, err, strerror(-err));
}

/* Settings with a URL that would not use them are a mistake, and not a reason to go without. */
static int choose_tls(fk__link *link, const fk_tls *given)
{
    const char *host = link->owner.url.tls_host;
    if (!*host)
        return given ? -EINVAL : 0;

    int err = given ? 0 : fk_tls_new_client(&link->own_tls, &(fk_tls_options){ 0 });
    link->owner.peer = (fk_tls_peer){ given ? given : link->own_tls, host };
    return err;
}

int fk__link_open(fk__link *link, fk_loop *loop, const fk_redis_options *options,
                  const fk__link_events *events, void *arg)
{
    int err = fk__redis_url_parse(&link->owner.url, options->url) ? -EINVAL : 0;
    if (!err)
        err = choose_tls(link, options->tls);
    if (err)
        return err;
    if (options->skips_select)
        link->owner.url.database = 0;
    link->owner.timeout = options->timeout;
    link->owner.arg = link;
    link->owner.on_loading = on_loading;
    link->owner.on_writable = on_writable;
    link->owner.on_reply = on_reply;
    link->owner.on_progress = on_progress;
    link->owner.on_message = events->on_message ? on_message : NULL;
    link->owner.on_end = on_end;

    link->loop = loop;
    link->events = events;
    link->arg = arg;
    link->retry = (fk_timer){ .run = attempt, .arg = link };
    link->backoff = MIN_BACKOFF;
    snprintf(link->problem, sizeof link->problem, "no connection has been made yet");
    attempt(link);
    return 0;
}

void fk__link_close(fk__link *link)
{
    fk__connection_abandon(link->connection);
    fk_timer_cancel(link->loop, &link->retry);
    fk_tls_free(link->own_tls);
}
