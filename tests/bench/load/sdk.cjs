// sdk.cjs PORT CALLERS MILLISECONDS auto|single TOKEN BODY-FILE
//
// A closed-loop load by the stock @upstash/redis, with or without its automatic pipelining. Each
// caller gets "key", which must hold the file's text. It talks to its caller as run.h says.
const { equal } = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { Redis } = require("@upstash/redis");

const [port, callers, milliseconds, mode, token, file] = process.argv.slice(2);
const value = readFileSync(file, "utf8");
const url = `http://127.0.0.1:${port}`;
const redis = new Redis({ url, token, enableAutoPipelining: mode === "auto", retry: false });

// Returns the latencies in seconds, in ascending order.
async function run(duration) {
  const stop = performance.now() + duration;
  const latencies = [];
  const call = async () => {
    for (let began; (began = performance.now()) < stop; ) {
      equal(await redis.get("key"), value);
      latencies.push((performance.now() - began) / 1e3);
    }
  };
  await Promise.all(Array.from({ length: Number(callers) }, call));
  return latencies.sort((a, b) => a - b);
}

async function main() {
  const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  await run(500); // for the connections, and Node's compiler
  console.log("ready");
  await lines.next();

  const began = performance.now();
  const latencies = await run(Number(milliseconds));
  const percentiles = [0.5, 0.99, 0.999].map((at) => latencies[Math.floor(at * latencies.length)]);
  console.log(latencies.length, (performance.now() - began) / 1e3, ...percentiles, 0, 0);
  await lines.next();
  process.exit();
}

main();
