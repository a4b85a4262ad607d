const { deepStrictEqual: same, match } = require("node:assert");
const diagnostics = require("node:diagnostics_channel");
const { EventEmitter, on } = require("node:events");
const { redisTest } = require("./client.js");

const streams = [];
diagnostics.subscribe("undici:client:sendHeaders", ({ request, socket }) => {
  if (request.path.includes("subscribe")) streams.push(socket);
});

// Node 18's fetch ignores an abort once its request has been garbage collected. The stream would
// then stay open, and the process would never exit.
async function leave(subscriber) {
  await subscriber.unsubscribe();
  for (const socket of streams.splice(0)) socket.destroy();
}

// Gives a function that waits for the subscriber's next event, as [type, data].
function listen(subscriber) {
  const emitter = new EventEmitter();
  for (const type of ["subscribe", "psubscribe", "message", "pmessage", "error"]) {
    subscriber.on(type, (data) => emitter.emit("event", type, data));
  }
  const events = on(emitter, "event");
  return async () => (await events.next()).value;
}

redisTest("messages come back as they were published", async (redis) => {
  const subscriber = redis.subscribe("room/1");
  const next = listen(subscriber);
  same(await next(), ["subscribe", 1]);
  for (const message of ["text", "a,b", { nested: [1, "\n"] }, 7, "two\n\ndata: lines\r\n"]) {
    await redis.publish("room/1", message);
    same(await next(), ["message", { channel: "room/1", message }]);
  }
  await leave(subscriber);
});

redisTest("patterns", async (redis) => {
  const subscriber = redis.psubscribe("room:*");
  const next = listen(subscriber);
  same(await next(), ["psubscribe", 1]);
  await redis.publish("room:2", "hi");
  same(await next(), ["pmessage", { pattern: "room:*", channel: "room:2", message: "hi" }]);
  await leave(subscriber);
});

redisTest("a message that the client cannot read is an error, and the next arrives", async (redis) => {
  const subscriber = redis.subscribe("big");
  const next = listen(subscriber);
  await next();
  await redis.publish("big", "x".repeat(2 << 20));
  await redis.publish("big", "small");
  const [type, { message }] = await next();
  same(type, "error");
  match(message, /1 MiB/);
  same(await next(), ["message", { channel: "big", message: "small" }]);
  await leave(subscriber);
});
