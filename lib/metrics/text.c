/* Writing them without floating point. */
#include "lib/metrics/text.h"

#include <inttypes.h>

void fk__put_fixed(fk_buf *out, uint64_t units, unsigned decimals)
{
    for (; decimals > 0 && units % 10 == 0; decimals--)
        units /= 10;
    uint64_t one = 1;
    for (unsigned i = 0; i < decimals; i++)
        one *= 10;

    fk_buf_printf(out, "%" PRIu64, units / one);
    if (decimals > 0)
        fk_buf_printf(out, ".%0*" PRIu64, (int)decimals, units % one);
}

void fk__put_amount(fk_buf *out, const fk_metric *metric, uint64_t cell)
{
    bool is_negative = metric->kind == FK_GAUGE && cell > INT64_MAX;
    if (is_negative)
        fk_buf_put(out, FK_LIT("-"));
    fk__put_fixed(out, is_negative ? -cell : cell, metric->decimals);
}

void fk__put_escaped(fk_buf *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            fk_buf_put(out, FK_LIT("\\"));
        fk_buf_put(out, (unsigned char)*text < ' ' ? FK_LIT(" ") : fk_view(text, 1));
    }
}

void fk__put_quoted(fk_buf *out, const char *text)
{
    fk_buf_put(out, FK_LIT("\""));
    fk__put_escaped(out, text, "\"\\");
    fk_buf_put(out, FK_LIT("\""));
}
