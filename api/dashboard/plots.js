// Latency, throughput and hits over time, from the differences between routers' counters.

import { byId, count, element, percent, sameProcess, shape, sum, time } from "./page.js";

const shownSeconds = 120;
const averagedSeconds = 10;
const frame = { width: 300, height: 112, left: 46, top: 8, bottom: 96 };

// A span is {seconds, routers}, each of them a [before, after] pair of one process's reports.
const increase = (span, pick) => sum(span.routers, ([before, after]) => pick(after) - pick(before));
const promptTokens = (router) => router.totals.prompt_tokens;

// Interpolated within a bucket, as Prometheus does.
function quantile(span, name, share) {
  const bounds = span.routers[0]?.[1].measures[name].bounds ?? [];
  const counts = [...bounds, Infinity].map((_, index) => increase(span, (router) => router.measures[name].counts[index]));
  let rank = share * sum(counts, (samples) => samples);
  if (rank === 0) return NaN;
  for (const [index, upper] of bounds.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (rank <= counts[index]) return lower + ((upper - lower) * rank) / counts[index];
    rank -= counts[index];
  }
  return bounds.at(-1);
}

const quantiles = (name) => ({
  median: (span) => quantile(span, name, 0.5),
  p90: (span) => quantile(span, name, 0.9),
});
const hits = (tier) => (span) => increase(span, (router) => router.totals.reused_tokens[tier]) / increase(span, promptTokens);

const plots = [
  { title: "Time to first token", word: time, leastTop: 0.01, series: quantiles("first_token") },
  { title: "Time between tokens", word: time, leastTop: 0.01, series: quantiles("between_tokens") },
  {
    title: "Tokens a second",
    word: count,
    leastTop: 10,
    series: {
      output: (span) => increase(span, (router) => router.measures.generated_tokens) / span.seconds,
      prompt: (span) => increase(span, promptTokens) / span.seconds,
    },
  },
  {
    title: "Cache hit rate by tier",
    word: percent,
    leastTop: 1,
    series: Object.fromEntries(["worker", "peer", "memory", "disk"].map((tier) => [tier, hits(tier)])),
  },
];

let looks = [];
let points = [];

// A router that started within the span counts from its first report.
function spanUpTo(latest) {
  const reports = looks.flatMap((look) => look.routers);
  const routers = latest.routers.map((after) => [reports.find((before) => sameProcess(before, after)), after]);
  return { seconds: latest.at - looks[0].at, routers };
}

function roundTop(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= highest || factor === 10);
}

function draw(plot, samples, now) {
  const top = roundTop(Math.max(plot.leastTop, ...samples.flatMap(({ values }) => values.filter(Number.isFinite))));
  const x = (at) => frame.width - 2 - ((frame.width - 2 - frame.left) * (now - at)) / shownSeconds;
  const y = (value) => frame.bottom - ((frame.bottom - frame.top) * value) / top;
  const axes = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: frame.left, x2: frame.width, y1: y(value), y2: y(value) }),
    shape("text", { x: frame.left - 5, y: y(value) + 3, "text-anchor": "end" }, plot.word(value)),
  ]);
  axes.push(
    shape("text", { x: frame.left, y: frame.height - 2 }, `${shownSeconds / 60} min ago`),
    shape("text", { x: frame.width, y: frame.height - 2, "text-anchor": "end" }, "now"),
  );
  const names = Object.keys(plot.series);
  const lines = names.map((_, series) => {
    const steps = samples.map(({ at, values }, index) => {
      if (!Number.isFinite(values[series])) return "";
      const joined = Number.isFinite(samples[index - 1]?.values[series]) && at - samples[index - 1].at < averagedSeconds;
      return `${joined ? "L" : "M"}${x(at).toFixed(1)} ${y(values[series]).toFixed(1)}h0`;
    });
    return shape("path", { class: `series-${series}`, d: steps.join("") });
  });
  const legend = names.map((name, series) =>
    element("span", { class: `series-${series}` }, `${name} ${plot.word(samples.at(-1).values[series])}`),
  );
  const picture = { viewBox: `0 0 ${frame.width} ${frame.height}`, role: "img", "aria-label": plot.title };
  return element(
    "div",
    { class: "card" },
    element("h2", {}, plot.title),
    shape("svg", picture, ...axes, ...lines.reverse()),
    element("div", { class: "legend" }, ...legend),
  );
}

export function showPlots(status, now) {
  const latest = { at: now, routers: status.actors.filter((actor) => actor.measures) };
  looks = [...looks.filter((look) => now - look.at <= averagedSeconds), latest];
  const span = spanUpTo(latest);
  const values = plots.map((plot) => Object.values(plot.series).map((measure) => measure(span)));
  points = [...points.filter((point) => now - point.at <= shownSeconds), { at: now, values }];
  const samplesOf = (index) => points.map((point) => ({ at: point.at, values: point.values[index] }));
  byId("plots").replaceChildren(...plots.map((plot, index) => draw(plot, samplesOf(index), now)));
}
