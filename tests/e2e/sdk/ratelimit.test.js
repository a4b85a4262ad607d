// Every algorithm of @upstash/ratelimit.
const { deepStrictEqual: same } = require("node:assert");
const { MultiRegionRatelimit, Ratelimit } = require("@upstash/ratelimit");
const { redisTest: test } = require("./client");

// Windows start at multiples of their length, so no run crosses the end of this one.
const WINDOW = "100000 d";

// The limiter's own cache and its timeout would each answer without the gateway.
const FROM_REDIS = { ephemeralCache: false, timeout: 0 };

async function allowed(limiter, user, count) {
  const successes = [];
  while (successes.length < count) {
    const { success, pending } = await limiter.limit(user);
    await pending;
    successes.push(success);
  }
  return successes;
}

const algorithms = {
  fixedWindow: (limit) => Ratelimit.fixedWindow(limit, WINDOW),
  slidingWindow: (limit) => Ratelimit.slidingWindow(limit, WINDOW),
  tokenBucket: (limit) => Ratelimit.tokenBucket(1, WINDOW, limit),
};

for (const [name, allowing] of Object.entries(algorithms)) {
  test(`${name}(2) allows two calls and refuses the third`, async (redis) => {
    const limiter = new Ratelimit({ redis, limiter: allowing(2), ...FROM_REDIS });
    same(await allowed(limiter, "ada", 3), [true, true, false]);
    same(await allowed(limiter, "bob", 1), [true]);
    same((await limiter.getRemaining("bob")).remaining, 1);
    await limiter.resetUsedTokens("ada");
    same(await allowed(limiter, "ada", 1), [true]);
  });

  test(`${name} allows exactly its limit of concurrent calls`, async (redis) => {
    await redis.scriptFlush();
    const limiter = new Ratelimit({ redis, limiter: allowing(20), ...FROM_REDIS });
    const answers = await Promise.all(Array.from({ length: 50 }, () => limiter.limit("ada")));
    same(answers.filter((answer) => answer.success).length, 20);
  });
}

test("cachedFixedWindow shares its count through Redis", async (redis) => {
  const limiter = Ratelimit.cachedFixedWindow(3, WINDOW);
  const instance = () => new Ratelimit({ redis, limiter, timeout: 0 });
  same(await allowed(instance(), "ada", 2), [true, true]);
  same(await allowed(instance(), "ada", 1), [true]);
  same(await allowed(instance(), "ada", 1), [false]);
});

for (const name of ["fixedWindow", "slidingWindow"]) {
  test(`the multi-region ${name} works too`, async (redis) => {
    const limiter = MultiRegionRatelimit[name](2, WINDOW);
    const regions = new MultiRegionRatelimit({ redis: [redis], limiter, ...FROM_REDIS });
    same(await allowed(regions, "ada", 3), [true, true, false]);
  });
}

test("a dynamic limit overrides the configured one", async (redis) => {
  const options = { redis, limiter: algorithms.slidingWindow(5), dynamicLimits: true };
  const limiter = new Ratelimit({ ...options, ...FROM_REDIS });
  await limiter.setDynamicLimit({ limit: 1 });
  same(await allowed(limiter, "ada", 2), [true, false]);
});
