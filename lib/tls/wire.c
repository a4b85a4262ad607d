/* The BIO's methods. */
#include "lib/tls/wire.h"

#include <sys/param.h>

static int wire_read(BIO *bio, char *room, size_t size, size_t *count)
{
    fk__wire *wire = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    *count = MIN(size, wire->in.len);
    if (*count == 0) {
        BIO_set_retry_read(bio);
        return false;
    }
    memcpy(room, wire->in.ptr, *count);
    wire->in = fk_skip(wire->in, *count);
    return true;
}

/* A lack of memory shows in the buffer, and ends the channel once OpenSSL has returned. */
static int wire_write(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    fk__wire *wire = BIO_get_data(bio);

    fk_buf_put(&wire->out, fk_view(bytes, size));
    *count = size;
    return true;
}

static long wire_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *fk__wire_method_new(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "fyke channel");

    if (method) {
        BIO_meth_set_read_ex(method, wire_read);
        BIO_meth_set_write_ex(method, wire_write);
        BIO_meth_set_ctrl(method, wire_control);
    }
    return method;
}

BIO *fk__wire_bio_new(const BIO_METHOD *method, fk__wire *wire)
{
    BIO *bio = BIO_new(method);

    if (bio) {
        BIO_set_data(bio, wire);
        BIO_set_init(bio, true);
    }
    return bio;
}
