// What is drawn over the frame: the objects' outlines and names, and the user's clicks and boxes.

import { createElement, getElement } from "./dom.js";
import { findObject, getColor, height, state, subscribe, width } from "./state.js";

const MAX_TAG_COUNT = 30; // with more objects in view, only the selected ones are named
const hitTestContext = new OffscreenCanvas(1, 1).getContext("2d");

export function findObjectAt(outlines, [x, y]) {
  return outlines.find(({ path }) => hitTestContext.isPointInPath(new Path2D(path), x + 0.5, y + 0.5, "evenodd"))?.id;
}

// Return the CSS position of [x, y] or [x, y, width, height] in the labels' pixels.
export function getPositionStyle(values) {
  const properties = ["left", "top", "width", "height"];
  return Object.fromEntries(values.map((value, i) => [properties[i], `${(100 * value) / (i % 2 ? height : width)}%`]));
}

function createOutline({ id, path }) {
  const className = state.selectedIds.includes(id) ? "selected" : "";
  return createElement("path", { d: path, class: className, "data-id": id, style: { "--color": getColor(id) } });
}

function createTag({ id, box: [x, y, boxWidth] }) {
  const { left, top } = getPositionStyle([x + boxWidth / 2, y]);
  const style = { "--color": getColor(id), left, top: `max(22px, ${top})` };
  return createElement("span", { class: "tag", style }, `${findObject(id)?.name ?? ""} #${id}`);
}

function createMark(mark) {
  const { id, point, box, include } = mark;
  const classes = [
    point ? "point" : "box",
    include ? "" : "excluded",
    state.pendingMarks.includes(mark) ? "pending" : "",
  ];
  const style = {
    "--color": id ? getColor(id) : "white",
    ...getPositionStyle(box ?? point.map((value) => value + 0.5)),
  };
  return createElement("div", { class: classes.join(" "), style });
}

function drawOverlay() {
  const isVisible = state.mode === "objects";
  const isSelected = ({ id }) => state.selectedIds.includes(id);
  const outlines = (isVisible && state.outlines?.outlines) || [];
  const marks = [...state.status.marks.filter(isSelected), ...state.pendingMarks].filter(
    ({ index, point, box }) => isVisible && index === state.shown?.index && (point || box),
  );
  getElement("outlines").replaceChildren(
    ...outlines.toSorted((a, b) => isSelected(a) - isSelected(b)).map(createOutline),
  );
  getElement("tags").replaceChildren(
    ...(outlines.length > MAX_TAG_COUNT ? outlines.filter(isSelected) : outlines).map(createTag),
  );
  getElement("marks").replaceChildren(...marks.map(createMark));
}

function showBusyState() {
  const hasOutlines = state.mode !== "objects" || state.outlines?.revision >= state.status.revision;
  const isCurrent = state.shown?.index === state.targetIndex && hasOutlines && !state.pendingActionCount;
  getElement("picture").ariaBusy = !isCurrent && !state.isPlaying;
}

export function initializeOverlay() {
  getElement("outlines").setAttribute("viewBox", `0 0 ${width} ${height}`);
  subscribe(["mode", "shown", "outlines", "status", "selectedIds", "pendingMarks"], drawOverlay);
  subscribe(["mode", "shown", "outlines", "status", "targetIndex", "pendingActionCount", "isPlaying"], showBusyState);
}
