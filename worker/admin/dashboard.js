// Reads /status once a second, and shows what changed since the reading before.

/**
 * @typedef {{bounds: number[], buckets: number[], count: number, sum: number}} Histogram
 * @typedef {number | Histogram} Series
 * @typedef {Record<string, Series | Record<string, Series>>} Metrics
 * @typedef {{used_bytes: number, committed_bytes: number, budget_bytes: number,
 *            tile_bytes: number, tiles: (number | null)[]}} Pool
 * @typedef {{pid: number, uptime_seconds: number, connections: number, reason: string | null,
 *            generation: number, metrics: Metrics}} Common
 * @typedef {Common & {number: number, state: string, loop_lag_seconds: number, pool: Pool}} Member
 * @typedef {Common & {name: string, version: string, workers: Member[]}} Status
 * @typedef {{time: number, values: (number | null)[]}} Point null is a gap in the line
 * @typedef {{title: string, labels: string[], values: (number | null)[],
 *            format: (value: number) => string, least: number}} Reading
 */

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 3000;
const SHORTEST_SPAN_S = 30;
const LONGEST_SPAN_S = 300;
const FEWEST_TILES = 64;

// Words and elements

/** @type {(base: number, units: string[]) => (value: number) => string} */
const scaled = (base, units) => (value) => {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= base;
  return Number(value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)) + units[unit];
};

const count = scaled(1000, ["", "k", "M", "G", "T"]);
const size = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const speed = scaled(1000, [" B/s", " kB/s", " MB/s", " GB/s"]);

/** @param {number} seconds */
const delay = (seconds) => (seconds ? scaled(1000, [" µs", " ms", " s"])(seconds * 1e6) : "0");

/** @param {number} seconds */
function age(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return `${minutes ? `${minutes}m ` : ""}${Math.floor(seconds % 60)}s`;
}

/** @param {string} id */
const find = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {string} text */
const small = (text) => make("small", "", text);

// Metrics

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((left, right) => left + right, 0);

/**
 * A metric's series, each with its label's value or "".
 * @type {(metrics: Metrics, name: string) => [string, Series][]}
 */
function seriesOf(metrics, name) {
  const metric = metrics[name] ?? {};
  const isAlone = typeof metric === "number" || Array.isArray(metric.bounds);
  return /** @type {[string, Series][]} */ (isAlone ? [["", metric]] : Object.entries(metric));
}

/** @type {(of: Common, name: string) => number} */
const total = (of, name) =>
  sum(seriesOf(of.metrics, name).map(([, one]) => (typeof one === "number" ? one : one.count)));

/** @type {(now: Common, before: Common | undefined, name: string) => number | null} */
function rate(now, before, name) {
  if (!before || !(name in now.metrics && name in before.metrics)) return null;
  return (total(now, name) - total(before, name)) / (now.uptime_seconds - before.uptime_seconds);
}

/** @type {(of: Common | undefined, name: string) => Histogram[]} */
const histograms = (of, name) =>
  seriesOf(of?.metrics ?? {}, name).flatMap(([, one]) => (typeof one === "number" ? [] : [one]));

/**
 * Of the values since `before`, as Prometheus estimates it: in a straight line across the bucket.
 * @type {(now: Common, before: Common | undefined, name: string, share: number) => number | null}
 */
function quantile(now, before, name, share) {
  const [later, earlier] = [histograms(now, name), histograms(before, name)];
  if (!later.length || `${later[0].bounds}` !== `${earlier[0]?.bounds}`) return null;
  const { bounds, buckets } = later[0];
  const counts = buckets.map(
    (_, i) => sum(later.map((one) => one.buckets[i])) - sum(earlier.map((one) => one.buckets[i])),
  );
  let rank = share * sum(counts);
  if (!(rank > 0)) return null;
  for (const [i, high] of bounds.entries()) {
    const low = bounds[i - 1] ?? 0;
    if (rank <= counts[i]) return low + ((high - low) * rank) / counts[i];
    rank -= counts[i];
  }
  return bounds[bounds.length - 1];
}

/** @type {(status: Status, ending: string) => string | undefined} */
const named = (status, ending) => Object.keys(status.metrics).find((name) => name.endsWith(ending));

/**
 * A program that counts no requests has its connections shown in their place.
 * @param {Status} status
 */
function workOf(status) {
  const name = named(status, "_requests_total");
  if (name) return { name, unit: "Requests/s" };
  return { name: "fyke_connections_accepted_total", unit: "Accepts/s" };
}

/** @type {(now: Status, before: Status | undefined) => Record<string, Reading>} */
function readingsOf(now, before) {
  const work = workOf(now);
  const latency = named(now, "_request_duration_seconds");
  const timed = latency ?? "fyke_loop_lag_seconds";
  return {
    throughput: {
      title: "Throughput", format: count, least: 10,
      labels: [work.unit.toLowerCase()],
      values: [rate(now, before, work.name)],
    },
    latency: {
      title: latency ? "Latency" : "Loop lag", format: delay, least: 0.0001,
      labels: ["p50", "p99"],
      values: [0.5, 0.99].map((share) => quantile(now, before, timed, share)),
    },
    traffic: {
      title: "Traffic", format: speed, least: 1000,
      labels: ["in", "out"],
      values: ["received", "sent"].map((way) => rate(now, before, `fyke_${way}_bytes_total`)),
    },
    connections: {
      title: "Connections", format: count, least: 10,
      labels: ["open"],
      values: [now.connections],
    },
  };
}

// Charts

/** @type {Record<string, Point[]>} */
const history = {};

/**
 * The next round number, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * The stretches between the gaps of one series, in a box of 100 by 100 that ends at the last point.
 * @type {(points: Point[], series: number, span: number, top: number) => number[][][]}
 */
function stretches(points, series, span, top) {
  const end = points[points.length - 1].time;
  /** @type {number[][][]} */
  const found = [[]];
  for (const { time, values } of points) {
    const value = values[series] ?? null;
    const x = 100 - (100 * (end - time)) / span;
    if (value === null) found.push([]);
    else found[found.length - 1].push([x, 100 - (100 * value) / top]);
  }
  return found.filter((stretch) => stretch.length);
}

/** @type {(points: Point[], reading: Reading) => HTMLElement} */
function plot(points, { labels, format, least }) {
  const span = Math.max(SHORTEST_SPAN_S, points[points.length - 1].time - points[0].time);
  const top = ceiling(Math.max(least, ...points.flatMap(({ values }) => values.map(Number))));
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  svg.ariaHidden = "true";
  svg.append(shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
  for (const series of labels.keys()) {
    for (const stretch of stretches(points, series, span, top)) {
      const line = `M${stretch.join("L")}h0`;
      svg.append(
        shape("path", { class: `area series-${series}`, d: `${line}V100H${stretch[0][0]}Z` }),
        shape("path", { class: `line series-${series}`, d: line }),
      );
    }
  }
  const yAxis = make("div", "y-axis", ...[format(top), format(top / 2), "0"].map(small));
  const xAxis = make("div", "x-axis", small(`${age(span)} ago`), small("now"));
  return make("div", "plot", yAxis, svg, xAxis);
}

/** @type {(id: string, reading: Reading) => void} */
function showChart(id, reading) {
  const { title, labels, values, format } = reading;
  const time = performance.now() / 1000;
  const kept = (history[id] ?? []).filter((point) => time - point.time <= LONGEST_SPAN_S);
  history[id] = [...kept, { time, values }];

  const figures = values.map((value, i) =>
    make("p", `series-${i}`, small(labels[i]), make("b", "", value === null ? "–" : format(value))),
  );
  const readings = make("div", "readings", ...figures);
  const heading = make("div", "heading", make("h2", "", title), readings);
  find(id).replaceChildren(heading, plot(history[id], reading));
}

// Workers and their arenas

/** @param {Member} worker */
function stateOf({ state, reason, loop_lag_seconds }) {
  if (loop_lag_seconds >= 1) return make("span", "state bad", "stalled");
  if (state !== "serving") return make("span", "state warn", state);
  const element = make("span", `state ${reason ? "bad" : "good"}`, reason ? "unhealthy" : state);
  return Object.assign(element, { title: reason ?? "" });
}

/** @type {(worker: Member, before: Member | undefined, work: string) => HTMLElement} */
function workerRow(worker, before, work) {
  const done = rate(worker, before, work);
  const cpu = rate(worker, before, "fyke_cpu_seconds_total");
  const { used_bytes, committed_bytes, budget_bytes } = worker.pool;
  const contents = [
    make("span", "", make("b", "", `${worker.number}`), small(`pid ${worker.pid}`)),
    stateOf(worker),
    age(worker.uptime_seconds),
    count(worker.connections),
    done === null ? "–" : count(done),
    cpu === null ? "–" : `${Math.round(100 * cpu)}%`,
    delay(worker.loop_lag_seconds),
    ...[used_bytes, committed_bytes, budget_bytes].map(size),
  ];
  const headings = document.querySelectorAll("th");
  const cells = contents.map((content) => make("td", "", content));
  cells.forEach((cell, i) => (cell.dataset.label = headings[i].textContent ?? ""));
  return make("tr", "", ...cells);
}

/** @param {number | null} usage */
function tile(usage) {
  const element = make("i", usage === null ? "tile hole" : usage ? "tile used" : "tile idle");
  element.style.setProperty("--usage", `${usage ?? 0}%`);
  return Object.assign(element, { title: usage === null ? "not committed" : `${usage}% used` });
}

/** @param {Member} worker */
function arena({ number, pid, pool }) {
  const room = Math.min(FEWEST_TILES, pool.budget_bytes / pool.tile_bytes || 0);
  const length = Math.max(pool.tiles.length, room);
  const tiles = Array.from({ length }, (_, i) => tile(pool.tiles[i] ?? null));
  const name = make("p", "", `Worker ${number} `, small(`pid ${pid}`));
  const heading = make("div", "heading", name, small(`${size(pool.tile_bytes)} a tile`));
  return make("div", "arena", heading, make("div", "tiles", ...tiles));
}

// The rest of the page

/** The standard metrics that the charts and the workers' rows already show. */
const SHOWN = /^fyke_(connections$|workers$|pool_|cpu_|received_|sent_)/;

/** @type {(metrics: Metrics, name: string) => HTMLElement[]} */
function counterRow(metrics, name) {
  const all = seriesOf(metrics, name);
  if (SHOWN.test(name) || all.some(([, value]) => typeof value !== "number")) return [];
  const figures = all
    .filter(([, value]) => value)
    .map(([label, value]) => make("span", "", small(label), value.toLocaleString("en")));
  const words = name.replace(/^fyke_|_total$/g, "").replaceAll("_", " ");
  const term = make("dt", "", words[0].toUpperCase() + words.slice(1));
  return [make("div", "", term, make("dd", "", ...(figures.length ? figures : ["0"])))];
}

/** @type {(word: string, notice: string) => void} */
function showHealth(word, notice) {
  Object.assign(find("health"), { textContent: word, className: notice ? "bad" : "good" });
  if (find("notice").textContent !== notice) find("notice").textContent = notice;
  find("notice").hidden = !notice;
  document.title = `${find("name").textContent}: ${word.toLowerCase()}`;
}

/** @type {(now: Status, before: Status | undefined) => void} */
function show(now, before) {
  const { name, version, pid, uptime_seconds, reason, workers, metrics } = now;
  find("name").textContent = name;
  find("about").textContent = `${version} · pid ${pid} · up ${age(uptime_seconds)}`;
  if (reason) showHealth("Unhealthy", `Requests cannot be served: ${reason}.`);
  else showHealth("Healthy", "");
  for (const [id, reading] of Object.entries(readingsOf(now, before))) showChart(id, reading);

  const work = workOf(now);
  const earlier = new Map(before?.workers.map((worker) => [worker.pid, worker]));
  find("rate-heading").textContent = work.unit;
  const rows = workers.map((worker) => workerRow(worker, earlier.get(worker.pid), work.name));
  find("workers").replaceChildren(...rows);
  find("arenas").replaceChildren(...workers.map(arena));
  const counters = Object.keys(metrics).flatMap((metric) => counterRow(metrics, metric));
  find("counters").replaceChildren(...counters);
}

/** @param {Date} lastSeen */
function showGone(lastSeen) {
  const gap = { time: performance.now() / 1000, values: [] };
  for (const points of Object.values(history))
    if (points[points.length - 1].values.length) points.push(gap);
  const time = lastSeen.toLocaleTimeString();
  showHealth("No answer", `The server has not answered since ${time}. This page keeps trying.`);
}

/**
 * One more try, on another connection: this one's worker may be all that is gone.
 * @type {(tries: number) => Promise<Status | undefined>}
 */
async function readStatus(tries) {
  try {
    return await (await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
  } catch {
    return tries > 1 ? readStatus(tries - 1) : undefined;
  }
}

/** @type {Status | undefined} */
let before;
let lastSeen = new Date();
for (;;) {
  const now = await readStatus(2);
  document.body.classList.toggle("gone", !now);
  if (now) {
    const isSameRun = before?.pid === now.pid && before.uptime_seconds < now.uptime_seconds;
    show(now, isSameRun ? before : undefined);
    lastSeen = new Date();
  } else {
    showGone(lastSeen);
  }
  before = now;
  await new Promise((resume) => setTimeout(resume, INTERVAL_MS));
}

export {};
