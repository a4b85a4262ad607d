// The stock clients, with a Redis Cluster behind the gateway.
const { deepStrictEqual: same, rejects } = require("node:assert");
const { Ratelimit } = require("@upstash/ratelimit");
const { redisTest: test } = require("./client");

const keys = Array.from({ length: 300 }, (_, index) => `key:${index}`);

test("concurrent calls span the masters", async (redis) => {
  await Promise.all(keys.map((key) => redis.set(key, { key })));
  same(await redis.mget(...keys), keys.map((key) => ({ key })));
  same(await redis.dbsize(), keys.length);
  same(await redis.del(...keys), keys.length);
});

test("a scan's cursor survives the client", async (redis) => {
  await Promise.all(keys.map((key) => redis.set(key, 1)));
  const found = new Set();
  let cursor = "0";
  do {
    const [next, page] = await redis.scan(cursor);
    page.forEach((key) => found.add(key));
    cursor = next;
  } while (cursor !== "0");
  same(found, new Set(keys));
});

test("a transaction needs one slot", async (redis) => {
  same(await redis.multi().incr("{a}1").incr("{a}2").exec(), [1, 1]);
  await rejects(redis.multi().incr("a").incr("b").exec(), /CROSSSLOT/);
});

const WINDOW = "100000 d";
const limiters = {
  fixedWindow: Ratelimit.fixedWindow(20, WINDOW),
  slidingWindow: Ratelimit.slidingWindow(20, WINDOW),
  tokenBucket: Ratelimit.tokenBucket(1, WINDOW, 20),
};

async function allowed(limit, user, calls) {
  const answers = await Promise.all(Array.from({ length: calls }, () => limit.limit(user)));
  return answers.filter((answer) => answer.success).length;
}

for (const [name, limiter] of Object.entries(limiters)) {
  const options = { limiter, ephemeralCache: false, timeout: 0 };

  test(`${name} limits and resets an identifier in braces`, async (redis) => {
    await redis.scriptFlush();
    const limit = new Ratelimit({ redis, ...options });
    for (const user of ["{ada}", "{bob}", "{eve}"]) {
      same(await allowed(limit, user, 50), 20);
      await limit.resetUsedTokens(user);
      same(await allowed(limit, user, 1), 1);
    }
  });

  test(`${name} takes a dynamic limit under a prefix in braces`, async (redis) => {
    const limit = new Ratelimit({ redis, prefix: "{limits}", dynamicLimits: true, ...options });
    await limit.setDynamicLimit({ limit: 3 });
    same(await allowed(limit, "ada", 10), 3);
  });

  test(`${name} with a plain identifier works or says why not`, async (redis) => {
    const count = allowed(new Ratelimit({ redis, ...options }), "ada", 50);
    if (name === "slidingWindow") await rejects(count, /CROSSSLOT/);
    else same(await count, 20);
  });
}
