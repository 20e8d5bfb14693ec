// Requests to the server. A failure is an Error whose message is meant for the user.

async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The viewer has stopped. Run `streamseg view` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function getJson(name, query = {}) {
  return fetchJson(`${name}?${new URLSearchParams(query)}`);
}

export function postJson(name, body = {}) {
  const headers = { "Content-Type": "application/json" };
  // With the page's own referrer policy, a browser may send the origin "null", which the server rejects.
  return fetchJson(name, { method: "POST", headers, body: JSON.stringify(body), referrerPolicy: "strict-origin" });
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
