// The response of `/api/site`, and the names and colours of labels and sources.

import { fetchJson } from "./api.js";
import { createElement } from "./dom.js";

const MAX_LABELS_PER_REQUEST = 40;
const labelStyles = new Map();
let clockErrorMs = 0;

export const site = {};

function storeLabelStyles(styles) {
  for (const style of styles) labelStyles.set(style.label, style);
}

export async function loadSite(signal) {
  Object.assign(site, await fetchJson("site", {}, signal));
  clockErrorMs = Date.now() - site.now_ms;
  storeLabelStyles(site.labels);
}

/** By the server's clock, which dates the log. */
export function getNowMs() {
  return Date.now() - clockErrorMs;
}

export async function loadLabelStyles(labels) {
  const missingLabels = [...new Set(labels)].filter((label) => label && !labelStyles.has(label));
  while (missingLabels.length) {
    storeLabelStyles(await fetchJson("labels", { label: missingLabels.splice(0, MAX_LABELS_PER_REQUEST) }));
  }
}

export function getLabelName(label) {
  return labelStyles.get(label)?.name ?? label;
}

export function getLabelColour(label) {
  return labelStyles.get(label)?.colour ?? "grey";
}

export function createLabelTag(label) {
  const attributes = { class: "label-tag", style: { "--label-colour": getLabelColour(label) } };
  return createElement("span", attributes, createElement("span", {}, getLabelName(label)));
}

/** Names the box only where there are several. */
export function getSourceName({ box, source }) {
  return site.sources.some((other) => other.box !== box) ? `${box} / ${source}` : source;
}
