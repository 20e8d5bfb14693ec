// The time axis: the play button, the ruler, the shot cuts and the playhead.

import { createElement, getElement, trackDrag } from "./dom.js";
import { seek, togglePlayback } from "./player.js";
import { frameCount, metadata, state, subscribe } from "./state.js";

const MIN_TICK_SPACING = 70; // screen pixels
const ruler = getElement("ruler");

function formatTime(seconds) {
  const wholeHours = Math.floor(seconds / 3600);
  return `${wholeHours ? `${wholeHours}:` : ""}${new Date(seconds * 1000).toISOString().slice(14, 22)}`;
}

function drawTicks() {
  const minStep = Math.max(1, (MIN_TICK_SPACING * frameCount) / Math.max(ruler.clientWidth, 1));
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= minStep) * power;
  const ticks = [];
  for (let index = (step - (metadata.firstFrame % step)) % step; index < frameCount; index += step) {
    const style = { left: `${(100 * (index + 0.5)) / frameCount}%` };
    ticks.push(createElement("span", { style }, metadata.firstFrame + index));
  }
  getElement("ticks").replaceChildren(...ticks);
}

function startScrubbing(event) {
  if (event.button !== 0 || !event.target.closest(".lane")) return;
  const seekToPointer = ({ clientX }) => {
    const box = ruler.getBoundingClientRect();
    seek(Math.floor(((clientX - box.left) / box.width) * frameCount));
  };
  seekToPointer(event);
  trackDrag(event.currentTarget, event, seekToPointer);
}

// Seek to the nearest frame in `direction` that starts a shot or has a prompt of a selected object.
export function seekToLandmark(direction) {
  const marks = state.status.marks.filter(({ id }) => state.selectedIds.includes(id));
  const indices = [0, frameCount - 1, ...state.status.cuts, ...marks.map(({ index }) => index)];
  const distances = indices.map((index) => (index - state.targetIndex) * direction).filter((distance) => distance > 0);
  if (distances.length) seek(state.targetIndex + direction * Math.min(...distances));
}

export function initializeTimeline() {
  getElement("timeline-lines").setAttribute("viewBox", `0 0 ${frameCount} 1`);
  getElement("timeline").addEventListener("pointerdown", startScrubbing);
  getElement("play").onclick = togglePlayback;
  new ResizeObserver(drawTicks).observe(ruler);
  ruler.ariaValueMin = metadata.firstFrame;
  ruler.ariaValueMax = metadata.firstFrame + frameCount - 1;
  subscribe(["isPlaying"], () => (getElement("play").ariaLabel = state.isPlaying ? "Pause" : "Play"));
  subscribe(["targetIndex"], () => {
    getElement("playhead").setAttribute("d", `M${state.targetIndex + 0.5} 0v1`);
    ruler.ariaValueNow = metadata.firstFrame + state.targetIndex;
  });
  subscribe(["shown"], () => {
    if (!state.shown) return;
    getElement("time").textContent =
      `frame ${metadata.firstFrame + state.shown.index} · ${formatTime(state.shown.seconds)}`;
  });
  subscribe(["status"], () => {
    const { cuts, progress, isBusy } = state.status;
    getElement("cuts").setAttribute("d", cuts.map((index) => `M${index} 0v1`).join(""));
    Object.assign(getElement("timeline-progress"), { value: progress, hidden: !isBusy });
  });
}
