// The user's selections and edits. They share one queue, so each sees the effects of all earlier ones,
// however slow the server is. An action's frame is the one that was on the screen when it was queued.

import { getJson, postJson } from "./api.js";
import { findObjectAt } from "./overlay.js";
import { holdShownFrame } from "./player.js";
import { findObject, formatRegions, metadata, showError, state, updateState } from "./state.js";
import { applyStatus } from "./status.js";

let queue = Promise.resolve();

function enqueueAction(action) {
  updateState({ pendingActionCount: state.pendingActionCount + 1, error: "" });
  queue = queue
    .then(action)
    .catch(showError)
    .finally(() => updateState({ pendingActionCount: state.pendingActionCount - 1 }));
  return queue;
}

export const waitForActions = () => queue;

async function sendEdit(edit) {
  const { newId, status } = await postJson("edit", edit);
  applyStatus(status);
  return newId;
}

const getSelectedIds = () => state.selectedIds.filter(findObject);
const setSelection = (selectedIds) => updateState({ selectedIds, isCreating: false });

function changeSelection(id, isToggle) {
  const otherIds = state.selectedIds.filter((other) => other !== id);
  if (!isToggle) setSelection([id]);
  else setSelection(state.selectedIds.includes(id) ? otherIds : [...otherIds, id]);
}

export const selectObject = (id, isToggle = false) => enqueueAction(() => changeSelection(id, isToggle));
export const clearSelection = () =>
  enqueueAction(() => updateState({ selectedIds: [], isCreating: false, regions: [] }));
export const toggleCreating = () =>
  enqueueAction(() => updateState({ selectedIds: [], isCreating: !state.isCreating }));

export function selectAdjacentObject(offset) {
  enqueueAction(() => {
    const { objects } = state.status;
    const position = objects.findIndex(({ id }) => id === state.selectedIds.at(-1));
    if (objects.length) setSelection([objects.at(position < 0 ? 0 : (position + offset) % objects.length).id]);
  });
}

// Convert a click or a box to an entry of the prompts file, which has the source's frames and pixels.
function createEntry({ index, point, box, include }, usesSam) {
  const [x, y, ...size] = point ?? box;
  const values = [x + metadata.origin[0], y + metadata.origin[1], ...size];
  const mark = point
    ? { [include ? "points" : "exclude"]: [values] }
    : { box: values, ...(include ? {} : { include }) };
  return { frame: metadata.firstFrame + index, ...mark, ...(usesSam ? { sam: true } : {}) };
}

async function findClickedId({ index, point }) {
  const isCurrent = state.outlines?.index === index && state.outlines.revision >= state.status.revision;
  return findObjectAt((isCurrent ? state.outlines : await getJson("outlines", { index })).outlines, point);
}

// A plain click on an object selects it. Any other mark changes the selected object, or else starts a new one.
export async function applyMark(mark) {
  const { usesSam } = state;
  updateState({ pendingMarks: [...state.pendingMarks, mark] });
  await enqueueAction(async () => {
    const clickedId = mark.point && !state.isCreating ? await findClickedId(mark) : undefined;
    if (clickedId && mark.include && !mark.isForced) return changeSelection(clickedId, mark.isToggle);
    if (mark.isToggle) return;
    if (!metadata.canMark) return setSelection([]);
    const id = (!mark.include && clickedId) || getSelectedIds().at(-1);
    if (!mark.include && (!id || (mark.point && !clickedId))) throw new Error("Alt removes a part of an object.");
    // Among a detector's objects, a click on the background is more often a miss than a new object.
    if (!id && mark.point && metadata.hasStoredObjects && !state.isCreating) return;
    const newId = await sendEdit({ action: id ? "mark" : "create", id, mark: createEntry(mark, usesSam) });
    setSelection([id ?? newId]);
  });
  updateState({ pendingMarks: state.pendingMarks.filter((other) => other !== mark) });
}

export function toggleRegion({ index, point: [x, y] }) {
  const { level } = state;
  enqueueAction(async () =>
    updateState(await getJson("toggled-regions", { index, level, x, y, regions: formatRegions() })),
  );
}

// The object is the one that is selected after the earlier actions, so it may not exist yet.
export function renameSelection(name) {
  enqueueAction(async () => {
    const ids = getSelectedIds();
    if (ids.length === 1) await sendEdit({ action: "rename", id: ids[0], name });
  });
}

export const changeHistory = (action) => enqueueAction(() => sendEdit({ action }));

// Return whether `action` would change the selected objects on frame `index`.
export function canEditSelection(action, index) {
  const objects = getSelectedIds().map(findObject);
  const hasLaterFrames = objects.some(({ spans }) => spans.at(-1)?.[1] > index);
  return {
    merge: objects.length > 1,
    split: objects.length === 1 && hasLaterFrames && objects[0].spans[0][0] < index,
    end: hasLaterFrames,
    delete: objects.length > 0,
    clear: objects.length === 1 && state.status.marks.some((mark) => mark.id === objects[0].id && mark.index === index),
  }[action];
}

export function editSelection(action) {
  if (!state.shown || state.mode !== "objects") return;
  const index = holdShownFrame();
  enqueueAction(async () => {
    if (!canEditSelection(action, index)) return;
    const ids = getSelectedIds();
    const newId = await sendEdit({ action, ids, id: ids[0], frame: metadata.firstFrame + index });
    setSelection({ merge: [ids[0]], split: [newId] }[action] ?? getSelectedIds());
  });
}
