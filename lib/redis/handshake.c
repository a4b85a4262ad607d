/* AUTH, SELECT and PING. */
#include "lib/redis/handshake.h"

#include <fyke/resp.h>

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

fk__handshake_step fk__handshake_next(fk__handshake_step step, const fk__redis_url *url)
{
    if (step == FK__HANDSHAKE_START && url->user_may_be_password)
        return FK__HANDSHAKE_TRY_PASSWORD;
    if (step == FK__HANDSHAKE_START && (url->user.len || url->password.len))
        return FK__HANDSHAKE_AUTH;
    if (step < FK__HANDSHAKE_SELECT && url->database != 0)
        return FK__HANDSHAKE_SELECT;
    return step < FK__HANDSHAKE_PING ? FK__HANDSHAKE_PING : FK__HANDSHAKE_DONE;
}

void fk__handshake_ask(fk__handshake_step step, const fk__redis_url *url, fk_buf *out)
{
    char digits[sizeof "-2147483648"];
    fk_bytes args[3];
    size_t count = 0;

    if (step == FK__HANDSHAKE_TRY_PASSWORD) {
        args[count++] = FK_LIT("AUTH");
        args[count++] = fk_view(url->user.bytes, url->user.len);
    } else if (step == FK__HANDSHAKE_AUTH) {
        args[count++] = FK_LIT("AUTH");
        if (url->user.len)
            args[count++] = fk_view(url->user.bytes, url->user.len);
        args[count++] = fk_view(url->password.bytes, url->password.len);
    } else if (step == FK__HANDSHAKE_SELECT) {
        snprintf(digits, sizeof digits, "%d", url->database);
        args[count++] = FK_LIT("SELECT");
        args[count++] = fk_text(digits);
    } else {
        args[count++] = FK_LIT("PING");
    }
    fk_resp_put_command(out, args, count);
}

static bool has_code(fk_bytes error, const char *code)
{
    fk_bytes first_word;
    fk_split(&error, ' ', &first_word);
    return fk_equal(first_word, fk_text(code));
}

/* These refuse PING on a sound connection, where other commands may work or get their own error. */
static bool is_excused(fk_bytes error)
{
    return has_code(error, "NOPERM") || has_code(error, "MISCONF") || has_code(error, "BUSY") ||
           has_code(error, "MASTERDOWN");
}

int fk__handshake_judge(fk__handshake_step step, fk_bytes reply, char problem[FK__PROBLEM_SIZE])
{
    fk_resp_item item = fk_resp_next(&reply);
    fk_bytes expected = step == FK__HANDSHAKE_PING ? FK_LIT("PONG") : FK_LIT("OK");

    if (item.kind == FK_RESP_STATUS && fk_equal(item.text, expected))
        return 0;
    if (item.kind != FK_RESP_ERROR) {
        snprintf(problem, FK__PROBLEM_SIZE, "the server does not answer like Redis");
        return -ECONNREFUSED;
    }
    if (step == FK__HANDSHAKE_PING && is_excused(item.text))
        return 0;

    if (has_code(item.text, "NOAUTH"))
        snprintf(problem, FK__PROBLEM_SIZE,
                 "Redis wants a password, and the URL has none (NOAUTH)");
    else
        fk__quote_error(item.text, problem);
    return has_code(item.text, "LOADING") ? -EAGAIN : -ECONNREFUSED;
}

void fk__quote_error(fk_bytes error, char problem[FK__PROBLEM_SIZE])
{
    /* A server without AUTH goes on: "with args beginning with: 'the password'". */
    fk_bytes echo = FK_LIT(", with args");
    const char *end = memmem(error.ptr, error.len, echo.ptr, echo.len);
    size_t len = end ? (size_t)(end - error.ptr) : error.len;

    snprintf(problem, FK__PROBLEM_SIZE, "%.*s", (int)MIN(len, FK__PROBLEM_SIZE), error.ptr);
}
