/* Compressed HTTP bodies. Each of these stages goes between the HTTP codec and the handlers. */
#ifndef FYKE_COMPRESS_H
#define FYKE_COMPRESS_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field. */
typedef struct {
    int level;         /* from 1, the fastest, to 9, the smallest; 4 */
    size_t min_size;   /* a body that is known to be shorter is left as it is; 1 KiB */
    size_t max_queued; /* a write that finds more than this waiting is -ENOBUFS; 64 MiB */

    /* Which types to compress, given without parameters. By default text, JSON, XML and the like.
     */
    bool (*compresses)(fk_bytes type);

    uint64_t reserved_[4];
} fk_http_compressor_options;

/*
 * Compresses responses with gzip, for clients that accept it. Named "compressor". `options` may be
 * NULL. It leaves alone those with Content-Encoding, a range, a digest or `no-transform`.
 *
 * Each chunk can be decoded as soon as it arrives. A long body or a file is compressed a part at a
 * time, while the channel is writable, and fk_close() waits for that. A response moves to another
 * worker at any point.
 */
fk_stage fk_http_compressor(const fk_http_compressor_options *options);

/* Zero is the default. */
typedef struct {
    size_t max_body; /* a body that expands to more gets 413; 64 MiB */
    uint64_t reserved_[2];
} fk_http_decompressor_options;

/*
 * Expands request bodies in gzip or deflate, whole or streamed. Named "decompressor". `options` may
 * be NULL. Later handlers read the request without Content-Encoding and Content-Length.
 *
 * Another coding gets 415, and a damaged body 400. If that body was streamed, it has no last chunk
 * and the channel closes. A streamed body moves to another worker as it arrives.
 */
fk_stage fk_http_decompressor(const fk_http_decompressor_options *options);

#ifdef __cplusplus
}
#endif

#endif
