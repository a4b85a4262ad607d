/*
 * The gateway's JSON, with Jansson as a second opinion. Each input is tried as a request's body, as
 * a reply from Redis, and as the text of a string and of an error.
 */
#include "worker/gateway/http/json.h"
#include "lib/redis/framer.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/json/commands.h"
#include "worker/gateway/http/result.h"

#include <fyke/json.h>
#include <fyke/resp.h>
#include <fyke/utf8.h>

#include <jansson.h>
#include <openssl/evp.h>
#include <stdlib.h>

static fk_bytes text_of(const json_t *string)
{
    CHECK(json_is_string(string));
    return fk_view(json_string_value(string), json_string_length(string));
}

/* Takes a run of U+FFFD and of bytes that are not UTF-8, and returns its length. */
static size_t take_damage(fk_bytes *text)
{
    size_t before = text->len;

    for (;;) {
        fk_bytes rest = *text;
        if (starts_with(*text, "\uFFFD"))
            take(text, 3);
        else if (text->len && fk_utf8_scan(take(&rest, 4)).len == 0)
            take(text, 1);
        else
            return before - text->len;
    }
}

/* Valid characters stay as they are. Each U+FFFD stands for one to three bytes. */
static void check_repaired(fk_bytes text, fk_bytes original)
{
    CHECK(fk_utf8_is_valid(text));
    while (text.len || original.len) {
        size_t marks = take_damage(&text) / 3, damage = take_damage(&original);
        CHECK(marks <= damage && damage <= 3 * marks);

        unsigned char lead = original.len ? (unsigned char)original.ptr[0] : 0;
        size_t len = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
        CHECK_SAME(take(&text, len), take(&original, len));
    }
}

static void check_base64(fk_bytes text, fk_bytes original)
{
    unsigned char *bytes = malloc(text.len + 1);
    CHECK(bytes && text.len == (original.len + 2) / 3 * 4);
    CHECK(EVP_DecodeBlock(bytes, (const unsigned char *)text.ptr, (int)text.len) >= 0);
    CHECK_SAME(fk_view(bytes, original.len), original);
    free(bytes);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void check_value(const json_t *value, fk_bytes *reply, enum result_format format)
{
    fk_resp_item item = fk_resp_next(reply);

    if (item.kind == FK_RESP_NULL) {
        CHECK(json_is_null(value));
    } else if (item.kind == FK_RESP_INTEGER) {
        CHECK(json_is_integer(value) && json_integer_value(value) == item.number);
    } else if (item.kind == FK_RESP_ARRAY) {
        CHECK(json_is_array(value) && json_array_size(value) == (size_t)item.number);
        for (size_t i = 0; i < json_array_size(value); i++)
            check_value(json_array_get(value, i), reply, format);
    } else {
        (format == FORMAT_BASE64 ? check_base64 : check_repaired)(text_of(value), item.text);
    }
}

static void check_result(fk_bytes reply, enum result_format format)
{
    bool is_error = reply.ptr[0] == '-';
    bool is_plain = is_error || fk_equal(reply, FK_LIT("+OK\r\n"));
    fk_buf out = { 0 };

    result_put_reply(&out, format, reply);
    json_t *outcome = json_loadb(out.start, fk_buf_len(&out), JSON_ALLOW_NUL, NULL);
    CHECK(json_object_size(outcome) == 1);
    check_value(json_object_get(outcome, is_error ? "error" : "result"), &reply,
                is_plain ? FORMAT_JSON : format);
    json_decref(outcome);
    fk_buf_clear(&out);
}

/* Returns the reply that `bytes` starts with, or nothing. */
static fk_bytes first_reply(fk_bytes bytes)
{
    size_t used;

    return take(&bytes, fk__scan(&(fk__scanner){ 0 }, bytes, &used) == 0 ? used : 0);
}

static void check_round_trip(fk_bytes text)
{
    fk_buf json = { 0 }, again = { 0 };

    fk_json_put_string(&json, text);
    fk_bytes rest = fk_skip(fk_buf_bytes(&json), 1);
    CHECK(!json_take_string(&rest, &again) && rest.len == 0);
    check_repaired(fk_buf_bytes(&again), text);
    fk_buf_clear(&json);
    fk_buf_clear(&again);
}

static void check_error_is_one_reply(fk_bytes input)
{
    char *text = to_string(input);
    fk_buf out = { 0 };

    result_put_error(&out, FORMAT_RESP, text);
    CHECK_SAME(first_reply(fk_buf_bytes(&out)), fk_buf_bytes(&out));
    fk_buf_clear(&out);
    free(text);
}

void fuzz(fk_bytes input)
{
    fk_bytes reply = first_reply(input);

    check_commands(input);
    check_round_trip(input);
    check_error_is_one_reply(input);
    if (reply.len) {
        check_result(reply, FORMAT_JSON);
        check_result(reply, FORMAT_BASE64);
    }
}
