/* What the codec makes of a request, and the answer that it gives when that is a refusal. */
#ifndef LIB_HTTP_VERDICT_H
#define LIB_HTTP_VERDICT_H

#include <fyke/http.h>

enum http_verdict {
    HTTP_VALID,
    HTTP_INCOMPLETE, /* valid so far; all that follow are refusals */

    HTTP_BAD_LINE_END,
    HTTP_BAD_METHOD,
    HTTP_BAD_TARGET,
    HTTP_BAD_VERSION,
    HTTP_BAD_FIELD_NAME,
    HTTP_BAD_FIELD_VALUE,
    HTTP_FOLDED_FIELD,
    HTTP_NO_HOST,
    HTTP_BAD_HOST,
    HTTP_REPEATED_HOST,
    HTTP_BAD_LENGTH,
    HTTP_REPEATED_LENGTH,
    HTTP_LENGTH_WITH_CODING,
    HTTP_CODING_IN_1_0,
    HTTP_BAD_CODING,
    HTTP_BAD_CHUNK_SIZE,
    HTTP_BAD_CHUNK_EXTENSION,
    HTTP_BAD_CHUNK_END,
    HTTP_BAD_TRAILER,
    HTTP_TRUNCATED,

    HTTP_HEAD_OVERDUE,
    HTTP_BODY_OVERDUE,

    HTTP_TARGET_TOO_LONG,
    HTTP_FIELDS_TOO_LARGE,
    HTTP_TOO_MANY_FIELDS,
    HTTP_BODY_TOO_LARGE,
    HTTP_CHUNK_LINE_TOO_LONG,
    HTTP_TRAILERS_TOO_LARGE,

    HTTP_UNKNOWN_EXPECTATION,
    HTTP_UNKNOWN_CODING,
    HTTP_UNKNOWN_VERSION,
    HTTP_TUNNEL,

    HTTP_INVALID_RESPONSE,
    HTTP_NO_MEMORY,
    HTTP_TOO_MUCH_HELD,
    HTTP_ABANDONED,
    HTTP_ANSWER_OVERDUE,
    HTTP_TOO_LATE_TO_SWITCH,
};

/* The response for a refusal: its status, and JSON that names the cause. */
fk_http_response fk__http_refusal(enum http_verdict verdict);

#endif
