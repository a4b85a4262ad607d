// The SDK's part of test_tls_soak.py: a publisher and event streams over HTTPS, with no retries.
// For each line of input it waits until every stream has had a new event, and prints a line of JSON
// with what has gone wrong. The line "end" first stops the publisher.
const diagnostics = require("node:diagnostics_channel");
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Redis } = require("@upstash/redis");

const STREAMS = 6;

const redis = Redis.fromEnv({ enableAutoPipelining: false, retry: false });
const faults = [];
let published = 0;
let running = true;

// fetch() would quietly replace a connection that the server closed between two requests.
diagnostics.subscribe("undici:client:connected", ({ socket }) => {
  socket.on("end", () => faults.push("the server closed a connection"));
  socket.on("error", (error) => error.syscall && faults.push(error.message));
});

async function subscribe() {
  const stream = { last: 0 };
  const subscriber = redis.subscribe("numbers");
  subscriber.on("error", (error) => faults.push(`a stream failed: ${error.message}`));
  subscriber.on("message", ({ message }) => {
    if (message !== stream.last + 1) faults.push(`a stream gave ${message} after ${stream.last}`);
    stream.last = message;
  });
  await new Promise((resolve) => subscriber.on("subscribe", resolve));
  return stream;
}

async function publish() {
  while (running) {
    await redis.publish("numbers", ++published).catch((error) => faults.push(error.message));
    await sleep(2);
  }
}

async function main() {
  const streams = await Promise.all(Array.from({ length: STREAMS }, subscribe));
  const publishing = publish();

  for await (const line of createInterface({ input: process.stdin })) {
    if (line === "end") {
      running = false;
      await publishing;
    }
    const goal = running ? published + 1 : published;
    const isBehind = () => streams.some((stream) => stream.last < goal);
    for (const deadline = Date.now() + 20000; isBehind() && Date.now() < deadline; ) await sleep(5);
    if (isBehind()) faults.push(`a stream has not had event ${goal}`);
    console.log(JSON.stringify({ faults, published }));
  }
  process.exit();
}

main();
