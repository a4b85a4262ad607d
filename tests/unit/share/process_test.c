/* Real processes that reuse their exports as fast as they can, and are stopped and killed. */
#include "tests/unit/share/fixture.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { PROCESSES = 3, PLACES = 4, WORDS = 512, PINS_PER_ROUND = 100 };

static struct {
    _Atomic fk_export_id ids[PLACES];
    _Atomic uint64_t pins, torn;
} * shared;

static fk_export_id export_pattern(fk_loop *loop, uint64_t pattern)
{
    uint64_t words[WORDS];
    fk_export_id id;

    for (size_t i = 0; i < WORDS; i++)
        words[i] = pattern;
    if (fk_export(loop, fk_view(words, sizeof words), &id) < 0)
        _exit(EXIT_FAILURE);
    return id;
}

/* One pin is held from each round to the next, so that its owner has time to reuse the block. */
static _Noreturn void churn(fk_loop *loop, uint64_t seed)
{
    fk_export_id own = 0;
    fk_bytes held = { 0 };
    uint64_t pattern = 0;

    for (;;) {
        fk_withdraw(loop, own);
        fk_loop_turn(loop, 0);
        own = export_pattern(loop, random_next(&seed));
        shared->ids[random_below(&seed, PLACES)] = own;
        sched_yield();

        for (size_t at = 0; at < held.len; at += sizeof pattern)
            shared->torn += memcmp(held.ptr + at, &pattern, sizeof pattern) ? 1 : 0;
        fk_drop(&held);
        fk_export_id id = shared->ids[random_below(&seed, PLACES)];
        if (id != own && fk_pin(loop, id, &held) == 0) {
            memcpy(&pattern, held.ptr, sizeof pattern);
            shared->pins++;
        }
    }
}

static fk__worker_process *spawn(uint64_t *seed)
{
    fk__worker_process *worker = admit();
    uint64_t own_seed = random_next(seed);

    worker->pid = fork();
    assert_true(worker->pid >= 0);
    if (worker->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        churn(run_worker(worker), own_seed);
    }
    return worker;
}

static void kill_and_reap(fk__worker_process *worker)
{
    int status;

    kill(worker->pid, SIGKILL);
    assert_int_equal(waitpid(worker->pid, &status, 0), worker->pid);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    reap(worker);
}

static void await_pins(uint64_t count)
{
    for (uint64_t goal = shared->pins + count; shared->pins < goal;)
        usleep(200);
}

static void no_pinned_byte_ever_changes(void **state)
{
    (void)state;
    uint64_t seed = 5;
    fk__worker_process *running[PROCESSES];
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < PROCESSES; i++)
        running[i] = spawn(&seed);

    while (server.count < MAX_WORKERS) {
        fk__worker_process **victim = &running[random_below(&seed, PROCESSES)];
        kill((*victim)->pid, SIGSTOP);
        await_pins(random_below(&seed, PINS_PER_ROUND));
        if (random_below(&seed, 2)) {
            kill((*victim)->pid, SIGCONT);
        } else {
            kill_and_reap(*victim);
            *victim = spawn(&seed);
        }
        await_pins(random_below(&seed, PINS_PER_ROUND));
    }
    for (size_t i = 0; i < PROCESSES; i++)
        kill_and_reap(running[i]);
    assert_int_equal(shared->torn, 0);
    munmap(shared, sizeof *shared);
}

int main(void)
{
    const struct CMUnitTest tests[] = { SERVER_TEST(no_pinned_byte_ever_changes) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
