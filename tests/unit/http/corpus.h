/* Requests, and what the codec must make of each. */
#ifndef TESTS_UNIT_HTTP_CORPUS_H
#define TESTS_UNIT_HTTP_CORPUS_H

#include "tests/unit/http/fixture.h"

#define SEEN_CHUNKED "POST / [Host=h] [Transfer-Encoding=chunked] "

static const struct {
    const char *request;
    const char *seen;
} accepted[] = {
    { GET("/"), "GET / [Host=h] <>" },
    { GET("/a%20b/c?d=e?f"), "GET /a%20b/c?d=e?f [Host=h] <>" },
    { GET("/caf\xc3\xa9/{\"a\":1}"), "GET /caf\xc3\xa9/{\"a\":1} [Host=h] <>" },
    { GET("http://other:80/a?b"), "GET /a?b [Host=other:80] <>" },
    { GET("HTTPS://[::1]?b"), "GET /?b [Host=[::1]] <>" },
    { "\r\n\r\n" GET("/") "\r\n", "GET / [Host=h] <>" },
    { "OPTIONS * HTTP/1.1\r\nHost:\r\n\r\n", "OPTIONS * [Host=] <>" },
    { "M-SEARCH / HTTP/1.2\r\nhOsT:h\r\n\r\n", "M-SEARCH / [hOsT=h] <>" },
    { "HEAD / HTTP/1.0\r\n\r\n", "HEAD / <>" },
    { POST("A: \t b \t c\xff and more than a block \t\r\nA:\r\n"),
      "POST / [Host=h] [A=b \t c\xff and more than a block] [A=] <>" },
    { POST("Content-Length: 0\r\n" EXPECT),
      "POST / [Host=h] [Content-Length=0] [Expect=100-continue] <>" },
    { POST("content-length: 005\r\n") "a\r\nbc", "POST / [Host=h] [content-length=005] <a\r\nbc>" },
    { POST("Content-Length: 1\r\n" EXPECT) "a" GET("/2"),
      "POST / [Host=h] [Content-Length=1] [Expect=100-continue] <a>GET /2 [Host=h] <>" },
    { POST(CHUNKED) "0\r\n\r\n", SEEN_CHUNKED "<>" },
    { POST(CHUNKED) "1\r\na\r\n0A\r\n0123456789\r\nb\r\n\r\n0\r\n\r\nabcd\r\n000\r\n\r\n" GET("/2"),
      SEEN_CHUNKED "<a0123456789\r\n0\r\n\r\nabcd>GET /2 [Host=h] <>" },
    { POST(CHUNKED) "1;a;b=c;d=\"e; \\\"\"\r\nx\r\n0;z\r\nSum: 1\r\nContent-Type: t\r\n\r\n",
      SEEN_CHUNKED "<x>" },
    { POST("Content-Length:\t2\t\r\nExpect:\t100-continue \t\r\n") "ab",
      "POST / [Host=h] [Content-Length=2] [Expect=100-continue] <ab>" },
    { POST("Transfer-Encoding:\tchunked \t \r\n") "1\r\na\r\n0\r\n\r\n", SEEN_CHUNKED "<a>" },
    { "GET / HTTP/1.1\r\nHost:\th\t\r\n\r\n", "GET / [Host=h] <>" },
    { POST("Transfer-Encoding:CHUNKED \r\n") "1\r\na\r\n0\r\n\r\n",
      "POST / [Host=h] [Transfer-Encoding=CHUNKED] <a>" },
};

#define LINE_END 400, "a line does not end with CRLF"
#define METHOD 400, "the request does not start with an HTTP method"
#define TARGET 400, "the request target is malformed"
#define VERSION 400, "the request line does not end with an HTTP version"
#define NAME 400, "a header name is not a token followed by a colon"
#define VALUE 400, "a header value has a control character"
#define FOLDED 400, "a header line starts with white space"
#define LENGTH 400, "Content-Length is not a decimal number of 64 bits"
#define CONFLICT 400, "Content-Length conflicts with Transfer-Encoding"
#define CODING 400, "Transfer-Encoding is not a list that ends with chunked"
#define CHUNK_SIZE 400, "a chunk size is not a hexadecimal number of 64 bits"
#define EXTENSION 400, "a chunk extension is malformed"
#define TRAILER 400, "a trailer is malformed"
#define TOO_LARGE 413, "the body is too large"

static const struct {
    const char *request;
    int status;
    const char *cause;
} refused[] = {
    { "GET / HTTP/1.1\nHost: h\n\n", LINE_END },
    { "GET / HTTP/1.1\r\nHost: h\r\n\n", LINE_END },
    { POST("A: b\rc\r\n"), LINE_END },
    { POST("A: b\n"), LINE_END },
    { "\r" GET("/"), LINE_END },
    { "\r\n\r\n\r\n\r\n\r\n" GET("/"), METHOD },
    { "\x16\x03\x01", METHOD },
    { " " GET("/"), METHOD },
    { "GET\t/ HTTP/1.1\r\n", METHOD },
    { "ABCDEFGHIJKLMNOPQRSTUVWXYZABCDEFG", METHOD },
    { GET(" /"), TARGET },
    { GET("/a\x7f"), TARGET },
    { GET("/a\tb"), TARGET },
    { GET("a"), TARGET },
    { GET("?a"), TARGET },
    { GET("*"), TARGET },
    { GET("ftp://h/"), TARGET },
    { GET("http:/a"), TARGET },
    { GET("http:///a"), TARGET },
    { GET("http://user@h/"), TARGET },
    { GET("/a b"), VERSION },
    { "GET /\r\n", VERSION },
    { "GET / http/1.1\r\n", VERSION },
    { "GET / HTTP/1.10\r\n", VERSION },
    { "GET / HTTP/1.1 \r\n", VERSION },
    { "PRI * HTTP/2.0\r\n\r\n", 505, "the only versions supported are HTTP/1.0 and 1.1" },
    { "CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n", 501, "CONNECT is not supported" },

    { POST("Content-Length : 1\r\n"), NAME },
    { POST(": a\r\n"), NAME },
    { POST("A\r\n"), NAME },
    { POST("\xc3\xa9: a\r\n"), NAME },
    { POST("A: \x01\r\n"), VALUE },
    { POST("A: more than one block of text\x7f and another after it\r\n"), VALUE },
    { POST("Transfer-Encoding: \vchunked\r\n"), VALUE },
    { POST("A: b\r\n c\r\n"), FOLDED },
    { "GET / HTTP/1.1\r\n\tHost: h\r\n\r\n", FOLDED },
    { "GET / HTTP/1.1\r\n\r\n", 400, "Host is missing" },
    { "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400, "Host is malformed" },
    { POST("Host: h\r\n"), 400, "Host is repeated" },
    { POST("Expect: more\r\n"), 417, "the only Expect supported is 100-continue" },

    { POST("Content-Length:\r\n"), LENGTH },
    { POST("Content-Length: +1\r\n"), LENGTH },
    { POST("Content-Length: 1\t1\r\n"), LENGTH },
    { POST("Content-Length: -1\r\n"), LENGTH },
    { POST("Content-Length: 0x1\r\n"), LENGTH },
    { POST("Content-Length: 1, 1\r\n"), LENGTH },
    { POST("Content-Length: 18446744073709551616\r\n"), LENGTH },
    { POST("Content-Length: 18446744073709551615\r\n"), TOO_LARGE },
    { POST("Content-Length: 67108865\r\n" EXPECT), TOO_LARGE },
    { POST("Content-Length: 1\r\nContent-Length: 1\r\n"), 400, "Content-Length is repeated" },
    { POST("Content-Length: 0\r\n" CHUNKED), CONFLICT },
    { POST(CHUNKED "Content-Length: 5\r\n"), CONFLICT },
    { "POST / HTTP/1.0\r\n" CHUNKED "\r\n", 400, "HTTP/1.0 has no Transfer-Encoding" },
    { POST("Transfer-Encoding:\r\n"), CODING },
    { POST("Transfer-Encoding: identity\r\n"), CODING },
    { POST("Transfer-Encoding: chunked, gzip\r\n"), CODING },
    { POST("Transfer-Encoding: chunked;q=1\r\n"), CODING },
    { POST("Transfer-Encoding: chunked\tx\r\n"), CODING },
    { POST(CHUNKED CHUNKED), CODING },
    { POST("Transfer-Encoding: gzip, chunked\r\n"), 501,
      "the only Transfer-Encoding supported is chunked" },

    { POST(CHUNKED) "\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "g\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "0x1\r\n", CHUNK_SIZE },
    { POST(CHUNKED) " 1\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "1 \r\n", CHUNK_SIZE },
    { POST(CHUNKED) "1 ;a\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "-1\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "10000000000000000\r\n", CHUNK_SIZE },
    { POST(CHUNKED) "ffffffffffffffff\r\n", TOO_LARGE },
    { POST(CHUNKED) "1\na\r\n", LINE_END },
    { POST(CHUNKED) "1;a=\"\nb\"\r\n", LINE_END },
    { POST(CHUNKED) "1\r\na\n", LINE_END },
    { POST(CHUNKED) "1;\r\n", EXTENSION },
    { POST(CHUNKED) "1;a=\r\n", EXTENSION },
    { POST(CHUNKED) "1; a\r\n", EXTENSION },
    { POST(CHUNKED) "1;a =b\r\n", EXTENSION },
    { POST(CHUNKED) "1;a=\"b\\\"\r\n", EXTENSION },
    { POST(CHUNKED) "1\r\nab\r\n", 400, "a chunk is longer than its size" },
    { POST(CHUNKED) "0\r\n" GET("/"), TRAILER },
    { POST(CHUNKED) "0\r\nA: \x01\r\n", TRAILER },
    { POST(CHUNKED) "0\r\nContent-Length: 9\r\n", TRAILER },
    { POST(CHUNKED) "0\r\n" CHUNKED, TRAILER },
};

#endif
