/* Comparing and cutting views. */
#include <fyke/bytes.h>

static int ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

bool fk_equal_nocase(fk_bytes a, fk_bytes b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (a.ptr[i] != b.ptr[i] && ascii_lower(a.ptr[i]) != ascii_lower(b.ptr[i]))
            return false;
    return true;
}

bool fk_split(fk_bytes *rest, char separator, fk_bytes *part)
{
    const char *found = rest->len ? memchr(rest->ptr, separator, rest->len) : NULL;

    *part = fk_slice(*rest, 0, found ? (size_t)(found - rest->ptr) : rest->len);
    *rest = fk_skip(*rest, part->len + (found ? 1 : 0));
    return found != NULL;
}
