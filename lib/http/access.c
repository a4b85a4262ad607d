/* Responses leave in the order of their requests, so the notes are a queue. */
#include "lib/http/access.h"

#include <fyke/attribute.h>
#include <fyke/log.h>
#include <fyke/socket.h>

#include <stdio.h>
#include <sys/param.h>

enum { CLIENT_LEFT = 499 };

struct note {
    uint32_t id;
    int status;
    fk_time started;
    uint64_t bytes;
    char method[HTTP_MAX_METHOD + 1];
    char target[200];
};

typedef struct {
    char peer[FK_ADDRESS_TEXT_SIZE]; /* noted at once: after a reset the kernel no longer tells */
    fk_buf notes;
    struct note current; /* of the response that has begun, if it has a status */
} diary;

static void drop_diary(void *kept)
{
    fk_buf_clear(&((diary *)kept)->notes);
}

static const fk_type diary_type = { "access log", sizeof(diary), NULL, drop_diary };

int fk__http_access_open(fk_ctx *ctx, struct http_connection *conn)
{
    conn->logged = fk_log_get_options().access && !http_options(ctx).unlogged;
    if (!conn->logged)
        return 0;

    diary fresh = { .peer = "-" };
    fk_address peer;
    if (fk_peer_address(ctx, &peer) == 0)
        fk_address_format(&peer, fresh.peer);
    return fk_attribute_set(ctx, FK_MSG(diary, &fresh));
}

static void copy_text(char *out, size_t size, fk_bytes text)
{
    snprintf(out, size, "%.*s", (int)MIN(text.len, size), text.len ? text.ptr : "");
}

/* Without memory for its note, a request is logged like one that made no sense. */
static void append(diary *self, const struct note *note)
{
    fk_buf_put(&self->notes, fk_view(note, sizeof *note));
    fk_buf_truncate(&self->notes, fk_buf_len(&self->notes));
}

static bool peek(const diary *self, size_t index, struct note *out)
{
    bool exists = index < fk_buf_len(&self->notes) / sizeof *out;

    if (exists)
        memcpy(out, self->notes.start + index * sizeof *out, sizeof *out);
    return exists;
}

/* Any word can come as a method, a token included. */
static bool looks_like_method(const char *word)
{
    return word[strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")] == '\0';
}

void fk__http_access_begin(fk_ctx *ctx, uint32_t id, const fk_http_request *request)
{
    fk_http_options options = http_options(ctx);
    struct note note = { .id = id, .started = fk_loop_now(fk_loop_of(ctx)) };

    copy_text(note.method, sizeof note.method, request->method);
    if (!looks_like_method(note.method))
        note.method[0] = '\0';
    copy_text(note.target, sizeof note.target,
              options.log_target ? options.log_target(request) : request->path);
    append(FK_ATTRIBUTE(diary, ctx), &note);
}

static void log_note(const diary *self, const struct note *note)
{
    const fk_log_field fields[] = {
        { "peer", .text = self->peer },
        { "method", .text = *note->method ? note->method : "-" },
        { "target", .text = *note->target ? note->target : "-" },
        { "status", .number = (uint64_t)(note->status ? note->status : CLIENT_LEFT) },
        { "bytes", .number = note->bytes },
        { "duration_us", .number = (uint64_t)MAX(fk_clock_now() - note->started, 0) / 1000 },
    };
    fk_log_access(fields, sizeof fields / sizeof *fields);
}

static struct note take(diary *self, uint32_t id)
{
    struct note note;

    if (!peek(self, 0, &note) || note.id != id)
        return (struct note){ .id = id, .started = fk_clock_now() };
    fk_buf_consume(&self->notes, sizeof note);
    if (fk_buf_len(&self->notes) == 0)
        fk_buf_clear(&self->notes);
    return note;
}

void fk__http_access_answer(fk_ctx *ctx, uint32_t id, int status, size_t bytes, bool is_complete)
{
    diary *self = FK_ATTRIBUTE(diary, ctx);
    struct note *note = &self->current;

    if (status) {
        *note = take(self, id);
        note->status = status;
    }
    note->bytes += bytes;
    if (is_complete && note->status) {
        log_note(self, note);
        note->status = 0;
    }
}

void fk__http_access_close(fk_ctx *ctx)
{
    const diary *self = FK_ATTRIBUTE(diary, ctx);
    struct note note;

    if (!fk_has_moved(ctx)) {
        fk__http_access_answer(ctx, 0, 0, 0, true);
        for (size_t i = 0; peek(self, i, &note); i++)
            log_note(self, &note);
    }
    fk_attribute_remove(ctx, &diary_type);
}

static void save_note(const struct note *note, fk_buf *state)
{
    fk_save_number(state, true);
    fk_save_number(state, note->id);
    fk_save_number(state, (uint64_t)note->status);
    fk_save_number(state, (uint64_t)note->started);
    fk_save_number(state, note->bytes);
    fk_save_bytes(state, fk_text(note->method));
    fk_save_bytes(state, fk_text(note->target));
}

void fk__http_access_save(const fk_ctx *ctx, fk_buf *state)
{
    const diary *self = FK_ATTRIBUTE(diary, ctx);
    struct note note;

    if (self && self->current.status)
        save_note(&self->current, state);
    for (size_t i = 0; self && peek(self, i, &note); i++)
        save_note(&note, state);
    fk_save_number(state, false);
}

void fk__http_access_restore(const fk_ctx *ctx, fk_saved *saved)
{
    diary *self = FK_ATTRIBUTE(diary, ctx);

    while (fk_restore_number(saved)) {
        struct note note = { .id = (uint32_t)fk_restore_number(saved) };
        note.status = (int)fk_restore_number(saved);
        note.started = (fk_time)fk_restore_number(saved);
        note.bytes = fk_restore_number(saved);
        copy_text(note.method, sizeof note.method, fk_restore_bytes(saved));
        copy_text(note.target, sizeof note.target, fk_restore_bytes(saved));
        if (self && note.status)
            self->current = note;
        else if (self)
            append(self, &note);
    }
}
