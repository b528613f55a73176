// The message at the bottom of the page.

import { createButton, createElement, setChildren } from "../dom.js";

const DISPLAY_TIME_MS = 8000;
let hideTimer = null;

export function showToast(message, { onUndo = null, isError = false } = {}) {
  const toast = document.getElementById("toast");
  toast.className = isError ? "error" : "";
  setChildren(toast, createElement("span", {}, message), onUndo && createButton("Undo", onUndo));
  clearTimeout(hideTimer);
  hideTimer = setTimeout(() => setChildren(toast), DISPLAY_TIME_MS);
}
