/* Both sides of the default limits on routes, uploads, cookies, event streams and files. */
#include "lib/web/file_cache.h"
#include "tests/unit/web/service.h"

#include <fyke/cookie.h>
#include <fyke/router.h>
#include <fyke/sse.h>

#include <errno.h>
#include <unistd.h>

#define MULTIPART "Content-Type: multipart/form-data; boundary="
#define DISPOSITION "Content-Disposition: form-data; name=a"
#define FOUR_PARAMETERS(letter) "/:" letter "1/:" letter "2/:" letter "3/:" letter "4"
#define SIXTEEN_PARAMETERS                                                                         \
    FOUR_PARAMETERS("a") FOUR_PARAMETERS("b") FOUR_PARAMETERS("c") FOUR_PARAMETERS("d")

static void answer(fk_ctx *ctx, const fk_route_request *request)
{
    fk_bytes last = request->http->path.len > 1 ? fk_route_param(request, "d4") : FK_LIT("");

    fk_http_respond(ctx, &(fk_http_response){ .id = request->http->id, .body = last });
}

static void serve_route(const char *pattern)
{
    static const fk_upload_options defaults;

    connect_to(FK_PIPELINE(fk_http_server(NULL),
                           fk_router(FK_ROUTES({ pattern, answer, .upload = &defaults }))));
}

static void serve_17_parameters(void *arg)
{
    (void)arg;
    serve_route(SIXTEEN_PARAMETERS "/:e");
}

static void a_route_has_16_parameters(void **state)
{
    (void)state;
    serve_route(SIXTEEN_PARAMETERS);
    assert_string_equal(body_of(ask("POST /1/2/3/4/5/6/7/8/9/10/11/12/13/14/15/16")), "16");
    assert_aborts(serve_17_parameters, NULL, "has too many parameters");
}

/* Uploads `count` equal parts, each with this end of its headers and `size` bytes. */
static const char *upload(int count, const char *headers, int size)
{
    fk_buf body = { 0 };

    while (count-- > 0)
        fk_buf_printf(&body, "--B\r\n" DISPOSITION "%s\r\n\r\n%*s\r\n", headers, size, "");
    fk_buf_put(&body, FK_LIT("--B--"));
    serve_route("/");
    send_head("POST /", MULTIPART "B\r\n", fk_buf_len(&body));
    fk_embedded_feed(channel, fk_buf_bytes(&body));
    fk_buf_clear(&body);
    return output();
}

static void an_upload_has_1000_fields_10_files_and_1_mib_of_text(void **state)
{
    (void)state;
    assert_int_equal(status_of(upload(1000, "", 0)), 200);
    assert_refused(upload(1001, "", 0), 413, "more than 1000 fields");
    assert_int_equal(status_of(upload(10, "; filename=f", 1)), 200);
    assert_refused(upload(11, "; filename=f", 1), 413, "too many files");
    assert_int_equal(status_of(upload(1, "", (1 << 20) - (int)strlen("a"))), 200);
    assert_refused(upload(1, "", 1 << 20), 413, "not files are too large");
}

static void an_upload_has_1_gib(void **state)
{
    (void)state;
    serve_route("/");
    send_head("POST /", "Expect: 100-continue\r\n", 1 << 30);
    assert_int_equal(status_of(output()), 100);
    serve_route("/");
    send_head("POST /", "Expect: 100-continue\r\n", (1 << 30) + 1);
    assert_refused(output(), 413, "upload is too large");
}

static void a_part_has_8_kib_of_headers(void **state)
{
    const int room = 8192 - (int)strlen(DISPOSITION "\r\nA:\r\n\r\n");
    char more[8192];

    (void)state;
    snprintf(more, sizeof more, "\r\nA:%0*d", room, 0);
    assert_int_equal(status_of(upload(1, more, 0)), 200);
    snprintf(more, sizeof more, "\r\nA:%0*d", room + 1, 0);
    assert_refused(upload(1, more, 0), 413, "headers are too large");
}

static void a_boundary_has_70_bytes(void **state)
{
    char type[200], body[100];

    (void)state;
    for (int size = 70; size <= 71; size++) {
        snprintf(type, sizeof type, MULTIPART "%0*d\r\n", size, 0);
        snprintf(body, sizeof body, "--%0*d--", size, 0);
        serve_route("/");
        assert_int_equal(status_of(ask_with("POST /", type, body)), size == 70 ? 200 : 400);
    }
}

static void cookies_after_the_first_1000_are_ignored(void **state)
{
    fk_buf text = { 0 };
    fk_form form;

    (void)state;
    for (int i = 1; i <= 1001; i++)
        fk_buf_printf(&text, "c%d=; ", i);
    fk_http_header header = { FK_LIT("Cookie"), fk_buf_bytes(&text) };
    fk_http_request request = { .headers = &header, .header_count = 1 };
    assert_int_equal(fk_form_from_cookies(&form, &request), 0);
    assert_non_null(fk_form_find(&form, "c1000"));
    assert_null(fk_form_find(&form, "c1001"));
    fk_form_clear(&form);
    fk_buf_clear(&text);
}

static void a_cookie_has_4096_bytes(void **state)
{
    char value[4096];
    size_t room = sizeof value - strlen("a=; Path=/; SameSite=Lax; HttpOnly");
    fk_cookie cookie = { "a", .value = fk_view(memset(value, 'v', sizeof value), room) };
    fk_set_cookie out;

    (void)state;
    assert_int_equal(fk_cookie_format(&out, &cookie), 0);
    cookie.value.len++;
    assert_int_equal(fk_cookie_format(&out, &cookie), -E2BIG);
}

static void start_event_stream(void *count)
{
    fk_http_header headers[9];

    for (size_t i = 0; i < COUNT(headers); i++)
        headers[i] = (fk_http_header){ FK_LIT("A"), FK_LIT("b") };
    connect_to(FK_PIPELINE(fk_http_server(NULL), fk_sse(NULL)));
    send_head("GET /", "", 0);
    fk_sse_respond(fk_pipeline_end(fk_embedded_head(channel)), 1, headers, *(size_t *)count);
}

static void an_event_stream_has_8_headers(void **state)
{
    (void)state;
    start_event_stream(&(size_t){ 8 });
    assert_int_equal(status_of(output()), 200);
    assert_aborts(start_event_stream, &(size_t){ 9 }, "the headers fit");
}

/* Opens `count` files of this size, and returns how many the cache has kept. */
static int count_cached(int count, off_t size, bool is_in_memory)
{
    char folder[] = "/tmp/fyke-cache-XXXXXX", first[64], name[64];
    int cached = 0;
    fk_loop *loop;

    assert_int_equal(fk_loop_new(&loop, NULL), 0);
    snprintf(first, sizeof first, "%s/XXXXXX", mkdtemp(folder));
    int fd = mkstemp(first);
    assert_int_equal(ftruncate(fd, size) | close(fd), 0);
    for (int i = 0; i < count; i++) {
        struct web_file *file;

        snprintf(name, sizeof name, "%s/%d", folder, i);
        assert_int_equal(link(first, name), 0);
        assert_int_equal(fk__web_file_open(&file, loop, folder, fk_text(name + sizeof folder)), 0);
        assert_int_equal(file->fd < 0, is_in_memory);
        cached += file->references > 1;
        fk__web_file_release(file);
        unlink(name);
    }
    fk_loop_free(loop);
    assert_int_equal(unlink(first) | rmdir(folder), 0);
    return cached;
}

static void the_file_cache_has_2048_files_8_mib_and_64_descriptors(void **state)
{
    (void)state;
    assert_int_equal(count_cached(2049, 1, true), 2048);
    assert_int_equal(count_cached(128, 64 << 10, true), 127); /* their names take room too */
    assert_int_equal(count_cached(65, (64 << 10) + 1, false), 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_has_16_parameters),
        cmocka_unit_test(an_upload_has_1000_fields_10_files_and_1_mib_of_text),
        cmocka_unit_test(an_upload_has_1_gib),
        cmocka_unit_test(a_part_has_8_kib_of_headers),
        cmocka_unit_test(a_boundary_has_70_bytes),
        cmocka_unit_test(cookies_after_the_first_1000_are_ignored),
        cmocka_unit_test(a_cookie_has_4096_bytes),
        cmocka_unit_test(an_event_stream_has_8_headers),
        cmocka_unit_test(the_file_cache_has_2048_files_8_mib_and_64_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, disconnect);
}
