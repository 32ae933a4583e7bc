// What the pages have in common.

import { h } from "./dom.js";
import { link, linkWith } from "./place.js";

/** In the order in which they are stacked. */
export const STATUSES = ["running", "starting", "pending", "removing", "stopped", "missing", "error"];

/** The words for environments, pools, volumes and events, by the status whose colour they take. */
const TONES = Object.entries({
  running: ["ready", "steady", "attached"],
  starting: ["connecting", "changing", "rolling", "creating", "attaching", "detaching", "launching"],
  pending: ["added"],
  removing: ["destroying", "removed"],
  missing: ["paused", "braked", "orphan", "gone"],
  error: ["suspended"],
});

export const tone = (word) => TONES.find(([name, words]) => name === word || words.includes(word))?.[0] ?? "stopped";
export const number = (value) => value.toLocaleString();
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
export const present = (counts) => STATUSES.filter((status) => counts[status]);
export const inWords = (counts) => present(counts).map((one) => `${number(counts[one])} ${one}`).join(", ");
export const size = (mib) => (mib < 1024 ? `${mib} MiB` : `${number(Math.round(mib / 102.4) / 10)} GiB`);
export const sumOf = (items) =>
  Object.fromEntries(STATUSES.map((one) => [one, total(items.map((item) => item.counts[one] ?? 0))]));

/** The least of 1, 2, 5, 10, 20, … that is no less than `least`. */
export function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((step) => step * power).find((round) => round >= least);
}

export function when(time) {
  const date = new Date(time);
  const seconds = (date - Date.now()) / 1000;
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => Math.abs(seconds) >= length) ?? ["s", 1];
  const span = `${Math.floor(Math.abs(seconds) / length)} ${unit}`;
  const words = Math.abs(seconds) < 1 ? "now" : seconds > 0 ? `in ${span}` : `${span} ago`;
  return h("time", { datetime: time, title: date.toLocaleString() }, words);
}

export const dot = (word) => h("i.dot", { class: tone(word) });
export const badge = (word) => h("span.badge", { class: tone(word) }, word);
export const code = (text) => text && h("code", text);

/** Hostler's messages put commands in backquotes. */
export const sentence = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

export const nextTry = (until) => until && new Date(until) > Date.now() && ["next try ", when(until)];

export const why = ({ message, until }) =>
  message && h("div.why", sentence(message), nextTry(until) && [" · ", nextTry(until)]);

/** Machines by status, in a bar that `whole` of them would fill. */
export function bar(counts, whole = 0) {
  const part = (status) => h("i", { class: status, style: `flex-grow: ${counts[status]}` });
  const rest = whole - total(counts);
  const title = inWords(counts) || "no machines";
  return h("div.bar", { role: "img", title }, present(counts).map(part), rest > 0 && h("span", { style: `flex-grow: ${rest}` }));
}

export const card = (title, aside, ...content) =>
  h("section.card", { "aria-label": title }, h("div.heading", h("h2", title), aside), content);

export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", sentence(hint)));

export const choice = (label, href, isChosen) => h("a", { href, "aria-current": isChosen && "true" }, label);

export const machineLink = (id, label = id) => h("a", { href: linkWith({ machine: id }) }, label);
export const machinesLink = (filter, label) => h("a", { href: link("machines", filter) }, label);

/** A column is a title, a function that gives a row's cell, and perhaps a class. */
export function table(columns, rows, key) {
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, [cell(row) ?? h("span.quiet", "–")]));
  return h("table",
    h("thead", h("tr", columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
    h("tbody", rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)))));
}

export const pager = (after, next) =>
  Boolean(after || next) && h("nav.pager", { "aria-label": "More" },
    after && h("a.chip", { href: linkWith({ after: null }) }, "First page"),
    next && h("a.chip", { href: linkWith({ after: next }) }, "Next page"));
