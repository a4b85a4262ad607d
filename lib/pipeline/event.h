/* Events as values, so that they can be intercepted and queued. */
#ifndef LIB_PIPELINE_EVENT_H
#define LIB_PIPELINE_EVENT_H

#include "lib/loop/stall.h"
#include "lib/pipeline/channel.h"

typedef enum {
    FK__ACTIVE,
    FK__READ,
    FK__READ_COMPLETE,
    FK__INPUT_END,
    FK__EVENT,
    FK__WRITABILITY,
    FK__DRAIN,
    FK__ERROR,
    FK__INACTIVE,
    FK__WRITE,
    FK__FLUSH,
    FK__CLOSE,
    FK__DEADLINE,
    FK__RESUME, /* a pause has ended; only interceptors take it */
    FK__REMOVED,
} fk__event_kind;

/* A handler's other calls, which do not pass along a pipeline. */
enum { FK__ADDED = FK__REMOVED + 1, FK__SAVE, FK__RESTORE };

/* Notes the call for the stall detector and for crash reports. See fk__stall_set_handler(). */
static inline fk__stall_call fk__event_begin(const fk_ctx *ctx, unsigned kind)
{
    return fk__stall_set_handler(fk__stall_call_of(&ctx->handler->name, kind));
}

/* The name of a kind or of one of those calls: that of the handler's function, without "on_". */
const char *fk__event_name(unsigned kind);

struct fk__event {
    fk__event_kind kind;
    int value; /* an error, or whether the channel is writable */
    fk_msg msg;
};

#define FK__BIT(kind) (1U << (kind))

enum {
    FK__INBOUND = FK__BIT(FK__WRITE) - 1,
    FK__OUTBOUND = FK__BIT(FK__WRITE) | FK__BIT(FK__FLUSH) | FK__BIT(FK__CLOSE),
};

/* The kinds for which the handler has a function. */
unsigned fk__event_mask(const fk_handler *handler);

/* Calls the handler's function for the event, which it must have. */
void fk__event_call(fk_ctx *ctx, const fk__event *event);

/* Passes on an inbound or outbound event, as its own fk_ function does. */
void fk__event_pass(fk_ctx *from, const fk__event *event);

/* Gives this context an event of a kind that carries nothing, if it takes that kind. */
void fk__event_notify(fk_ctx *ctx, fk__event_kind kind);

/* For a removed context: calls on_removed, once, if none of its handler's functions is running. */
void fk__event_finish_removal(fk_ctx *ctx);

#endif
