/*
 * Memory checkers: finding out whether one runs this process, and telling AddressSanitizer which
 * bytes nobody may touch. The macros compile to nothing unless the library itself is sanitized.
 */
#ifndef SHM_POISON_H
#define SHM_POISON_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__)
#define FK__POISONING 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FK__POISONING 1
#endif
#endif

#ifdef FK__POISONING
#include <sanitizer/asan_interface.h>
#define FK__POISON(start, size) __asan_poison_memory_region(start, size)
#define FK__UNPOISON(start, size) __asan_unpoison_memory_region(start, size)
#define FK__IS_POISONED(address) __asan_address_is_poisoned(address)
#else
#define FK__POISONING 0
#define FK__POISON(start, size) ((void)(start), (void)(size))
#define FK__UNPOISON(start, size) ((void)(start), (void)(size))
#define FK__IS_POISONED(address) ((void)(address), 0)
#endif

/* NULL unless the program has AddressSanitizer's runtime. */
void fk__asan_init(void) __asm__("__asan_init") __attribute__((weak));

static inline bool fk__under_asan(void)
{
    return fk__asan_init != NULL;
}

/* valgrind's other tools do not count: a profile should show the program as it really runs. */
static inline bool fk__under_memcheck(void)
{
    const char *preloaded = secure_getenv("LD_PRELOAD");

    return preloaded && strstr(preloaded, "/vgpreload_memcheck");
}

#endif
