// Zoom and pan: the position of the picture on the stage.

import { getElement } from "./dom.js";
import { clamp, height, metadata, updateState, width } from "./state.js";

const MAX_PIXEL_SIZE = 40; // screen pixels for one of the video
const MIN_PIXELATED_SIZE = 4;
const IMAGE_SIZE_STEP = 640;
const stage = getElement("stage");
const picture = getElement("picture");
const aspect = (width * metadata.pixelAspect) / height;

let zoom = 1; // relative to the size that fits the stage
let center = [0.5, 0.5]; // the fractions of the picture that are at the stage's center

const getFittedWidth = () => Math.min(stage.clientWidth, stage.clientHeight * aspect);
const getPictureSize = () => [zoom * getFittedWidth(), (zoom * getFittedWidth()) / aspect];

function layOutPicture() {
  const size = getPictureSize();
  const stageSize = [stage.clientWidth, stage.clientHeight];
  center = center.map((fraction, axis) => {
    const margin = Math.min(stageSize[axis] / size[axis] / 2, 0.5);
    return clamp(fraction, margin, 1 - margin);
  });
  const [left, top] = center.map((fraction, axis) => `${stageSize[axis] / 2 - fraction * size[axis]}px`);
  Object.assign(picture.style, { left, top, width: `${size[0]}px`, height: `${size[1]}px` });
  picture.classList.toggle("magnified", size[0] / width >= MIN_PIXELATED_SIZE);
  const neededSize = Math.ceil((Math.max(...size, 1) * devicePixelRatio) / IMAGE_SIZE_STEP) * IMAGE_SIZE_STEP;
  updateState({ imageSize: Math.min(neededSize, Math.max(width, height)) });
}

// Return the position of a pointer event in the labels' pixels, with fractions. It may be outside the frame.
export function getPointerPosition(event) {
  const box = picture.getBoundingClientRect();
  return [((event.clientX - box.left) / box.width) * width, ((event.clientY - box.top) / box.height) * height];
}

// Move the picture so that `position`, in the labels' pixels, is under the pointer of `event`.
export function panToPointer(position, event) {
  const [x, y] = getPointerPosition(event);
  center = [center[0] + (position[0] - x) / width, center[1] + (position[1] - y) / height];
  layOutPicture();
}

export function zoomBy(factor) {
  zoom = clamp(zoom * factor, 1, Math.max(1, (MAX_PIXEL_SIZE * width) / getFittedWidth()));
  layOutPicture();
}

export function initializeViewport() {
  const zoomAtPointer = (event) => {
    event.preventDefault();
    const position = getPointerPosition(event);
    zoomBy(Math.exp(-event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 0.002 : 0.06)));
    panToPointer(position, event);
  };
  stage.addEventListener("wheel", zoomAtPointer, { passive: false });
  new ResizeObserver(layOutPicture).observe(stage);
  layOutPicture();
}
