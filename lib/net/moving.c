/* The socket's part in a move: how far each direction has got, and the output not yet sent. */
#include "lib/net/socket.h"

#include <fyke/migration.h>

#include <errno.h>
#include <sys/param.h>

/* Small blocks can be had from a pool that has no room for a large one. */
enum { PIECE_SIZE = 60 * 1024 };

int fk__socket_save(fk_ctx *head, fk_buf *state)
{
    const fk__socket *socket = fk__socket_of(head);
    fk__outbound output = socket->output ? *socket->output : (fk__outbound){ 0 };

    if (output.bytes.len > FK__MAX_CARRIED_OUTPUT || output.file)
        return -EAGAIN;
    fk_save_number(state, FK__SOCKET_STATE_VERSION);
    fk_save_number(state, socket->hung_up);
    fk_save_number(state, socket->input_ended);
    fk_save_number(state, socket->output_ending);
    fk_save_number(state, head->full);
    fk_save_number(state, output.bytes.len);
    fk_buf_reserve(state, output.bytes.len + sizeof(uint64_t));
    for (const fk_chain_part *part = output.bytes.first; part; part = fk_chain_part_next(part))
        fk_buf_put(state, fk_chain_part_bytes(part));
    return 0;
}

static int queue_in_pieces(fk__outbound **queue, fk_bytes bytes)
{
    int err = 0;

    for (size_t at = 0; at < bytes.len && !err; at += PIECE_SIZE) {
        fk_bytes piece = fk_slice(bytes, at, MIN(bytes.len - at, PIECE_SIZE));
        err = fk__outbound_add(queue, FK_MSG(fk_bytes, &piece));
    }
    return err;
}

/* Nobody is told that it is full: the other handlers knew, and have yet to be restored. */
int fk__socket_restore(fk_ctx *head, fk_bytes state)
{
    fk__socket *socket = fk__socket_of(head);
    fk_saved saved = { .rest = state };

    if (fk_restore_number(&saved) != FK__SOCKET_STATE_VERSION)
        return -EPROTO;
    socket->hung_up = fk_restore_number(&saved);
    socket->input_ended = fk_restore_number(&saved);
    socket->output_ending = fk_restore_number(&saved);
    head->full = head->channel->unwritable = fk_restore_number(&saved);
    if (head->full && !fk__socket_options(head)->full_duplex)
        fk_pause(head);
    else
        fk_resume(head);

    fk_bytes unsent = fk_restore_bytes(&saved);
    return fk_restored_all(&saved) ? queue_in_pieces(&socket->output, unsent) : -EPROTO;
}
