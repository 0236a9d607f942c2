// Building the page's parts. Text only ever goes in as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Shows a message in a paragraph, or hides the paragraph if there is none. */
export function say(id, message = "") {
  byId(id).textContent = message;
  byId(id).hidden = !message;
}

export function press(buttons, isPressed) {
  for (const button of buttons) button.setAttribute("aria-pressed", isPressed(button));
}

export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
