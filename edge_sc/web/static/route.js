// The view and its state, stored in the URL's fragment as `#/VIEW?NAME=VALUE`.

export function readRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { view: path || "now", state: Object.fromEntries(new URLSearchParams(query)) };
}

export function formatRoute(view, state = {}) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?"}${query.replaceAll("%3A", ":")}`;
}

/** Changes some of the current view's state. An empty value removes its name. */
export function updateRoute(changes) {
  const { view, state } = readRoute();
  location.hash = formatRoute(view, { ...state, ...changes });
}

/** Returns the part of `state` that carries over from one view to another. */
export function selectSharedState({ since, until, box, source }) {
  return { since, until, box, source };
}
