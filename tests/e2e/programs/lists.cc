/* A C++ server whose lists outlive the statements and the functions that make them. */
#include <fyke/cxx.hpp>
#include <fyke/server.h>

#include <string>
#include <type_traits>

static_assert(!std::is_convertible<fk::pipeline, const fk_stage *>::value, "it would dangle");
static_assert(!std::is_convertible<fk::options, const fk_option *>::value, "it would dangle");
static_assert(!std::is_convertible<fk::routes, const fk_route *>::value, "it would dangle");
static_assert(!std::is_convertible<fk::stage, fk_stage>::value, "it would dangle");

static const char *greeting;

/* It has a cfg that the library does not copy, so that only its stage keeps that alive. */
struct punctuation {
    std::string mark;
};

static void greet(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    std::string body = greeting + static_cast<const punctuation *>(fk_config(ctx))->mark;
    fk_http_response response = { .id = request->id, .body = fk_text(body.c_str()) };
    fk_http_respond(ctx, &response);
}

static fk_stage greeter(const punctuation *options)
{
    static const fk_handler handler = { .name = "greeter", .on_read = greet };
    return { &handler, options, nullptr };
}

static int add_codec(fk_ctx *ctx, void *codec)
{
    return fk_pipeline_add_first(ctx, *static_cast<const fk::stage *>(codec));
}

static fk::pipeline make_pipeline(fk::stage *codec)
{
    fk::routes routes = { { "/greet" } };
    fk::pipeline pipeline = { fk::stage::initializer(add_codec, codec), fk_router(routes),
                              fk::stage::offload(nullptr, { greeter, { "!" } }) };
    return fk::pipeline(pipeline);
}

int main(int argc, char **argv)
{
    fk::stage codec = { fk_http_server, { .max_body = 4 } };
    fk::pipeline pipeline = make_pipeline(&codec);
    fk::options options = { { .name = "greeting", .text = &greeting } };

    fk_server server = { .pipeline = pipeline, .options = options };
    return fk_serve(argc, argv, &server);
}
