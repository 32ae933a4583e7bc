// The pages of pools, volumes and events.

import { get } from "./api.js";
import { h } from "./dom.js";
import { badge, bar, card, code, counted, empty, machineLink, machinesLink, number, pager, sentence, size, table, when, why } from "./parts.js";

const PAGE = 100;

export const poolTable = (pools, isBrief) => table([
  ["Name", (pool) => machinesLink({ pool: pool.name }, pool.name)],
  ["Environment", (pool) => pool.environment, "minor"],
  ["State", (pool) => [badge(pool.state), !isBrief && why(pool.reason ?? {})]],
  ...(isBrief ? [] : [
    ["Image", (pool) => code(pool.image), "minor"],
    ["Zones", (pool) => Object.keys(pool.zones).join(", ") || null, "minor"],
  ]),
  ["Ready", (pool) => h("div.measure", bar(pool.counts, pool.count), `${number(pool.ready)} / ${number(pool.count)}`), "fill"],
], pools, (pool) => pool.name);

export const pools = {
  title: "Pools",
  load: async () => ({}),
  draw(_, status, { after = "" }) {
    const rest = status.pools.filter((pool) => pool.name > after);
    return card("Pools", h("span.quiet", counted(status.pools.length, "pool")),
      rest.length ? poolTable(rest.slice(0, PAGE)) : empty("No pools", "Declare some in a file, and run `hostler apply FILE`."),
      pager(after, rest.length > PAGE && rest[PAGE - 1].name));
  },
};

export const volumes = {
  title: "Volumes",
  load: ({ after }) => get("volumes", { after, limit: PAGE }),
  draw: ({ volumes, next }, _, { after }) => card("Volumes", null,
    volumes.length ? table([
      ["Name", (one) => [h("b", one.name), one.role === "scratch" && h("span.quiet", " scratch")]],
      ["Status", (one) => [badge(one.status), why(one)]],
      ["Size", (one) => size(one.size_mib)],
      ["Machine", (one) => one.machine && [machineLink(one.machine), one.read_only && h("span.quiet", " read-only")]],
      ["Environment", (one) => one.environment, "minor"],
      ["Zone", (one) => one.zone, "minor"],
      ["In the cloud", (one) => code(one.volume_id), "minor"],
      ["Created", (one) => when(one.created_at), "minor"],
    ], volumes, (one) => one.name) : empty("No volumes", "Make one with `hostler volume create NAME --size 10G`."),
    pager(after, next)),
};

export const happened = ({ message, token }) => [sentence(message), token && h("span.quiet", ` by ${token}`)];

const ids = (machines) => (/[-,]/.test(machines) ? h("span.ids", { title: machines }, machines) : machineLink(machines));

export const events = {
  title: "Events",
  load: () => get("events", { limit: PAGE }),
  draw: (events) => card("Events", events.length === PAGE && h("span.quiet", `the latest ${PAGE}`),
    events.length ? table([
      ["When", (one) => when(one.time)],
      ["Environment", (one) => one.environment, "minor"],
      ["Machines", (one) => (one.machines ? ids(one.machines) : null)],
      ["What happened", (one) => [badge(one.kind), " ", happened(one)], "prose"],
    ], events.toReversed(), (one) => one.sequence) : empty("Nothing has happened yet")),
};
