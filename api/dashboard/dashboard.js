// Signs in, and asks the admin API for the cluster's state once a second.

import { showCluster } from "./cluster.js";
import { byId, showText } from "./page.js";
import { showPlots } from "./plots.js";
import { showNoPath, showPath, showRecent } from "./request.js";

const refreshMs = 1000;
const patienceMs = 10000;

let recent = [];
let chosen = "";
let endedTrace = null;
let wake = () => {};

async function get(path) {
  const response = await fetch(path, {
    // A header takes only Latin-1, and escaping leaves a real token as it is.
    headers: { Authorization: `Bearer ${encodeURIComponent(sessionStorage.token)}` },
    signal: AbortSignal.timeout(patienceMs),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { status: response.status });
  return answer;
}

// Newest first, whichever router has them.
function takeRecent(listed) {
  const known = new Set(recent);
  recent = [...[...listed].filter((id) => !known.has(id)), ...recent.filter((id) => listed.has(id))];
}

async function refreshRequest() {
  const wanted = () => chosen || recent[0];
  const id = wanted();
  showRecent(recent, id);
  if (!id) return showNoPath("No request yet.");
  if (id === endedTrace) return;
  const trace = await get(`v1/traces/${encodeURIComponent(id)}`).catch((error) => error);
  if (id !== wanted()) return;
  endedTrace = trace.state && trace.state !== "live" ? id : null;
  trace instanceof Error ? showNoPath(trace.message) : showPath(trace);
}

async function refresh() {
  try {
    const status = await get("v1/status?measures=true");
    const now = performance.now() / 1000;
    showCluster(status, now);
    showPlots(status, now);
    takeRecent(new Set(status.actors.flatMap((actor) => actor.recent_requests ?? [])));
    showText("trouble", "");
    byId("cluster").hidden = false;
    byId("cluster").classList.remove("stale");
    await refreshRequest();
  } catch (error) {
    const refused = error.status === 401;
    if (refused) delete sessionStorage.token;
    showText("trouble", refused ? "The cluster refused that token." : `The controller does not answer (${error.message}). Trying again.`);
    showText("health", "");
    byId("cluster").classList.add("stale");
  }
}

function signIn(token) {
  sessionStorage.token = token.trim();
  wake();
}

// A fragment is never sent to a server, and this takes it out of the address bar.
function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  signIn(token);
}

function choose(id) {
  byId("request-id").value = chosen = id.trim();
  refreshRequest();
}

function onSubmit(form, action) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("sign-in", () => signIn(byId("token").value));
onSubmit("find", () => choose(byId("request-id").value));
byId("recent").addEventListener("click", ({ target }) => target.value && choose(target.value));
addEventListener("hashchange", takeTokenFromAddress);
takeTokenFromAddress();

for (;;) {
  if (sessionStorage.token && !document.hidden) await refresh();
  byId("sign-in").hidden = Boolean(sessionStorage.token);
  await new Promise((resolve) => setTimeout((wake = resolve), refreshMs));
}
