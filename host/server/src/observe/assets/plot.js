// Machines by status over time, as stacked steps.

import { h, show } from "./dom.js";
import { dot, number, present, roundUp, STATUSES, total } from "./parts.js";

const WIDTH = 1000;
const SHORTEST_MS = 60_000;
const DAY_MS = 86_400_000;

/** What is drawn, and how far across it the reader points, from 0 to 1. */
let drawn = null;
let cursor = null;

function clock(time, spanMs) {
  const format = spanMs > 2 * DAY_MS
    ? { month: "short", day: "numeric", hour: "numeric" }
    : { timeStyle: spanMs < 600_000 ? "medium" : "short" };
  return new Date(time).toLocaleString([], format);
}

/** `counts` are those of now, which may be newer than the last sample. */
export function plot(history, counts) {
  const end = Date.parse(history.now);
  const samples = history.samples.map((one) => ({ ...one, time: Date.parse(one.time) }));
  const start = Math.min(samples[0]?.time ?? end, end - SHORTEST_MS);
  samples.push({ time: Math.max(samples.at(-1)?.time ?? 0, end - (end - start) / 200), counts });
  drawn = { samples, start, end };

  const peak = Math.max(...samples.map((one) => total(one.counts)), 1);
  const gap = roundUp(peak / 5);
  const top = Math.ceil(peak / gap) * gap;
  const levels = Array.from({ length: top / gap + 1 }, (_, index) => top - index * gap);
  const x = (time) => (((time - start) / (end - start)) * WIDTH).toFixed(1);
  const edge = (height) => samples.flatMap((one, index) =>
    [one.time, samples[index + 1]?.time ?? end].map((time) => `${x(time)},${top - height(one.counts)}`));
  const layer = (status) => {
    const lower = STATUSES.slice(0, STATUSES.indexOf(status));
    const below = (counts) => total(lower.map((one) => counts[one] ?? 0));
    const outline = [...edge((counts) => below(counts) + (counts[status] ?? 0)), ...edge(below).reverse()];
    return h("path", { class: status, d: `M${outline.join("L")}z` });
  };
  const used = STATUSES.filter((status) => samples.some((one) => one.counts[status]));

  return h("figure.plot",
    h("div.levels", { "aria-hidden": "true" }, levels.map((level) => h("span", number(level)))),
    h("div.area", { tabindex: 0, role: "group", "aria-label": `At most ${number(peak)} machines. The arrow keys move through time.` },
      h("svg", { viewBox: `0 0 ${WIDTH} ${top}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.grid", { d: levels.map((level) => `M0,${level}H${WIDTH}`).join("") }), used.map(layer)),
      h("div.reading", { "aria-live": "polite" }, reading())),
    h("div.times", [0, 1, 2].map((third) => h("span", clock(start + ((end - start) * third) / 3, end - start))), h("span", "now")));
}

function reading() {
  if (cursor === null) return null;
  const { samples, start, end } = drawn;
  const time = start + cursor * (end - start);
  const counts = samples.findLast((one) => one.time <= time)?.counts;
  const line = (status) => h("p", dot(status), status, h("b", number(counts[status])));
  return h("div.cursor", { class: cursor > 0.5 && "late", style: `left: ${cursor * 100}%` },
    h("div.card", h("p.quiet", clock(time, end - start)),
      counts && total(counts) ? present(counts).reverse().map(line) : h("p", counts ? "no machines" : "no record")));
}

function point(at) {
  if (at === null && cursor === null) return;
  cursor = at === null ? null : Math.min(Math.max(at, 0), 1);
  document.querySelectorAll(".plot .reading").forEach((element) => show(element, reading()));
}

addEventListener("pointermove", ({ target, clientX }) => {
  const box = target.closest?.(".plot .area")?.getBoundingClientRect();
  point(box ? (clientX - box.left) / box.width : null);
});
addEventListener("keydown", ({ target, key }) => {
  const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[key];
  if (step && target.matches(".plot .area")) point((cursor ?? 1) + step);
});
addEventListener("focusout", () => point(null));
