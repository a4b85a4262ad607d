/* The style and the script go into the page, in place of the tags that name their files. */
#include "worker/admin/dashboard.h"

#include <bsd/stdlib.h>
#include <stdio.h>

/* The assembler seeks the file from the current folder. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `name`
#define EMBED(name, file)                                                                          \
    extern const char name[] __attribute__((visibility("hidden")));                                \
    __asm__(".pushsection .rodata; " #name ": .incbin \"worker/admin/" file "\"; .byte 0; "        \
            ".popsection")
// NOLINTEND(bugprone-macro-parentheses)

EMBED(fk__dashboard_html, "dashboard.html");
EMBED(fk__dashboard_css, "dashboard.css");
EMBED(fk__dashboard_js, "dashboard.js");

/* Appends what comes before `tag`, and returns what comes after. */
static const char *put_until(fk_buf *out, const char *html, const char *tag)
{
    const char *found = strstr(html, tag);
    assert(found && "the page names its style, and then its script");
    fk_buf_put(out, fk_view(html, (size_t)(found - html)));
    return found + strlen(tag);
}

void fk__dashboard_write(fk_buf *out, char policy[FK__POLICY_SIZE])
{
    char nonce[33];
    snprintf(nonce, sizeof nonce, "%08x%08x%08x%08x", arc4random(), arc4random(), arc4random(),
             arc4random());
    snprintf(policy, FK__POLICY_SIZE,
             "default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%s'; img-src data:; "
             "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
             nonce, nonce);

    const char *rest = fk__dashboard_html;
    rest = put_until(out, rest, "<link rel=\"stylesheet\" href=\"dashboard.css\">");
    fk_buf_printf(out, "<style nonce=\"%s\">%s</style>", nonce, fk__dashboard_css);
    rest = put_until(out, rest, "<script type=\"module\" src=\"dashboard.js\"></script>");
    fk_buf_printf(out, "<script type=\"module\" nonce=\"%s\">%s</script>%s", nonce,
                  fk__dashboard_js, rest);
}
