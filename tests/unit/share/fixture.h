/* A server in one process: the master's real peer table, and a loop for each worker. */
#ifndef TESTS_UNIT_SHARE_FIXTURE_H
#define TESTS_UNIT_SHARE_FIXTURE_H

#include "lib/loop/internal.h"
#include "lib/share/sharing.h"
#include "master/workers/peer_publisher.h"
#include "tests/support/unit.h"

#include <fyke/export.h>

#include <errno.h>
#include <unistd.h>

enum { MAX_WORKERS = 32, BUDGET = FK__MIN_BUDGET };

static struct {
    fk__worker_list members;
    fk__peer_publisher peer_table;
    fk__worker_process workers[MAX_WORKERS];
    size_t count;
} server;

static inline int start_server(void **state)
{
    (void)state;
    memset(&server, 0, sizeof server);
    TAILQ_INIT(&server.members);
    server.peer_table.workers = &server.members;
    return 0;
}

/* What the master does before a fork. */
static inline fk__worker_process *admit(void)
{
    assert_true(server.count < MAX_WORKERS);
    fk__worker_process *worker = &server.workers[server.count++];
    assert_int_equal(fk__arena_create(BUDGET, &worker->arena_fd), 0);
    assert_int_equal(fk__arena_view(worker->arena_fd, &worker->arena), 0);
    assert_int_equal(fk__peer_publisher_add(&server.peer_table, worker), 0);
    TAILQ_INSERT_TAIL(&server.members, worker, link);
    return worker;
}

/* What the worker does after it. Here, a member's `loop` is the worker's own. */
static inline fk_loop *run_worker(fk__worker_process *worker)
{
    assert_int_equal(fk__loop_new_in(&worker->loop, NULL, dup(worker->arena_fd)), 0);
    assert_int_equal(
        fk__sharing_attach(worker->loop, server.peer_table.shared_end, server.peer_table.wakeup),
        0);
    return worker->loop;
}

static inline fk_loop *new_worker(void)
{
    return run_worker(admit());
}

/* A loop that takes no more turns is as good as killed. */
static inline void reap(fk__worker_process *worker)
{
    fk__peer_publisher_remove(&server.peer_table, worker);
    worker->state = FK__PROCESS_REAPED;
    fk__peer_publisher_update(&server.peer_table);
}

static inline void turn_all(void)
{
    for (size_t i = 0; i < server.count; i++)
        if (server.workers[i].loop && server.workers[i].state != FK__PROCESS_REAPED)
            fk_loop_turn(server.workers[i].loop, 0);
}

/* A condition that never comes shows as a test that hangs. */
#define TURN_ALL_UNTIL(condition)                                                                  \
    while (!(condition))                                                                           \
    turn_all()

static inline size_t in_use(fk_loop *loop)
{
    return fk__pool_in_use(fk__loop_pool(loop));
}

/* With nobody listening, no publisher waits for a loop that cannot turn meanwhile. */
static inline int stop_server(void **state)
{
    (void)state;
    for (size_t i = 0; i < server.count; i++)
        if (server.workers[i].loop)
            FK__STORE(((fk__shared_header *)fk__loop_arena(server.workers[i].loop))->reading,
                      false);
    for (size_t i = 0; i < server.count; i++) {
        fk_loop_free(server.workers[i].loop);
        fk__arena_unview(server.workers[i].arena);
        close(server.workers[i].arena_fd);
    }
    fk__peer_publisher_close(&server.peer_table);
    return 0;
}

#define SERVER_TEST(name) cmocka_unit_test_setup_teardown(name, start_server, stop_server)

#endif
