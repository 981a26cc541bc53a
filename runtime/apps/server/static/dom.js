// Small helpers for the document.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // Strings become text, never markup.
  return made;
}

/** Sets only the properties that differ, so that screen readers do not repeat what has not changed. */
export function set(id, properties) {
  const target = byId(id);
  for (const [name, value] of Object.entries(properties)) {
    if (target[name] !== value) target[name] = value;
  }
}
