// The result's constant metadata, and the page's observable state. Frames and pixels count from the labels' origin.

import { getJson } from "./api.js";

export const metadata = await getJson("metadata").catch((error) => {
  document.body.textContent = error.message;
  throw error;
});
export const [frameCount, height, width] = metadata.shape;

export const state = {
  mode: metadata.canMark || metadata.hasStoredObjects ? "objects" : "regions",
  targetIndex: 0, // the frame to load
  shown: null, // the frame on the screen: { index, seconds, notice }
  outlines: null, // the objects on that frame: { index, revision, outlines }; null while they load
  isPlaying: false,
  imageSize: 0, // the longer side that the zoom needs, in pixels
  isPanning: false,
  usesSam: metadata.hasSam && sessionStorage.getItem("usesSam") !== "false",
  selectedIds: [],
  isCreating: false, // whether the next click starts an object, even on top of another one
  pendingMarks: [], // clicks and boxes that are not saved yet
  pendingActionCount: 0,
  status: { revision: -1, objects: [], marks: [], cuts: [], progress: 0, isBusy: true },
  level: metadata.defaultLevel,
  style: "overlay",
  regions: [], // the selected [level, id] pairs
  error: "", // of the user's last action
  connectionError: "",
};

const subscriptions = [];

// Call `listener` now, and after each change to one of `keys`.
export function subscribe(keys, listener) {
  subscriptions.push({ keys, listener });
  listener();
}

export function updateState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => changes[key] !== state[key]);
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) {
    if (keys.some((key) => changedKeys.includes(key))) listener();
  }
}

export function showError(error) {
  updateState({ error: error.message, isPlaying: false });
}

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const getColor = (id) => metadata.palette[id % metadata.palette.length];
export const findObject = (id) => state.status.objects.find((object) => object.id === id);
export const formatRegions = () => state.regions.map((key) => key.join(":")).join(" ");
