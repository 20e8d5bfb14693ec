// The timeline's row for each object. Only the visible rows exist, since a detector may find many thousands.

import { selectObject } from "./actions.js";
import { createElement, getElement } from "./dom.js";
import { seek } from "./player.js";
import { findObject, frameCount, getColor, state, subscribe } from "./state.js";

const timeline = getElement("timeline");
const list = getElement("object-list");
const rowHeight = parseFloat(getComputedStyle(list).getPropertyValue("--row-height"));

function createRow({ id, name, spans }, position) {
  const presence = spans.map(([start, stop]) => `M${start} 0.3H${stop}v0.4H${start}z`);
  const keyFrames = state.status.marks.filter((mark) => mark.id === id).map(({ index }) => `M${index + 0.5} 0.5h0`);
  const label = createElement(
    "div",
    { class: "label", title: name },
    createElement("span", { class: "swatch" }),
    createElement("span", { class: "name" }, name),
    createElement("span", { class: "muted" }, `#${id}`),
  );
  const lane = createElement(
    "svg",
    { class: "lane", viewBox: `0 0 ${frameCount} 1`, preserveAspectRatio: "none" },
    createElement("path", { class: "presence", d: presence.join("") }),
    createElement("path", { class: "key-frames", d: keyFrames.join("") }),
  );
  const style = { "--color": getColor(id), top: `${position * rowHeight}px` };
  const attributes = { class: "row", role: "option", "data-id": id, "aria-selected": state.selectedIds.includes(id) };
  return createElement("div", { ...attributes, style }, label, lane);
}

function drawRows() {
  const objects = state.mode === "objects" ? state.status.objects : [];
  timeline.classList.toggle("compact", state.mode !== "objects");
  list.style.height = `${objects.length * rowHeight}px`;
  const first = Math.floor(timeline.scrollTop / rowHeight);
  const visibleObjects = objects.slice(first, first + Math.ceil(timeline.clientHeight / rowHeight) + 1);
  list.replaceChildren(...visibleObjects.map((object, offset) => createRow(object, first + offset)));
}

// A click on a name also seeks to the object, unless it is in view.
function selectRow(event) {
  const object = findObject(Number(event.target.closest(".row")?.dataset.id));
  if (!object || event.button !== 0) return;
  const isToggle = event.ctrlKey || event.metaKey || event.shiftKey;
  const isPresent = object.spans.some(([start, stop]) => start <= state.targetIndex && state.targetIndex < stop);
  if (!isToggle && !isPresent && object.spans.length && event.target.closest(".label")) seek(object.spans[0][0]);
  document.activeElement.blur(); // which commits a name before the selection changes
  selectObject(object.id, isToggle);
}

function scrollToSelection() {
  const position = state.status.objects.findIndex(({ id }) => id === state.selectedIds.at(-1));
  if (position < 0) return;
  const minScrollTop = list.offsetTop + (position + 1) * rowHeight - timeline.clientHeight;
  timeline.scrollTop = Math.min(Math.max(timeline.scrollTop, minScrollTop), position * rowHeight);
}

export function initializeObjectList() {
  timeline.addEventListener("pointerdown", selectRow);
  timeline.onscroll = drawRows;
  addEventListener("resize", drawRows);
  subscribe(["mode", "status", "selectedIds"], drawRows);
  subscribe(["selectedIds"], scrollToSelection);
}
