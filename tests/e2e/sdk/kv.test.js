const { deepStrictEqual: same } = require("node:assert");
const { test } = require("node:test");
const { createClient } = require("@vercel/kv");

test("@vercel/kv", async () => {
  const kv = createClient({
    url: process.env.UPSTASH_REDIS_REST_URL,
    token: process.env.UPSTASH_REDIS_REST_TOKEN,
    responseEncoding: process.env.ENCODING === "base64" && "base64",
    retry: false,
  });
  await kv.flushdb();
  const names = Array.from({ length: 300 }, (_, i) => `user:${i}`);
  await Promise.all(names.map((name) => kv.set(name, { name }, { ex: 600 })));
  same(await kv.get("user:7"), { name: "user:7" });

  const found = new Set();
  for await (const key of kv.scanIterator({ match: "user:*" })) found.add(key);
  same(found, new Set(names));
  same(await kv.multi().incr("n").incr("n").exec(), [1, 2]);
});
