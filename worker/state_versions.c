/*
 * Builds, sends and compares lists of state versions.
 *
 * The other side of an upgrade may be a release that knows no VERSIONS message. It reads and writes
 * version 1 of everything, and compares only pipeline hashes, which PIPELINE messages carry.
 */
#include "worker/state_versions.h"

#include "lib/net/socket.h"
#include "lib/pipeline/migration.h"
#include "lib/websocket/connection.h"

#include <fyke/chunked.h>
#include <fyke/compress.h>
#include <fyke/cors.h>
#include <fyke/frame.h>
#include <fyke/grpc.h>
#include <fyke/http_client.h>
#include <fyke/idle.h>
#include <fyke/log.h>
#include <fyke/offload.h>
#include <fyke/proxy.h>
#include <fyke/router.h>
#include <fyke/shard.h>
#include <fyke/sse.h>
#include <fyke/timeout.h>
#include <fyke/tls.h>
#include <fyke/topic.h>
#include <fyke/websocket.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* This key is sent alone, in place of a list, to a worker that runs the master's own program. */
enum { SAME_PROGRAM = 0 };

/* In the list of every program that fk__state_versions_cover_attachments() is true of. */
enum { ATTACHMENTS = 1 };

/*
 * FNV-1a. Old and new programs compare these hashes, so the function can never change. Its input
 * comes from the program and never from a client, so it needs no key.
 */
#define HASH_START 0xcbf29ce484222325

static uint64_t hash_number(uint64_t hash, uint64_t number)
{
    return (hash ^ number) * 0x100000001b3;
}

static uint64_t hash_name(uint64_t hash, const char *name)
{
    for (size_t i = 0; name && i <= strlen(name); i++)
        hash = hash_number(hash, (unsigned char)name[i]);
    return hash;
}

static uint64_t pipeline_hash(size_t id, const fk_stage *stages)
{
    uint64_t hash = HASH_START + id;
    for (const fk_stage *stage = stages; stage->handler; stage++)
        hash = hash_name(hash, stage->name ? stage->name : stage->handler->name);
    return hash;
}

/* A listener's stages are keyed by position, since they need not have names. */
static uint64_t stage_key(uint64_t pipeline, size_t position)
{
    return hash_number(pipeline, position + 1);
}

static uint64_t handler_key(const fk_handler *handler)
{
    return hash_name(hash_name(HASH_START, "handler"), handler->name);
}

static const fk__version_range *find(const fk__state_versions *list, uint64_t key)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].key == key)
            return &list->items[i].reads;
    return NULL;
}

static int add(fk__state_versions *list, uint64_t key, fk__version_range reads)
{
    fk__state_version *items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    items[list->count++] = (fk__state_version){ key, reads };
    list->items = items;
    return 0;
}

/* The default is 1, or 0 for a handler that has no state to save. */
static uint32_t version_written(const fk_handler *handler)
{
    if (handler->state_version)
        return handler->state_version;
    return handler->on_restore && handler->on_save != fk_save_nothing;
}

static fk__version_range versions_read(const fk_handler *handler)
{
    if (!handler->on_save)
        return (fk__version_range){ .oldest = 1, .newest = 0 }; /* an empty range */

    uint32_t newest = version_written(handler), oldest = handler->oldest_state_version;
    return (fk__version_range){ oldest ? oldest : newest, newest };
}

/* As fk__saving_handler(), for a stage. */
static const fk_handler *handler_of(const fk_stage *stage)
{
    const fk_offload *offload = stage->handler == &fk_offload_handler ? stage->cfg : NULL;
    return offload && offload->stage.handler ? offload->stage.handler : stage->handler;
}

static int add_later_handlers(fk__state_versions *own, const fk_stage *stage)
{
    const fk_handler *later;
    int err = 0;
    for (size_t i = 0; stage->handler->later_handler && !err &&
                       (later = stage->handler->later_handler(stage->cfg, i));
         i++)
        err = add(own, handler_key(later), versions_read(later));
    return err;
}

static int add_stage(fk__state_versions *own, uint64_t key, const fk_stage *stage)
{
    int err = add(own, key, versions_read(handler_of(stage)));
    return err ? err : add_later_handlers(own, stage);
}

static int add_by_name(fk__state_versions *own, const fk_stage *stage)
{
    return add_stage(own, handler_key(handler_of(stage)), stage);
}

static int add_listener(fk__state_versions *own, size_t id, const fk_stage *stages)
{
    uint64_t pipeline = pipeline_hash(id, stages);
    int err = add(own, pipeline,
                  (fk__version_range){ FK__CHANNEL_STATE_VERSION, FK__CHANNEL_STATE_VERSION });
    for (size_t i = 0; stages[i].handler && !err; i++)
        err = add_stage(own, stage_key(pipeline, i), &stages[i]);
    return err;
}

/* The library's stages that can be saved: the function that makes each, and an argument for it. */
#define FOR_LIBRARY_STAGES(DO)                                                                     \
    DO(fk_http_server, NULL)                                                                       \
    DO(fk_http_client_codec, NULL)                                                                 \
    DO(fk_http_proxy, NULL)                                                                        \
    DO(fk_http_compressor, NULL)                                                                   \
    DO(fk_http_decompressor, NULL)                                                                 \
    DO(fk_router, NULL)                                                                            \
    DO(fk_cors, NULL)                                                                              \
    DO(fk_sse, NULL)                                                                               \
    DO(fk_grpc_server, &(fk_grpc_options){ 0 })                                                    \
    DO(fk_ws_server, NULL)                                                                         \
    DO(fk__ws_client_stage, NULL)                                                                  \
    DO(fk_topics, NULL)                                                                            \
    DO(fk_shards, )                                                                                \
    DO(fk_line_decoder, NULL)                                                                      \
    DO(fk_delimiter_decoder, NULL)                                                                 \
    DO(fk_length_decoder, NULL)                                                                    \
    DO(fk_length_prepender, NULL)                                                                  \
    DO(fk_fixed_decoder, NULL)                                                                     \
    DO(fk_chunked_writer, NULL)                                                                    \
    DO(fk_read_timeout, NULL)                                                                      \
    DO(fk_write_timeout, NULL)                                                                     \
    DO(fk_idle_detector, NULL)                                                                     \
    DO(fk_tls_server, NULL)                                                                        \
    DO(fk_tls_client, NULL)                                                                        \
    DO(fk_tls_aliased_client, NULL)                                                                \
    DO(fk_proxy_protocol, NULL)

/* A weak reference links nothing into a program, and is NULL in one that has no such stage. */
// NOLINTBEGIN(bugprone-macro-parentheses): `make` is a name
#define DECLARE_WEAK(make, argument) extern __typeof__(make) make __attribute__((weak));
#define STAGE_IF_LINKED(make, argument) make ? make(argument) : (fk_stage){ 0 },
// NOLINTEND(bugprone-macro-parentheses)

FOR_LIBRARY_STAGES(DECLARE_WEAK)

/* A program may add any of them to a pipeline later, without naming it in `later_stages`. */
static int add_library(fk__state_versions *own)
{
    const fk_stage stages[] = { { .handler = fk__socket_handler() },
                                FOR_LIBRARY_STAGES(STAGE_IF_LINKED) };
    int err = 0;
    for (size_t i = 0; i < sizeof stages / sizeof *stages && !err; i++)
        err = stages[i].handler ? add_by_name(own, &stages[i]) : 0;
    return err;
}

int fk__state_versions_list(fk__state_versions *own, const fk_listener *listeners,
                            size_t listener_count, const fk_stage *later_stages)
{
    int err = 0;
    for (const fk_stage *stage = later_stages; stage && stage->handler && !err; stage++)
        err = add_by_name(own, stage);
    if (!err)
        err = add_library(own);
    if (!err)
        err = add(own, ATTACHMENTS, (fk__version_range){ 1, 1 });
    for (size_t id = 0; id < listener_count && !err; id++)
        err = listeners[id].pipeline ? add_listener(own, id, listeners[id].pipeline) : 0;
    return err;
}

uint64_t fk__state_versions_digest(const fk__state_versions *own)
{
    uint64_t digest = HASH_START;
    for (const fk__state_version *each = own->items; each < own->items + own->count; each++)
        digest = hash_number(hash_number(hash_number(digest, each->key), each->reads.oldest),
                             each->reads.newest);
    return digest;
}

bool fk__state_versions_read_first_versions(const fk__state_versions *own)
{
    for (size_t i = 0; i < own->count; i++)
        if (own->items[i].reads.oldest > 1)
            return false;
    return true;
}

void fk__state_versions_send(const fk__state_versions *own, const fk_listener *listeners,
                             size_t listener_count, bool same_program, int control)
{
    if (same_program) {
        fk__control_send(control,
                         (fk__control){ .type = FK__CONTROL_VERSIONS, .count = SAME_PROGRAM });
        return;
    }
    for (size_t i = 0; i < own->count; i++)
        fk__control_send(control, (fk__control){ .type = FK__CONTROL_VERSIONS,
                                                 .versions = own->items[i].reads,
                                                 .count = own->items[i].key });

    /* A worker that knows no VERSIONS moves every channel of a pipeline that is named here. */
    for (size_t id = 0; id < listener_count && fk__state_versions_read_first_versions(own); id++) {
        const fk_stage *stages = listeners[id].pipeline;
        if (stages)
            fk__control_send(control, (fk__control){ .type = FK__CONTROL_PIPELINE,
                                                     .count = pipeline_hash(id, stages) });
    }
}

void fk__state_versions_receive(fk__state_versions *next, fk__control message)
{
    add(next, message.count,
        message.type == FK__CONTROL_VERSIONS ? message.versions : (fk__version_range){ 1, 1 });
}

static bool reads(const fk__state_versions *next, uint64_t key, uint32_t version)
{
    const fk__version_range *range = find(next, key);
    return range && range->oldest <= version && version <= range->newest;
}

/* Every list has the socket's handler, so without that entry no VERSIONS were sent. */
static bool has_versions(const fk__state_versions *next)
{
    return find(next, handler_key(fk__socket_handler()));
}

bool fk__state_versions_cover_attachments(const fk__state_versions *next)
{
    return find(next, SAME_PROGRAM) || find(next, ATTACHMENTS);
}

static bool covers_handler(const fk__state_versions *next, uint64_t pipeline,
                           const fk_stage *stages, const fk_handler *handler)
{
    if (!has_versions(next)) /* such a program has no HTTP/2 either */
        return version_written(handler) <= 1 && !(handler->name && !strcmp(handler->name, "http2"));

    size_t i = 0;
    while (stages[i].handler && handler_of(&stages[i]) != handler)
        i++;
    uint64_t key = stages[i].handler ? stage_key(pipeline, i) : handler_key(handler);

    /* A handler that neither declares a version nor is listed moves unchecked. */
    return find(next, key) ? reads(next, key, version_written(handler)) : !handler->state_version;
}

static void log_mismatch_once(const fk_handler *handler)
{
    static bool logged;
    if (!logged)
        fk_log(FK_LOG_INFO,
               "the program that takes over does not read version %u of the state of handler '%s', "
               "so connections that have it drain",
               version_written(handler), handler->name ? handler->name : "");
    logged = true;
}

bool fk__state_versions_cover_channel(const fk__state_versions *next, size_t id,
                                      const fk_stage *stages, const fk_ctx *head)
{
    if (find(next, SAME_PROGRAM))
        return true;

    uint64_t pipeline = pipeline_hash(id, stages);
    if (!reads(next, pipeline, FK__CHANNEL_STATE_VERSION))
        return false;
    /* A child's head is part of the state of the handler that made it. */
    for (const fk_ctx *ctx = head->channel->is_child ? fk__after(head) : head; ctx;
         ctx = fk__after(ctx)) {
        const fk_handler *handler = fk__saving_handler(ctx);
        if (fk__is_removed(ctx) || !handler->on_save)
            continue;
        if (!covers_handler(next, pipeline, stages, handler) ||
            (fk__is_held(ctx) && !fk__state_versions_cover_attachments(next))) {
            log_mismatch_once(handler);
            return false;
        }
    }
    return true;
}

bool fk__state_versions_cover_listener(const fk__state_versions *next, size_t id,
                                       const fk_stage *stages)
{
    if (find(next, SAME_PROGRAM))
        return true;

    uint64_t pipeline = pipeline_hash(id, stages);
    for (size_t i = 0; stages[i].handler; i++)
        if (handler_of(&stages[i])->on_save &&
            !covers_handler(next, pipeline, stages, handler_of(&stages[i])))
            return false;
    return has_versions(next) && find(next, pipeline);
}
