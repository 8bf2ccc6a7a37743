// Builds elements and words numbers. A string only ever becomes a text node, so nothing from the cluster is markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);
export const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const stateOf = (state) => element("span", { class: `state ${state}` }, state);

export function showText(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

// Each part is {share, kind}, and may start at the share `from`.
export function bar(title, ...parts) {
  const spans = parts.map(({ share, kind, from = 0 }) => {
    const span = element("span", { class: kind });
    span.style.width = `${100 * share}%`;
    span.style.marginLeft = `${100 * from}%`;
    return span;
  });
  return element("div", { class: "bar", title }, ...spans);
}

const orDash = (word) => (value) => (Number.isFinite(value) ? word(value) : "–");
const brief = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

export const count = orDash((value) => Math.round(value).toLocaleString("en"));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const time = orDash((seconds) => (seconds < 1 ? `${brief(1000 * seconds)} ms` : `${brief(seconds)} s`));
export const size = orDash((bytes) => (bytes < 2 ** 30 ? `${brief(bytes / 2 ** 20)} MiB` : `${brief(bytes / 2 ** 30)} GiB`));
export const sum = (items, pick) => items.reduce((total, item) => total + (pick(item) ?? 0), 0);
// A restart begins an actor's counters again.
export const sameProcess = (one, other) => one.id === other.id && one.pid === other.pid;
