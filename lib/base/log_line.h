/* The form of a log line. */
#ifndef LIB_BASE_LOG_LINE_H
#define LIB_BASE_LOG_LINE_H

#include <fyke/log.h>

/* A pipe takes a line of this size whole, or not at all. */
enum { FK__LOG_LINE_SIZE = 4096, FK__LOG_MAX_MESSAGE = 1000 };

typedef struct {
    fk_log_level level;
    const char *message;
    const fk_log_field *fields;
    size_t field_count;
} fk__log_event;

/* Writes the line, with the time and its newline but no NUL, and returns its length. */
size_t fk__log_line_format(char out[FK__LOG_LINE_SIZE], fk_log_format format, fk__log_event event);

#endif
