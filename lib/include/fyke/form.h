/*
 * Forms: the decoded fields of a query or of a request's body. The router (fyke/router.h) reads
 * them for its routes; any other handler can call the functions here.
 */
#ifndef FYKE_FORM_H
#define FYKE_FORM_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { FK_FORM_MAX_FIELDS = 1000 };

/* What is wrong with a request, as a constant: the status to answer with, and a sentence. */
typedef struct {
    int status;
    const char *cause;
} fk_http_problem;

/* All of its text is the client's choice, and may be any bytes. */
typedef struct {
    fk_bytes name;
    fk_bytes value;        /* empty if the content is in `fd` */
    fk_bytes filename;     /* without any folder; empty unless the field is a file */
    fk_bytes content_type; /* may be empty */
    uint64_t size;         /* of the content, wherever it is */
    int fd;                /* of an uploaded file that has no name yet, at offset 0; or -1 */
} fk_form_field;

/* The fields are in the order of the request, and names may repeat. A zeroed form is empty. */
typedef struct {
    const fk_form_field *fields;
    size_t count;
    fk_buf table, text; /* private */
    uint64_t reserved_[2];
} fk_form;

/*
 * Each fills `*out` and returns NULL, or leaves it empty and returns the problem. Pair with
 * fk_form_clear(). A query is read as a form is, so a plus is a space. A body must be whole, and be
 * application/x-www-form-urlencoded or multipart/form-data. An empty body with no type is an empty
 * form.
 */
const fk_http_problem *fk_form_from_query(fk_form *out, fk_bytes query);
const fk_http_problem *fk_form_from_body(fk_form *out, const fk_http_request *request);

/* Frees the memory and closes the files. It leaves the form empty. */
void fk_form_clear(fk_form *form);

/* The first field with this name, or NULL. */
const fk_form_field *fk_form_find(const fk_form *form, const char *name);

/* The value of that field, or empty bytes if there is none. */
fk_bytes fk_form_value(const fk_form *form, const char *name);

/*
 * Gives the file in a field's `fd` a name, so that it outlasts the request. `path` must be on the
 * file system of the upload's folder. Returns 0 or -errno: -EEXIST if the name is taken.
 */
int fk_form_link_file(const fk_form_field *field, const char *path);

#ifdef __cplusplus
}
#endif

#endif
