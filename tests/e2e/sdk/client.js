// The stock client, pointed at the gateway that test_gateway_sdk.py has started.
const { test } = require("node:test");
const { Redis } = require("@upstash/redis");

function connect(options = {}) {
  return new Redis({
    url: process.env.UPSTASH_REDIS_REST_URL,
    token: process.env.UPSTASH_REDIS_REST_TOKEN,
    responseEncoding: process.env.ENCODING === "base64" && "base64",
    retry: false, // a retry would hide a dropped connection
    ...options,
  });
}

// A test that is given a client of an empty database.
function redisTest(name, body) {
  test(name, async () => {
    const redis = connect();
    await redis.flushdb();
    await body(redis);
  });
}

module.exports = { connect, redisTest };
