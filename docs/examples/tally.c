/* The server of docs/guide.md. Try it with: nc 127.0.0.1 7000 */
#include "tally.h"

#include <fyke/server.h>

int main(int argc, char **argv)
{
    fk_timeout_options patience = { 0 };
    fk_server server = {
        .listen = "127.0.0.1:7000",
        .pipeline = TALLY_PIPELINE(&patience),
        .options = FK_OPTIONS({ .name = "patience",
                                .help = "How long a client may go without sending a line.",
                                .preset = "5m",
                                .min = FK_MS(1),
                                .time = &patience.timeout }),
    };

    return fk_serve(argc, argv, &server);
}
