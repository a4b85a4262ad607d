/*
 * Moving a live connection to another worker, on a reload or a change in their number. A channel
 * moves if all its handlers have on_save. With it go their states and deadlines, the input that
 * decoders have not consumed, and unsent output. Pauses, attributes and futures stay behind.
 * A handler can take open files along, and outbound channels: see fk_save_channel().
 *
 * The new worker makes the listener's pipeline as for a new connection. Starting at the socket,
 * each handler then gets the state that was saved under its name. So that edits are made again:
 *
 *   - A handler that had added others adds them in its on_restore, and they get their states next.
 *     If it replaces itself with one of the same name, that one gets the same state.
 *   - A handler for which nothing was saved had been removed, and is removed again at the end.
 *   - Then each handler gets on_restored. What it adds there stays, and starts without a state.
 *
 * A channel stays and gets on_drain if the new program has other stages for its listener, or does
 * not read a handler's state_version. If the result of a move is not the pipeline that was saved,
 * or an on_restore fails, the connection is closed after its unsent output.
 */
#ifndef FYKE_MIGRATION_H
#define FYKE_MIGRATION_H

#include <fyke/handler.h>
#include <fyke/integer.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Whether the worker has tried to move the channel and will try again, or has moved it. A handler
 * that stops its work in order to be saved should go on once this turns false.
 */
bool fk_is_moving(const fk_ctx *ctx);

/*
 * Whether the channel has left for another worker. From then on it is not open and writes are
 * dropped. Its handlers get on_removed, and neither on_error nor on_inactive.
 */
bool fk_has_moved(const fk_ctx *ctx);

/* Fields for on_save to append. Begin with a version: a newer program may be the reader. */
static inline void fk_save_number(fk_buf *state, uint64_t number)
{
    fk_buf_put_le(state, sizeof number, number);
}

static inline void fk_save_bytes(fk_buf *state, fk_bytes bytes)
{
    fk_save_number(state, bytes.len);
    fk_buf_put(state, bytes);
}

/*
 * Reads the fields back: start with { .rest = state }. One that is not there reads as 0 or empty
 * and sets `failed`, so a whole state can be read and then checked once.
 */
typedef struct {
    fk_bytes rest;
    bool failed;
} fk_saved;

static inline uint64_t fk_restore_number(fk_saved *saved)
{
    uint64_t number = 0;

    saved->failed |= !fk_take_le(&saved->rest, sizeof number, &number);
    return number;
}

/* Lent, as the state is. fk_keep() holds a long field without a copy. */
static inline fk_bytes fk_restore_bytes(fk_saved *saved)
{
    uint64_t len = fk_restore_number(saved);

    saved->failed |= len > saved->rest.len;
    fk_bytes bytes = fk_slice(saved->rest, 0, saved->failed ? 0 : (size_t)len);
    saved->rest = fk_skip(saved->rest, bytes.len);
    return bytes;
}

/* Whether the fields that were read are exactly those that were saved. */
static inline bool fk_restored_all(const fk_saved *saved)
{
    return !saved->failed && saved->rest.len == 0;
}

/*
 * For on_save: takes an open file along. The descriptor stays yours, to close in on_removed as
 * usual. Returns 0, or an error for on_save to return: -EAGAIN if the connection has too many.
 */
int fk_save_descriptor(fk_buf *state, int fd);

/* For on_restore. Returns the descriptor, which is yours, or -EPROTO. Each is given only once. */
int fk_restore_descriptor(fk_saved *saved);

#ifdef __cplusplus
}
#endif

#endif
