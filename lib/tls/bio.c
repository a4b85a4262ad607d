/*
 * A BIO that reads lent bytes and writes into a pooled buffer. BIO_s_mem() would copy the input,
 * and keep its memory while the connection is idle.
 */
#include "lib/tls/bio.h"

#include <sys/param.h>

static int bio_read(BIO *bio, char *room, size_t size, size_t *count)
{
    fk__bio_buffers *buffers = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    *count = MIN(size, buffers->in.len);
    if (*count == 0) {
        BIO_set_retry_read(bio);
        return false;
    }
    memcpy(room, buffers->in.ptr, *count);
    buffers->in = fk_skip(buffers->in, *count);
    return true;
}

/* If memory is short the buffer is marked as failed, which ends the channel after the call. */
static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    fk__bio_buffers *buffers = BIO_get_data(bio);

    fk_buf_put(&buffers->out, fk_view(bytes, size));
    *count = size;
    return true;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *fk__bio_method_new(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "fyke channel");

    if (method) {
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    return method;
}

BIO *fk__bio_new(const BIO_METHOD *method, fk__bio_buffers *buffers)
{
    BIO *bio = BIO_new(method);

    if (bio) {
        BIO_set_data(bio, buffers);
        BIO_set_init(bio, true);
    }
    return bio;
}
