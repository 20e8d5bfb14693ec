// Frame loading and playback. Each kind of request has at most one in flight, so a fast drag builds up no queue.

import { getJson, sleep } from "./api.js";
import { getElement } from "./dom.js";
import { clamp, formatRegions, frameCount, metadata, showError, state, subscribe, updateState } from "./state.js";

// How long a frame waits for its outlines before it is shown without them.
const SEEK_OUTLINE_TIMEOUT_MS = 150;
const PLAYBACK_OUTLINE_TIMEOUT_MS = 2000;

let shownQuery = "";
let outlineIndex = 0;
let lastOutlines = null;
let holdCount = 0;
let animationFrame = 0;

// Return a function that runs `task`, or schedules one more run if it is running, and resolves when no run is left.
function coalesceCalls(task) {
  let running = null;
  let isStale = false;
  async function runUntilCurrent() {
    while (isStale) {
      isStale = false;
      await task().catch(showError);
    }
    running = null;
  }
  return () => {
    isStale = true;
    return (running ??= runUntilCurrent());
  };
}

const loadOutlines = coalesceCalls(async () => {
  const index = outlineIndex;
  if (lastOutlines?.index !== index || lastOutlines.revision < state.status.revision) {
    lastOutlines = { index, ...(await getJson("outlines", { index })) };
  }
  if (state.shown?.index === index) updateState({ outlines: lastOutlines });
});

function getImageQuery() {
  const query = { index: state.targetIndex, size: state.imageSize, level: state.level, style: "video" };
  if (state.mode === "regions") return { ...query, style: state.style, regions: formatRegions() };
  // Until there is an object, the regions show what a click will choose from.
  return metadata.hasStoredObjects || state.status.hasEntries ? query : { ...query, style: "boundaries" };
}

const loadFrame = coalesceCalls(async () => {
  const query = getImageQuery();
  const { index } = query;
  const initialHoldCount = holdCount;
  outlineIndex = index;
  const outlinesLoaded = state.mode === "objects" ? loadOutlines() : null;
  if (JSON.stringify(query) === shownQuery) return;
  const { image: base64, seconds, notice } = await getJson("image", query);
  const image = Object.assign(new Image(), { src: `data:image/jpeg;base64,${base64}` });
  await image.decode();
  await Promise.race([outlinesLoaded, sleep(state.isPlaying ? PLAYBACK_OUTLINE_TIMEOUT_MS : SEEK_OUTLINE_TIMEOUT_MS)]);
  if (holdCount !== initialHoldCount) return;
  // The pixels and `shown` change in one task, so no event can come between them.
  const canvas = Object.assign(getElement("image"), { width: image.width, height: image.height });
  canvas.getContext("2d").drawImage(image, 0, 0);
  shownQuery = JSON.stringify(query);
  const outlines = [lastOutlines, state.outlines].find((each) => each?.index === index) ?? null;
  updateState({ shown: { index, seconds, notice }, outlines });
});

// Stop on the frame that is on the screen, discard any that is still loading, and return its index.
export function holdShownFrame() {
  holdCount += 1;
  updateState({ isPlaying: false, targetIndex: state.shown.index });
  loadFrame();
  return state.shown.index;
}

export function seek(index) {
  updateState({ isPlaying: false, targetIndex: clamp(index, 0, frameCount - 1) });
}

export function togglePlayback() {
  if (state.isPlaying) return state.shown ? holdShownFrame() : seek(0);
  const firstIndex = state.targetIndex === frameCount - 1 ? 0 : state.targetIndex;
  const startTime = performance.now();
  // Frames are skipped if necessary, to keep the video's frame rate.
  function advance() {
    if (!state.isPlaying) return;
    const index = firstIndex + Math.floor((performance.now() - startTime) / 1000 / metadata.interval);
    if (index >= frameCount - 1) return seek(index);
    updateState({ targetIndex: index });
    animationFrame = requestAnimationFrame(advance);
  }
  cancelAnimationFrame(animationFrame);
  updateState({ isPlaying: true });
  advance();
}

export function initializePlayer() {
  subscribe(["targetIndex", "imageSize", "mode", "level", "style", "regions", "status"], loadFrame);
}
