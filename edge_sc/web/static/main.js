// Renders the view that the URL names.

import { createButton, createEmptyState, setChildren } from "./dom.js";
import { connectLiveEvents, showHealth } from "./live.js";
import { undoReview } from "./reviews.js";
import { formatRoute, readRoute, selectSharedState } from "./route.js";
import { bindShortcuts, showShortcuts } from "./shortcuts.js";
import { loadSite, site } from "./site.js";
import { renderDetections } from "./views/detections.js";
import { renderNow } from "./views/now.js";
import { renderReview } from "./views/review.js";
import { renderTimeline } from "./views/timeline.js";

// Each takes the URL's state and a signal that aborts when the view is replaced, and resolves to elements.
const RENDERERS = new Map([
  ["now", renderNow],
  ["timeline", renderTimeline],
  ["detections", renderDetections],
  ["review", renderReview],
]);
const container = document.getElementById("view");
const navigationLinks = [...document.querySelectorAll("nav a")];
let controller = new AbortController();
let renderedView = null;

function updatePageChrome(view, state) {
  for (const link of navigationLinks) {
    link.href = formatRoute(link.dataset.view, link.dataset.view === "now" ? {} : selectSharedState(state));
    link.ariaCurrent = link.dataset.view === view ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · ${site.name || "edge-sc"}`;
  }
  document.getElementById("site-name").textContent = site.name || "edge-sc";
  document.getElementById("timezone").textContent = `Times are in ${site.timezone}`;
  if (site.is_live) {
    connectLiveEvents();
  } else {
    showHealth("Stored log", "");
  }
}

async function createViewContent(view, state, signal) {
  try {
    await loadSite(signal);
    updatePageChrome(view, state);
    return await RENDERERS.get(view)(state, signal);
  } catch (error) {
    const resetView = () => (location.hash === formatRoute(view) ? renderRoute() : (location.hash = formatRoute(view)));
    const emptyState = createEmptyState("This view cannot be shown", error.message);
    emptyState.append(createButton("Try again", renderRoute), " ", createButton("Reset the filters", resetView));
    emptyState.role = "alert";
    return emptyState;
  }
}

async function renderRoute() {
  const route = readRoute();
  const view = RENDERERS.has(route.view) ? route.view : "now";
  controller.abort();
  controller = new AbortController();
  const { signal } = controller;
  container.ariaBusy = "true";
  const content = await createViewContent(view, route.state, signal);
  if (signal.aborted) return;
  const focusedId = document.activeElement.id;
  setChildren(container, content);
  container.ariaBusy = "false";
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  if (view !== renderedView) scrollTo(0, 0);
  renderedView = view;
}

const viewShortcuts = Object.fromEntries(navigationLinks.map((link, index) => [index + 1, () => link.click()]));
bindShortcuts({ ...viewShortcuts, u: undoReview, "?": showShortcuts });
document.getElementById("show-shortcuts").addEventListener("click", showShortcuts);
addEventListener("hashchange", renderRoute);
renderRoute();
