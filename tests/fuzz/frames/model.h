/* What fyke/frame.h promises, worked out from the whole input at once. */
#ifndef TESTS_FUZZ_FRAMES_MODEL_H
#define TESTS_FUZZ_FRAMES_MODEL_H

#include <fyke/frame.h>

/* Each notes a "frame" or an "error" for all that the decoder must hand on. */
void model_delimited(fk_buf *out, const fk_delimiter_options *options, fk_bytes in);
void model_lines(fk_buf *out, const fk_line_options *options, fk_bytes in);
void model_fixed(fk_buf *out, const fk_fixed_options *options, fk_bytes in);
void model_length(fk_buf *out, const fk_length_options *options, fk_bytes in);

#endif
