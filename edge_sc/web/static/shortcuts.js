// Keyboard shortcuts, and the dialog that lists them.

import { createElement, openDialog } from "./dom.js";

const DESCRIPTIONS = [
  [["1", "2", "3", "4"], "Now, Timeline, Detections, Review"],
  [["←", "→"], "Earlier or later in the timeline"],
  [["+", "−"], "Zoom in or out"],
  [["J", "K"], "Next or previous detection"],
  [["Space"], "Play or pause"],
  [["C"], "Confirm"],
  [["R"], "Reject"],
  [["L"], "Relabel"],
  [["X"], "Select, for a bulk review"],
  [["A"], "Select all that are shown"],
  [["Esc"], "Clear the selection"],
  [["U"], "Undo the last review"],
];

function isHandledByControl(event) {
  if (document.querySelector("dialog[open]")) return true;
  if (event.target.closest("select, textarea, input:not([type=checkbox])")) return true;
  return event.key === " " && Boolean(event.target.closest("button, input, summary"));
}

/** `handlers` maps a lower-case `KeyboardEvent.key` to a function. They apply until `signal` aborts. */
export function bindShortcuts(handlers, signal = undefined) {
  const handleKey = (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const handler = isUndo ? handlers.u : !hasModifier && handlers[event.key.toLowerCase()];
    if (!handler || event.defaultPrevented || isHandledByControl(event)) return;
    event.preventDefault();
    handler(event);
  };
  document.addEventListener("keydown", handleKey, { signal });
}

export function showShortcuts() {
  const rows = DESCRIPTIONS.map(([keys, description]) => [
    createElement(
      "dt",
      {},
      keys.map((key) => createElement("kbd", {}, key)),
    ),
    createElement("dd", {}, description),
  ]);
  openDialog("Keyboard shortcuts", createElement("dl", { class: "shortcuts" }, rows));
}
