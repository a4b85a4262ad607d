/* Each line goes to everyone who is connected, on every worker. Try it with: nc 127.0.0.1 7000 */
#include <fyke/frame.h>
#include <fyke/server.h>
#include <fyke/topic.h>

static const fk_bytes room = FK_LIT_INIT("room");

static void chat_active(fk_ctx *ctx)
{
    fk_join(ctx, room);
    fk_write_bytes(ctx, FK_LIT("Welcome. Everyone here sees each line that you type.\n"));
}

static void chat_read(fk_ctx *ctx, fk_msg line)
{
    fk_publish(ctx, room, *FK_AS(fk_bytes, line));
}

static const fk_handler chat = {
    .name = "chat",
    .on_active = chat_active,
    .on_read = chat_read,
    .on_drain = fk_close,
    .on_save = fk_save_nothing, /* the topics stage carries the membership through a reload */
};

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:7000",
        .socket.max_queued = 8 << 20, /* whoever falls this far behind is cut off */
        .pipeline = FK_PIPELINE(fk_line_decoder(&(fk_line_options){ .keep_ending = true }),
                                fk_topics(NULL), { .handler = &chat }),
    };
    return fk_serve(argc, argv, &server);
}
