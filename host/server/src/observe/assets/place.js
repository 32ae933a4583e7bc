// Where the reader is, as kept in the URL's fragment: `#/machines?pool=web&machine=3`.

import { queryOf } from "./api.js";

export function here() {
  const [page, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), page: page || "overview" };
}

export function link(page, values = {}) {
  const query = String(queryOf(values));
  return `#/${page}${query && "?"}${query}`;
}

/** This page, with some values changed. A null drops one. */
export function linkWith(changes) {
  const { page, ...values } = here();
  return link(page, { ...values, ...changes });
}
