// The keyboard. Each shortcut does what a click could.

const $ = (selector) => document.querySelector(selector);

function moveAmongRows(step) {
  const links = [...document.querySelectorAll("main tbody tr")].map((row) => row.querySelector("a")).filter(Boolean);
  const at = links.findIndex((one) => one.closest("tr").contains(document.activeElement));
  links[Math.max(at + step, 0)]?.focus();
}

const SHORTCUTS = {
  "/": () => {
    $("#search").focus();
    $("#search").select();
  },
  "?": () => $("#help").click(),
  t: () => $("#theme").click(),
  j: () => moveAmongRows(1),
  k: () => moveAmongRows(-1),
  ...Object.fromEntries([1, 2, 3, 4, 5].map((page) => [page, () => $(`#pages a:nth-child(${page})`).click()])),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("#app").hidden || $("dialog[open]")) return;
  if (event.target === $("#search")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    moveAmongRows(1);
  } else if (Object.hasOwn(SHORTCUTS, event.key)) {
    SHORTCUTS[event.key]();
  } else {
    return;
  }
  event.preventDefault();
});
