#include "worker/gateway/http/saved.h"

void saved_put_head(fk_buf *state, enum saved_kind kind, fk_bytes token,
                    const struct answer *answer)
{
    fk_save_number(state, kind);
    fk_save_bytes(state, token);
    fk_save_bytes(state, fk_text(answer->origin ? answer->origin : ""));
    fk_save_number(state, answer->id);
    fk_save_number(state, answer->format);
    fk_save_number(state, answer->is_list);
    fk_save_number(state, answer->wants_sync_token);
    fk_save_number(state, answer->has_outcomes);
    fk_save_number(state, answer->streaming);
    fk_save_bytes(state, fk_buf_bytes(&answer->body));
}

struct saved_head saved_take_head(fk_saved *state, struct answer *answer)
{
    struct saved_head head = { .kind = fk_restore_number(state) };

    head.token = fk_restore_bytes(state);
    head.origin = fk_restore_bytes(state);
    answer->id = (uint32_t)fk_restore_number(state);
    answer->format = (enum format)fk_restore_number(state);
    answer->is_list = fk_restore_number(state);
    answer->wants_sync_token = fk_restore_number(state);
    answer->has_outcomes = fk_restore_number(state);
    answer->streaming = fk_restore_number(state);
    fk_buf_put(&answer->body, fk_restore_bytes(state));
    return head;
}
