// The dialog that asks for a corrected label.

import { createButton, createElement, createField, openDialog, setChildren } from "../dom.js";
import { createLabelTag, site } from "../site.js";

const MAX_SUGGESTION_COUNT = 12;
const MAX_LABEL_LENGTH = 100;

function foldText(text) {
  return text.trim().toLowerCase().replaceAll("_", " ");
}

/** Returns exact matches first, then prefix matches, and among equals the labels that the logs already have. */
function findLabels(text) {
  const query = foldText(text);
  const rankLabel = ({ label, name }) => {
    const spellings = [foldText(label), foldText(name)];
    const tests = [(each) => each === query, (each) => each.startsWith(query), (each) => each.includes(query)];
    return tests.findIndex((test) => spellings.some(test));
  };
  return site.labels
    .map((style) => ({
      label: style.label,
      rank: rankLabel(style),
      isNew: !site.detection_labels.includes(style.label),
    }))
    .filter(({ rank }) => rank >= 0)
    .sort((first, second) => first.rank - second.rank || first.isNew - second.isNew);
}

/** Calls `onChoose` with the label. Enter takes the first option: the best known label, or else the text as typed. */
export function openLabelDialog(title, onChoose) {
  const input = createElement("input", { maxlength: MAX_LABEL_LENGTH, autocomplete: "off", autocapitalize: "off" });
  const options = createElement("div", { class: "label-options" });
  const chooseLabel = (label) => {
    dialog.close();
    onChoose(label);
  };
  const showOptions = () => {
    const text = input.value.trim();
    const matches = findLabels(text).slice(0, MAX_SUGGESTION_COUNT);
    options.classList.toggle("has-default", Boolean(text));
    setChildren(
      options,
      matches.map(({ label }) => createButton(createLabelTag(label), () => chooseLabel(label))),
      text && matches[0]?.rank !== 0 && createButton(`New label “${text}”`, () => chooseLabel(text)),
    );
  };
  const submitForm = (event) => {
    event.preventDefault();
    if (input.value.trim()) options.firstChild.click();
  };
  const form = createElement(
    "form",
    { onsubmit: submitForm, oninput: showOptions },
    createField("Correct label", input),
  );
  const dialog = openDialog(title, form, options);
  showOptions();
  input.focus();
}
