// The page's entry point.

import { initializeControls } from "./controls.js";
import { initializeExportDialog } from "./export-dialog.js";
import { initializeObjectList } from "./object-list.js";
import { initializeOverlay } from "./overlay.js";
import { initializePlayer } from "./player.js";
import { initializePointer } from "./pointer.js";
import { initializeShortcuts } from "./shortcuts.js";
import { showError } from "./state.js";
import { pollStatus } from "./status.js";
import { initializeTimeline } from "./timeline.js";
import { initializeViewport } from "./viewport.js";

initializeControls();
initializeTimeline();
initializeObjectList();
initializeViewport();
initializeOverlay();
initializePointer();
initializeShortcuts();
initializePlayer();
initializeExportDialog().catch(showError);
pollStatus();
