// Polling of the server's objects, which change as the timeline fills, and when another tab or program edits them.

import { getJson, sleep } from "./api.js";
import { state, updateState } from "./state.js";

const BUSY_INTERVAL_MS = 250;
const IDLE_INTERVAL_MS = 1000;

export function applyStatus(status) {
  // An unchanged status has no objects, and a delayed one may be older than the response to an edit.
  if (!status.objects || status.revision < state.status.revision) return;
  const exists = (id) => status.isBusy || status.objects.some((object) => object.id === id);
  updateState({ status, selectedIds: state.selectedIds.filter(exists) });
}

export async function pollStatus() {
  for (;;) {
    try {
      applyStatus(await getJson("status", { version: state.status.version ?? "" }));
      updateState({ connectionError: "" });
    } catch (error) {
      updateState({ connectionError: error.message });
    }
    await sleep(state.status.isBusy ? BUSY_INTERVAL_MS : IDLE_INTERVAL_MS);
  }
}
