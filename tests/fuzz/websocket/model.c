#include "tests/fuzz/websocket/model.h"

#include "tests/fuzz/fuzz.h"

#include <fyke/integer.h>
#include <fyke/utf8.h>

enum { CONTINUATION = 0, TEXT = 1, BINARY = 2, CLOSE = 8, PING = 9, PONG = 10 };

/* A step gives one of these, or the code of a violation. */
enum { GO_ON = 0, STOP = 1 };

struct model {
    struct outcome outcome;
    fk_bytes in;
    size_t max_message;
    fk_buf message, control;
    unsigned kind; /* of the message under way, or 0 */
};

/* No input is long enough for a length of 64 bits. */
static void send_frame(struct model *model, unsigned opcode, fk_bytes payload)
{
    fk_buf *out = &model->outcome.frames;

    fk_buf_put_be(out, 1, 0x80 | opcode);
    fk_buf_put_be(out, 1, payload.len < 126 ? payload.len : 126);
    if (payload.len >= 126)
        fk_buf_put_be(out, 2, payload.len);
    fk_buf_put(out, payload);
}

static int on_close(struct model *model, fk_bytes payload)
{
    fk_bytes reason = payload;
    unsigned code = choose(&reason, 256) << 8;
    code |= choose(&reason, 256);
    bool is_known = code >= 1000 && code <= 1014 && (code < 1004 || code > 1006);

    if (payload.len == 1 || (payload.len && !is_known && (code < 3000 || code > 4999)))
        return 1002;
    if (!fk_utf8_is_valid(reason))
        return 1007;
    send_frame(model, CLOSE, payload);
    model->outcome.closure = payload.len ? (int)code : 1005;
    return STOP;
}

static int on_data(struct model *model, bool is_last)
{
    fk_utf8_status text = fk_utf8_scan(fk_buf_bytes(&model->message)).status;

    if (model->kind == TEXT && (is_last ? text != FK_UTF8_VALID : text == FK_UTF8_INVALID))
        return 1007;
    if (is_last) {
        send_frame(model, model->kind, fk_buf_bytes(&model->message));
        fk_buf_clear(&model->message);
        model->kind = 0;
    }
    return GO_ON;
}

static bool may_start_so(const struct model *model, unsigned first)
{
    if (first == (0x80 | CLOSE) || first == (0x80 | PING) || first == (0x80 | PONG))
        return true;
    first &= 0x7f;
    return model->kind ? first == CONTINUATION : first == TEXT || first == BINARY;
}

static int take_length(struct model *model, bool is_control, uint64_t *len)
{
    if (!fk_take_be(&model->in, 1, len))
        return STOP;
    if (*len < 0x80 || (is_control && *len > 0x80 + 125))
        return 1002;
    *len -= 0x80;
    if (*len >= 126) {
        uint64_t least = *len == 126 ? 126 : 65536;
        if (!fk_take_be(&model->in, *len == 126 ? 2 : 8, len))
            return STOP;
        if (*len < least || *len >> 63)
            return 1002;
    }
    return !is_control && fk_buf_len(&model->message) + *len > model->max_message ? 1009 : GO_ON;
}

static int take_frame(struct model *model)
{
    unsigned first = choose(&model->in, 256), opcode = first & 0x0f;
    bool is_control = opcode >= CLOSE;
    uint64_t len;
    int step = may_start_so(model, first) ? take_length(model, is_control, &len) : 1002;
    fk_bytes mask = take(&model->in, 4);
    if (step || mask.len < 4)
        return step ? step : STOP;

    fk_bytes masked = take(&model->in, len);
    fk_buf_clear(&model->control);
    for (size_t i = 0; i < masked.len; i++)
        fk_buf_put_be(is_control ? &model->control : &model->message, 1,
                      (unsigned char)(masked.ptr[i] ^ mask.ptr[i % 4]));
    if (!is_control) {
        model->kind |= opcode;
        return on_data(model, first & 0x80 && masked.len == len);
    }
    if (masked.len == len && opcode == PING)
        send_frame(model, PONG, fk_buf_bytes(&model->control));
    if (masked.len == len && opcode == CLOSE)
        return on_close(model, fk_buf_bytes(&model->control));
    return GO_ON;
}

struct outcome model_echo(fk_bytes in, size_t max_message)
{
    struct model model = { .outcome.closure = 1006, .in = in, .max_message = max_message };
    int step = GO_ON;

    while (model.in.len && step == GO_ON)
        step = take_frame(&model);
    model.outcome.violation = step > STOP ? step : 0;
    fk_buf_clear(&model.message);
    fk_buf_clear(&model.control);
    return model.outcome;
}
