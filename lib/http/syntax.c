/* The table of character classes, which the compiler works out from their definitions. */
#include "lib/http/syntax.h"

#define IN(c, first, last) ((c) >= (first) && (c) <= (last))
#define ALPHANUMERIC(c) (IN(c, '0', '9') || IN(c, 'A', 'Z') || IN(c, 'a', 'z'))

/* Letters, digits and !#$%&'*+-.^_`|~ */
#define TOKEN(c)                                                                                   \
    (ALPHANUMERIC(c) || (c) == '!' || IN(c, '#', '\'') || IN(c, '*', '+') || IN(c, '-', '.') ||    \
     IN(c, '^', '`') || (c) == '|' || (c) == '~')

/* Letters, digits and !$%&'()*+,-.:;=[]_~ */
#define HOST(c)                                                                                    \
    (ALPHANUMERIC(c) || (c) == '!' || IN(c, '$', '.') || IN(c, ':', ';') || (c) == '=' ||          \
     (c) == '[' || (c) == ']' || (c) == '_' || (c) == '~')

#define TARGET(c) ((c) > ' ' && (c) != 0x7f)
#define BLANK(c) ((c) == ' ' || (c) == '\t')

#define CLASSES(c)                                                                                 \
    (TOKEN(c) * HTTP_CLASS_TOKEN | HOST(c) * HTTP_CLASS_HOST |                                     \
     TARGET(c) * (HTTP_CLASS_TARGET | HTTP_CLASS_VALUE) |                                          \
     BLANK(c) * (HTTP_CLASS_BLANK | HTTP_CLASS_VALUE))
#define CLASSES_4(c) CLASSES(c), CLASSES((c) + 1), CLASSES((c) + 2), CLASSES((c) + 3)
#define CLASSES_16(c) CLASSES_4(c), CLASSES_4((c) + 4), CLASSES_4((c) + 8), CLASSES_4((c) + 12)
#define CLASSES_64(c)                                                                              \
    CLASSES_16(c), CLASSES_16((c) + 16), CLASSES_16((c) + 32), CLASSES_16((c) + 48)

const unsigned char fk__http_classes[256] = { CLASSES_64(0), CLASSES_64(64), CLASSES_64(128),
                                              CLASSES_64(192) };
