/* The chunked writer on a real socket, whose water marks are what hold it back. */
#include "tests/support/unit.h"

#include <fyke/chunked.h>
#include <fyke/listener.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { HIGH_WATER = 64 * 1024, CHUNK = 8192, NOT_DONE = 1 };

struct download {
    size_t size, pulled;
    int result;
    int writability_events;
    fk_listener listener;
    fk_stage pipeline[3];
    fk_loop *loop;
    int client;
};

static ssize_t pull(void *arg, char *room, size_t size)
{
    struct download *download = arg;

    if (download->pulled == download->size)
        return 0;
    memset(room, 'x', size);
    download->pulled += size;
    return (ssize_t)size;
}

static void finish(void *arg, int err)
{
    ((struct download *)arg)->result = err;
}

static void on_active(fk_ctx *ctx)
{
    fk_write_source(ctx, &(fk_source){ pull, finish, fk_config(ctx) });
    fk_write_bytes(ctx, FK_LIT("!"));
    fk_close(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    struct download *download = fk_config(ctx);

    assert_int_equal(writable, download->writability_events++ % 2);
}

/* Over a Unix socket, all that the kernel has taken can be counted at the client. */
static void start(struct download *download, size_t size)
{
    static const fk_handler sender = { .on_active = on_active, .on_writability = on_writability };
    char folder[] = "/tmp/fyke-XXXXXX", text[64];
    fk_address address;
    fk_ref listener;

    assert_non_null(mkdtemp(folder));
    snprintf(text, sizeof text, "unix:%s/socket", folder);
    *download = (struct download){
        .size = size,
        .result = NOT_DONE,
        .listener = { .address = text, .pipeline = download->pipeline },
        .pipeline = { fk_chunked_writer(NULL), { .handler = &sender, .cfg = download } },
        .client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0),
    };
    assert_int_equal(fk_loop_new(&download->loop, NULL), 0);
    assert_int_equal(fk_listen(download->loop, &download->listener, &listener), 0);
    assert_int_equal(fk_local_address(fk_ref_get(listener), &address), 0);
    assert_int_equal(connect(download->client, &address.any, address.len), 0);
    unlink(strchr(text, '/'));
    rmdir(folder);
}

static void a_huge_source_waits_for_the_peer_and_stops_when_it_leaves(void **state)
{
    struct download download;
    int arrived;

    (void)state;
    start(&download, 1 << 30);
    for (int turn = 0; turn < 1000; turn++)
        fk_loop_turn(download.loop, 0);
    assert_int_equal(ioctl(download.client, FIONREAD, &arrived), 0);
    assert_in_range(download.pulled - (size_t)arrived, 1, HIGH_WATER + CHUNK);

    size_t pulled = download.pulled;
    close(download.client);
    while (download.result == NOT_DONE)
        fk_loop_turn(download.loop, FK_SECONDS(1));
    assert_true(download.result == -EPIPE || download.result == -ECONNRESET);
    assert_int_equal(download.pulled, pulled);
    fk_loop_free(download.loop);
}

static void a_later_write_and_the_close_follow_the_last_chunk(void **state)
{
    struct download download;
    char received[16 * 1024], last = 0;
    size_t total = 0;

    (void)state;
    start(&download, 4 << 20);
    for (ssize_t len; (len = read(download.client, received, sizeof received)) != 0;) {
        fk_loop_turn(download.loop, 0);
        if (len > 0) {
            total += (size_t)len;
            last = received[len - 1];
        }
    }
    assert_int_equal(total, download.size + 1);
    assert_int_equal(last, '!');
    assert_int_equal(download.result, 0);
    close(download.client);
    fk_loop_free(download.loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_huge_source_waits_for_the_peer_and_stops_when_it_leaves),
        cmocka_unit_test(a_later_write_and_the_close_follow_the_last_chunk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
