// Element helpers. Text enters the page only as text nodes, so that names are never parsed as markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, attributes = {}, ...children) {
  const isSvg = tag === "svg" || tag === "path";
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { style = {}, ...others } = attributes;
  for (const [name, value] of Object.entries(others)) element.setAttribute(name, value);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children);
  return element;
}

// Call `onMove` until the pointer of the `pointerdown` event is released, and then `onEnd` with the last event.
export function trackDrag(element, event, onMove, onEnd = () => {}) {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  const finish = (lastEvent) => {
    controller.abort();
    onEnd(lastEvent);
  };
  element.setPointerCapture(event.pointerId);
  element.addEventListener("pointermove", onMove, options);
  element.addEventListener("pointerup", finish, options);
  element.addEventListener("pointercancel", finish, options);
}
