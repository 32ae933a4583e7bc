// The fleet as squares: a block for each zone, and a colour for each status.

import { h } from "./dom.js";
import { card, counted, inWords, number, present, roundUp, total } from "./parts.js";
import { link } from "./place.js";

const MOST_SQUARES = 160;
/** What the server counts all containers under. */
export const CONTAINERS = "*/lxd";

export function zoneMap(zones) {
  const unit = roundUp(Math.max(...zones.map((zone) => total(zone.counts))) / MOST_SQUARES);
  const environment = ([name, zones]) =>
    h("div.region", { "data-key": name, style: `flex-grow: ${zones.length}` },
      h("h3", name === CONTAINERS ? "containers" : name), h("div.zones", zones.map((zone) => block(zone, unit))));
  return card("Fleet by zone", h("span.quiet", `one square is ${counted(unit, "machine")}`),
    h("div.regions", [...Map.groupBy(zones, (zone) => zone.environment)].map(environment)));
}

function block({ environment, zone, counts, label = zone ?? "not placed" }, unit) {
  // Rounded up, so that one machine in trouble shows among thousands.
  const squares = (status) => Array.from({ length: Math.ceil(counts[status] / unit) }, () => h("i", { class: status }));
  const status = zone === null && present(counts).length === 1 ? present(counts)[0] : null;
  const href = environment !== CONTAINERS && link("machines", { environment, zone, status });
  return h("a.zone", { href, title: inWords(counts), class: zone === null && "unplaced" },
    h("div.heading", h("span", label), h("b", number(total(counts)))),
    h("div.squares", { role: "img", "aria-label": inWords(counts) }, present(counts).map(squares)));
}
