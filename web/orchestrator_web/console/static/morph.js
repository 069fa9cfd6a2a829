// Makes part of the page equal to a newer copy by changing only what differs. Elements stay the same objects,
// so focus, selection, scrolling and typed text all survive. An element with `data-keep` is left as it is.
// Morphing libraries are published only for npm, and the console must install with pip alone.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // Only the user opens and closes panels.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// This reads the attribute, because on a form `node.id` is the field named "id".
function key(node) {
  return `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
}

function morphChildren(parent, fresh) {
  const candidates = Map.groupBy(parent.childNodes, key);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = candidates.get(key(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });

  const staying = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!staying.has(child)) child.remove();

  // Moving an element takes its focus and scroll position away, so text is moved around elements, and
  // other elements around the one that has the focus.
  let cursor = parent.firstChild;
  for (const child of wanted) {
    const stays = child.parentNode === parent && child.nodeType === Node.ELEMENT_NODE;
    while (stays && cursor !== child && (cursor.nodeType !== Node.ELEMENT_NODE || child.contains(document.activeElement))) {
      const passed = cursor;
      cursor = cursor.nextSibling;
      passed.remove();
    }
    if (child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}
