// Recent requests, and one request's path through the actors.

import { bar, byId, count, element, stateOf, time } from "./page.js";

const listedRequests = 10;

export function showRecent(ids, chosen) {
  const listed = ids.slice(0, listedRequests);
  // Buttons are kept, so that a click or the keyboard's focus outlasts a refresh.
  const shown = new Map([...byId("recent").children].map((button) => [button.value, button]));
  const buttons = listed.map((id) => shown.get(id) ?? element("button", { value: id }, id));
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === chosen);
  if (String(listed) !== String([...shown.keys()])) byId("recent").replaceChildren(...buttons);
}

function sentencesOf(trace) {
  const tiers = Object.entries(trace.reused_tokens).filter(([, tokens]) => tokens > 0);
  const from = tiers.length ? ` (${tiers.map(([tier, tokens]) => `${count(tokens)} from ${tier}`).join(", ")})` : "";
  const { divergence } = trace;
  return [
    `Tenant ${trace.tenant}.`,
    `${count(trace.prompt_tokens)} prompt tokens, ${count(trace.cached_tokens)} cached${from}.`,
    `${count(trace.completion_tokens)} generated.`,
    trace.drafted_tokens && `${count(trace.accepted_tokens)} of ${count(trace.drafted_tokens)} drafts accepted.`,
    divergence &&
      `The prompt left its last turn at token ${count(divergence.token)}, which cost ${count(divergence.lost_tokens)} tokens.`,
    trace.error,
  ].filter(Boolean);
}

// Each bar is the time from the event before.
function timelineOf(trace) {
  const events = trace.events.map((event) => ({ ...event, actor: event.actor ?? trace.decode ?? trace.router }));
  const whole = events.at(-1)?.at_ms || 1;
  const actors = [...new Set(events.map((event) => event.actor))];
  const rows = events.map((event, index) => {
    const begun = events[index - 1]?.at_ms ?? 0;
    const kind = `series-${actors.indexOf(event.actor) % 4}`;
    return element(
      "tr",
      {},
      element("td", { class: "number" }, time(event.at_ms / 1000)),
      element("td", {}, event.what),
      element("td", { class: kind }, event.actor),
      element("td", { class: "number quiet" }, event.tokens ? `${count(event.tokens)} tokens` : ""),
      element("td", {}, bar(time((event.at_ms - begun) / 1000), { from: begun / whole, share: (event.at_ms - begun) / whole, kind })),
    );
  });
  return element("div", { class: "wide" }, element("table", {}, ...rows));
}

export function showPath(trace) {
  byId("path").replaceChildren(
    element("h2", {}, [trace.router, trace.prefill, trace.decode].filter(Boolean).join(" → "), " ", stateOf(trace.state)),
    element("p", {}, element("code", {}, trace.id)),
    element("p", { class: "quiet" }, sentencesOf(trace).join(" ")),
    timelineOf(trace),
  );
}

export function showNoPath(reason) {
  byId("path").replaceChildren(element("p", { class: "quiet" }, reason));
}
