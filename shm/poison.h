/* Tells AddressSanitizer which bytes nobody may touch. In other builds this compiles to nothing. */
#ifndef SHM_POISON_H
#define SHM_POISON_H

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

#endif
