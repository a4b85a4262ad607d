/* echo_libuv PORT: libuv at its best, with one read buffer and uv_try_write(). For small messages.
 */
#include "tests/bench/peers/loopback.h"

#include <uv.h>

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void lend_buffer(uv_handle_t *handle, size_t hint, uv_buf_t *buf)
{
    static char shared[1 << 16];

    (void)handle, (void)hint;
    *buf = uv_buf_init(shared, sizeof shared);
}

static void on_read(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
    uv_buf_t out = { .base = buf->base, .len = (size_t)len };

    if (len < 0 || (len > 0 && uv_try_write(stream, &out, 1) != len))
        uv_close((uv_handle_t *)stream, free_handle);
}

static void on_connection(uv_stream_t *listener, int status)
{
    uv_tcp_t *client = malloc(sizeof *client);

    if (status < 0 || !client || uv_tcp_init(listener->loop, client) < 0 ||
        uv_accept(listener, (uv_stream_t *)client) < 0)
        errx(1, "cannot accept");
    uv_read_start((uv_stream_t *)client, lend_buffer, on_read);
}

int main(int argc, char **argv)
{
    uv_tcp_t listener;

    if (argc != 2)
        errx(2, "expected PORT");
    uv_tcp_init(uv_default_loop(), &listener);
    uv_tcp_open(&listener, loopback_listen(argv[1]));
    uv_listen((uv_stream_t *)&listener, BACKLOG, on_connection);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
