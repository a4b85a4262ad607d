/* Status codes. */
#ifndef LIB_HTTP_STATUS_H
#define LIB_HTTP_STATUS_H

#include <fyke/bytes.h>

enum { HTTP_FIRST_STATUS = 100, HTTP_LAST_STATUS = 599 };
enum { HTTP_SWITCHING = 101, HTTP_UPGRADE_REQUIRED = 426 };

/* The reason phrase of a status in that range. It is empty for one that has none. */
fk_bytes fk__http_reason(int status);

/* Whether a response with this status leaves its request waiting for another. */
static inline bool http_is_interim(int status)
{
    return status >= 100 && status < 200 && status != HTTP_SWITCHING;
}

#endif
