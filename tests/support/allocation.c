/* The linker's --wrap sends allocations through here, so the product has no hook for it. */
#include "tests/support/allocation.h"

#include "lib/buffer/trace.h"
#include "tests/support/unit.h"

#include <fyke/loop.h>

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>

bool memory_is_short;

/* Relaxed, because any ordering would hide races from ThreadSanitizer. */
static atomic_long countdown;
static atomic_bool failed;

void fail_allocation(size_t nth)
{
    failed = false;
    countdown = (long)nth;
}

bool allocation_has_failed(void)
{
    return failed;
}

static bool must_fail(void)
{
    if (atomic_fetch_sub_explicit(&countdown, 1, memory_order_relaxed) != 1)
        return false;
    failed = true;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return must_fail() ? NULL : __real_##name arguments;                                       \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(recallocarray, (void *old, size_t had, size_t count, size_t size), (old, had, count, size))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t len), (text, len))
WRAP(fk__pool_alloc, (fk__pool * pool, size_t *size), (pool, size))

size_t __real_fk_loop_spare_memory(const fk_loop *loop);
size_t __wrap_fk_loop_spare_memory(const fk_loop *loop);
size_t __wrap_fk_loop_spare_memory(const fk_loop *loop)
{
    return memory_is_short ? 0 : __real_fk_loop_spare_memory(loop);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;

    assert_non_null(folder);
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

void fail_each_allocation(void (*scenario)(void *arg), void *arg)
{
    size_t descriptors = count_descriptors();
    size_t blocks = fk__trace_count();
    size_t nth = 0;

    do {
        fail_allocation(++nth);
        scenario(arg);
        countdown = 0;
        if (fk__trace_count() > blocks) {
            fk_leaks_report();
            fail_msg("a block leaks when allocation %zu is to fail", nth);
        }
        if (count_descriptors() > descriptors)
            fail_msg("a descriptor leaks when allocation %zu is to fail", nth);
    } while (failed);
    if (nth == 1)
        fail_msg("%s", "the scenario allocates nothing");
}
