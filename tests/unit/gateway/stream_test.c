/* Streams, between a fake session and a scripted Redis. */
#include "tests/unit/gateway/fake_session.h"
#include "worker/gateway/core/stream.h"

#define GAP "error(news: the subscription was renewed; messages may have been missed) "

static bool sink_has_memory;
static struct pubsub next_pubsub;

static void on_open(struct sink *sink, struct session *session)
{
    (void)sink;
    assert_non_null(session);
    record("open ");
}

static bool on_message(struct sink *sink, struct session *session, struct message *message)
{
    (void)sink;
    assert_non_null(session);
    if (sink_has_memory)
        record("%.*s ", (int)message->payload.len, message->payload.ptr);
    return sink_has_memory;
}

static bool on_notice(struct sink *sink, struct session *session, const char *kind, fk_bytes name,
                      const char *text)
{
    (void)sink;
    assert_non_null(session);
    record("%s(%.*s: %s) ", kind, (int)name.len, name.ptr, text);
    return true;
}

static void on_end(struct sink *sink, struct session *session, fk_bytes name,
                   const struct error *error)
{
    on_notice(sink, session, "end", name, error->text);
}

static void on_save(const struct sink *sink, const struct principal *owner, fk_buf *state)
{
    (void)sink;
    fk_save_bytes(state, fk_text(owner->redis_name));
}

static size_t get_size(const struct sink *sink)
{
    return sizeof *sink;
}

static const struct sink_ops ops = { get_size, on_open, on_message, on_notice, on_end, on_save };
static struct sink sink = { &ops };

/* `names` are separated by spaces. */
static bool start(const char *names, struct error *error)
{
    struct channel_list channels = { 0 };
    fk_buf list = { 0 };

    for (fk_bytes rest = fk_text(names), name; rest.len; channels.count++) {
        fk_split(&rest, ' ', &name);
        fk_save_bytes(&list, name);
    }
    channels.names.rest = fk_buf_bytes(&list);
    sink_has_memory = true;
    bool started = stream_start(&client.base, &principal, channels, &sink, error);
    fk_buf_clear(&list);
    return started;
}

static struct peer *confirm(const char *channel)
{
    char text[2 * TEXT_SIZE];

    snprintf(text, sizeof text, "SUBSCRIBE %s", channel);
    struct peer *peer = expect_command(text);
    snprintf(text, sizeof text, "*3\r\n$9\r\nsubscribe\r\n$%zu\r\n%s\r\n:1\r\n", strlen(channel),
             channel);
    reply(peer, text);
    return peer;
}

static void deliver(const struct peer *peer, fk_bytes channel, fk_bytes payload)
{
    fk_buf out = { 0 };

    fk_resp_put_command(&out, (fk_bytes[]){ FK_LIT("message"), channel, payload }, 3);
    assert_int_equal(write(peer->fd, out.start, fk_buf_len(&out)), fk_buf_len(&out));
    fk_buf_clear(&out);
    run_until_idle();
}

static void publish(const struct peer *peer, const char *payload)
{
    deliver(peer, FK_LIT("news"), fk_text(payload));
}

static struct peer *open_news(void)
{
    assert_true(start("news", &(struct error){ 0 }));
    struct peer *peer = confirm("news");
    expect_output("open subscribe(news: 1) ");
    return peer;
}

static void it_opens_once_every_channel_is_confirmed(void **state)
{
    (void)state;
    assert_true(start("news sport news", &(struct error){ 0 }));
    assert_true(client.is_paused);
    confirm("news");
    expect_output("");
    publish(confirm("sport"), "a");
    expect_output("open subscribe(news: 1) subscribe(sport: 2) a ");
}

static void it_opens_after_the_clients_earlier_commands(void **state)
{
    (void)state;
    client.base.in_flight = 1;
    assert_true(start("news", &(struct error){ 0 }));
    confirm("news");
    expect_output("");
    client.base.in_flight = 0;
    session_wake(&client.base);
    expect_output("open subscribe(news: 1) ");
}

static void a_closed_channel_is_refused_without_asking_redis(void **state)
{
    struct error error;

    (void)state;
    assert_false(start("news __fyke__:x", &error));
    assert_int_equal(error.kind, ERROR_FORBIDDEN);
    expect_no_command();
    expect_output("");
    assert_false(client.is_paused);
}

static void a_refusal_from_redis_ends_it_and_resumes_the_session(void **state)
{
    (void)state;
    assert_true(start("news", &(struct error){ 0 }));
    reply(expect_command("SUBSCRIBE news"), "-NOPERM no\r\n");
    assert_non_null(strstr(output, "NOPERM no) "));
    assert_null(strstr(output, "open"));
    assert_false(client.is_paused);
}

static void a_link_that_stays_down_is_reported_every_15_seconds(void **state)
{
    (void)state;
    struct peer *peer = open_news();
    pass(FK_SECONDS(16));
    expect_output("");
    disconnect(peer);
    pass(FK_SECONDS(13));
    expect_output("");
    for (int i = 0; i < 2; i++) {
        pass(FK_SECONDS(15));
        expect_output("error(news: a server is unreachable; messages may be missed) ");
    }
}

static void a_lost_link_is_reported_as_a_gap(void **state)
{
    (void)state;
    disconnect(open_news());
    pass(FK_SECONDS(1));
    publish(confirm("news"), "a");
    expect_output(GAP "a ");
}

static void a_client_that_falls_behind_is_cut_off(void **state)
{
    struct peer *peer = open_news();

    (void)state;
    client.queued = MAX_BACKLOG;
    publish(peer, "a");
    client.queued++;
    publish(peer, "b");
    expect_output("a end(news: the stream is read too slowly, and ends here) ");
    expect_command("UNSUBSCRIBE news");
}

static void a_message_that_finds_no_memory_ends_it(void **state)
{
    struct peer *peer = open_news();

    (void)state;
    sink_has_memory = false;
    publish(peer, "a");
    expect_output("end(news: the server has no memory for a message) ");
}

static void a_drain_ends_it(void **state)
{
    (void)state;
    open_news();
    client.base.draining = true;
    session_wake(&client.base);
    expect_output("end(news: the server is closing the stream) ");
}

static void it_unsubscribes_when_its_client_leaves(void **state)
{
    (void)state;
    open_news();
    end_session(&client, SESSION_CLOSED);
    expect_output("");
    expect_command("UNSUBSCRIBE news");
}

/* How many streams the first worker has. */
static size_t pubsub_users(void)
{
    return LIST_FIRST(&pubsub.subscribers)->users;
}

/* Confirms the subscription to a private channel, whose name is random. */
static void confirm_private(struct peer *peer)
{
    char command[TEXT_SIZE];

    RUN_UNTIL(find_unexpected(peer, command) >= 0);
    assert_non_null(strstr(command, "SUBSCRIBE __fyke__:"));
    confirm(command + strlen("SUBSCRIBE "));
}

/* Passes the next PUBLISH on the shared link to one or two subscribers. Its payload is binary. */
static void forward_publish(const struct peer *first, const struct peer *second)
{
    struct peer *shared = &the.peers[0];
    char command[TEXT_SIZE];

    RUN_UNTIL(find_unexpected(shared, command) == 0);
    struct frame frame = frame_open(fk_view(shared->in, shared->len));
    assert_true(fk_equal(frame.name, FK_LIT("PUBLISH")));
    fk_bytes channel = frame_next(&frame.args);
    fk_bytes payload = frame_next(&frame.args);
    deliver(first, channel, payload);
    if (second)
        deliver(second, channel, payload);
    reply(expect_command(command), ":1\r\n");
}

/* Restores the stream on a link of its own, as another worker would. It frees the state. */
static struct peer *restore(fk_buf *state)
{
    static struct principal next_principal;
    struct saved_stream saved = { &next_principal, .rest = { .rest = fk_buf_bytes(state) } };

    pubsub_init(&next_pubsub, &the.backend, MAX_BACKLOG);
    next_principal = principal;
    next_principal.pubsub = &next_pubsub;
    saved.redis_name = fk_restore_bytes(&saved.rest);
    saved.channels = stream_restore_channels(&saved.rest);
    assert_true(stream_restore(&next_client.base, saved, &sink, &(struct error){ 0 }));
    fk_buf_clear(state);
    return confirm("news");
}

static void close_restored(void)
{
    end_session(&next_client, SESSION_CLOSED);
    pubsub_close(&next_pubsub);
}

static void a_move_loses_and_repeats_nothing(void **state)
{
    struct peer *old = open_news();
    fk_buf saved = { 0 };

    (void)state;
    assert_int_equal(try_to_save(&client, &saved), -EAGAIN);
    confirm_private(old);
    publish(old, "a");
    assert_int_equal(try_to_save(&client, &saved), 0);
    end_session(&client, SESSION_MOVED);
    assert_int_equal(pubsub_users(), 1);
    publish(old, "b");
    expect_output("a ");

    struct peer *next = restore(&saved);
    confirm_private(next); /* for markers */
    confirm_private(next); /* for the reply */
    publish(old, "c");     /* before the marker, so it is the old worker's */
    publish(next, "c");
    expect_output("");
    forward_publish(next, old);
    assert_int_equal(pubsub_users(), 0);

    publish(next, "d");
    expect_output("");
    forward_publish(next, NULL);
    publish(next, "e");
    expect_output("b c d e ");
    close_restored();
}

static void it_moves_with_a_gap_if_its_link_is_down(void **state)
{
    fk_buf saved = { 0 };

    (void)state;
    disconnect(open_news());
    assert_int_equal(try_to_save(&client, &saved), 0);
    end_session(&client, SESSION_MOVED);
    assert_int_equal(pubsub_users(), 0);
    publish(restore(&saved), "a");
    expect_output(GAP "a ");
    close_restored();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SESSION_TEST(it_opens_once_every_channel_is_confirmed),
        SESSION_TEST(it_opens_after_the_clients_earlier_commands),
        SESSION_TEST(a_closed_channel_is_refused_without_asking_redis),
        SESSION_TEST(a_refusal_from_redis_ends_it_and_resumes_the_session),
        SESSION_TEST(a_link_that_stays_down_is_reported_every_15_seconds),
        SESSION_TEST(a_lost_link_is_reported_as_a_gap),
        SESSION_TEST(a_client_that_falls_behind_is_cut_off),
        SESSION_TEST(a_message_that_finds_no_memory_ends_it),
        SESSION_TEST(a_drain_ends_it),
        SESSION_TEST(it_unsubscribes_when_its_client_leaves),
        SESSION_TEST(a_move_loses_and_repeats_nothing),
        SESSION_TEST(it_moves_with_a_gap_if_its_link_is_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
