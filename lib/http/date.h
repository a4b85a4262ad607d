/* The value of the Date field. */
#ifndef LIB_HTTP_DATE_H
#define LIB_HTTP_DATE_H

#include <fyke/clock.h>

#include <time.h>

enum { HTTP_DATE_LEN = sizeof "Sun, 06 Nov 1994 08:49:37 GMT" - 1 };

/* Writes HTTP_DATE_LEN bytes and no NUL, in English whatever the locale. */
void fk__http_format_date(char *out, time_t when);

/*
 * Today's, lent until the thread's next call. `now` is the loop's time, which tells when it is old.
 */
const char *fk__http_date(fk_time now);

#endif
