/*
 * Version 0 is that of a handler with no state. A program that sends WELCOME and no VERSIONS cannot
 * compare them, and reads the first version of everything.
 */
#include "worker/state_versions.h"

#include "lib/net/socket.h"
#include "lib/pipeline/migration.h"

#include <fyke/embedded.h>
#include <fyke/frame.h>
#include <fyke/idle.h>
#include <fyke/log.h>
#include <fyke/migration.h>
#include <fyke/timeout.h>
#include <fyke/topic.h>
#include <fyke/websocket.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HASH_START 0xcbf29ce484222325

/* The key that says that the heirs are this very program. */
enum { SAME_PROGRAM = 0 };

/* FNV-1a. */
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

static uint64_t listener_key(size_t id, const fk_stage *stages)
{
    uint64_t key = HASH_START + id;
    for (const fk_stage *stage = stages; stage->handler; stage++)
        key = hash_name(key, stage->name ? stage->name : stage->handler->name);
    return key;
}

static uint64_t stage_key(uint64_t listener, size_t position)
{
    return hash_number(listener, position + 1);
}

static uint64_t handler_key(const fk_handler *handler)
{
    return hash_name(hash_name(HASH_START, "handler"), handler->name);
}

static const fk__version_range *find(const fk__state_versions *state_versions, uint64_t key)
{
    for (size_t i = 0; i < state_versions->count; i++)
        if (state_versions->items[i].key == key)
            return &state_versions->items[i].reads;
    return NULL;
}

static int add(fk__state_versions *state_versions, uint64_t key, fk__version_range reads)
{
    fk__state_version *items =
        reallocarray(state_versions->items, state_versions->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    items[state_versions->count++] = (fk__state_version){ key, reads };
    state_versions->items = items;
    return 0;
}

static bool has_state(const fk_handler *handler)
{
    return handler->on_restore && handler->on_save != fk_save_nothing;
}

static fk_buf sample;

static void exit_with_first_number(int signal_number)
{
    (void)signal_number;
    uint64_t number = fk_restore_number(&(fk_saved){ .rest = fk_buf_bytes(&sample) });
    _exit(number <= UINT8_MAX ? (int)number : 0);
}

static _Noreturn void save_sample(fk_stage stage)
{
    static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM };
    sigset_t signals;
    setsid(); /* out of reach of what is sent to the server's group */
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        sigaction(faults[i], &(struct sigaction){ .sa_handler = exit_with_first_number }, NULL);
        sigaddset(&signals, faults[i]);
    }
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    alarm(1);
    closefrom(STDIN_FILENO);

    const fk_handler blank = { .state_size = stage.handler->state_size };
    fk_embedded *channel;
    if (fk_embedded_new(&channel, FK_PIPELINE({ &blank, stage.cfg, "sample" })) == 0)
        stage.handler->on_save(fk__after(fk_embedded_head(channel)), &sample);
    exit_with_first_number(0);
    abort();
}

/*
 * A handler that declares no version may begin its state with one. So it saves a zeroed state, in a
 * child, where it does no harm if it expects more than that and crashes.
 */
static uint32_t discover_version(fk_stage stage)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        save_sample(stage);
    if (child > 0)
        waitpid(child, &status, 0);
    return WIFEXITED(status) && WEXITSTATUS(status) > 0 ? (uint32_t)WEXITSTATUS(status) : 1;
}

static fk__version_range versions_of(fk_stage stage)
{
    const fk_handler *handler = stage.handler;
    if (!handler->on_save)
        return (fk__version_range){ .oldest = 1, .newest = 0 }; /* none at all */

    uint32_t newest = handler->state_version;
    if (newest == 0 && has_state(handler))
        newest = discover_version(stage);
    uint32_t oldest = handler->oldest_state_version;
    return (fk__version_range){ oldest ? oldest : newest, newest };
}

static int add_by_name(fk__state_versions *own, const fk_stage *stages)
{
    int err = 0;
    for (const fk_stage *stage = stages; stage && stage->handler && !err; stage++)
        err = add(own, handler_key(stage->handler), versions_of(*stage));
    return err;
}

static int add_listener(fk__state_versions *own, size_t id, const fk_stage *stages)
{
    uint64_t key = listener_key(id, stages);
    int err =
        add(own, key, (fk__version_range){ FK__CHANNEL_STATE_VERSION, FK__CHANNEL_STATE_VERSION });
    for (size_t i = 0; stages[i].handler && !err; i++)
        err = add(own, stage_key(key, i), versions_of(stages[i]));
    return err;
}

int fk__state_versions_list(fk__state_versions *own, const fk_listener *listeners,
                            size_t listener_count, const fk_stage *later_stages)
{
    const fk_stage *library = FK_PIPELINE(
        { .handler = fk__socket_handler() }, fk_http_server(NULL), fk_ws_server(NULL),
        fk_topics(NULL), fk_line_decoder(NULL), fk_delimiter_decoder(NULL), fk_length_decoder(NULL),
        fk_read_timeout(NULL), fk_write_timeout(NULL), fk_idle_detector(NULL));
    int err = add_by_name(own, later_stages);
    if (!err)
        err = add_by_name(own, library);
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
    fk__control message = { .type = FK__CONTROL_VERSIONS, .count = SAME_PROGRAM };
    if (same_program) {
        fk__control_send(control, message);
        return;
    }
    for (size_t i = 0; i < own->count; i++) {
        message.count = own->items[i].key;
        message.versions = own->items[i].reads;
        fk__control_send(control, message);
    }
    for (size_t id = 0; id < listener_count && fk__state_versions_read_first_versions(own); id++) {
        const fk_stage *stages = listeners[id].pipeline;
        if (stages)
            fk__control_send(control, (fk__control){ .type = FK__CONTROL_PIPELINE,
                                                     .count = listener_key(id, stages) });
    }
}

void fk__state_versions_hear(fk__state_versions *heirs, fk__control message)
{
    add(heirs, message.count,
        message.type == FK__CONTROL_VERSIONS ? message.versions : (fk__version_range){ 1, 1 });
}

static bool covers(const fk__version_range *reads, uint32_t version)
{
    return reads && reads->oldest <= version && version <= reads->newest;
}

static uint64_t key_of(const fk_handler *handler, uint64_t listener, const fk_stage *stages)
{
    for (size_t i = 0; stages[i].handler; i++)
        if (stages[i].handler == handler)
            return stage_key(listener, i);
    return handler_key(handler);
}

static bool fits(const fk__state_versions *own, const fk__state_versions *heirs,
                 const fk_handler *handler, uint64_t key)
{
    const fk__version_range *listed = find(own, key), *reads = find(heirs, key);
    bool heirs_compare = find(heirs, handler_key(fk__socket_handler()));
    uint32_t version = handler->state_version;
    if (version == 0)
        version = listed ? listed->newest : has_state(handler);

    if (!handler->on_save || covers(reads, version))
        return true;
    if (!reads && (heirs_compare ? handler->state_version == 0 : version <= 1))
        return true;

    static bool logged;
    if (!logged)
        fk_log(FK_LOG_INFO,
               "the program that takes over does not read version %u of the state of handler '%s', "
               "so connections that have it drain",
               version, handler->name ? handler->name : "");
    logged = true;
    return false;
}

bool fk__state_versions_fit_channel(const fk__state_versions *own, const fk__state_versions *heirs,
                                    size_t id, const fk_stage *stages, const fk_ctx *head)
{
    if (find(heirs, SAME_PROGRAM))
        return true;

    uint64_t listener = listener_key(id, stages);
    bool fit = covers(find(heirs, listener), FK__CHANNEL_STATE_VERSION);
    for (const fk_ctx *ctx = head; ctx && fit; ctx = fk__after(ctx))
        fit =
            ctx->removed || fits(own, heirs, ctx->handler, key_of(ctx->handler, listener, stages));
    return fit;
}

bool fk__state_versions_fit_stages(const fk__state_versions *own, const fk__state_versions *heirs,
                                   size_t id, const fk_stage *stages)
{
    if (find(heirs, SAME_PROGRAM))
        return true;

    uint64_t listener = listener_key(id, stages);
    for (size_t i = 0; stages[i].handler; i++) {
        uint64_t key = stage_key(listener, i);
        if (stages[i].handler->on_save && !covers(find(heirs, key), find(own, key)->newest))
            return false;
    }
    return true;
}
