/*
 * Transports. A transport is the first handler of a pipeline, its head: it carries the channel's
 * data to and from the outside. Sockets, listeners and the embedded channel are transports. Write
 * one to run handlers over something else, such as one stream of a multiplexed connection.
 *
 * Input:   while fk_channel_may_read(), fire reads from the head, then fk_fire_read_complete().
 *          After a refusal, try again in on_wake. At the peer's end, call fk_channel_hang_up(), and
 *          once all its data has been fired, fk_fire_input_end().
 * Output:  on_write keeps or sends each message, in order, or drops it if the channel is not open.
 *          Handlers need not flush, so call fk_channel_flush_later(). While too much is waiting,
 *          say so with fk_set_full(), and report its size in held_output. Two types of message are
 *          not data: fk_output_end_type and fk_write_barrier_type.
 * The end: on_close calls fk_channel_begin_close(), finishes the output, and calls fk_abort().
 *          After a fault, call fk_fail(). on_removed comes last of all: release everything there.
 *
 * Every `head` below is the transport's own context. Use it on the loop's thread. Unlike any other
 * context it may be stored, by the transport, until on_removed.
 */
#ifndef FYKE_TRANSPORT_H
#define FYKE_TRANSPORT_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only handler.on_close is required. With no output to finish, that can be fk_abort. */
typedef struct {
    /*
     * It gets the outbound events, and may have state, a deadline and on_save, but not on_added or
     * on_decode. The head is also the pipeline's far end, so its inbound functions get what no
     * handler took. Without them, a read is dropped, and an error or the end of input closes.
     */
    fk_handler handler;

    /*
     * Whether its channels are a server's clients. Those get on_drain when their worker leaves, and
     * lose their unfinished input when memory is short.
     */
    bool accepted;

    /* Called from a task, after the last pause has ended or fk_channel_wake() has asked for it. */
    void (*on_wake)(fk_ctx *head);

    /* The socket to ask for addresses and for the peer's state, or -1. */
    int (*descriptor)(const fk_ctx *head);

    /* See fk_expect_no_input(). */
    void (*expect_no_input)(fk_ctx *head);

    uint64_t reserved_[4];
} fk_transport;

/*
 * Makes a channel that has only its head, with zeroed state and `cfg` as its fk_config(). The
 * transport and `cfg` must outlive it. Returns 0, -ENOMEM or -ESHUTDOWN.
 */
int fk_channel_new(fk_ctx **head, fk_loop *loop, const fk_transport *transport, const void *cfg);

/* Appends the stages, which may be NULL. Returns 0, or -errno with the channel aborted. */
int fk_channel_add(fk_ctx *head, const fk_stage *pipeline);

/* Fires on_active, unless the channel is already closing. */
void fk_channel_activate(fk_ctx *head);

/* Whether the channel is open and not paused. After a pause, that is from on_wake onwards. */
bool fk_channel_may_read(const fk_ctx *head);

/* Records that the peer has ended its output, and the first time fires fk_hangup. */
void fk_channel_hang_up(fk_ctx *head);

/* Has on_flush called at the end of this turn. */
void fk_channel_flush_later(fk_ctx *head);

/* Has on_wake called soon: for firing events, such as writability, from outside a write. */
void fk_channel_wake(fk_ctx *head);

/* From now on fk_is_open() is false, and decoders stop. */
void fk_channel_begin_close(fk_ctx *head);

/* Whether fk_abort() or fk_fail() has been called. Then send nothing more: on_removed follows. */
bool fk_channel_has_ended(const fk_ctx *head);

/* The descriptor of the transport under any context, or -1. A child channel passes its parent's. */
int fk_channel_descriptor(const fk_ctx *ctx);

/* The type of the message that fk_when_written() writes. It can be kept like any other. */
extern const fk_type fk_write_barrier_type;

/*
 * Completes a barrier's future: with 0 once all that was written before it has been sent, or with
 * -errno if it never will be. Barriers that are left when the channel ends fail by themselves.
 */
void fk_channel_complete_write(fk_ctx *head, fk_msg barrier, int result);

/*
 * Moving a channel: see fyke/migration.h. This appends the states of all handlers, the head's
 * included. `pipeline` is what the channel was made from. Returns 0; -EAGAIN if it may move later;
 * or another -errno if it cannot. The channel goes on until fk_channel_leave().
 *
 * Either leave or discard the state before the channel reads again and before the loop's turn ends,
 * and restore a state at most once. Two TLS channels that went on from one state would repeat a
 * nonce, which breaks the encryption.
 */
int fk_channel_save(fk_ctx *head, const fk_stage *pipeline, fk_buf *state);

/* Ends a channel whose saved state has been handed on. Its handlers get only on_removed. */
void fk_channel_leave(fk_ctx *head);

/*
 * Call it in place of fk_channel_activate(), on a channel just made from `pipeline`. Drop what
 * on_added wrote: the peer had that before the move. The head is restored first, and meanwhile
 * fk_set_full() and fk_channel_hang_up() fire nothing. Returns 0, or -errno after calling the
 * head's on_close: -EPROTO if the state does not fit the pipeline.
 */
int fk_channel_restore(fk_ctx *head, const fk_stage *pipeline, fk_bytes state);

#ifdef __cplusplus
}
#endif

#endif
