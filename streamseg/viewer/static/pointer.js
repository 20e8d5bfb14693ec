// Gestures on the stage: a click, a dragged box, and a pan.

import { applyMark, toggleRegion } from "./actions.js";
import { getElement, trackDrag } from "./dom.js";
import { getPositionStyle } from "./overlay.js";
import { holdShownFrame } from "./player.js";
import { clamp, height, metadata, state, subscribe, width } from "./state.js";
import { getPointerPosition, panToPointer } from "./viewport.js";

const MIN_DRAG_DISTANCE = 5; // screen pixels
const stage = getElement("stage");
const dragBox = getElement("drag-box");

// Return the part within the frame of the box between two positions, as whole pixels [x, y, width, height].
function getBox(first, second) {
  const [[left, right], [top, bottom]] = [width, height].map((size, axis) =>
    [first[axis], second[axis]].map((value) => clamp(Math.round(value), 0, size)).sort((a, b) => a - b),
  );
  return [left, top, right - left, bottom - top];
}

function startGesture(event) {
  if (event.target.id === "notice") return;
  document.activeElement.blur(); // which commits a name before the selection changes
  const start = getPointerPosition(event);
  if (event.button !== 0 || state.isPanning) return trackDrag(stage, event, (move) => panToPointer(start, move));
  if (!state.shown) return;
  const index = holdShownFrame();
  const drawsBox = state.mode === "objects" && metadata.canMark;
  const modifiers = { include: !event.altKey, isForced: event.shiftKey, isToggle: event.ctrlKey || event.metaKey };
  let isDrag = false;

  function continueGesture(move) {
    isDrag ||= Math.hypot(move.clientX - event.clientX, move.clientY - event.clientY) >= MIN_DRAG_DISTANCE;
    if (isDrag && !drawsBox) panToPointer(start, move);
    Object.assign(dragBox.style, getPositionStyle(getBox(start, getPointerPosition(move))));
    dragBox.classList.toggle("excluded", !modifiers.include);
    dragBox.hidden = !(isDrag && drawsBox);
  }

  function finishGesture(end) {
    dragBox.hidden = true;
    if (end.type === "pointercancel") return;
    const point = start.map(Math.floor);
    const box = getBox(start, getPointerPosition(end));
    if (isDrag) {
      if (drawsBox && box[2] && box[3]) applyMark({ index, box, ...modifiers });
    } else if (point[0] >= 0 && point[0] < width && point[1] >= 0 && point[1] < height) {
      (state.mode === "objects" ? applyMark : toggleRegion)({ index, point, ...modifiers });
    }
  }

  trackDrag(stage, event, continueGesture, finishGesture);
}

export function initializePointer() {
  stage.onpointerdown = startGesture;
  stage.oncontextmenu = (event) => event.preventDefault();
  subscribe(["isPanning"], () => stage.classList.toggle("panning", state.isPanning));
}
