/* What a connection holds, and what becomes of it when memory is short. */
#include "tests/support/allocation.h"
#include "tests/unit/tls/fixture.h"

#include <fyke/file.h>

#include <sys/mman.h>

static size_t openssl_blocks; /* that it holds */
static bool openssl_may_fail;

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_realloc(void *old, size_t size);

static void *counted_realloc(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    bool had_one = old;
    void *fresh = (openssl_may_fail ? realloc : __real_realloc)(old, size);

    if (fresh || size == 0)
        openssl_blocks = openssl_blocks - had_one + (fresh != NULL);
    return fresh;
}

static void *counted_malloc(size_t size, const char *file, int line)
{
    return counted_realloc(NULL, size, file, line);
}

static void counted_free(void *memory, const char *file, int line)
{
    (void)file, (void)line;
    openssl_blocks -= memory != NULL;
    free(memory);
}

/* The first connection has made what they all share. A client keeps the server's certificate. */
static void established_server_holds_nothing_in_openssl(void **state)
{
    pair *ends = *state;
    size_t before = 0;

    for (int round = 0; round < 2; round++) {
        close_both(ends);
        before = openssl_blocks;
        connect_both(ends);
        fk_write_bytes(app(&ends->client), noise(3 * RECORD));
        converse(ends);
        close_side(&ends->client);
    }
    assert_has_read(&ends->server, noise(3 * RECORD));
    assert_int_equal(openssl_blocks, before);
}

static void settings_may_be_freed_before_their_channels(void **state)
{
    pair *ends = *state;

    fk_tls_free(ends->client.tls);
    fk_tls_free(ends->server.tls);
    ends->client.tls = ends->server.tls = NULL;
    converse(ends);
    assert_int_equal(ends->server.sessions, 1);
}

static void say_everything(side *end)
{
    fk_file_region region = { memfd_create("noise", 0), 100, RECORD };

    assert_int_equal(write(region.fd, noise(2 * RECORD).ptr, 2 * RECORD), 2 * RECORD);
    fk_write_bytes(app(end), noise(100));
    fk_write(app(end), FK_MSG(fk_file_region, &region));
    fk_write_bytes(app(end), fk_skip(noise(3 * RECORD), 100 + RECORD));
    fk_close(app(end));
    close(region.fd);
}

/* The server has read a true beginning, and takes it for the whole only if it is. */
static void assert_nothing_false_arrived(const pair *ends)
{
    const side *server = &ends->server;

    assert_has_read(server, noise(fk_buf_len(&server->read)));
    if (server->input_ends && !server->read.failed)
        assert_has_read(server, noise(3 * RECORD));
    assert_true(server->input_ends == 1 || allocation_has_failed());
}

static void run_a_connection(void *arg)
{
    pair *ends = arg;

    if (open_side(&ends->server, fk_tls_server(ends->server.tls)) == 0 &&
        open_side(&ends->client, fk_tls_client(&ends->peer)) == 0 && !has_ended(&ends->client)) {
        say_everything(&ends->client);
        converse(ends);
    }
    assert_nothing_false_arrived(ends);
    close_both(ends);
}

static void each_allocation_of_a_connection_may_fail(void **state)
{
    close_both(*state);
    fail_each_allocation(run_a_connection, *state);
}

/* A handshake makes thousands, so only those before and after it take their turn. */
static void each_allocation_of_openssl_around_the_handshake_may_fail(void **state)
{
    pair *ends = *state;
    size_t nth = 0;

    do {
        side lone = { 0 };
        close_both(ends);
        fail_allocation(0);
        connect_both(ends);

        openssl_may_fail = true;
        fail_allocation(++nth);
        assert_true(open_side(&lone, fk_tls_server(ends->server.tls)) == 0 ||
                    allocation_has_failed());
        close_side(&lone);
        say_everything(&ends->client);
        converse(ends);
        openssl_may_fail = false;
        assert_nothing_false_arrived(ends);
    } while (allocation_has_failed());
    fail_allocation(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(established_server_holds_nothing_in_openssl),
        OPENED(settings_may_be_freed_before_their_channels),
        OPENED(each_allocation_of_a_connection_may_fail),
        OPENED(each_allocation_of_openssl_around_the_handshake_may_fail),
    };
    if (!CRYPTO_set_mem_functions(counted_malloc, counted_realloc, counted_free))
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
