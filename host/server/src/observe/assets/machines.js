// The page of machines, which also shows what a search finds.

import { get, getIfAllowed } from "./api.js";
import { h } from "./dom.js";
import { badge, card, choice, code, counted, dot, empty, machineLink, machinesLink, pager, STATUSES, table, total, when, why } from "./parts.js";
import { link, linkWith } from "./place.js";

const PAGE = 50;
/** Each host's containers take a request, so only so many hosts are unfolded. */
const HOSTS_UNFOLDED = 8;
const CONTAINERS_SHOWN = 10;
const FILTERS = ["search", "environment", "pool", "zone"];

export const containersOf = (machine, status) => status.environments.find((one) => one.host === machine.id);

export const machines = {
  title: "Machines",

  async load({ environment, pool, zone, status: wanted, search, after }, status) {
    const page = await get("machines", { environment, pool, zone, status: wanted, search, after, limit: PAGE });
    if (wanted || zone || search || environment?.includes("/")) return { rows: page.machines, next: page.next };

    // The list ends with the containers, which are shown under their hosts instead.
    const hosts = page.machines.filter((one) => !one.host);
    const homes = hosts.map((host) => containersOf(host, status)).filter(Boolean).slice(0, HOSTS_UNFOLDED);
    const pages = await Promise.all(homes.map(({ name }) => getIfAllowed("machines", { environment: name, limit: CONTAINERS_SHOWN })));
    const containers = Map.groupBy(pages.flatMap((one) => one?.machines ?? []), (one) => one.host);
    const under = (host) => (containers.get(host.id) ?? []).map((one) => ({ ...one, isNested: true }));
    if (!hosts.length) return { rows: page.machines, next: page.next };
    return { rows: hosts.flatMap((host) => [host, ...under(host)]), next: hosts.length === page.machines.length && page.next };
  },

  draw({ rows, next }, status, place) {
    const statuses = [undefined, ...STATUSES].map((one) =>
      choice(one ? [dot(one), one] : "all", linkWith({ status: one, after: null }), one === place.status));
    const filters = FILTERS.filter((name) => place[name]).map((name) =>
      h("a.chip", { href: linkWith({ [name]: null, after: null }), title: "Drop this filter" }, h("span.quiet", name), place[name], h("span.quiet", "×")));
    const chips = [...filters, ...namesakes(status, place.search)];
    return card("Machines", h("nav.choices", { "aria-label": "Status" }, statuses),
      chips.length > 0 && h("div.chips", chips),
      rows.length ? machineTable(rows, status)
        : filters.length || place.status ? empty("No machine matches", "Drop a filter, or search for something else.")
        : empty("No machines yet", "Start one with `hostler machine add`."),
      pager(place.after, next));
  },
};

/** The environments and pools that a search finds. */
function namesakes({ environments, pools }, search) {
  const found = (kind, all) => all
    .filter(({ name }) => search && name.includes(search.toLowerCase()))
    .slice(0, 5)
    .map(({ name }) => h("a.chip.found", { href: link("machines", { [kind]: name }) }, `Go to ${kind} ${name}`));
  return [...found("environment", environments), ...found("pool", pools)];
}

function identity(machine, status) {
  const home = containersOf(machine, status);
  return h("div.identity", { class: machine.isNested && "nested" },
    machineLink(machine.id, [machine.id, machine.name && h("span.name", machine.name)]),
    home && h("small", machinesLink({ environment: home.name }, counted(total(home.counts), "container"))));
}

const machineTable = (rows, status) => table([
  ["Machine", (one) => identity(one, status)],
  ["Status", (one) => [badge(one.status), one.agent?.state === "down" && h("span.quiet", " no heartbeat"), why(one)]],
  ["Environment", (one) => one.environment, "minor"],
  ["Pool", (one) => one.pool, "minor"],
  ["Zone", (one) => one.zone],
  ["Type", (one) => one.instance_type && [one.instance_type, one.spot && h("span.quiet", " spot")], "minor"],
  ["Address", (one) => code(one.addresses[0]?.ip), "minor"],
  ["Added", (one) => when(one.created_at), "minor"],
], rows, (one) => one.id);
