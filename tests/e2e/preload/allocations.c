/* For LD_PRELOAD: makes each heap allocation a system call of its own, which strace then shows. */
#include <stdlib.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*)
 */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);

static void *mark(void *memory)
{
    getsid(0);
    return memory;
}

void *malloc(size_t size)
{
    return mark(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
    return mark(__libc_calloc(count, size));
}

void *realloc(void *memory, size_t size)
{
    return mark(__libc_realloc(memory, size));
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*) */
