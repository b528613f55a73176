// The button that shows the time range, and its dialog.

import { createButton, createElement, createField, createIcon, openDialog } from "../dom.js";
import { formatRangeState, getDayRange, getHourRange, parseRange, roundRange } from "../range.js";
import { updateRoute } from "../route.js";
import { getNowMs, site } from "../site.js";
import { DAY_MS, formatRange, formatWallIso, getMidnightMs, parseIso } from "../time.js";

/** The present for a daemon, and the last logged moment for stored logs. */
export function getLatestMs() {
  return site.is_live || site.end_ms === null ? getNowMs() : site.end_ms - 1;
}

export function getWholeLogRange() {
  const range = { startMs: site.start_ms ?? getLatestMs(), endMs: getLatestMs() + 1 };
  if (range.endMs - range.startMs > 2 * DAY_MS) {
    return { startMs: getMidnightMs(range.startMs), endMs: getMidnightMs(range.endMs - 1, 1) };
  }
  const paddingMs = (range.endMs - range.startMs) / 50 + 5000; // more than `roundRange` can remove
  return roundRange({ startMs: range.startMs - paddingMs, endMs: range.endMs + paddingMs });
}

/** Returns [name, range] pairs that end at `anchorMs`. */
export function listRangePresets(anchorMs) {
  return [
    ["Hour", getHourRange(anchorMs)],
    ["Day", getDayRange(anchorMs)],
    ["Week", getDayRange(anchorMs, 7)],
    ["Month", getDayRange(anchorMs, 30)],
  ];
}

function openRangeDialog(range, isOptional) {
  const applyState = (state) => {
    dialog.close();
    updateRoute(state);
  };
  const createInput = (type, timeMs, length) =>
    createElement("input", {
      type,
      required: true,
      max: "2099-12-31T00:00".slice(0, length),
      value: formatWallIso(timeMs).slice(0, length),
    });
  const createForm = (fields, buttonText, readRange) => {
    const submitForm = (event) => {
      event.preventDefault();
      applyState(formatRangeState(readRange()));
    };
    return createElement(
      "form",
      { class: "range-form", onsubmit: submitForm },
      fields,
      createElement("button", {}, buttonText),
    );
  };
  const dayInput = createInput("date", range.endMs - 1, 10);
  const startInput = createInput("datetime-local", range.startMs, 16);
  const endInput = createInput("datetime-local", range.endMs, 16);
  const readCustomRange = () => ({ startMs: parseIso(startInput.value), endMs: parseIso(endInput.value) });
  const presets = listRangePresets(getLatestMs()).map(([name, preset]) =>
    createButton(`Latest ${name.toLowerCase()}`, () => applyState(formatRangeState(preset))),
  );
  const dialog = openDialog(
    "Time range",
    createElement(
      "div",
      { class: "toolbar" },
      isOptional && createButton("Any time", () => applyState({ since: "", until: "" })),
      presets,
    ),
    createForm(createField("One day", dayInput), "Show day", () => getDayRange(parseIso(dayInput.value))),
    createForm([createField("From", startInput), createField("To", endInput)], "Show range", readCustomRange),
  );
  const validateOrder = () => {
    const { startMs, endMs } = readCustomRange();
    endInput.setCustomValidity(startMs >= endMs ? "The end must be after the start." : "");
  };
  dialog.addEventListener("input", validateOrder);
  validateOrder();
}

/** With `isOptional`, the range can be removed. `range` defaults to the one in `state`. */
export function createRangeButton(state, isOptional, range = parseRange(state)) {
  const openBounds = [state.since && `since ${state.since}`, state.until && `until ${state.until}`].filter(Boolean);
  const text = range ? formatRange(range) : openBounds.join(" ") || "Any time";
  const content = [createIcon("calendar"), createElement("span", {}, text)];
  const showDialog = () => openRangeDialog(range ?? getDayRange(getLatestMs()), isOptional);
  return createButton(content, showDialog, { id: "range", class: "range-button", "aria-haspopup": "dialog" });
}
