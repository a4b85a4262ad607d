/* Messages: what travels along a pipeline. A message is a typed pointer, lent for one call. */
#ifndef FYKE_MESSAGE_H
#define FYKE_MESSAGE_H

#include <fyke/bytes.h>
#include <fyke/chain.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Describes the C type T, in a constant named T_type. `keep` is given a bitwise copy of a lent
 * message and makes it own what it points to; it returns 0, or -errno with nothing left to drop.
 * A type without pointers needs neither function.
 */
typedef struct {
    const char *name;
    size_t size;
    int (*keep)(void *copy);
    void (*drop)(void *kept);
} fk_type;

typedef struct {
    const fk_type *type;
    const void *body;
} fk_msg;

/* What sockets send. They read fk_bytes. */
extern const fk_type fk_bytes_type;
extern const fk_type fk_chain_type;

/* Wraps a pointer to a T. A pointer to anything else does not compile. */
#ifdef __cplusplus
#define FK_MSG(T, ...) (fk_msg{ &T##_type, static_cast<const T *>(__VA_ARGS__) })
#else
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define FK_MSG(T, ...)                                                                             \
    ((fk_msg){ &T##_type, _Generic((__VA_ARGS__), T * : (__VA_ARGS__), const T * : (__VA_ARGS__)) })
// NOLINTEND(bugprone-macro-parentheses)
#endif

/* The T in a message, or NULL if it holds another type. */
#define FK_AS(T, msg) ((const T *)fk_msg_body(msg, &T##_type))

/* The body of a message of this type, or NULL. */
static inline const void *fk_msg_body(fk_msg msg, const fk_type *type)
{
    return msg.type == type ? msg.body : NULL;
}

/*
 * Makes a lent message outlive the current call. Pair with fk_msg_drop().
 * Returns 0, or -errno with *out empty and still safe to drop.
 */
int fk_msg_keep(fk_msg *out, fk_msg lent);

/* Lets go of a kept message, and leaves it empty. */
void fk_msg_drop(fk_msg *kept);

#ifdef __cplusplus
}
#endif

#endif
