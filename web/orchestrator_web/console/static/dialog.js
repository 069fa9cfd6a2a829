// Shows a form's page in a dialog, and sends it without leaving the page behind it.
import { parse, visit } from "./live.js";

const dialog = document.getElementById("dialog");
const toast = document.getElementById("toast");
const TOAST_MS = 4000;
let toastTimer = null;

export async function ask(address) {
  try {
    const response = await fetch(address);
    if (response.redirected) location.assign(address);
    else fill(await response.text());
  } catch {
    tell("The server cannot be reached.");
  }
}

function fill(html) {
  dialog.replaceChildren(parse(html).getElementById("ask"));
  if (!dialog.open) dialog.showModal();
  const first = (selector) => dialog.querySelector(selector);
  (first("[aria-invalid]") ?? first(".field :is(input, select, textarea)") ?? first("button, a")).focus();
}

async function send(form) {
  const button = form.querySelector("button");
  button.disabled = true;
  try {
    const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (!response.redirected) return fill(await response.text());
    const next = new URL(response.url);
    if (next.pathname !== location.pathname) return location.assign(next);
    const tab = new URLSearchParams(location.search).get("tab");
    if (tab) next.searchParams.set("tab", tab);
    await visit(next.href);
    dialog.close();
    tell(form.dataset.done);
  } catch {
    const problem = Object.assign(document.createElement("p"), { className: "notice failed", role: "alert" });
    problem.textContent = "The server did not answer, so this may or may not have happened. Look before you repeat it.";
    form.querySelector("[role=alert]")?.remove();
    form.firstElementChild.after(problem);
  } finally {
    button.disabled = false;
  }
}

function tell(text) {
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  send(event.target);
});
dialog.addEventListener("click", (event) => {
  if (!event.target.closest("[data-dismiss]")) return;
  event.preventDefault();
  dialog.close();
});
