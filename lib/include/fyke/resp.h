/* RESP2, Redis's wire format: writing commands, and reading whole replies without copying. */
#ifndef FYKE_RESP_H
#define FYKE_RESP_H

#include <fyke/buf.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Appends one command of `count` arguments, at least one. Check out->failed afterwards. */
void fk_resp_put_command(fk_buf *out, const fk_bytes *args, size_t count);

typedef enum {
    FK_RESP_STATUS,
    FK_RESP_ERROR,
    FK_RESP_INTEGER,
    FK_RESP_STRING,
    FK_RESP_NULL,
    FK_RESP_ARRAY,
} fk_resp_kind;

typedef struct {
    fk_resp_kind kind;
    fk_bytes text;  /* of a status, an error or a string; an integer's digits, valid as JSON too */
    int64_t number; /* an integer's value, or how many elements follow an array's header */
} fk_resp_item;

/*
 * Takes the next item from a reply that the client has delivered, and so has checked. An array's
 * elements are the items that follow it. At the end of the reply the item is a null.
 */
fk_resp_item fk_resp_next(fk_bytes *reply);

/* Takes the next value whole, with the elements of an array to any depth, and returns its bytes. */
fk_bytes fk_resp_next_value(fk_bytes *reply);

#ifdef __cplusplus
}
#endif

#endif
