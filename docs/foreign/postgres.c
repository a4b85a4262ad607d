/* A dictionary in PostgreSQL: GET /WORD answers with its meaning. libpq runs on the loop. */
#include <fyke/http.h>
#include <fyke/log.h>
#include <fyke/server.h>
#include <fyke/url.h>
#include <fyke/utf8.h>

#include <libpq-fe.h>
#include <sys/queue.h>

#define QUERY "SELECT meaning FROM words WHERE word = $1"
#define TIMEOUT FK_SECONDS(5)

enum { MAX_WORD = 255, MAX_WAITING = 1024 };

struct lookup {
    STAILQ_ENTRY(lookup) link;
    fk_http_deferred *request;
    char word[MAX_WORD + 1];
};

static const char *conninfo;

/* Each worker has one connection. It runs one query at a time, for the first in the queue. */
static struct {
    fk_loop *loop;
    PGconn *conn;
    enum { CLOSED, CONNECTING, IDLE, ASKED, ANSWERED } state;
    fk_watch watch;
    fk_task kick;
    fk_timer deadline;
    STAILQ_HEAD(, lookup) queue;
    size_t waiting;
} db;

static void answer_first(int status, const char *text)
{
    struct lookup *lookup = STAILQ_FIRST(&db.queue);

    STAILQ_REMOVE_HEAD(&db.queue, link);
    db.waiting--;
    fk_http_complete(lookup->request,
                     &(fk_http_response){ .status = status,
                                          .content_type = "text/plain; charset=utf-8",
                                          .body = fk_text(text) });
    fk_free(lookup);
}

/* The next request connects again. */
static void disconnect(void)
{
    fk_watch_set(db.loop, &db.watch, 0);
    fk_timer_cancel(db.loop, &db.deadline);
    PQfinish(db.conn);
    db.conn = NULL;
    db.state = CLOSED;
    while (db.waiting > 0)
        answer_first(503, "the database is unavailable");
}

static void answer_with(PGresult *result)
{
    if (PQresultStatus(result) != PGRES_TUPLES_OK) {
        fk_log(FK_LOG_WARN, "postgres: %s", PQresultErrorMessage(result));
        answer_first(500, "the query failed");
    } else if (PQntuples(result) == 0) {
        answer_first(404, "no such word");
    } else {
        answer_first(200, PQgetvalue(result, 0, 0));
    }
}

/* Each of the next three functions returns the events to wait for, or 0 if libpq has failed. */

static unsigned exchange(void)
{
    if (!PQconsumeInput(db.conn))
        return 0;
    while (db.state != IDLE && !PQisBusy(db.conn)) {
        PGresult *result = PQgetResult(db.conn); /* NULL ends a query's results */
        if (db.state == ASKED)
            answer_with(result);
        db.state = result ? ANSWERED : IDLE;
        PQclear(result);
    }
    if (db.state == IDLE && db.waiting > 0) {
        const char *word = STAILQ_FIRST(&db.queue)->word;
        if (!PQsendQueryParams(db.conn, QUERY, 1, NULL, &word, NULL, NULL, 0))
            return 0;
        db.state = ASKED;
        fk_timer_start(db.loop, &db.deadline, TIMEOUT);
    }
    if (db.state == IDLE)
        fk_timer_cancel(db.loop, &db.deadline);

    int unsent = PQflush(db.conn);
    return unsent < 0 ? 0 : FK_READABLE | (unsent ? FK_WRITABLE : 0);
}

static unsigned start_connecting(void)
{
    db.conn = PQconnectStartParams((const char *[]){ "dbname", "client_encoding", NULL },
                                   (const char *[]){ conninfo, "UTF8", NULL }, true);
    db.state = CONNECTING;
    fk_timer_start(db.loop, &db.deadline, TIMEOUT);
    return PQstatus(db.conn) == CONNECTION_BAD ? 0 : FK_WRITABLE;
}

static unsigned go_on_connecting(void)
{
    PostgresPollingStatusType status = PQconnectPoll(db.conn);

    if (status == PGRES_POLLING_READING || status == PGRES_POLLING_WRITING)
        return status == PGRES_POLLING_READING ? FK_READABLE : FK_WRITABLE;
    if (status != PGRES_POLLING_OK || PQsetnonblocking(db.conn, true) != 0)
        return 0;
    db.state = IDLE;
    return exchange();
}

static void on_ready(void *arg, unsigned ready)
{
    (void)arg, (void)ready;
    fk_watch_set(db.loop, &db.watch, 0); /* libpq may close its socket, or open another */
    unsigned events = db.state == CLOSED       ? start_connecting()
                      : db.state == CONNECTING ? go_on_connecting()
                                               : exchange();
    db.watch.fd = PQsocket(db.conn);
    if (!events || fk_watch_set(db.loop, &db.watch, events) < 0) {
        fk_log(FK_LOG_WARN, "postgres: %s", PQerrorMessage(db.conn));
        disconnect();
    }
}

/* In any other state, the socket's next event takes up the queue. */
static void on_kick(void *arg)
{
    if (db.state == CLOSED || db.state == IDLE)
        on_ready(arg, 0);
}

static void on_timeout(void *arg)
{
    (void)arg;
    fk_log(FK_LOG_WARN, "postgres: no answer in time");
    disconnect();
}

static void enqueue(fk_ctx *ctx, const fk_http_request *request, fk_bytes word)
{
    struct lookup *lookup = db.waiting < MAX_WAITING ? fk_alloc(sizeof *lookup) : NULL;
    if (!lookup) {
        fk_http_respond_error(ctx, request->id, 503, "too many requests are waiting");
        return;
    }
    *lookup = (struct lookup){ .request = fk_http_defer(ctx, request) };
    if (!lookup->request) {
        fk_free(lookup);
        return;
    }
    memcpy(lookup->word, word.ptr, word.len);
    STAILQ_INSERT_TAIL(&db.queue, lookup, link);
    db.waiting++;
    fk_task_queue(db.loop, &db.kick);
}

static void on_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    fk_buf path = { 0 };
    int err = fk_percent_decode(&path, request->path);
    fk_bytes text = fk_buf_bytes(&path);

    if (err || text.len < 2 || text.len > 1 + MAX_WORD || !fk_utf8_is_valid(text) ||
        memchr(text.ptr, '\0', text.len))
        fk_http_respond_error(ctx, request->id, 400,
                              "the path is not a word of 1 to 255 bytes in UTF-8");
    else
        enqueue(ctx, request, fk_skip(text, 1));
    fk_buf_clear(&path);
}

static int start(fk_loop *loop, void *arg)
{
    (void)arg;
    db.loop = loop;
    db.watch.ready = on_ready;
    db.kick.run = on_kick;
    db.deadline.run = on_timeout;
    STAILQ_INIT(&db.queue);
    return 0;
}

static void stop(fk_loop *loop, void *arg)
{
    (void)loop, (void)arg;
    fk_task_cancel(&db.kick);
    disconnect();
}

int main(int argc, char **argv)
{
    static const fk_handler words = { .on_read = on_request, .on_save = fk_save_nothing };
    fk_server server = {
        .listen = "127.0.0.1:8080",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &words }),
        .options = FK_OPTIONS({ .name = "database",
                                .value = "CONNINFO",
                                .help = "The database with the table of words, as libpq names one.",
                                .text = &conninfo,
                                .secret = true }),
        .on_worker_start = start,
        .on_worker_stop = stop,
    };
    return fk_serve(argc, argv, &server);
}
