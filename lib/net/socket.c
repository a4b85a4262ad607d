/*
 * The transport over a TCP or Unix stream socket.
 *
 * A readable socket is read in a bounded batch, so that no peer starves the others. Output is sent
 * at the end of the turn: the handlers of all ready sockets run first, and then all the sends, so
 * that each finds its code in the CPU's caches. Only output that is too large for the cork goes as
 * soon as the batch of reads ends. The two directions have a state each, and fk__socket_watch()
 * derives from them what to poll for.
 *
 * A close must not lose the last reply. The kernel resets a socket that is closed with input
 * unread, and that discards its unsent output. So a close sends the queue, shuts down the output,
 * and then lingers as nginx does: it discards input until the peer closes too, or goes silent.
 */
#include "lib/net/socket.h"

#include "lib/buffer/block.h"
#include "lib/loop/sender.h"
#include "lib/net/cork.h"
#include "lib/net/receive_size.h"
#include "lib/net/write_queue.h"
#include "lib/pipeline/channel.h"
#include "lib/pipeline/config.h"

#include <fyke/migration.h>

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define DEFAULT_WRITE_TIMEOUT FK_SECONDS(60)
#define SHORT_WRITE_TIMEOUT FK_SECONDS(2)

enum {
    DEFAULT_MAX_QUEUED = 64 << 20,
    MAX_READS = 16,
    SMALL_READ = 4096,
    DISCARD_SIZE = 64 * 1024,
    MAX_LINGER_SECONDS = 30,
    MIN_BACKLOG = 16 * 1024, /* less in the kernel is just a message on its way */
};

/* DEFERRED <-> OPEN <-> NONE_EXPECTED, and from any of them to ENDED. */
typedef enum __attribute__((packed)) {
    INPUT_OPEN,
    INPUT_DEFERRED,      /* some has come during a pause, so it is not polled for until that ends */
    INPUT_NONE_EXPECTED, /* by fk_expect_no_input(), until more does come */
    INPUT_ENDED,
} input_state;

/* OPEN -> ENDING -> ENDED -> LINGERING, or from the first two to FAILED. */
typedef enum __attribute__((packed)) {
    OUTPUT_OPEN,
    OUTPUT_FAILED,    /* some of it is lost, and the channel has been aborted */
    OUTPUT_ENDING,    /* by a close or a half-close: shutdown() follows the queue */
    OUTPUT_ENDED,     /* shutdown() has been called */
    OUTPUT_LINGERING, /* and the channel is closing, but the peer has yet to */
} output_state;

struct socket {
    fk_watch watch; /* its descriptor is -1 until connected */
    fk__write_queue *queue;
    uint16_t corked; /* its entry in the cork, or 0; it never has both that and a queue */
    fk__receive_size receive_size;
    input_state input;
    output_state output;
    uint8_t seconds_lingered;
    bool blocked : 1;       /* the queue waits for the socket to take more */
    bool write_dropped : 1; /* for coming after the end of the output */
    bool peer_active : 1;   /* input was discarded during this second of lingering */
    bool reading : 1;       /* a batch of reads is under way, and its end sends the queue */
    bool read_again : 1;    /* see fk__socket_read_again() */
};

/* They differ in whose options they have: their own, fk_listen()'s, or a fk__listener_config's. */
static const fk_transport client_transport, listened_transport, adopted_transport;

static struct socket *socket_of(const fk_ctx *head)
{
    return fk__state(head);
}

static const fk_socket_options *options_of(const fk_ctx *head)
{
    return head->cfg;
}

static bool is_accepted(const fk_ctx *head)
{
    return head->handler != &client_transport.handler;
}

bool fk__socket_is_client(const fk_ctx *head)
{
    return !is_accepted(head);
}

const fk__listener_config *fk__socket_listener_config(const fk_ctx *head)
{
    if (head->handler != &adopted_transport.handler)
        return NULL;
    return (const void *)((const char *)head->cfg - offsetof(fk__listener_config, options));
}

/* NULL until the loop's first write. */
static fk__cork *cork_of(const fk_ctx *head)
{
    return *fk__loop_cork(fk_loop_of(head));
}

/* Then a client is read 4 KiB at a time, and any output that it leaves unread pauses it. */
static bool is_short_of_memory(const fk_ctx *head)
{
    return is_accepted(head) && fk_loop_spare_memory(fk_loop_of(head)) == 0;
}

static bool is_done_reading(const fk_ctx *head)
{
    input_state input = socket_of(head)->input;

    return input == INPUT_ENDED || (input == INPUT_NONE_EXPECTED && !fk_is_open(head));
}

void fk__socket_watch(fk_ctx *head)
{
    struct socket *socket = socket_of(head);
    unsigned events = socket->blocked ? FK_WRITABLE : 0U;

    if (socket->input == INPUT_DEFERRED && fk_is_open(head))
        events |= fk_peer_has_hung_up(head) ? 0U : FK_HANGUP;
    else if (!is_done_reading(head))
        events |= FK_READABLE;

    int err = socket->watch.fd < 0 ? 0 : fk_watch_set(fk_loop_of(head), &socket->watch, events);
    if (err)
        fk_fail(head, err);
}

void fk__socket_unwatch(fk_ctx *head)
{
    fk_watch_set(fk_loop_of(head), &socket_of(head)->watch, 0);
}

/* Output. */

/* A client that stopped reading on full output could deadlock with a server that does the same. */
static void set_full(fk_ctx *head, bool full)
{
    if (full && is_accepted(head) && !options_of(head)->full_duplex)
        fk_pause(head);
    else
        fk_resume(head);
    fk_set_full(head, full);
}

static void check_high_water(fk_ctx *head)
{
    const struct socket *socket = socket_of(head);
    size_t mark =
        socket->blocked && is_short_of_memory(head) ? 0 : fk__socket_high_water(options_of(head));

    if (!head->full && fk__write_queue_backlog(socket->queue) > mark)
        set_full(head, true);
}

static bool can_be_writable_again(const fk_ctx *head)
{
    if (!head->full || !fk_is_open(head))
        return false;

    const fk_socket_options *options = options_of(head);
    size_t mark = options->low_water ? options->low_water : fk__socket_high_water(options) / 2;
    return fk__write_queue_backlog(socket_of(head)->queue) <= (is_short_of_memory(head) ? 0 : mark);
}

static int queue_bytes(struct socket *socket, fk_bytes bytes)
{
    return bytes.len ? fk__write_queue_add(&socket->queue, FK_MSG(fk_bytes, &bytes)) : 0;
}

/* Moves the socket's bytes from the cork to its queue. */
static int uncork(const fk_ctx *head, struct socket *socket)
{
    return socket->corked ? queue_bytes(socket, fk__cork_take(cork_of(head), &socket->corked)) : 0;
}

static size_t max_queued_of(const fk_ctx *head)
{
    return options_of(head)->max_queued ? options_of(head)->max_queued : DEFAULT_MAX_QUEUED;
}

static int queue_message(fk_ctx *head, struct socket *socket, fk_msg msg)
{
    if (msg.type == &fk_output_end_type) {
        socket->output = MAX(socket->output, OUTPUT_ENDING);
        return 0;
    }
    if (fk__write_queue_memory(socket->queue) > max_queued_of(head))
        return -ENOBUFS;
    return fk__write_queue_add(&socket->queue, msg);
}

/* After the end of the output, data is dropped. A barrier succeeds only until that has happened. */
static bool drop_late_write(fk_ctx *head, struct socket *socket, fk_msg msg)
{
    if (socket->output == OUTPUT_OPEN || msg.type == &fk_output_end_type)
        return false;
    if (msg.type != &fk_write_barrier_type)
        socket->write_dropped = true;
    else if (socket->write_dropped)
        fk_channel_complete_write(head, msg, -EPIPE);
    return socket->write_dropped;
}

static void queue_write(fk_ctx *head, fk_msg msg)
{
    struct socket *socket = socket_of(head);
    if (drop_late_write(head, socket, msg))
        return;

    int err = uncork(head, socket);
    if (!err)
        err = queue_message(head, socket, msg);
    if (err) {
        fk_fail(head, err);
        return;
    }
    if (!socket->reading)
        fk_channel_flush_later(head);
    check_high_water(head);
}

static void send_all_corked(void *arg);

/* Makes the loop's cork, or grows it for a write of `len` bytes. Returns it, or NULL. */
__attribute__((noinline)) static fk__cork *make_cork_room(fk_loop *loop, size_t len)
{
    fk__cork **cork = fk__loop_cork(loop);

    if (*cork)
        return len <= FK__CORK_SHORT_WRITE && fk__cork_grow(*cork, fk_loop_spare_memory(loop) / 8)
                   ? *cork
                   : NULL;
    *cork = calloc(1, sizeof **cork);
    if (*cork) {
        (*cork)->task = (fk_task){ .run = send_all_corked, .arg = *cork };
        fk__cork_reset(*cork);
    }
    return *cork;
}

/* Gives the socket an entry in the cork, if it has no other output and `len` bytes would fit. */
static bool open_corked(fk_ctx *head, struct socket *socket, size_t len)
{
    size_t max = MIN(fk__socket_high_water(options_of(head)), max_queued_of(head));
    max = MIN(max, FK__MAX_CORKED);
    if (socket->corked || socket->queue || socket->blocked || socket->output != OUTPUT_OPEN ||
        socket->watch.fd < 0 || len == 0 || len > max)
        return false;

    fk__cork *cork = cork_of(head);
    if ((!cork || !fk__cork_has_room(cork)) && !(cork = make_cork_room(fk_loop_of(head), len)))
        return false;
    fk_task_queue_tail(fk_loop_of(head), &cork->task);
    socket->corked = fk__cork_open(cork, head, max);
    return true;
}

__attribute__((noinline)) static void cork_or_queue(fk_ctx *head, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (bytes && open_corked(head, socket_of(head), bytes->len))
        fk__cork_add(cork_of(head), *bytes);
    else
        queue_write(head, msg);
}

static void on_write(fk_ctx *head, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    uint16_t corked = socket_of(head)->corked;

    if (!fk_is_open(head))
        return;
    if (bytes && bytes->len > 0 && corked && fk__cork_can_add(cork_of(head), corked, bytes->len))
        fk__cork_add(cork_of(head), *bytes);
    else
        cork_or_queue(head, msg);
}

static size_t held_output(fk_ctx *head)
{
    const struct socket *socket = socket_of(head);

    if (socket->corked)
        return fk__cork_peek(cork_of(head), socket->corked).len;
    return socket->queue ? socket->queue->bytes.len : 0;
}

size_t fk__socket_max_queued(const fk_ctx *ctx)
{
    const fk_ctx *head = fk__head_of(ctx);

    return head->handler->on_write == on_write ? max_queued_of(head) : DEFAULT_MAX_QUEUED;
}

static void set_blocked(fk_ctx *head, struct socket *socket, bool blocked)
{
    fk_time timeout = options_of(head)->write_timeout;

    socket->blocked = blocked;
    fk_set_deadline(head, !blocked ? FK_NEVER : timeout ? timeout : DEFAULT_WRITE_TIMEOUT);
    fk__socket_watch(head);
}

/* With both directions ended there is nothing left to do; otherwise a close waits for the peer. */
static void end_output(fk_ctx *head, struct socket *socket)
{
    if (socket->output == OUTPUT_ENDING) {
        shutdown(socket->watch.fd, SHUT_WR);
        socket->output = OUTPUT_ENDED;
    }
    if (fk_is_open(head)) {
        if (socket->input == INPUT_ENDED && fk_channel_may_read(head)) /* no decoder holds any */
            fk_abort(head);
    } else if (is_done_reading(head)) {
        fk_abort(head);
    } else if (socket->output != OUTPUT_LINGERING) {
        socket->output = OUTPUT_LINGERING;
        fk_set_deadline(head, FK_SECONDS(1));
    }
}

/* MSG_MORE holds the last bytes for the shutdown, so that the FIN needs no packet of its own. */
static int send_flags(const struct socket *socket)
{
    return MSG_NOSIGNAL | (socket->output != OUTPUT_OPEN ? MSG_MORE : 0);
}

static bool can_send(const fk_ctx *head)
{
    return socket_of(head)->watch.fd >= 0 && !fk_channel_has_ended(head);
}

static void after_sending(fk_ctx *head, uint64_t sent, int err)
{
    struct socket *socket = socket_of(head);
    const fk__listener_config *listener = fk__socket_listener_config(head);

    if (listener && listener->sent)
        fk_counter_add(listener->sent, sent);
    if (err) {
        socket->output = OUTPUT_FAILED;
        fk_fail(head, err);
        return;
    }
    if (socket->queue || socket->blocked)
        set_blocked(head, socket, socket->queue);
    if (socket->output != OUTPUT_OPEN && !socket->queue)
        end_output(head, socket);
    if (can_be_writable_again(head))
        fk_channel_wake(head);
}

static fk__send take_corked(fk__cork *cork, struct socket *socket)
{
    return (fk__send){ .fd = socket->watch.fd,
                       .flags = send_flags(socket),
                       .bytes = fk__cork_take(cork, &socket->corked) };
}

/* Queues what the kernel did not take. */
static void after_corked(fk_ctx *head, const fk__send *send)
{
    size_t sent = send->result > 0 ? (size_t)send->result : 0;
    bool has_failed = send->result < 0 && send->result != -EAGAIN && send->result != -EINTR;

    after_sending(head, sent,
                  has_failed ? (int)send->result
                             : queue_bytes(socket_of(head), fk_skip(send->bytes, sent)));
}

/* For a channel that has ended. */
static void discard_corked(const fk_ctx *head, struct socket *socket)
{
    if (!socket->corked)
        return;
    fk__cork_take(cork_of(head), &socket->corked);
    socket->output = OUTPUT_FAILED;
}

static void send_all_corked(void *arg)
{
    fk__cork *cork = arg;

    for (uint32_t next = 0; next < cork->count;) {
        fk_ctx *heads[FK__MAX_SENDS];
        fk__send sends[FK__MAX_SENDS];
        size_t count = 0;

        while (next < cork->count && count < FK__MAX_SENDS) {
            fk_ctx *head = cork->entries[next++].head;
            if (head && can_send(head)) {
                heads[count] = head;
                sends[count++] = take_corked(cork, socket_of(head));
            } else if (head) {
                discard_corked(head, socket_of(head));
            }
        }
        if (count > 0)
            fk__loop_send(fk_loop_of(heads[0]), sends, count);
        for (size_t i = 0; i < count; i++)
            after_corked(heads[i], &sends[i]);
    }
    fk__cork_reset(cork);
}

static void send_output(fk_ctx *head)
{
    struct socket *socket = socket_of(head);
    if (!can_send(head))
        return;

    if (socket->corked) {
        fk__send send = take_corked(cork_of(head), socket);
        fk__loop_send(fk_loop_of(head), &send, 1);
        after_corked(head, &send);
        return;
    }
    uint64_t sent = 0;
    int err = socket->queue ? fk__write_queue_send(&socket->queue, socket->watch.fd,
                                                   send_flags(socket), head, &sent)
                            : 0;
    after_sending(head, sent, err);
}

static void on_flush(fk_ctx *head)
{
    if (!socket_of(head)->blocked)
        send_output(head);
}

/* Input. */

/* Returns how many bytes arrived, 0 at the end of input, or -errno. */
static ssize_t receive(const fk_ctx *head, void *room, size_t size)
{
    ssize_t received = recv(socket_of(head)->watch.fd, room, size, 0);
    if (received < 0)
        return errno == EINTR ? -EAGAIN : -errno;

    const fk__listener_config *listener = fk__socket_listener_config(head);
    if (listener && listener->received)
        fk_counter_add(listener->received, (size_t)received);
    return received;
}

static ssize_t read_into(fk_ctx *head, char *room, size_t size, fk_block *owner)
{
    ssize_t received = receive(head, room, size);

    if (received > 0)
        fk_fire_read(head, FK_MSG(fk_bytes, (&(fk_bytes){ room, (size_t)received, owner })));
    return received;
}

/* For small reads, and for all when the pool is spent, because input may be what frees memory. */
__attribute__((noinline)) static ssize_t read_on_stack(fk_ctx *head, size_t size)
{
    char room[SMALL_READ];

    return read_into(head, room, MIN(size, sizeof room), NULL);
}

static ssize_t read_once(fk_ctx *head, size_t size)
{
    fk_block *block = size <= SMALL_READ ? NULL : fk__block_new(size);
    if (!block)
        return read_on_stack(head, size);

    ssize_t received = read_into(head, block->data, size, block);
    fk__block_release(block);
    return received;
}

/* Returns as receive() does. A read that does not fill its buffer has emptied the socket. */
static ssize_t read_available(fk_ctx *head, struct socket *socket)
{
    size_t total = 0;
    ssize_t received;
    int reads = 0;

    do {
        size_t guess = fk__receive_size_guess(&socket->receive_size);
        received = read_once(head, guess);
        total += received > 0 ? (size_t)received : 0;
        if (received == (ssize_t)guess)
            fk__receive_size_record(&socket->receive_size, guess);
        else if (socket->read_again)
            socket->read_again = false;
        else
            break;
        socket->input = INPUT_OPEN; /* whatever was expected, more may be waiting */
    } while (++reads < MAX_READS && !fk_is_paused(head) && fk_is_open(head));
    if (total == 0)
        return received;
    fk__receive_size_record(&socket->receive_size, total);
    return received == -EAGAIN ? (ssize_t)total : received;
}

/* A socket that has failed or is closing sends now, and so does any while the cork is full. */
static bool can_stay_corked(const fk_ctx *head, const struct socket *socket, ssize_t received)
{
    return socket->corked && received > 0 && socket->output == OUTPUT_OPEN &&
           fk__cork_has_room(cork_of(head));
}

static ssize_t read_batch(fk_ctx *head, struct socket *socket)
{
    socket->reading = true;
    socket->read_again = false;

    ssize_t result =
        is_short_of_memory(head) ? read_on_stack(head, SMALL_READ) : read_available(head, socket);
    if (result != -EAGAIN)
        fk_fire_read_complete(head);
    socket->reading = false;
    if (!can_stay_corked(head, socket, result))
        on_flush(head);
    return result;
}

void fk__socket_read_again(const fk_ctx *ctx)
{
    const fk_ctx *head = fk__head_of(ctx);

    if (head->handler->on_write == on_write)
        socket_of(head)->read_again = true;
}

__attribute__((noinline)) static ssize_t discard_input(const fk_ctx *head, struct socket *socket)
{
    char unwanted[DISCARD_SIZE];

    socket->peer_active = true;
    return receive(head, unwanted, sizeof unwanted);
}

static void on_hangup(fk_ctx *head)
{
    fk_channel_hang_up(head);
    fk__socket_watch(head);
}

static void end_input(fk_ctx *head, struct socket *socket)
{
    socket->input = INPUT_ENDED;
    on_hangup(head);
    if (fk_is_open(head))
        fk_fire_input_end(head);
    if (socket->output >= OUTPUT_ENDED)
        fk_channel_flush_later(head); /* which ends the channel */
}

static void fail_input(fk_ctx *head, const struct socket *socket, int err)
{
    on_hangup(head);
    if (socket->output == OUTPUT_LINGERING)
        fk_abort(head);
    else
        fk_fail(head, err);
}

static void on_readable(fk_ctx *head)
{
    struct socket *socket = socket_of(head);

    socket->input = INPUT_OPEN;
    if (socket->blocked) /* a shortage of memory may have lowered the mark since the last write */
        check_high_water(head);

    /* Polling stops only here, so a pause that ends before input comes costs no system call. */
    if (fk_is_open(head) && !fk_channel_may_read(head)) {
        if (head->channel->wake != FK__WAKE_DECODERS)
            socket->input = INPUT_DEFERRED;
        fk__socket_watch(head);
        return;
    }

    ssize_t result = fk_is_open(head) ? read_batch(head, socket) : discard_input(head, socket);
    if (result == 0)
        end_input(head, socket);
    else if (result < 0 && result != -EAGAIN)
        fail_input(head, socket, (int)result);
}

/* A server may answer early and reset. A send would fail the channel with that answer unread. */
static bool may_have_last_answer(const fk_ctx *head, unsigned events)
{
    return events & FK_BROKEN && events & FK_READABLE && !is_accepted(head) && fk_is_open(head);
}

static void on_ready(void *arg, unsigned events)
{
    fk_ctx *head = arg;

    if (fk_channel_has_ended(head)) { /* it may be waiting for an offloaded handler */
        fk__socket_unwatch(head);
        return;
    }
    if (events & FK_WRITABLE && !may_have_last_answer(head, events))
        send_output(head);
    if (events & FK_READABLE && !fk_channel_has_ended(head))
        on_readable(head);
    if (events & FK_HANGUP)
        on_hangup(head);
}

static void on_wake(fk_ctx *head)
{
    struct socket *socket = socket_of(head);

    if (can_be_writable_again(head))
        set_full(head, false);
    if (fk_is_paused(head))
        return;
    if (socket->input == INPUT_DEFERRED)
        socket->input = INPUT_OPEN;
    fk__socket_watch(head);
    if (socket->output >= OUTPUT_ENDED)
        fk_channel_flush_later(head); /* which ends the channel, if its input has ended too */
}

static void expect_no_input(fk_ctx *head)
{
    if (socket_of(head)->input == INPUT_OPEN)
        socket_of(head)->input = INPUT_NONE_EXPECTED;
}

/* Closing. */

static void on_close(fk_ctx *head)
{
    struct socket *socket = socket_of(head);

    fk_channel_begin_close(head);
    if (socket->output == OUTPUT_OPEN)
        socket->output = OUTPUT_ENDING;
    if (socket->watch.fd < 0 && !socket->queue)
        fk_abort(head);
    fk__socket_watch(head);
    fk_channel_flush_later(head);
}

/* Goes on while the peer is still sending, or has yet to receive what was sent. */
static void linger(fk_ctx *head, struct socket *socket)
{
    int undelivered = 0;

    ioctl(socket->watch.fd, SIOCOUTQ, &undelivered);
    if ((socket->peer_active || undelivered > 0) && ++socket->seconds_lingered < MAX_LINGER_SECONDS)
        fk_set_deadline(head, FK_SECONDS(1));
    else
        fk_abort(head);
    socket->peer_active = false;
}

/* The kernel reports room only when there is plenty, so a slow reader gets one more try. */
static void on_deadline(fk_ctx *head)
{
    struct socket *socket = socket_of(head);
    uint64_t backlog = fk__write_queue_backlog(socket->queue);

    if (socket->output == OUTPUT_LINGERING) {
        linger(head, socket);
        return;
    }
    send_output(head);
    if (fk__write_queue_backlog(socket->queue) == backlog)
        fk_fail(head, -ETIMEDOUT);
}

void fk__socket_shorten_write_timeouts(fk_loop *loop)
{
    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        fk_ctx *head = fk__accepted_in_slot(loop, slot);
        if (head && head->handler->on_deadline == on_deadline && socket_of(head)->blocked &&
            head->deadline - fk_loop_now(loop) > SHORT_WRITE_TIMEOUT)
            fk_set_deadline(head, SHORT_WRITE_TIMEOUT);
    }
}

bool fk__socket_has_advanced(const fk_ctx *head, fk__output_mark *mark)
{
    const struct socket *socket = socket_of(head);
    fk__output_mark before = *mark;

    *mark = (fk__output_mark){ head->generation, 0, socket->blocked ? head->deadline : 0 };
    ioctl(socket->watch.fd, SIOCOUTQ, &mark->undelivered);
    if (before.generation != mark->generation)
        return false;
    if (before.deadline && before.deadline != mark->deadline)
        return true;
    return mark->undelivered < before.undelivered &&
           (before.deadline || before.undelivered >= MIN_BACKLOG);
}

/* A reset discards what the kernel has yet to deliver, so output that is whole never gets one. */
static void release_socket(fk_ctx *head)
{
    struct socket *socket = socket_of(head);
    discard_corked(head, socket);

    bool has_unsent = socket->queue && (socket->queue->bytes.len || socket->queue->file);
    bool is_whole = socket->output >= OUTPUT_ENDING && !has_unsent;

    fk__socket_unwatch(head);
    if (socket->watch.fd >= 0 && is_whole)
        close(socket->watch.fd);
    else if (socket->watch.fd >= 0)
        fk__socket_reset(socket->watch.fd);
    socket->watch.fd = -1;
    fk__write_queue_clear(&socket->queue);
}

static void report_closed(const fk__listener_config *listener)
{
    if (listener->on_closed)
        listener->on_closed(listener->arg);
}

static void remove_client(fk_ctx *head)
{
    release_socket(head);
    free(fk_config(head));
}

static void remove_listened(fk_ctx *head)
{
    release_socket(head);
    fk__config_drop((const char *)head->cfg - offsetof(fk_listener, socket));
}

static void remove_adopted(fk_ctx *head)
{
    release_socket(head);
    report_closed(fk__socket_listener_config(head));
}

/* Moving: the state is how far each direction has got, and the output that is not yet sent. */

static int on_save(fk_ctx *head, fk_buf *state)
{
    const struct socket *socket = socket_of(head);

    fk_save_number(state, FK__SOCKET_STATE_VERSION);
    fk_save_number(state, fk_peer_has_hung_up(head));
    fk_save_number(state, socket->input == INPUT_ENDED);
    fk_save_number(state, socket->output != OUTPUT_OPEN);
    fk_save_number(state, head->full);
    if (!socket->corked)
        return fk__write_queue_save(socket->queue, state);
    fk_save_bytes(state, fk__cork_peek(cork_of(head), socket->corked)); /* as a queue saves them */
    return 0;
}

static int restore(fk_ctx *head, struct socket *socket, fk_saved *saved)
{
    if (fk_restore_number(saved) != FK__SOCKET_STATE_VERSION)
        return -EPROTO;
    if (fk_restore_number(saved))
        fk_channel_hang_up(head);
    if (fk_restore_number(saved))
        socket->input = INPUT_ENDED;
    socket->output = fk_restore_number(saved) || !fk_is_open(head) ? OUTPUT_ENDING : OUTPUT_OPEN;
    if (socket->output == OUTPUT_ENDING)
        fk__channel_stop_producers(head->channel);
    set_full(head, fk_restore_number(saved));
    fk_set_deadline(head, FK_NEVER); /* the write timeout starts again if a send falls short */
    return fk__write_queue_restore(&socket->queue, saved);
}

/* Without all its unsent output the connection cannot end cleanly. */
static int on_restore(fk_ctx *head, fk_bytes state)
{
    int err = restore(head, socket_of(head), &(fk_saved){ .rest = state });

    if (err) {
        socket_of(head)->output = OUTPUT_FAILED;
        fk_abort(head);
    }
    return err;
}

void fk__socket_leave(fk_ctx *head)
{
    socket_of(head)->watch.fd = -1;
    fk_channel_leave(head);
}

/* Making channels. */

static int descriptor(const fk_ctx *head)
{
    return socket_of(head)->watch.fd;
}

#define SOCKET_TRANSPORT(is_accepted, remove)                                                      \
    {                                                                                              \
        .handler = { .name = "socket",                                                             \
                     .state_size = sizeof(struct socket),                                          \
                     .on_removed = (remove),                                                       \
                     .on_write = on_write,                                                         \
                     .on_flush = on_flush,                                                         \
                     .on_close = on_close,                                                         \
                     .held_output = held_output,                                                   \
                     .on_deadline = on_deadline,                                                   \
                     .on_save = on_save,                                                           \
                     .on_restore = on_restore,                                                     \
                     .state_version = FK__SOCKET_STATE_VERSION },                                  \
        .accepted = (is_accepted), .on_wake = on_wake, .descriptor = descriptor,                   \
        .expect_no_input = expect_no_input                                                         \
    }

static const fk_transport client_transport = SOCKET_TRANSPORT(false, remove_client);
static const fk_transport listened_transport = SOCKET_TRANSPORT(true, remove_listened);
static const fk_transport adopted_transport = SOCKET_TRANSPORT(true, remove_adopted);

const fk_handler *fk__socket_handler(void)
{
    return &adopted_transport.handler;
}

/* It owns `fd`, even on failure. */
static int new_channel(fk_ctx **head, fk_loop *loop, const fk_transport *transport,
                       const fk_socket_options *options, int fd)
{
    int err = fk_channel_new(head, loop, transport, options);

    if (!err)
        socket_of(*head)->watch = (fk_watch){ .ready = on_ready, .arg = *head, .fd = fd };
    else if (fd >= 0)
        fk__socket_reset(fd);
    return err;
}

int fk__socket_new_client(fk_ctx **head, fk_loop *loop, const fk_socket_options *options)
{
    if (options && !fk__socket_options_are_valid(options))
        return -EINVAL;

    fk_socket_options *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = options ? *options : (fk_socket_options){ 0 };

    int err = new_channel(head, loop, &client_transport, copy, -1);
    if (err)
        free(copy);
    return err;
}

void fk__socket_start(fk_ctx *head, int fd)
{
    socket_of(head)->watch.fd = fd;
    fk__socket_watch(head);
    fk_channel_flush_later(head);
    fk_channel_activate(head);
}

/* The peer had whatever on_added writes when the connection was new, so that is not sent. */
static int add_quietly(fk_ctx *head, const fk_stage *pipeline,
                       int (*add)(fk_ctx *, const fk_stage *))
{
    struct socket *socket = socket_of(head);

    socket->blocked = true;
    int err = add(head, pipeline);
    socket->blocked = false;
    fk__write_queue_clear(&socket->queue);
    return err;
}

static int serve_moved(fk_ctx *head, const fk_stage *pipeline, fk_bytes state)
{
    int err = add_quietly(head, pipeline, fk__channel_add_borrowed);

    if (!err)
        err = fk_channel_restore(head, pipeline, state);
    fk__socket_watch(head);
    fk_channel_flush_later(head);
    return err;
}

/* The stages of a client are not saved, so they are not compared. */
int fk__socket_restore_client(fk_ctx *head, int fd, const fk_stage *pipeline, fk_bytes state)
{
    socket_of(head)->watch.fd = fd;

    int err = add_quietly(head, pipeline, fk_channel_add);
    if (!err)
        err = fk_channel_restore(head, NULL, state);
    if (err) {
        socket_of(head)->output = OUTPUT_FAILED;
        fk_abort(head);
        return err;
    }
    fk__socket_watch(head);
    fk_channel_flush_later(head);
    return 0;
}

/* The request is often there already. If answering it ends the channel, nothing is ever polled. */
static int serve_new(fk_ctx *head, const fk_stage *pipeline)
{
    int err = fk__channel_add_borrowed(head, pipeline);
    if (err)
        return err;

    fk_channel_flush_later(head);
    fk_channel_activate(head);
    if (!fk_channel_has_ended(head) && !fk_is_paused(head))
        on_readable(head);
    if (!fk_channel_has_ended(head))
        fk__socket_watch(head);
    return 0;
}

static int serve(fk_ctx *head, const fk_stage *pipeline, fk_bytes state)
{
    if (options_of(head)->send_buffer) /* a Unix socket does not inherit it from its listener */
        fk__socket_apply_options(descriptor(head), AF_UNIX, options_of(head));
    return state.len > 0 ? serve_moved(head, pipeline, state) : serve_new(head, pipeline);
}

int fk__socket_serve(fk_loop *loop, int fd, const fk_listener *listener)
{
    fk_ctx *head;
    int err = new_channel(&head, loop, &listened_transport, &listener->socket, fd);
    if (err)
        return err;

    fk__config_hold(listener);
    return serve(head, listener->pipeline, (fk_bytes){ 0 });
}

int fk__socket_adopt(fk_loop *loop, int fd, const fk__listener_config *listener, fk_bytes state)
{
    fk_ctx *head;
    int err = new_channel(&head, loop, &adopted_transport, &listener->options, fd);

    if (err)
        report_closed(listener);
    return err ? err : serve(head, listener->pipeline, state);
}
