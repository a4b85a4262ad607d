/* What an application gives to fk_serve(): its listeners, options and hooks. See <fyke/server.h>.
 */
#ifndef FYKE_APPLICATION_H
#define FYKE_APPLICATION_H

#include <fyke/buf.h>
#include <fyke/listener.h>
#include <fyke/section.h>
#include <fyke/shard.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a hook in the master is given, for the length of the call. */
typedef struct fk_master fk_master;

/*
 * A command of the program's own, beside status, reload and the like. It needs `answer`, `run` or
 * both. Each gets the server's `arg`, and returns an exit status.
 */
typedef struct {
    const char *name;         /* a word of up to 31 bytes; NULL ends a table */
    const char *summary;      /* a sentence, for help */
    const char *details;      /* another; this and the next three may be NULL */
    const char *operand;      /* what help calls the one argument that it needs, such as "FILE" */
    const char *example;      /* the arguments of one, for help */
    const fk_option *options; /* for `run`: flags, and for a text or list a variable too */

    /*
     * Called in the running master, which the command finds as `status` does. It must not block.
     * It appends whole lines, in which the command shows control characters as '?'; or, with a
     * status other than 0, the cause. Only the master's user and root can ask. Without `answer`,
     * the command needs no server.
     */
    int (*answer)(fk_buf *out, void *arg);

    /*
     * Called in the command's own process, where no hook has run, with a successful answer or NULL
     * if there is no `answer`. Without `run`, the answer is printed.
     */
    int (*run)(const char *operand, const char *answer, void *arg);

    uint64_t reserved_[4];
} fk_command;

/* It needs `pipeline` or `udp_pipeline`, and `listen` unless the user is to give --listen. */
typedef struct {
    /* The main listener: see fk_listener. */
    const char *listen; /* the default of --listen */
    const fk_stage *pipeline;
    const fk_stage *filters;
    fk_socket_options socket;
    int backlog;
    const char *const *protocols; /* for ALPN with --tls-cert: see fk_tls_options */

    const fk_listener *listeners;         /* further ones, up to the first whose address is NULL */
    const fk_option *options;             /* rows beside the standard ones */
    const fk_section_kind *sections;      /* of the configuration file; may be NULL */
    const fk_open_section *open_sections; /* likewise */
    const fk_command *commands;           /* beside the standard ones; may be NULL */

    const char *name;     /* in help, errors and process titles; the program's own by default */
    const char *command;  /* a word such as "serve", without which it shows the commands */
    const char *summary;  /* in help, above the options */
    const char *examples; /* in help, below them, as written */
    const char *version;  /* fyke's by default */

    /*
     * Hooks, in the order of their calls. One that fails says why with fk_log() and returns -errno,
     * which stops the server. Workers inherit the memory and descriptors that the first two set up.
     * A reload runs the program anew, and so these two: first in a trial, then in the master.
     */
    void *arg;

    /* The options are read, and nothing is bound. -EINVAL is a usage error. */
    int (*on_configure)(fk_master *master, void *arg);

    /* Every address is bound, so no other server has them: prepare state, ask for a companion. */
    int (*on_bound)(fk_master *master, void *arg);

    /* In each new worker, before its first connection. After start-up a failure is only a crash. */
    int (*on_worker_start)(fk_loop *loop, void *arg);

    /* Every worker has started. Called before the addresses are logged; not at a reload. */
    void (*on_ready)(fk_master *master, void *arg);

    /*
     * In a worker that started, once its connections are gone. What the hook closes is then given a
     * moment to finish, and the loop is freed with any channels that are left.
     */
    void (*on_worker_stop)(fk_loop *loop, void *arg);

    /*
     * In a serving worker, a few times a second and for /healthz. Returns NULL if requests can be
     * served, or a few words on why not, which the admin listener shows to anyone. It must not
     * block. A new worker waits up to 250 ms for NULL before it takes connections.
     */
    const char *(*check_health)(void *arg);

    /*
     * In a worker that is told to go, once, before its connections move or get on_drain: the time
     * to stop its own work, or to hand that over. fk_worker_is_retiring() is false at a stop.
     */
    void (*on_worker_drain)(fk_loop *loop, void *arg);

    /*
     * In a worker that is still busy when nine tenths of --drain-timeout have passed: the time to
     * answer what is open. Its connections then get on_drain, and at least a second to finish.
     */
    void (*on_drain_timeout)(fk_loop *loop, void *arg);

    /* In a worker, given what another passed to fk_worker_hand_over(). The state is lent. */
    void (*on_take_over)(fk_loop *loop, fk_bytes state, void *arg);

    /*
     * Your handlers that are added to pipelines later, by an initializer or another handler, so
     * that an upgrade can compare the versions of their states. They go by their names.
     */
    const fk_stage *later_stages;

    /* For the main listener's addresses of the form udp:HOST:PORT: see fyke/udp.h. */
    const fk_stage *udp_pipeline;

    const fk_shard_handler *shards; /* state that is split among the workers; may be NULL */

    /* What the options' variables start with, in capitals, such as "CHAT_". NULL is "FYKE_". */
    const char *variable_prefix;

    uint64_t reserved_[16];
} fk_server;

#ifdef __cplusplus
}
#endif

#endif
