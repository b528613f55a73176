// Element builders. Strings become text nodes and attribute values, so users' text is never parsed as HTML.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
    } else {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  setChildren(element, ...children);
  return element;
}

/** Nested arrays are flattened, and null, undefined, false and "" are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function createButton(content, onclick, attributes = {}) {
  return createElement("button", { type: "button", onclick, ...attributes }, content);
}

const ICON_PATHS = {
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  play: "M8 5.5v13l11-6.5z",
  pause: "M8 6v12M16 6v12",
  confirm: "M5 12.5l4.5 4.5L19 7.5",
  reject: "M6 6l12 12M18 6L6 18",
  relabel: "M4 20l1-4.5L16 4.5 19.5 8 8.5 19z",
  calendar: "M4 6h16v14H4zM4 10.5h16M8 3.5v4M16 3.5v4",
};

export function createIcon(name) {
  const attributes = { class: `icon icon-${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICON_PATHS[name] }));
}

export function createIconButton(icon, name, onclick, attributes = {}) {
  return createButton(createIcon(icon), onclick, {
    class: "icon-button",
    "aria-label": name,
    title: name,
    ...attributes,
  });
}

export function createField(name, control) {
  return createElement("label", { class: "field" }, createElement("span", {}, name), control);
}

/** `options` are [value, text] pairs. A `selectedValue` that is not among them is added. */
export function createSelect(id, options, selectedValue, onSelect) {
  const isListed = options.some(([value]) => value === selectedValue);
  const allOptions = isListed ? options : [...options, [selectedValue, selectedValue]];
  return createElement(
    "select",
    { id, onchange: (event) => onSelect(event.target.value) },
    allOptions.map(([value, text]) => createElement("option", { value, selected: value === selectedValue }, text)),
  );
}

export function createPanel(title, content, action = null) {
  const heading = createElement("div", { class: "panel-heading" }, createElement("h2", {}, title), action);
  return createElement("section", { class: "panel" }, heading, content);
}

export function createEmptyState(title, ...explanation) {
  return createElement(
    "div",
    { class: "empty" },
    createElement("strong", {}, title),
    createElement("p", {}, explanation),
  );
}

/** Shows a modal dialog, which removes itself when it closes. */
export function openDialog(title, ...content) {
  const dialog = createElement("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const closeButton = createIconButton("reject", "Close", () => dialog.close());
  setChildren(
    dialog,
    createElement("div", { class: "panel-heading" }, createElement("h2", {}, title), closeButton),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
