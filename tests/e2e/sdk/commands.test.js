// Single commands of @upstash/redis, one test for each family.
const { deepStrictEqual: same, ok, rejects } = require("node:assert");
const { createHash } = require("node:crypto");
const { Redis } = require("@upstash/redis");
const { connect, redisTest: test } = require("./client");

test("a client with nothing but defaults", async () => {
  const redis = Redis.fromEnv();
  same(await redis.ping(), "PONG");
  same(await redis.set("k", { list: [1, "é"] }), "OK");
  same(await redis.get("k"), { list: [1, "é"] });
});

test("values come back as they went in, batched or not", async (batching) => {
  const values = ["OK", "abcd", "", "a\0b\r\n", '"\\', "é€😀", 42, -1.5, true, [1, [null]], {}];
  for (const redis of [batching, connect({ enableAutoPipelining: false })]) {
    for (const value of [...values, "x".repeat(2_000_000)]) {
      same(await redis.set("k", value), "OK");
      same(await redis.get("k"), value);
      same(await redis.mget("k", "absent"), [value, null]);
    }
  }
});

test("strings and counters", async (redis) => {
  same(await redis.set("k", "a", { nx: true, ex: 900 }), "OK");
  same(await redis.set("k", "b", { nx: true }), null);
  same(await redis.append("k", "bc"), 3);
  same(await redis.getrange("k", 1, 2), "bc");
  same(await redis.getdel("k"), "abc");
  same(await redis.mset({ a: 1, b: 2 }), "OK");
  same(await redis.incrby("a", 41), 42);
  same(await redis.incrbyfloat("b", 0.5), 2.5);
});

test("keys", async (redis) => {
  await redis.mset({ "user:1": "a", "user:2": "b", other: "c" });
  same((await redis.keys("user:*")).sort(), ["user:1", "user:2"]);
  same(await redis.scan(0, { match: "oth*", count: 100 }), ["0", ["other"]]);
  same(await redis.expire("other", 900), 1);
  ok((await redis.ttl("other")) > 0);
  same(await redis.rename("other", "renamed"), "OK");
  same(await redis.type("renamed"), "string");
  same(await redis.del("user:1", "absent"), 1);
  same(await redis.dbsize(), 2);
});

test("hashes", async (redis) => {
  same(await redis.hset("h", { name: "Ada", born: 1815, tags: ["a"] }), 3);
  same(await redis.hincrby("h", "born", 1), 1816);
  same(await redis.hgetall("h"), { name: "Ada", born: 1816, tags: ["a"] });
  same(await redis.hmget("h", "name", "absent"), { name: "Ada", absent: null });
  same(await redis.hscan("h", 0, { match: "n*" }), ["0", ["name", "Ada"]]);
  same(await redis.hgetall("absent"), null);
});

test("lists", async (redis) => {
  same(await redis.rpush("l", "a", "OK", { c: 3 }), 3);
  same(await redis.lrange("l", 0, -1), ["a", "OK", { c: 3 }]);
  same(await redis.lmove("l", "m", "left", "right"), "a");
  same(await redis.lpop("l", 2), ["OK", { c: 3 }]);
  same(await redis.lpop("l", 2), null);
});

test("sets and sorted sets", async (redis) => {
  same(await redis.sadd("s", "a", "b"), 2);
  same(await redis.smismember("s", ["a", "z"]), [1, 0]);
  same((await redis.smembers("s")).sort(), ["a", "b"]);
  same(await redis.zadd("z", { score: 1.5, member: "a" }, { score: -2, member: "b" }), 2);
  same(await redis.zincrby("z", 1, "a"), 2.5);
  same(await redis.zrange("z", 0, -1, { withScores: true }), ["b", -2, "a", 2.5]);
  same(await redis.zrange("z", 0, "+inf", { byScore: true }), ["a"]);
});

test("streams", async (redis) => {
  same(await redis.xadd("x", "1-1", { field: "value" }), "1-1");
  same(await redis.xrange("x", "-", "+"), { "1-1": { field: "value" } });
  same(await redis.xread("x", "0"), [["x", [["1-1", ["field", "value"]]]]]);
  same(await redis.xgroup("x", { type: "CREATE", group: "g", id: "0" }), "OK");
  same(await redis.xreadgroup("g", "me", "x", ">"), [["x", [["1-1", ["field", "value"]]]]]);
  same(await redis.xack("x", "g", "1-1"), 1);
});

test("bits, estimates, places and publishing", async (redis) => {
  same(await redis.setbit("bits", 9, 1), 0);
  const fields = redis.pipeline().bitfield("bits").incrby("u8", 0, 5).get("u8", 8).exec();
  same(await fields.exec(), [[5, 64]]);
  same(await redis.pfadd("seen", "a", "b"), 1);
  same(await redis.pfcount("seen"), 2);
  same(await redis.geoadd("map", { longitude: 13.4, latitude: 52.5, member: "Berlin" }), 1);
  ok(Math.abs((await redis.geopos("map", "Berlin"))[0].lat - 52.5) < 0.001);
  same(await redis.publish("channel", "message"), 0);
});

test("scripts", async (redis) => {
  same(await redis.eval("return {KEYS[1], {ARGV[1], 3}}", ["k"], ["a"]), ["k", ["a", 3]]);
  for (const firstLine of ["", "#!lua flags=allow-key-locking"]) {
    const script = `${firstLine}\nreturn ARGV[1]`;
    const hash = createHash("sha1").update(script).digest("hex");
    same(await redis.scriptLoad(script), hash);
    same(await redis.scriptExists(hash, "0".repeat(40)), [1, 0]);
    same(await redis.evalsha(hash, [], ["a"]), "a");
    same(await redis.scriptFlush(), "OK");
    await rejects(redis.evalsha(hash, [], ["a"]), /NOSCRIPT/);
  }
});

test("errors are thrown with their cause, batched or not", async (batching) => {
  await batching.set("k", "text");
  for (const redis of [batching, connect({ enableAutoPipelining: false })]) {
    await rejects(redis.lpop("k"), { name: "UpstashError", message: /WRONGTYPE/ });
    await rejects(redis.exec(["NONSENSE"]), { name: "UpstashError", message: /unknown/ });
    await rejects(redis.exec(["CONFIG", "GET", "port"]), { name: "UpstashError" });
  }
  await rejects(connect({ token: "wrong" }).get("k"), { name: "UpstashError", message: /token/i });
});
