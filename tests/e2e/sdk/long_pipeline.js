// For test_gateway_drain.py: sends INCR and many runs of a script, retrying as the SDK does by
// default, and prints the outcomes.
const { Redis } = require("@upstash/redis");

const [hash, count] = process.argv.slice(2);
const pipeline = Redis.fromEnv().pipeline().incr("once");
for (let i = 0; i < Number(count); i++) pipeline.evalsha(hash, [], []);

pipeline.exec({ keepErrors: true }).then((outcomes) => {
  console.log(JSON.stringify(outcomes.map(({ result, error }) => (error ? { error } : { result }))));
});
