// Requests to the server. URLs are relative to the page, so that the dashboard works under a proxy's path prefix.

/** `parameters` maps names to values or arrays of values; empty ones are left out. */
export function buildUrl(path, parameters = {}) {
  const url = new URL(`api/${path}`, location.origin + location.pathname); // without any credentials of the page's URL
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) {
      if (value || value === 0) url.searchParams.append(name, value);
    }
  }
  return url;
}

/** Throws an Error with the server's message unless the request succeeds. */
export async function fetchResponse(path, parameters = {}, options = {}) {
  const response = await fetch(buildUrl(path, parameters), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : `The server answered with status ${response.status}`);
}

export async function fetchJson(path, parameters = {}, signal = undefined) {
  return (await fetchResponse(path, parameters, { signal })).json();
}

export async function postJson(path, value) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(value) };
  return (await fetchResponse(path, {}, options)).json();
}
