// The load of test_chaos.py: counters and event streams, through the stock SDK with its retries on.
// For each line of input it waits until everything works, and prints a line of JSON with what went
// wrong since the last. The line "end" also stops the load and checks the counters in Redis.
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Redis } = require("@upstash/redis");

const TAGS = process.env.TAGS.split(",");
const STREAMS_PER_CHANNEL = 3;
const SLOW_SCRIPT = "for i = 1, 50000 do end";

const redis = Redis.fromEnv({ enableAutoPipelining: false });
let running = true;
const newReport = () => ({
  faults: [],
  increments: 0,
  errors: 0,
  messages: 0,
  lateMessages: 0,
  errorEvents: 0,
});
let report = newReport();

const mayHaveRun = (error) => /may have run/.test(error);
const reasonOf = (error) => error.message.split(", command was")[0];

// A counter whose INCR may have run goes on under a new key, so every later result is exact.
class Counter {
  static keys = []; // each with the least and the most that it may hold

  constructor(tag) {
    this.tag = tag;
    this.successes = 0;
    this.renew();
  }

  renew() {
    this.key = { name: `{${this.tag}}${Counter.keys.length}`, least: 0, most: 0 };
    Counter.keys.push(this.key);
  }

  // The outcomes of one request's INCRs, in order.
  record(outcomes) {
    const key = this.key;
    for (const { result, error } of outcomes) {
      if (error) {
        report.errors++;
        key.most += mayHaveRun(error);
        continue;
      }
      if (!(result > key.least && result <= key.most + 1)) {
        report.faults.push(`INCR ${key.name} gave ${result} after ${key.least}`);
        key.least = key.most = result - 1;
      }
      key.least++;
      key.most++;
      this.successes++;
      report.increments++;
    }
    if (key.most > key.least) this.renew();
  }

  async send(count, request) {
    const failAll = (error) => Array(count).fill({ error: reasonOf(error) });
    this.record(await request(this.key.name).catch(failAll));
  }
}

const requests = [
  (counter) => counter.send(1, async (key) => [{ result: await redis.incr(key) }]),
  (counter) =>
    counter.send(2, async (key) => {
      const results = await redis.multi().incr(key).incr(key).exec();
      return results.map((result) => ({ result }));
    }),
  // It takes several round trips to Redis, so that a reload finds it half done.
  (counter) =>
    counter.send(100, async (key) => {
      const pipeline = redis.pipeline();
      for (let i = 0; i < 100; i++) pipeline.incr(key).eval(SLOW_SCRIPT, [key], []);
      return (await pipeline.exec({ keepErrors: true })).filter((_, i) => i % 2 === 0);
    }),
];

// It publishes 1, 2, 3... A stream may lack only those numbers whose PUBLISH failed.
class Channel {
  constructor(name) {
    this.name = name;
    this.last = 0;
    this.failed = new Set();
  }

  async publish() {
    const number = ++this.last;
    await redis.publish(this.name, number).catch(() => this.failed.add(number));
  }
}

class Stream {
  constructor(channel) {
    this.channel = channel;
    this.last = 0; // the highest number so far
    this.skipped = new Set(); // lower ones that have not come
    this.checked = 0;
    this.hadError = false;
    const subscriber = redis.subscribe(channel.name);
    this.subscribed = new Promise((resolve) => subscriber.on("subscribe", resolve));
    subscriber.on("message", ({ message }) => this.receive(message));
    subscriber.on("error", () => {
      this.hadError = true;
      report.errorEvents++;
    });
  }

  receive(number) {
    report.messages++;
    for (let each = this.last + 1; each < number; each++) this.skipped.add(each);
    if (number > this.last) this.last = number;
    else if (this.skipped.delete(number)) report.lateMessages++;
    else report.faults.push(`${this.channel.name} repeated ${number}`);
  }

  // Those that were published, have not come, and have no error event to account for them.
  get missing() {
    if (this.hadError) return [];
    const { failed } = this.channel;
    return [...this.skipped].filter((each) => each > this.checked && !failed.has(each));
  }

  check() {
    const { missing, channel } = this;
    if (missing.length) report.faults.push(`${channel.name} lost ${missing}`);
    this.checked = this.last;
    this.hadError = false;
  }
}

async function repeat(pause, action) {
  while (running) {
    await action();
    await sleep(pause);
  }
}

async function untilAllWork(counters, streams) {
  const counted = counters.map((counter) => counter.successes);
  const published = streams.map((stream) => stream.channel.last);
  const stuck = () => [
    ...counters.filter((each, i) => each.successes === counted[i]).map((each) => each.key.name),
    ...streams.filter((each, i) => each.last <= published[i]).map((each) => each.channel.name),
  ];
  const isWaiting = () => stuck().length || streams.some((each) => each.missing.length);
  for (const deadline = Date.now() + 30000; isWaiting() && Date.now() < deadline; ) await sleep(10);
  report.faults.push(...stuck().map((name) => `${name} has stopped`));
}

async function checkCounters() {
  for (const { name, least, most } of Counter.keys) {
    const value = (await redis.get(name)) ?? 0;
    if (value < least || value > most) {
      report.faults.push(`${name} is ${value}, not from ${least} to ${most}`);
    }
  }
}

async function main() {
  const channels = [new Channel("one"), new Channel("two")];
  const streams = channels.flatMap((channel) =>
    Array.from({ length: STREAMS_PER_CHANNEL }, () => new Stream(channel)),
  );
  await Promise.all(streams.map((stream) => stream.subscribed));

  const counters = TAGS.map((tag) => new Counter(tag));
  const loads = [
    ...counters.map((each, i) => repeat(10, () => requests[i % requests.length](each))),
    ...channels.map((each) => repeat(2, () => each.publish())),
  ];
  for await (const line of createInterface({ input: process.stdin })) {
    await untilAllWork(counters, streams);
    streams.forEach((stream) => stream.check());
    if (line === "end") {
      running = false;
      await Promise.all(loads);
      await checkCounters();
    }
    console.log(JSON.stringify(report));
    report = newReport();
  }
  process.exit();
}

main();
