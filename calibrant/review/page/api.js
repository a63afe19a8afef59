// Talks to the server. The secret lives in this tab alone, and is gone when the tab closes.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function post(name, body, options = {}) {
  const secret = sessionStorage.getItem("secret") ?? "";
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${secret}` };
  // Under the page's own policy of no referrer, a browser may send "null" as the origin.
  const request = { method: "POST", headers, body: JSON.stringify(body), referrer: "", referrerPolicy: "same-origin" };
  const response = await fetch(`api/${name}`, { ...request, ...options }).catch(() => {
    throw new Refusal("The server doesn't answer. Is calibrant review still running?", 0);
  });
  if (!response.ok) throw new Refusal((await response.json()).detail, response.status);
  return response;
}

export async function ask(name, body, options) {
  return (await post(name, body, options)).json();
}

export async function logIn(secret) {
  const session = await ask("log-in", { secret });
  sessionStorage.setItem("secret", session.secret);
  return session;
}

const KEPT_FILMS = 4;
const films = new Map();

// The image with this key, or null for a study that has none.
export function film(key) {
  const found = films.get(key) ?? fetchFilm(key);
  films.delete(key);
  films.set(key, found);
  found.catch(() => films.delete(key));
  if (films.size > KEPT_FILMS) films.delete(films.keys().next().value);
  return found;
}

async function fetchFilm(key) {
  const response = await post("film", { key });
  if (response.status === 204) return null;
  const about = JSON.parse(response.headers.get("X-Film"));
  const Levels = about.deep ? Uint16Array : Uint8Array;
  return { ...about, levels: new Levels(await response.arrayBuffer()) };
}
