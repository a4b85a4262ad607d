/*
 * generate PORT CONNECTIONS DEPTH MILLISECONDS PROTOCOL REQUEST-FILE BODY-FILE
 *
 * A closed-loop load on loopback. Each connection sends the file of DEPTH requests, checks that
 * every response has the expected body, and repeats. A wrong or missing response ends the program
 * with status 1. The protocols are:
 *   bare, http     the response is the body alone, or HTTP
 *   ws             as bare, after a WebSocket handshake: the files hold whole frames
 *   udp            each request is a datagram, and each response a datagram of the body
 *   h2             HTTP/2 by prior knowledge: DEPTH streams at once, for the path in the file
 *   https          it offers one cipher and one key exchange, and verifies no certificate
 *   http-close     it waits for the server to close, and connects again
 *   https-close    the same, with a full handshake each time
 *   https-resume   the same, but every handshake after the first must resume a session
 */
#include "tests/bench/load/http2.h"
#include "tests/bench/load/run.h"
#include "tests/bench/peers/loopback.h"

#include <errno.h>
#include <netinet/udp.h>
#include <openssl/ssl.h>
#include <string.h>
#include <unistd.h>

struct connection {
    int fd;
    SSL *ssl; /* for https, with a socket that blocks */
    struct http2 *http2;
    bool awaits_room;
    size_t sent;
    unsigned responses;
    double began;
    struct check check;
};

static struct {
    const char *port;
    unsigned depth;
    bool is_udp, is_http2, is_websocket, reconnects, resumes;
    SSL_CTX *tls;
    const char *request;
    size_t request_size;
    struct expected expected;
} job;

static int poller;
static SSL_SESSION *last_session; /* if sessions are resumed */
static size_t under_way;

static void watch(struct connection *connection, int operation, bool awaits_room)
{
    struct epoll_event event = { awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, { connection } };

    if (epoll_ctl(poller, operation, connection->fd, &event) < 0)
        err(1, "epoll_ctl");
    connection->awaits_room = awaits_room;
}

static SSL_CTX *new_tls(void)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

    if (!tls || !SSL_CTX_set_min_proto_version(tls, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(tls, "X25519"))
        errx(1, "cannot set TLS up");
    SSL_CTX_set_read_ahead(tls, 1); /* or a record takes two reads, and the load lags the server */
    return tls;
}

static SSL *shake_hands(int fd)
{
    SSL *ssl = SSL_new(job.tls);

    if (!ssl || !SSL_set_fd(ssl, fd) || !SSL_set_session(ssl, last_session) ||
        SSL_connect(ssl) <= 0)
        errx(1, "the TLS handshake failed");
    if (last_session && !SSL_session_reused(ssl))
        errx(1, "the session was not resumed");
    return ssl;
}

static void end_tls(SSL *ssl)
{
    if (job.resumes) {
        SSL_SESSION_free(last_session);
        last_session = SSL_get1_session(ssl);
    }
    SSL_set_shutdown(ssl, SSL_SENT_SHUTDOWN); /* or OpenSSL would not resume the session */
    SSL_free(ssl);
}

static void send_rest(struct connection *connection)
{
    const char *rest = job.request + connection->sent;
    size_t len = job.request_size - connection->sent;
    ssize_t sent = connection->ssl ? SSL_write(connection->ssl, rest, (int)len)
                                   : send(connection->fd, rest, len, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN)
        err(1, "send");
    if (sent > 0)
        connection->sent += (size_t)sent;
    if (connection->awaits_room != (connection->sent < job.request_size))
        watch(connection, EPOLL_CTL_MOD, !connection->awaits_room);
}

/* The kernel cuts each send into DEPTH datagrams, so they reach the server together. */
static int connect_udp(void)
{
    int fd = loopback_udp(job.port, false), size = (int)(job.request_size / job.depth);

    if (setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof size) < 0)
        err(1, "UDP_SEGMENT");
    return fd;
}

static void upgrade_to_websocket(int fd)
{
    static const char request[] =
        "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    char head[1024] = "";

    if (send(fd, request, sizeof request - 1, MSG_NOSIGNAL) < 0)
        err(1, "send");
    for (size_t held = 0; !strstr(head, "\r\n\r\n"); held = strlen(head))
        if (recv(fd, head + held, sizeof head - 1 - held, 0) <= 0)
            errx(1, "the WebSocket handshake failed");
    if (strstr(head, "HTTP/1.1 101 ") != head)
        errx(1, "the status is not 101: %s", head);
}

static void begin_exchange(struct connection *connection)
{
    connection->began = now();
    if (connection->fd < 0) {
        connection->fd = job.is_udp ? connect_udp() : loopback_connect(job.port);
        connection->ssl = job.tls ? shake_hands(connection->fd) : NULL;
        connection->http2 = job.is_http2 ? http2_new(connection->fd, &job.expected) : NULL;
        if (job.is_websocket)
            upgrade_to_websocket(connection->fd);
        watch(connection, EPOLL_CTL_ADD, false);
    }
    connection->sent = connection->responses = 0;
    under_way++;
    if (connection->http2)
        http2_request(connection->http2, job.request, job.request_size, job.depth);
    else
        send_rest(connection);
}

/* Returns whether the exchange is over. */
static bool receive_once(struct connection *connection)
{
    static char in[1 << 18];
    ssize_t len = connection->ssl ? SSL_read(connection->ssl, in, sizeof in)
                                  : recv(connection->fd, in, sizeof in, MSG_DONTWAIT);

    if (len < 0)
        err(1, "recv");
    if (job.is_udp && (size_t)len != job.expected.size)
        errx(1, "a datagram has %zd bytes of %zu", len, job.expected.size);
    if (len == 0) {
        if (!job.reconnects || connection->responses < job.depth)
            errx(1, "the server closed a connection");
        if (connection->ssl)
            end_tls(connection->ssl);
        close(connection->fd);
        connection->fd = -1;
        return true;
    }
    connection->responses += connection->http2
                                 ? http2_input(connection->http2, in, (size_t)len)
                                 : check_input(&connection->check, &job.expected, in, (size_t)len);
    if (connection->responses > job.depth)
        errx(1, "there are more responses than requests");
    return connection->responses == job.depth && !job.reconnects;
}

/* epoll does not report the records that OpenSSL has read ahead. */
static bool receive(struct connection *connection)
{
    while (!receive_once(connection))
        if (!connection->ssl || !SSL_has_pending(connection->ssl))
            return false;
    return true;
}

/* Serves the exchanges that are under way, and follows each with another until `stop`. */
static void run(double stop)
{
    struct epoll_event events[MAX_EVENTS];

    while (under_way > 0) {
        int ready = epoll_wait(poller, events, MAX_EVENTS, PATIENCE_MS);
        if (ready == 0)
            errx(1, "no response for %d ms", PATIENCE_MS);
        for (int i = 0; i < ready; i++) {
            struct connection *connection = events[i].data.ptr;
            if (events[i].events & EPOLLOUT)
                send_rest(connection);
            if (events[i].events == EPOLLOUT || !receive(connection))
                continue;

            double ended = now();
            run_record(ended - connection->began);
            under_way--;
            if (ended < stop)
                begin_exchange(connection);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 8)
        errx(2, "expected PORT CONNECTIONS DEPTH MILLISECONDS PROTOCOL REQUEST-FILE BODY-FILE");
    job.port = argv[1];
    size_t count = parse_number(argv[2]);
    job.depth = parse_number(argv[3]);
    double duration = parse_number(argv[4]) / 1e3;
    job.is_udp = strcmp(argv[5], "udp") == 0;
    job.expected.http = strstr(argv[5], "http") != NULL;
    job.is_http2 = strcmp(argv[5], "h2") == 0;
    job.is_websocket = strcmp(argv[5], "ws") == 0;
    job.resumes = strstr(argv[5], "-resume") != NULL;
    job.reconnects = job.resumes || strstr(argv[5], "-close");
    job.tls = strstr(argv[5], "https") ? new_tls() : NULL;
    job.request = map_file(argv[6], &job.request_size);
    job.expected.body = map_file(argv[7], &job.expected.size);

    struct connection *connections = calloc(count, sizeof *connections);
    if (!connections || (poller = epoll_create1(0)) < 0)
        err(1, "cannot start");
    for (size_t i = 0; i < count; i++) {
        connections[i].fd = -1;
        begin_exchange(&connections[i]);
        run(0);
    }

    double start = run_begin();
    for (size_t i = 0; i < count; i++)
        begin_exchange(&connections[i]);
    run(start + duration);
    run_end(job.depth, 0, 0);
    free(connections);
    return 0;
}
