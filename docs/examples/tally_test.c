/* Tests the protocol of docs/guide.md with no socket and no waiting. */
#include "tally.h"

#include <fyke/embedded.h>

#include <stdio.h>

static void expect(fk_embedded *channel, const char *expected)
{
    if (!fk_equal(fk_embedded_output(channel), fk_text(expected))) {
        fprintf(stderr, "the reply was not: %s", expected);
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    static const fk_timeout_options patience = { .timeout = FK_SECONDS(300) };
    fk_embedded *channel;

    if (fk_embedded_new(&channel, TALLY_PIPELINE(&patience)) < 0)
        return EXIT_FAILURE;

    fk_embedded_feed(channel, FK_LIT("add 2\nadd"));
    expect(channel, "2\n");
    fk_embedded_feed(channel, FK_LIT(" 3\r\n\xff\n"));
    expect(channel, "5\nerror: not text\n");
    fk_embedded_advance(channel, FK_SECONDS(300));
    expect(channel, "bye\n");

    fk_embedded_free(channel);
    puts("ok");
    return EXIT_SUCCESS;
}
