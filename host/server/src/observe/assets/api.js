// The HTTP API. The token goes in a header and nowhere else.

const KEY = "hostler-token";
const PATIENCE_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class Refusal extends Error {
  /** `status` is 0 where nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Asking again may work. */
  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export async function get(path, query = {}, signal = null) {
  const reply = await fetch(`v1/${path}?${queryOf(query)}`, {
    headers: { authorization: `Bearer ${token.get()}` },
    cache: "no-store",
    signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean)),
  }).catch(() => {
    throw new Refusal(0, "the server does not answer");
  });
  const body = await reply.json().catch(() => null);
  if (reply.ok && body) return body;
  throw new Refusal(reply.ok ? 0 : reply.status, body?.error ?? `the answer (${reply.status}) was not Hostler's`);
}

/** Null where the token may not see it. */
export const getIfAllowed = (...request) =>
  get(...request).catch((error) => (error.status === 403 ? null : Promise.reject(error)));
