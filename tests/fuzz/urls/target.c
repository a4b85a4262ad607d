/* Compares the gateway's URL parser with a simple model. */
#include "tests/fuzz/urls/target.h"

#include "tests/fuzz/fuzz.h"
#include "worker/gateway/http/url.h"

#include <ctype.h>
#include <stdlib.h>

struct model {
    fk_buf words;
    size_t count;
    bool is_malformed;
};

static void add_word(struct model *model, fk_bytes word)
{
    fk_buf_printf(&model->words, "$%zu\r\n", word.len);
    fk_buf_put(&model->words, word);
    fk_buf_put(&model->words, FK_LIT("\r\n"));
    model->count++;
}

static void add_encoded(struct model *model, fk_bytes text)
{
    fk_buf word = { 0 };

    while (text.len) {
        unsigned char byte = (unsigned char)choose(&text, 256);
        if (byte == '%') {
            unsigned high = choose(&text, 256), low = choose(&text, 256);
            model->is_malformed |= !isxdigit((int)high) || !isxdigit((int)low);
            byte = (unsigned char)strtol((char[]){ (char)high, (char)low, '\0' }, NULL, 16);
        }
        fk_buf_put(&word, fk_view(&byte, 1));
    }
    add_word(model, fk_buf_bytes(&word));
    fk_buf_clear(&word);
}

static void add_path(struct model *model, fk_bytes path)
{
    for (size_t at = 1, start = 1; at <= path.len; at++) {
        if (at == path.len || path.ptr[at] == '/') {
            add_encoded(model, fk_slice(path, start, at - start));
            start = at + 1;
        }
    }
}

static void add_query(struct model *model, fk_bytes query)
{
    for (fk_bytes pair, name; query.len;) {
        fk_split(&query, '&', &pair);
        if (pair.len == 0 || starts_with(pair, "_token=") || fk_equal(pair, FK_LIT("_token")))
            continue;
        bool has_value = fk_split(&pair, '=', &name);
        add_encoded(model, name);
        if (has_value)
            add_encoded(model, pair);
    }
}

static void check_command(const fk_http_request *request, const fk_bytes *body)
{
    struct model model = { 0 };
    fk_buf expected = { 0 }, out = { 0 };
    struct error error;

    add_path(&model, request->path);
    CHECK(url_segment_count(request) == model.count);
    if (body)
        add_word(&model, *body);
    add_query(&model, request->query);
    fk_buf_printf(&expected, "*%zu\r\n", model.count);
    fk_buf_put(&expected, fk_buf_bytes(&model.words));

    if (url_read_command(request, body, &out, &error)) {
        CHECK(!model.is_malformed);
        CHECK_SAME(fk_buf_bytes(&out), fk_buf_bytes(&expected));
    } else {
        CHECK(model.is_malformed && error.kind == ERROR_INVALID);
    }
    fk_buf_clear(&model.words);
    fk_buf_clear(&expected);
    fk_buf_clear(&out);
}

void check_target(fk_bytes target)
{
    fk_http_request request = { .query = target };

    fk_split(&request.query, '?', &request.path);
    check_command(&request, NULL);
    check_command(&request, &target);
}
