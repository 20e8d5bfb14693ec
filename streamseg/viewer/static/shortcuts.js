// The keyboard. Shortcuts work whichever control has the focus, except in a text field or the dialog.

import { changeHistory, clearSelection, editSelection, selectAdjacentObject, toggleCreating } from "./actions.js";
import { focusNameField, stepLevel } from "./controls.js";
import { getElement } from "./dom.js";
import { openExportDialog } from "./export-dialog.js";
import { seek, togglePlayback } from "./player.js";
import { frameCount, metadata, state, updateState } from "./state.js";
import { seekToLandmark } from "./timeline.js";
import { zoomBy } from "./viewport.js";

const stepFrame = (offset) => seek(state.targetIndex + offset);

const SHORTCUTS = {
  " ": togglePlayback,
  ArrowLeft: () => stepFrame(-1),
  ArrowRight: () => stepFrame(1),
  "Shift+ArrowLeft": () => stepFrame(-10),
  "Shift+ArrowRight": () => stepFrame(10),
  PageUp: () => seekToLandmark(-1),
  PageDown: () => seekToLandmark(1),
  Home: () => seek(0),
  End: () => seek(frameCount - 1),
  Escape: clearSelection,
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  f: () => zoomBy(0),
  h: () => updateState({ isPanning: !state.isPanning }),
  e: openExportDialog,
};
const MODE_SHORTCUTS = {
  regions: { ArrowUp: () => stepLevel(1), ArrowDown: () => stepLevel(-1) },
  objects: {
    ArrowUp: () => selectAdjacentObject(-1),
    ArrowDown: () => selectAdjacentObject(1),
    n: () => metadata.canMark && toggleCreating(),
    r: focusNameField,
    m: () => editSelection("merge"),
    s: () => editSelection("split"),
    Delete: () => editSelection("delete"),
    Backspace: () => editSelection("delete"),
    "Shift+Delete": () => editSelection("end"),
    "Shift+Backspace": () => editSelection("end"), // the delete key of a Mac
    "Ctrl+z": () => changeHistory("undo"),
    "Ctrl+Shift+z": () => changeHistory("redo"),
    "Ctrl+y": () => changeHistory("redo"),
  },
};

function handleKey(event) {
  if (event.altKey || event.target.matches("#name") || getElement("export-dialog").open) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const prefix = event.ctrlKey || event.metaKey ? "Ctrl+" : "";
  const shortcuts = { ...SHORTCUTS, ...MODE_SHORTCUTS[state.mode] };
  const action = (event.shiftKey && shortcuts[`${prefix}Shift+${key}`]) || shortcuts[`${prefix}${key}`];
  if (!action) return;
  event.preventDefault();
  action();
}

export function initializeShortcuts() {
  document.onkeydown = handleKey;
}
