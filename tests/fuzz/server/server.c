/*
 * What a server reads besides its clients: the packets between its processes, the state of a
 * connection that moves, and the configuration file. An input's first byte picks one.
 */
#include "tests/fuzz/server/parts.h"

void fuzz(fk_bytes input)
{
    static void (*const parts[])(fk_bytes) = {
        fuzz_control, fuzz_handoff, fuzz_peer_table, fuzz_saved_channel, fuzz_config,
    };
    unsigned part = choose(&input, COUNT(parts));

    parts[part](input);
}
