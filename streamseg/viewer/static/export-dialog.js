// The export form, its equal command, and the progress of a running export.

import { waitForActions } from "./actions.js";
import { getJson, postJson, sleep } from "./api.js";
import { describeLevel } from "./controls.js";
import { getElement } from "./dom.js";
import { formatRegions, state, subscribe, updateState } from "./state.js";

const POLL_INTERVAL_MS = 200;
const NO_COMMAND = "No command is equal to this export: an input is in memory, is temporary, or has credentials.";
const dialog = getElement("export-dialog");
const [scopeField, formatField, nameField, overwriteField] = ["scope", "format", "name", "overwrite"].map((name) =>
  getElement(`export-${name}`),
);

let plan = null; // the server's response for the form as it is now; null while that is pending
let requestCount = 0;
let typedName = null; // null lets the server choose an unused name
let isRunning = false;

function readForm() {
  const isSelection = scopeField.value === "selection";
  return {
    scope: state.mode,
    ids: isSelection ? state.selectedIds : [],
    regions: isSelection ? formatRegions() : "",
    level: state.level,
    format: formatField.value,
    name: typedName,
    overwrite: overwriteField.checked,
  };
}

function drawPlan() {
  getElement("command").textContent = plan && !plan.problem ? plan.command || NO_COMMAND : "";
  getElement("export-problem").textContent = plan?.problem ?? "";
  Object.assign(getElement("copy"), { disabled: !plan?.command, textContent: "Copy" });
  getElement("start-export").disabled = isRunning || !plan || Boolean(plan.problem);
  getElement("export-fields").disabled = isRunning;
  getElement("cancel-export").hidden = !isRunning;
  if (!plan?.formats) return;
  const options = Object.entries(plan.formats).map(([format, problem]) =>
    Object.assign(new Option(problem ? `${format} (${problem})` : format, format), { disabled: Boolean(problem) }),
  );
  formatField.replaceChildren(...options);
  formatField.value = plan.format;
  if (nameField.value !== plan.name) nameField.value = plan.name;
  getElement("export-directory").textContent = `in ${plan.directory}`;
}

// The previous command is withdrawn at once, so that it can be neither copied nor run.
async function updatePlan() {
  if (isRunning) return drawPlan();
  plan = null;
  drawPlan();
  const requestNumber = ++requestCount;
  const response = await postJson("export-plan", readForm()).catch((error) => ({ problem: error.message }));
  if (requestNumber !== requestCount) return;
  plan = response;
  drawPlan();
}

function drawJob({ state: jobState, stage, completed, total, path, error }) {
  const progress = getElement("export-progress");
  progress.hidden = jobState !== "running";
  if (total) progress.value = completed / total;
  else progress.removeAttribute("value");
  getElement("open-export").textContent = jobState === "running" ? "Exporting…" : "Export…";
  getElement("export-status").textContent = {
    running: total ? `${stage}: ${completed} of ${total} frames` : `${stage}…`,
    finished: `Wrote ${path}`,
    cancelled: "The export was stopped.",
    failed: `The export failed: ${error}`,
  }[jobState];
  if (jobState === "failed" && !dialog.open) updateState({ error: `The export failed: ${error}` });
}

async function followJob(request) {
  isRunning = true;
  drawPlan();
  try {
    let job = await request;
    for (; job.state === "running"; job = await getJson("export-status")) {
      drawJob(job);
      await sleep(POLL_INTERVAL_MS);
    }
    drawJob(job);
    if (job.state === "finished" && !overwriteField.checked) typedName = null;
  } catch (error) {
    drawJob({ state: "failed", error: error.message });
  }
  isRunning = false;
  if (dialog.open) updatePlan();
}

function listScopes() {
  const isObjects = state.mode === "objects";
  const count = (isObjects ? state.selectedIds : state.regions).length;
  const all = new Option(isObjects ? "All objects" : `All of ${describeLevel()}`, "all");
  const selection = new Option(
    `The selected ${count > 1 ? `${count} ${state.mode}` : state.mode.slice(0, -1)}`,
    "selection",
  );
  if (!count) return [all];
  return isObjects ? [all, selection] : [selection, all];
}

export async function openExportDialog() {
  updateState({ isPlaying: false });
  await waitForActions();
  if (!isRunning) {
    scopeField.replaceChildren(...listScopes());
    getElement("export-status").textContent = "";
  }
  dialog.showModal();
  updatePlan();
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText(plan.command);
    getElement("copy").textContent = "Copied";
  } catch (error) {
    getElement("export-problem").textContent = error.message;
  }
}

export async function initializeExportDialog() {
  getElement("open-export").onclick = openExportDialog;
  getElement("close-export").onclick = () => dialog.close();
  getElement("cancel-export").onclick = () => postJson("export-cancel").catch(() => {}); // polling reports a failure
  getElement("copy").onclick = copyCommand;
  getElement("export-form").oninput = ({ target }) => {
    if (target !== scopeField) typedName = target === formatField ? null : nameField.value;
    updatePlan();
  };
  getElement("export-form").onsubmit = (event) => {
    event.preventDefault();
    followJob(postJson("export", { ...readForm(), format: plan.format, name: plan.name }));
  };
  let plannedRevision = state.status.revision;
  subscribe(["status"], () => {
    if (dialog.open && plannedRevision !== state.status.revision) updatePlan(); // another tab has made an edit
    plannedRevision = state.status.revision;
  });
  const job = await getJson("export-status");
  if (job.state === "running") followJob(job); // it was started before a reload
}
