// The panel with one machine's details and history.

import { get } from "./api.js";
import { h } from "./dom.js";
import { happened } from "./lists.js";
import { containersOf } from "./machines.js";
import { badge, code, counted, dot, empty, machineLink, machinesLink, size, total, when, why } from "./parts.js";

export async function loadMachine(id) {
  const unlessRefused = (error) => (error.mayPass || error.status === 401 ? Promise.reject(error) : null);
  const requests = [get(`machines/${encodeURIComponent(id)}`), get("events", { machine: id })];
  const [machine, events] = await Promise.all(requests.map((one) => one.catch(unlessRefused)));
  return { id, machine, events: events ?? [] };
}

export function drawMachine({ id, machine, events }, status) {
  const event = (one) => h("li", dot(one.kind), h("div", h("b", one.kind), " ", h("span.quiet", when(one.time)), h("p", happened(one))));
  return [
    h("div.heading",
      h("h2", { id: "machine-title" }, `Machine ${machine?.id ?? id}`, machine?.name && h("span.name", machine.name)),
      machine && badge(machine.status),
      h("button", { "data-key": "close", "data-close": "", autofocus: "" }, "Close")),
    machine ? [why(machine), facts(machine, status)]
      : events.length ? empty("It has been removed", "Its history remains.")
      : empty("No such machine", "It may be outside what this token can see."),
    events.length > 0 && [h("h3", "History"), h("ol.history", events.toReversed().map(event))],
  ];
}

function facts(machine, status) {
  const { hardware, agent } = machine;
  const lines = (items) => items.length > 0 && items.map((item) => h("div", [item]));
  const pairs = (object) => lines(Object.entries(object ?? {}).map(([key, value]) => code(`${key}=${typeof value === "string" ? value : JSON.stringify(value)}`)));
  const home = containersOf(machine, status);
  const all = {
    Environment: machinesLink({ environment: machine.environment }, machine.environment),
    Pool: machine.pool && machinesLink({ pool: machine.pool }, machine.pool),
    Host: machine.host && machineLink(machine.host, `machine ${machine.host}`),
    Containers: home && machinesLink({ environment: home.name }, counted(total(home.counts), "container")),
    Zone: machine.zone,
    Instance: code(machine.instance_id),
    Type: machine.instance_type && `${machine.instance_type}${machine.spot ? ", spot" : ""}`,
    Hardware: hardware && [hardware.arch, counted(hardware.cores, "core"), size(hardware.memory_mib), hardware.gpus && counted(hardware.gpus, "GPU")].filter(Boolean).join(" · "),
    Image: code(machine.image),
    Constraints: code(machine.constraints),
    "DNS name": code(machine.dns_name),
    Addresses: lines(machine.addresses.map(({ ip, scope }) => [code(ip), h("span.quiet", ` ${scope}`)])),
    "Own ports": lines(machine.ports.map(({ ports, source }) => code(`${ports} from ${source}`))),
    Volumes: lines(machine.volumes),
    Tags: pairs(machine.tags),
    Options: pairs(machine.options),
    Agent: agent && [agent.state, agent.heartbeat && [", last heard ", when(agent.heartbeat)], agent.status && h("div", agent.status)],
    Added: when(machine.created_at),
    Expires: machine.expires_at && when(machine.expires_at),
    "Hold ends": machine.held_until && (machine.held_until.startsWith("9999") ? "when it is released" : when(machine.held_until)),
  };
  return h("dl", Object.entries(all).filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", [value])]));
}
