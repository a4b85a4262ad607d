#include "worker/gateway/protocol/refusal.h"

#include <stdarg.h>
#include <stdio.h>

bool refuse(struct refusal *refusal, int status, const char *format, ...)
{
    va_list args;

    refusal->status = status;
    va_start(args, format);
    vsnprintf(refusal->text, sizeof refusal->text, format, args);
    va_end(args);
    return false;
}

bool refuse_for_memory(struct refusal *refusal)
{
    return refuse(refusal, 503, "the server has no memory for this request now");
}

bool refusal_is_lasting(fk_bytes error)
{
    fk_bytes code;

    fk_split(&error, ' ', &code);
    return fk_equal(code, FK_LIT("ERR")) || fk_equal(code, FK_LIT("NOPERM"));
}
