/*
 * generate_paced PORT CONNECTIONS RATE MILLISECONDS http REQUEST-FILE BODY-FILE
 *
 * An open-loop load on loopback: RATE requests a second fall due, on each connection in turn,
 * however slow the server is. Latency counts from when a request was due, so a stall shows in every
 * request that it delays. A wrong or missing response ends the program with status 1.
 *
 * A connection behaves as one in a client's pool does. If the server has closed it, or has said
 * that it will, the next request opens another: a reconnect. If it ends with a request unanswered,
 * that request is sent again: a retry, which a client could not risk for a POST. An idle connection
 * is not watched, so that one process is not held up by the closes of thousands of clients.
 */
#include "tests/bench/load/check.h"
#include "tests/bench/load/run.h"
#include "tests/bench/peers/loopback.h"

#include <errno.h>
#include <unistd.h>

struct connection {
    int fd;
    enum { CLOSED, CONNECTING, AWAITING_RESPONSE, IDLE } state;
    unsigned backlog; /* requests that are due and unanswered */
    double due;       /* the first of them */
    struct check check;
};

static struct {
    const char *port, *request;
    size_t request_size;
    double interval; /* between the requests of one connection */
    struct expected expected;
} job;

static int poller;
static size_t unanswered, connects, retries;
static double last_progress;

static void await(struct connection *connection, int operation, unsigned events)
{
    struct epoll_event event = { events | EPOLLONESHOT, { connection } };

    if (epoll_ctl(poller, operation, connection->fd, &event) < 0)
        err(1, "epoll_ctl");
}

/* By a reset. Ports in TIME_WAIT would slow connect() down, as they would not for real clients. */
static void disconnect(struct connection *connection)
{
    struct linger at_once = { .l_onoff = 1 };

    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(connection->fd);
    connection->state = CLOSED;
    connection->check = (struct check){ 0 };
}

/* It does not block, or one dropped SYN would hold up every client. */
static void start_connecting(struct connection *connection)
{
    struct sockaddr_in address;

    connection->fd = loopback_socket(job.port, SOCK_NONBLOCK, &address);
    if (connect(connection->fd, (struct sockaddr *)&address, sizeof address) < 0 &&
        errno != EINPROGRESS)
        err(1, "cannot connect to port %s", job.port);
    connects++;
    connection->state = CONNECTING;
    await(connection, EPOLL_CTL_ADD, EPOLLOUT);
}

static void retry(struct connection *connection)
{
    retries++;
    disconnect(connection);
    start_connecting(connection);
}

static void send_request(struct connection *connection)
{
    if (send(connection->fd, job.request, job.request_size, MSG_NOSIGNAL) !=
        (ssize_t)job.request_size) {
        retry(connection);
        return;
    }
    connection->state = AWAITING_RESPONSE;
    await(connection, EPOLL_CTL_MOD, EPOLLIN);
}

static void begin_exchange(struct connection *connection)
{
    if (connection->state == IDLE) {
        ssize_t len = recv(connection->fd, &(char){ 0 }, 1, 0);
        if (len > 0)
            errx(1, "there are more responses than requests");
        if (len == 0 || errno != EAGAIN)
            disconnect(connection);
    }
    if (connection->state == IDLE)
        send_request(connection);
    else
        start_connecting(connection);
}

static void receive(struct connection *connection)
{
    static char in[1 << 16];
    ssize_t len = recv(connection->fd, in, sizeof in, 0);

    if (len <= 0) {
        retry(connection);
        return;
    }
    unsigned responses = check_input(&connection->check, &job.expected, in, (size_t)len);
    if (responses > 1)
        errx(1, "there are more responses than requests");
    if (responses == 0) {
        await(connection, EPOLL_CTL_MOD, EPOLLIN);
        return;
    }
    last_progress = now();
    run_record(last_progress - connection->due);
    unanswered--;
    connection->state = IDLE;
    if (connection->check.closing)
        disconnect(connection);
    connection->due += job.interval;
    if (--connection->backlog > 0)
        begin_exchange(connection);
}

static void fall_due(struct connection *connection, double due)
{
    if (unanswered++ == 0)
        last_progress = due;
    if (connection->backlog++ > 0)
        return;
    connection->due = due;
    begin_exchange(connection);
}

/* It never sleeps, since the time to wake up would count as the server's. */
static void poll_once(void)
{
    struct epoll_event events[MAX_EVENTS];
    int ready = epoll_wait(poller, events, MAX_EVENTS, 0);

    for (int i = 0; i < ready; i++) {
        struct connection *connection = events[i].data.ptr;
        if (connection->state == CONNECTING)
            send_request(connection);
        else
            receive(connection);
    }
    if (unanswered > 0 && now() - last_progress > PATIENCE_MS / 1e3)
        errx(1, "no response for %d ms", PATIENCE_MS);
}

int main(int argc, char **argv)
{
    if (argc != 8)
        errx(2, "expected PORT CONNECTIONS RATE MILLISECONDS http REQUEST-FILE BODY-FILE");
    job.port = argv[1];
    size_t count = parse_number(argv[2]), rate = parse_number(argv[3]);
    size_t total = (rate * parse_number(argv[4]) + 999) / 1000;
    job.interval = (double)count / (double)rate;
    job.request = map_file(argv[6], &job.request_size);
    job.expected.body = map_file(argv[7], &job.expected.size);
    job.expected.http = true;

    struct connection *connections = calloc(count, sizeof *connections);
    if (!connections || (poller = epoll_create1(0)) < 0)
        err(1, "cannot start");
    for (size_t i = 0; i < count; i++)
        for (fall_due(&connections[i], now()); unanswered > 0;)
            poll_once();

    double start = run_begin();
    connects = retries = 0;
    for (size_t next = 0; next < total || unanswered > 0; poll_once()) {
        double due = start + (double)next / (double)rate;
        if (next < total && due <= now())
            fall_due(&connections[next++ % count], due);
    }
    run_end(1, connects, retries);
    free(connections);
    return 0;
}
