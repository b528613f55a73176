// The daemon's server-sent events, and the health badge.

import { buildUrl } from "./api.js";

const RECONNECT_DELAY_MS = 3000;
let eventSource = null;
let reconnectTimer = null;

/** Dispatches "state" when `liveState.current` changes, and "detection" when a detection starts or ends. */
export const liveEvents = new EventTarget();
export const liveState = { current: null, isDisconnected: false };

export function showHealth(text, tone) {
  const badge = document.getElementById("health");
  if (badge.textContent !== text) badge.textContent = text; // a screen reader announces every change
  badge.className = `badge ${tone}`;
}

function setLiveState(state) {
  liveState.current = state;
  liveState.isDisconnected = !state;
  if (!state) {
    showHealth("No connection", "bad");
  } else {
    showHealth(state.healthy ? "Listening" : "Needs attention", state.healthy ? "good" : "bad");
  }
  liveEvents.dispatchEvent(new Event("state"));
}

/** A hidden tab disconnects, because a browser allows only six connections to one host. */
function updateConnection() {
  clearTimeout(reconnectTimer);
  eventSource?.close();
  if (document.hidden) return;
  eventSource = new EventSource(buildUrl("events"));
  eventSource.addEventListener("now", (event) => setLiveState(JSON.parse(event.data)));
  for (const name of ["open", "detection_start", "detection_end"]) {
    eventSource.addEventListener(name, () => liveEvents.dispatchEvent(new Event("detection")));
  }
  eventSource.addEventListener("error", () => {
    eventSource.close();
    setLiveState(null);
    reconnectTimer = setTimeout(updateConnection, RECONNECT_DELAY_MS);
  });
}

export function connectLiveEvents() {
  if (eventSource) return;
  document.addEventListener("visibilitychange", updateConnection);
  updateConnection();
}

/** Calls the async `task` every `intervalMs` while the tab is visible, until `signal` aborts. Failures are retried. */
export function startPolling(task, intervalMs, signal) {
  const timer = setInterval(() => document.hidden || task().catch(console.warn), intervalMs);
  signal.addEventListener("abort", () => clearInterval(timer));
}
