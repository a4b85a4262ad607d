/* Control messages and descriptor passing, over real socket pairs. */
#include "lib/ipc/control.h"
#include "lib/ipc/handoff.h"
#include "tests/support/unit.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static int master, worker;

static int open_pair(void **state)
{
    (void)state;
    return fk__ipc_pair(&master, &worker);
}

static int close_pair(void **state)
{
    (void)state;
    close(master);
    close(worker);
    return 0;
}

/* An eventfd stands in for a connection: its count tells which one it is. */
static void send_numbered(unsigned count)
{
    fk__handoff batch[FK__HANDOFF_BATCH];
    for (unsigned i = 0; i < count; i++)
        batch[i] = (fk__handoff){ eventfd(i + 1, 0), .listener = i, .source = UINT64_MAX - i };
    assert_int_equal(fk__handoff_send(master, batch, count), count);
    assert_int_equal(close(batch[0].fd), -1);
}

static void a_batch_arrives_in_order_even_after_its_sender_is_gone(void **state)
{
    (void)state;
    fk__handoff batch[FK__HANDOFF_BATCH];
    assert_int_equal(fk__handoff_receive(worker, batch, 1), -EAGAIN);
    send_numbered(5);
    assert_int_equal(fk__handoff_waiting(worker), 5 * fk__handoff_size(&(fk__handoff){ 0 }));
    shutdown(master, SHUT_RDWR);

    assert_int_equal(fk__handoff_receive(worker, batch, 2), 2);
    assert_int_equal(fk__handoff_receive(worker, batch + 2, 8), 3);
    for (unsigned i = 0; i < 5; i++) {
        eventfd_t number = 0;
        assert_int_equal(eventfd_read(batch[i].fd, &number), 0);
        assert_int_equal(number, i + 1);
        assert_int_equal(batch[i].listener, i);
        assert_int_equal(batch[i].source, UINT64_MAX - i);
        close(batch[i].fd);
    }
    assert_int_equal(fk__handoff_receive(worker, batch, 1), -EPIPE);
}

static void a_state_travels_in_the_message_or_in_a_file(void **state)
{
    (void)state;
    static char text[1 << 20];
    static const size_t sizes[] = { 1, FK__HANDOFF_INLINE, FK__HANDOFF_INLINE + 1, sizeof text };
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(i % 251);

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fk__handoff handoff = { .fd = eventfd(0, 0) };
        fk_bytes got;
        assert_int_equal(fk__handoff_set_state(&handoff, fk_view(text, sizes[i])), 0);
        assert_int_equal(fk__handoff_send(worker, &handoff, 1), 1);
        assert_int_equal(fk__handoff_receive(master, &handoff, 1), 1);
        assert_int_equal(fk__handoff_send(master, &handoff, 1), 1);
        assert_int_equal(fk__handoff_receive(worker, &handoff, 1), 1);
        assert_int_equal(fk__handoff_has_file(&handoff), sizes[i] > FK__HANDOFF_INLINE);
        assert_int_equal(fk__handoff_get_state(&handoff, &got), 0);
        assert_true(fk_equal(got, fk_view(text, sizes[i])));
        fk__handoff_close(&handoff);
    }
}

static void a_malformed_message_is_skipped(void **state)
{
    (void)state;
    fk__handoff handoff;
    fk__control message;
    assert_int_equal(send(master, "junk", 4, 0), 4);
    assert_int_equal(fk__handoff_receive(worker, &handoff, 1), 1);
    assert_int_equal(handoff.fd, -EPROTO);

    assert_int_equal(send(master, "sixteen bytes...", 16, 0), 16);
    assert_int_equal(
        fk__control_send(master, (fk__control){ .type = FK__CONTROL_DRAIN, .timeout = FK_NEVER }),
        0);
    assert_int_equal(fk__control_receive(worker, &message), -EPROTO);
    assert_int_equal(fk__control_receive(worker, &message), 0);
    assert_int_equal(message.type, FK__CONTROL_DRAIN);
    assert_int_equal(message.timeout, FK_NEVER);
}

static void final_messages_survive_a_peer_that_left_messages_unread(void **state)
{
    (void)state;
    fk__control message;
    assert_int_equal(fk__control_send(master, (fk__control){ .type = FK__CONTROL_PROBE }), 0);
    assert_int_equal(fk__control_send(worker, (fk__control){ .type = FK__CONTROL_RETIRE }), 0);
    close(worker);
    worker = -1;
    assert_int_equal(fk__control_receive(master, &message), 0);
    assert_int_equal(message.type, FK__CONTROL_RETIRE);
    assert_int_equal(fk__control_receive(master, &message), -EPIPE);
}

static void free_descriptors_are_counted_wherever_they_lie(void **state)
{
    (void)state;
    enum { LIMIT = 64 };
    struct rlimit usual;
    int fds[LIMIT] = { 0 };
    size_t count = 0;
    send_numbered(1);
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, usual.rlim_max });
    assert_int_equal(fk__free_descriptors(8), 8);
    while ((fds[count] = dup(master)) >= 0)
        count++;

    fk__handoff lost;
    assert_int_equal(fk__handoff_receive(worker, &lost, 1), 1);
    assert_int_equal(lost.fd, -EMFILE);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(fk__free_descriptors(8), i < 8 ? i : 8);
        close(fds[i]);
    }
    setrlimit(RLIMIT_NOFILE, &usual);
}

#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, open_pair, close_pair)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_batch_arrives_in_order_even_after_its_sender_is_gone),
        PAIR_TEST(a_state_travels_in_the_message_or_in_a_file),
        PAIR_TEST(a_malformed_message_is_skipped),
        PAIR_TEST(final_messages_survive_a_peer_that_left_messages_unread),
        PAIR_TEST(free_descriptors_are_counted_wherever_they_lie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
