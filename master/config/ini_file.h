/* The syntax of a configuration file. What its lines mean is in config_file.c. */
#ifndef MASTER_CONFIG_INI_FILE_H
#define MASTER_CONFIG_INI_FILE_H

#include <fyke/bytes.h>

/*
 * Copies of the files that settings were read from, so that undoing a reload can read the same
 * settings whatever is on disk by then. The bytes are a path, its text, the next path and so on,
 * each ending with a zero byte. It starts zeroed; free `bytes`.
 */
typedef struct {
    char *bytes;
    size_t size;
} fk__file_copies;

/* Appends the bytes of other copies. Returns 0 or -ENOMEM. */
int fk__file_copies_append(fk__file_copies *copies, fk_bytes others);

typedef struct {
    int number;
    char *key;   /* in lower case, with - for _; of a heading, its first word */
    char *value; /* without a comment, but still in its quotes; of a heading, the rest */
    enum { FK__INI_HEADING, FK__INI_SETTING } kind;
} fk__ini_line;

/* Starts zeroed. */
typedef struct {
    char *text;
    fk__ini_line *lines;
    size_t count;

    const char *problem; /* why a call returned -EINVAL; it quotes nothing from the file */
    int problem_line;    /* or 0 */
} fk__ini_file;

/*
 * Fills `text` from the file's copy, or else reads the file and adds a copy. `copies` may be NULL.
 * The files of secrets are read with this too. Returns 0, -EINVAL or -ENOMEM.
 */
int fk__ini_file_load(fk__ini_file *file, const char *path, fk__file_copies *copies);

/* Returns the file's text, past any byte order mark. */
const char *fk__ini_file_skip_bom(const fk__ini_file *file);

/* Makes the lines from `text`. Returns 0, -EINVAL or -ENOMEM. */
int fk__ini_file_parse(fk__ini_file *file);

/*
 * Cuts the next value off the text of a setting, in place and without its quotes. It ends at one
 * of the `separators`, quoted or not. *rest becomes NULL after the last. Returns NULL if a quote is
 * misplaced.
 */
char *fk__ini_file_next_value(char **rest, const char *separators);

void fk__ini_file_free(fk__ini_file *file);

/* Cuts the white space off both ends, in place. Returns the new start. */
char *fk__trim(char *text);

#endif
