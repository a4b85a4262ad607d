#include "worker/gateway/http/event.h"

#include <fyke/json.h>

/* The SDK stops reading, and says nothing, at a longer line. */
enum { SDK_LONGEST_LINE = 1024 * 1024, FRAMING_SIZE = sizeof "data: pmessage,,,\n\n" };

static_assert(DIALECT_SDK + 1 == MESSAGE_ENCODINGS, "a message has a buffer for each format");

static bool contains(fk_bytes text, char byte)
{
    return text.len && memchr(text.ptr, byte, text.len);
}

static bool has_line_break(fk_bytes text)
{
    return contains(text, '\n') || contains(text, '\r');
}

const char *event_check_name(fk_bytes name, enum dialect dialect)
{
    if (has_line_break(name))
        return "a channel's name has a line break";
    if (dialect == DIALECT_SDK && contains(name, ','))
        return "a channel's name has a comma, which the SDK would misread";
    return NULL;
}

static void put_field(fk_buf *out, fk_bytes text)
{
    fk_buf_put(out, text);
    fk_buf_put(out, FK_LIT(","));
}

void event_put(fk_buf *out, const char *kind, fk_bytes name, const char *text)
{
    fk_buf_put(out, FK_LIT("data: "));
    put_field(out, fk_text(kind));
    put_field(out, name);
    fk_buf_put(out, fk_text(text));
    fk_buf_put(out, FK_LIT("\n\n"));
}

/* A stream's lines end with CR, LF or both, and a browser gives LF for each. */
static void put_lines(fk_buf *out, fk_bytes text)
{
    size_t start = 0;

    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] != '\r' && text.ptr[i] != '\n')
            continue;
        fk_buf_put(out, fk_slice(text, start, i - start));
        fk_buf_put(out, FK_LIT("\ndata: "));
        i += text.ptr[i] == '\r' && i + 1 < text.len && text.ptr[i + 1] == '\n';
        start = i + 1;
    }
    fk_buf_put(out, fk_skip(text, start));
}

static void put_message(fk_buf *out, const struct message *message, enum dialect dialect)
{
    fk_buf_reserve(out, message->pattern.len + message->channel.len + message->payload.len +
                            FRAMING_SIZE);
    fk_buf_put(out, message->by_pattern ? FK_LIT("data: pmessage,") : FK_LIT("data: message,"));
    if (message->by_pattern)
        put_field(out, message->pattern);
    put_lines(out, message->channel);
    fk_buf_put(out, FK_LIT(","));

    if (!has_line_break(message->payload))
        fk_buf_put(out, message->payload);
    else if (dialect == DIALECT_SDK)
        fk_json_put_string(out, message->payload);
    else
        put_lines(out, message->payload);
    fk_buf_put(out, FK_LIT("\n\n"));
}

static void encode(fk_buf *out, const struct message *message, enum dialect dialect)
{
    fk_bytes name = message->by_pattern ? message->pattern : message->channel;
    bool for_sdk = dialect == DIALECT_SDK;

    if (for_sdk && event_check_name(message->channel, dialect)) {
        event_put(out, "error", name, "a message's channel has a comma or a line break");
        return;
    }
    if (!for_sdk || message->payload.len <= SDK_LONGEST_LINE)
        put_message(out, message, dialect);
    if (for_sdk &&
        (message->payload.len > SDK_LONGEST_LINE || fk_buf_len(out) > SDK_LONGEST_LINE + 2)) {
        fk_buf_clear(out);
        event_put(out, "error", name, "a message is over the 1 MiB that the SDK can read");
    }
}

fk_bytes message_event(struct message *message, enum dialect dialect)
{
    fk_buf *event = &message->encoded[dialect];

    if (fk_buf_len(event) == 0 && !event->failed)
        encode(event, message, dialect);
    return event->failed ? FK_LIT("") : fk_buf_bytes(event);
}
