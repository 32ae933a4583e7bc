// Signs in, and keeps the page up to date: it loads, draws, and waits for an event or a click.

import { get, Refusal, token } from "./api.js";
import { h, show } from "./dom.js";
import "./keys.js";
import { events, pools, volumes } from "./lists.js";
import { drawMachine, loadMachine } from "./machine.js";
import { machines } from "./machines.js";
import { overview } from "./overview.js";
import { dot, empty, sentence } from "./parts.js";
import { here, link, linkWith } from "./place.js";

const PAGES = new Map(Object.entries({ overview, machines, pools, volumes, events }));
/** A busy fleet is loaded no more often than this. */
const REST_MS = 1000;
/** A quiet one is loaded this often, since a heartbeat or a new reason to wait is no event. */
const QUIET_MS = 10_000;
const RETRY_MS = 3000;
const TYPING_MS = 250;

const $ = (selector) => document.querySelector(selector);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let following = new AbortController();
/** The page whose content is on the screen. */
let shown = null;

async function follow() {
  following.abort();
  const { signal } = (following = new AbortController());
  const isSignedIn = Boolean(token.get());
  $("#sign-in").hidden = isSignedIn;
  $("#app").hidden = !isSignedIn;
  if (!isSignedIn) return $("#token").focus();

  const place = here();
  const page = PAGES.get(place.page) ?? overview;
  drawFrame(page, place);
  while (!signal.aborted) {
    try {
      // Asked first, so that what happens during the load is waited for, and not missed.
      const [latest] = await get("events", { limit: 1 });
      const draw = await load(page, place);
      if (signal.aborted) return;
      draw();
      await sleep(REST_MS);
      await get("events", { after: latest?.sequence ?? 0, limit: 1, timeout_ms: QUIET_MS }, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Refusal)) reportError(error);
      if (error.status === 401) return signOut("That token is wrong, has expired or was revoked.");
      drawFailure(page, error);
      await sleep(error.mayPass ? RETRY_MS : QUIET_MS);
    }
    if (document.hidden) return;
  }
}

/** Gives a function that draws what was loaded. */
async function load(page, place) {
  const status = await get("status", { limit: 0 });
  const [content, machine] = await Promise.all([page.load(place, status), place.machine && loadMachine(place.machine)]);
  return () => {
    shown = page;
    drawState("ready", "Live", [
      status.config_error && `The configuration file is refused, and the last good one is in force: ${status.config_error}`,
      ...status.provider_errors,
    ]);
    show($("#page"), h("h1", page.title), page.draw(content, status, place));
    if (!machine) return;
    show($("#machine"), drawMachine(machine, status));
    if (!$("#machine").open) $("#machine").showModal();
  };
}

function drawFrame(page, place) {
  document.title = `${page.title} · Hostler`;
  show($("#pages"), [...PAGES].map(([name, one]) => h("a", { href: link(name), "aria-current": one === page && "page" }, one.title)));
  if (document.activeElement !== $("#search")) $("#search").value = place.search ?? "";
  if (!place.machine) $("#machine").close();
  if (!shown) show($("#page"), empty("Loading…"));
}

function drawState(word, label, notices) {
  show($("#link"), dot(word), label);
  show($("#notices"), notices.filter(Boolean).map((notice) => h("p", sentence(notice))));
  $("#page").classList.toggle("stale", word === "missing");
}

function drawFailure(page, { mayPass, message }) {
  if (mayPass && shown === page) {
    return drawState("missing", "Reconnecting", [`What you see is out of date: ${message}. Trying again…`]);
  }
  shown = null;
  drawState("error", mayPass ? "Reconnecting" : "Refused", []);
  show($("#page"), h("div.card", empty("This page cannot be shown", message)));
}

function signOut(why = "") {
  token.forget();
  shown = null;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  ["#page", "#machine", "#notices", "#link"].forEach((part) => show($(part)));
  show($("#refusal"), why);
  follow();
}

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = $("#token").value.trim();
  $("#token").value = "";
  if (!/^[!-~]+$/.test(typed)) return signOut("A token is one word of plain letters, digits and signs.");
  token.set(typed);
  follow();
});
$("#sign-out").addEventListener("click", () => signOut());
$("#help").addEventListener("click", () => $("#keys").showModal());

let typing;
$("#search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const search = target.value.trim();
    if (here().page === "machines") location.replace(linkWith({ search, after: null }));
    else location.assign(link("machines", { search }));
  }, TYPING_MS);
});

document.documentElement.dataset.theme = localStorage.getItem("hostler-theme") ?? "";
$("#theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("hostler-theme", dataset.theme);
});

$("#machine").addEventListener("close", () => token.get() && here().machine && location.assign(linkWith({ machine: null })));
addEventListener("click", ({ target }) => target.matches("[data-close]") && target.closest("dialog").close());
addEventListener("hashchange", ({ oldURL }) => {
  const listOf = (hash) => hash.replace(/[?&](machine|period)=[^&]*/g, "");
  if (listOf(new URL(oldURL).hash) !== listOf(location.hash)) scrollTo(0, 0);
  follow();
});
document.addEventListener("visibilitychange", () => document.hidden || follow());
follow();
