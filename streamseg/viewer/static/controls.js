// The buttons and fields around the stage, and the lines of text that describe the state.

import {
  canEditSelection,
  changeHistory,
  clearSelection,
  editSelection,
  renameSelection,
  toggleCreating,
} from "./actions.js";
import { getElement } from "./dom.js";
import { clamp, findObject, metadata, state, subscribe, updateState } from "./state.js";
import { zoomBy } from "./viewport.js";

const EDIT_BUTTONS = { merge: "merge", split: "split", end: "end", delete: "delete", "clear-marks": "clear" };
const nameField = getElement("name");
let initialName = ""; // in the field before the user types

const getLevelPosition = () => metadata.levels.findIndex(({ level }) => level === state.level);

export function stepLevel(offset) {
  updateState({ level: metadata.levels[clamp(getLevelPosition() + offset, 0, metadata.levels.length - 1)].level });
}

export function describeLevel() {
  const count = metadata.levels[getLevelPosition()].regions.toLocaleString("en");
  return state.level < 0 ? `${count} clusters` : `level ${state.level} · ${count} regions`;
}

function getHint() {
  if (state.mode === "regions") return "Click regions to select them · ↑ ↓ change the level · Space plays · ← → step";
  if (state.pendingMarks.length && state.usesSam)
    return "SAM is finding the mask. The first click also loads the model.";
  if (!metadata.canMark)
    return "Click an object to select it · Ctrl-click selects several · Adding needs the video and its segmentation";
  if (state.isCreating) return "Click the new object, or drag a box around it";
  if (state.selectedIds.length)
    return "Click or drag a box to add · Alt-click removes a part · Ctrl-click selects several · N starts another object";
  if (metadata.hasStoredObjects)
    return "Click an object to select it · N adds one · Space plays · ← → step · The wheel zooms";
  return "Click an object, or drag a box around it · Space plays · ← → step · The wheel zooms, and the right button pans";
}

function drawControls() {
  const { mode, status } = state;
  const pressedButtons = {
    "objects-mode": mode === "objects",
    "regions-mode": mode === "regions",
    create: state.isCreating,
    sam: state.usesSam,
    pan: state.isPanning,
  };
  for (const [id, isPressed] of Object.entries(pressedButtons)) getElement(id).ariaPressed = isPressed;
  for (const [id, action] of Object.entries(EDIT_BUTTONS)) {
    getElement(id).disabled = !canEditSelection(action, state.shown?.index);
  }
  getElement("object-tools").hidden = mode !== "objects";
  getElement("region-tools").hidden = mode !== "regions";
  getElement("undo").disabled = !status.canUndo || mode !== "objects";
  getElement("redo").disabled = !status.canRedo || mode !== "objects";
  getElement("clear-regions").disabled = !state.regions.length;
  getElement("hint").textContent = getHint();
  getElement("notice").textContent = state.connectionError || status.error || state.error || state.shown?.notice || "";
  const savedText = status.hasEntries && !status.error ? `Saved in ${metadata.promptsPath.split(/[\\/]/).at(-1)}` : "";
  getElement("save-status").textContent = state.pendingActionCount ? "Working…" : savedText;
  if (mode === "regions") {
    getElement("level").value = getLevelPosition();
    getElement("region-count").textContent = describeLevel();
  }
}

function drawNameField() {
  if (document.activeElement === nameField || state.pendingActionCount) return;
  const object = state.selectedIds.length === 1 ? findObject(state.selectedIds[0]) : null;
  resetNameField(object?.name ?? "", Boolean(object));
}

function resetNameField(name, isEnabled) {
  initialName = name;
  Object.assign(nameField, { value: name, disabled: !isEnabled });
}

// This does not wait for pending actions, since the letters of the name would act as shortcuts meanwhile.
export function focusNameField() {
  if (state.pendingActionCount) resetNameField("", true);
  nameField.focus();
  nameField.select();
}

function getNewName() {
  const name = nameField.value.trim().toWellFormed();
  return name === initialName ? "" : name;
}

function initializeNameField() {
  nameField.onblur = () => (getNewName() ? renameSelection(getNewName()) : drawNameField());
  nameField.onkeydown = (event) => {
    if (event.key === "Escape") nameField.value = initialName;
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) nameField.blur();
  };
  subscribe(["status", "selectedIds", "pendingActionCount"], drawNameField);
}

export function initializeControls() {
  document.title = `${metadata.name} · streamseg`;
  getElement("title").textContent = metadata.name;
  getElement("save-status").title = metadata.promptsPath;
  getElement("modes").hidden = metadata.hasStoredObjects;
  getElement("create").disabled = !metadata.canMark;
  getElement("sam").hidden = !(metadata.hasSam && metadata.canMark);
  getElement("level").max = metadata.levels.length - 1;

  for (const [id, action] of Object.entries(EDIT_BUTTONS)) getElement(id).onclick = () => editSelection(action);
  for (const mode of ["objects", "regions"]) getElement(`${mode}-mode`).onclick = () => updateState({ mode });
  for (const action of ["undo", "redo"]) getElement(action).onclick = () => changeHistory(action);
  getElement("create").onclick = toggleCreating;
  getElement("sam").onclick = () => updateState({ usesSam: !state.usesSam });
  getElement("pan").onclick = () => updateState({ isPanning: !state.isPanning });
  getElement("fit").onclick = () => zoomBy(0);
  getElement("clear-regions").onclick = clearSelection;
  getElement("style").onchange = (event) => updateState({ style: event.target.value });
  getElement("level").oninput = (event) => updateState({ level: metadata.levels[event.target.valueAsNumber].level });
  onbeforeunload = (event) => {
    if (state.pendingActionCount || getNewName()) event.preventDefault();
  };

  initializeNameField();
  subscribe(["usesSam"], () => sessionStorage.setItem("usesSam", state.usesSam)); // for a reload
  subscribe(Object.keys(state), drawControls);
}
