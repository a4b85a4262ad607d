// The three ways in which @upstash/redis sends several commands at once.
const { deepStrictEqual: same, match, rejects } = require("node:assert");
const { connect, redisTest: test } = require("./client");

const upTo = (count) => Array.from({ length: count }, (_, index) => index + 1);

test("concurrent calls are batched, and each gets its own result", async (redis) => {
  same(await Promise.all(upTo(500).map(() => redis.incr("n"))), upTo(500));
  same(redis.pipelineCounter, 1);
});

test("a call that fails does not take its batch with it", async (redis) => {
  const calls = [redis.incr("n"), redis.lpop("n"), redis.json.get("n"), redis.incr("n")];
  const [first, wrongType, unknown, last] = await Promise.allSettled(calls);
  same([first.value, unknown.status, last.value], [1, "rejected", 2]);
  match(wrongType.reason.message, /WRONGTYPE/);
});

test("concurrent calls on many connections each get their own result", async () => {
  const redis = connect({ enableAutoPipelining: false });
  same(await Promise.all(upTo(100).map((number) => redis.echo(number))), upTo(100));
});

for (const kind of ["pipeline", "multi"]) {
  test(`${kind} returns every result in order`, async (redis) => {
    const batch = redis[kind]().set("k", "OK").get("k").hset("h", { a: 1 }).hgetall("h").get("no");
    same(await batch.exec(), ["OK", "OK", 1, { a: 1 }, null]);
  });

  test(`${kind} may be long`, async (redis) => {
    const batch = upTo(5000).reduce((longer) => longer.incr("n"), redis[kind]());
    same(await batch.exec(), upTo(5000));
  });

  test(`${kind} throws or keeps the error of one command`, async (redis) => {
    const batch = () => redis[kind]().incr("n").lpop("n").incr("n");
    await rejects(batch().exec(), /Command 2 .* WRONGTYPE/);
    const [first, failed, last] = await batch().exec({ keepErrors: true });
    same([first.result, last.result], [3, 4]);
    match(failed.error, /WRONGTYPE/);
  });
}

test("a discarded transaction throws and changes nothing", async (redis) => {
  await rejects(redis.multi().incr("n").del().exec(), /wrong number of arguments/);
  same(await redis.get("n"), null);
});
