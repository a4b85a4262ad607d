/*
 * Logging: one line per event, on standard error. Any thread may log. A line that the reader has no
 * room for is dropped, and a later one says how many were.
 */
#ifndef FYKE_LOG_H
#define FYKE_LOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { FK_LOG_ERROR, FK_LOG_WARN, FK_LOG_INFO, FK_LOG_DEBUG } fk_log_level;
typedef enum { FK_LOG_TEXT, FK_LOG_JSON } fk_log_format;

typedef struct {
    fk_log_level level; /* what is less important is left out */
    fk_log_format format;
    bool access; /* protocols log each request, whatever the level */
} fk_log_options;

/* At first: FK_LOG_INFO, as text. fk_serve() sets them from its own. Set them before threads. */
void fk_log_set_options(fk_log_options options);
fk_log_options fk_log_get_options(void);

/* Changes the level alone. */
void fk_log_set_level(fk_log_level level);

/* Whether a line of this level would be logged: for skipping the work of building one. */
bool fk_log_is_enabled(fk_log_level level);

/*
 * Logs the time, the level, the process id and the message. Control characters and invalid UTF-8
 * are escaped, so a peer's text cannot forge a line. A message is cut at 1,000 bytes. errno is
 * preserved.
 *
 * Under fk_serve(), errors and warnings with the same `format` are limited to 20 in 5 seconds.
 */
void fk_log(fk_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct {
    const char *name; /* a plain word */
    const char *text; /* if it is NULL, the value is the number */
    uint64_t number;
} fk_log_field;

/* Logs a request, if the access log is on. Fields past a line's 4,096 bytes are cut or left out. */
void fk_log_access(const fk_log_field *fields, size_t count);

#ifdef __cplusplus
}
#endif

#endif
