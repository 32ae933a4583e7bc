// The first page: how the fleet stands, what waits, and how it came to this.

import { getIfAllowed } from "./api.js";
import { h } from "./dom.js";
import { poolTable } from "./lists.js";
import { badge, bar, card, choice, counted, dot, empty, machinesLink, nextTry, number, sentence, STATUSES, sumOf, table, total, why } from "./parts.js";
import { link, linkWith } from "./place.js";
import { plot } from "./plot.js";
import { zoneMap } from "./zones.js";

const PERIODS = { hour: "Hour", day: "Day", month: "30 days" };
const POOLS_SHOWN = 6;
const WAITS_SHOWN = 50;

export const overview = {
  title: "Overview",

  async load({ period }) {
    const [zones, history] = await Promise.all([getIfAllowed("zones"), getIfAllowed("history", { period })]);
    return { zones, history };
  },

  draw({ zones, history }, status, { period = "hour" }) {
    const environments = status.environments.filter((one) => !one.host);
    if (!status.environments.length) {
      return h("div.card", empty("No environments yet", "Add one to `hostler.toml`, and it appears here. `hostler init` writes an example."));
    }
    const counts = sumOf(status.environments);
    const periods = Object.entries(PERIODS).map(([name, label]) => choice(label, linkWith({ period: name }), name === period));
    const blocks = zones ?? environments.map(({ name, counts }) => ({ environment: name, counts, label: "all zones" }));
    const pools = status.pools.toSorted((one, other) => (one.state === "steady") - (other.state === "steady"));
    return [
      h("nav.card.tiles", { "aria-label": "Machines by status" },
        tile("machines", total(counts)), STATUSES.map((one) => tile([dot(one), one], counts[one], one))),
      h("div.split.wide",
        history && card("Machines over time", h("nav.choices", { "aria-label": "Period" }, periods), plot(history, counts)),
        waits(status)),
      total(counts) ? zoneMap(blocks) : h("div.card", empty("No machines yet", "Start one with `hostler machine add`, or a fleet with `hostler apply`.")),
      h("div.split",
        card("Environments", null, environmentTable(environments)),
        pools.length > 0 && card("Pools", h("a", { href: link("pools") }, `All ${number(pools.length)}`), poolTable(pools.slice(0, POOLS_SHOWN), true))),
    ];
  },
};

const tile = (label, count, status) =>
  h("a.tile", { href: link("machines", { status }), class: !count && "none" }, h("span", label), h("b", number(count)));

const environmentTable = (environments) => table([
  ["Name", (one) => [machinesLink({ environment: one.name }, one.name), one.server && h("div.why", `on ${one.server}`)]],
  ["Provider", (one) => h("span", { title: one.account }, one.provider), "minor"],
  ["State", (one) => [badge(one.state), why(one)]],
  ["Machines", (one) => h("div.measure", bar(one.counts), number(total(one.counts))), "fill"],
], environments, (one) => one.name);

/** Everything that waits or wants a person, with the cause. */
function waits({ environments, pools }) {
  const ofEnvironment = ({ name, state, message, disagreement, reasons, leftovers, orphan_count, orphaned_volumes }) => [
    { message, word: state },
    { message: disagreement },
    orphan_count && { message: `${counted(orphan_count, "orphaned instance")}; see \`hostler orphan list\`` },
    orphaned_volumes && { message: `${counted(orphaned_volumes, "orphaned volume")}; see \`hostler volume list\`` },
    leftovers.length && { message: `could not be deleted: ${leftovers.join(", ")}` },
    ...reasons,
  ].map((one) => ({ ...one, subject: machinesLink({ environment: name }, name) }));
  const ofPool = ({ name, reason, state }) => ({ ...reason, word: state, subject: machinesLink({ pool: name }, `pool ${name}`) });
  const all = [...environments.flatMap(ofEnvironment), ...pools.map(ofPool)].filter((one) => one.message);
  const item = ({ subject, message, machines, until, word = "missing" }) => {
    const notes = [machines > 0 && counted(machines, "machine"), nextTry(until)].filter(Boolean);
    return h("li", dot(word), h("div", subject, notes.map((note) => h("span.quiet", " · ", note)), h("p", sentence(message))));
  };
  return card("Waiting", all.length > 0 && h("span.quiet", counted(all.length, "reason")),
    all.length ? h("ul.waits", all.slice(0, WAITS_SHOWN).map(item)) : empty("Nothing is held up", "When something waits, the cause shows here."));
}
