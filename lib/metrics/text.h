/* Numbers and strings, in forms that JSON and Prometheus have in common. */
#ifndef LIB_METRICS_TEXT_H
#define LIB_METRICS_TEXT_H

#include <fyke/buf.h>
#include <fyke/metrics.h>

/* Exactly `units` / 10^decimals, in any locale. */
void fk__put_fixed(fk_buf *out, uint64_t units, unsigned decimals);

/* What a counter's or gauge's cell means, or a histogram's sum or bound. */
void fk__put_amount(fk_buf *out, const fk_metric *metric, uint64_t cell);

/* With a backslash before each of `special`, and a space for each control character. */
void fk__put_escaped(fk_buf *out, const char *text, const char *special);
void fk__put_quoted(fk_buf *out, const char *text);

/* Whether the next series has the same name. */
static inline bool fk__family_goes_on(const fk_metric *metric)
{
    return metric->next_ && strcmp(metric->next_->name, metric->name) == 0;
}

#endif
