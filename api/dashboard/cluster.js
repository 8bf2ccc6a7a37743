// The cluster's totals, and each node's actors with their load.

import { bar, byId, count, element, percent, sameProcess, showText, size, stateOf, sum, time } from "./page.js";

let earlier = { at: 0, actors: [] };

function showTotals(actors) {
  const routers = actors.filter((actor) => actor.measures);
  const total = (pick) => sum(routers, (router) => pick(router.totals));
  const reused = total((totals) => sum(Object.values(totals.reused_tokens), (tokens) => tokens));
  const drafts = (kind) => sum(actors, (actor) => actor.drafts?.[kind]);
  const tiles = {
    "Live requests": count(sum(routers, (router) => router.requests)),
    Queued: count(sum(routers, (router) => router.waiting_requests)),
    Completed: count(total((totals) => totals.completed)),
    Failed: count(total((totals) => totals.failed)),
    "Mean first token": time(total((totals) => totals.first_token_seconds) / total((totals) => totals.first_tokens)),
    "Cache hit rate": percent(reused / total((totals) => totals.prompt_tokens)),
    "Drafts accepted": percent(drafts("accepted_tokens") / drafts("drafted_tokens")),
  };
  byId("totals").replaceChildren(
    ...Object.entries(tiles).map(([name, value]) =>
      element("div", { class: "card" }, element("span", { class: "quiet" }, name), element("strong", {}, value)),
    ),
  );
}

function blocksOf({ blocks }) {
  if (!blocks) return "";
  return bar(
    `${count(blocks.pinned)} blocks in use and ${count(blocks.cached)} cached, of ${count(blocks.total)}`,
    { share: blocks.pinned / blocks.total, kind: "series-0" },
    { share: blocks.cached / blocks.total, kind: "series-0 faint" },
  );
}

function detailOf(actor) {
  const use = (name) => actor[name]?.budget_bytes && `${name} ${size(actor[name].used_bytes)} of ${size(actor[name].budget_bytes)}`;
  const facts = [
    actor.error,
    actor.address,
    actor.pool === "node" && actor.cores && `cores: ${actor.cores.length}, memory: ${size(actor.memory_bytes)}`,
    actor.method && `${actor.method} drafts`,
    actor.device,
    actor.threads && `threads: ${actor.threads}`,
    actor.waiting_requests && `${count(actor.waiting_requests)} queued`,
    use("memory"),
    use("disk"),
    actor.restarts && `restarts: ${actor.restarts}`,
  ];
  return element("td", { class: actor.error ? "down" : "quiet" }, facts.filter(Boolean).join(" · "));
}

function rowOf(actor, now) {
  const before = earlier.actors.find((other) => sameProcess(other, actor));
  const works = actor.totals?.steps !== undefined && before?.totals;
  const rate = (pick) => (pick(actor.totals) - pick(before.totals)) / (now - earlier.at);
  // A step counts when it ends, so a long one can seem to take more than the whole interval.
  const busy = works ? percent(Math.min(1, rate((totals) => totals.prompt_seconds + totals.decode_seconds))) : "";
  const isNode = actor.pool === "node";
  return element(
    "tr",
    { class: isNode ? "node" : "actor" },
    element("td", {}, isNode ? actor.node : actor.id),
    element("td", {}, actor.pool),
    element("td", {}, stateOf(actor.state)),
    element("td", { class: "number" }, actor.requests ?? ""),
    element("td", { class: "number" }, busy),
    element("td", { class: "number" }, works ? count(rate((totals) => totals.generated_tokens)) : ""),
    element("td", {}, blocksOf(actor)),
    detailOf(actor),
  );
}

export function showCluster(status, now) {
  const { actors, autoscale } = status;
  document.title = `Troupe: ${status.model}`;
  showText("model", status.model);
  showText("listen", status.listen);
  showText("health", status.healthy ? "healthy" : "not healthy");
  byId("health").className = `state ${status.healthy ? "healthy" : "down"}`;
  showText("autoscaling", autoscale?.action ? `Autoscaling ${autoscale.action} ${count(autoscale.seconds_ago)} s ago: ${autoscale.reason}` : "");
  showTotals(actors);
  const agents = actors.filter((actor) => actor.pool === "node");
  const byNode = agents.flatMap((agent) => [agent, ...actors.filter((actor) => actor.node === agent.node && actor !== agent)]);
  byId("actors").replaceChildren(...byNode.map((actor) => rowOf(actor, now)));
  earlier = { at: now, actors };
}
