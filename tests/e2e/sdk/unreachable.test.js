// The gateway of this file has no Redis behind it.
const { rejects } = require("node:assert");
const { test } = require("node:test");
const { connect } = require("./client");

test("get throws an error that names Redis, batched or not", async () => {
  for (const enableAutoPipelining of [true, false]) {
    const redis = connect({ enableAutoPipelining });
    await rejects(redis.get("k"), { name: "UpstashError", message: /Redis/ });
  }
});
