// The chat's id is in the address, so a reload shows the same chat again from its stored events.

const form = document.querySelector("form");
const list = document.querySelector("#chat");
const state = document.querySelector("#state");
const rows = new Map();
let source;

function row(kind, id) {
  const key = `${kind} ${id}`;
  if (!rows.has(key)) rows.set(key, list.appendChild(Object.assign(document.createElement("li"), { className: kind })));
  return rows.get(key);
}

async function send(method, path, body) {
  try {
    const reply = await fetch(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
    if (!reply.ok) state.textContent = `The service refused that, with status ${reply.status}.`;
    return reply.ok;
  } catch {
    state.textContent = "The service cannot be reached. Try again in a moment.";
    return false;
  }
}

function showText({ type, attempt, index, data }) {
  const item = row("text", data.part);
  if (type === "progress") {
    item.textContent = data.text;
    item.dataset.whole = "yes";
  } else if (!item.dataset.whole) {
    // A request that is attempted again begins its text again.
    if (index === 0 || item.dataset.attempt !== String(attempt)) item.textContent = "";
    item.dataset.attempt = attempt;
    item.textContent += data.text;
  }
}

function showApproval(chat, data) {
  const item = row("approval", data.id);
  item.replaceChildren(document.querySelector("#approval").content.cloneNode(true));
  item.querySelector("span").textContent = `May the agent call ${data.tool} with ${data.text}?`;
  for (const button of item.querySelectorAll("button")) {
    button.onclick = () => send("POST", `chats/${chat}/decisions/${encodeURIComponent(data.id)}`, { approved: button.value === "yes" });
  }
  state.textContent = "The agent waits for a decision.";
}

function show(chat, event) {
  const { data } = event;
  state.textContent = "The agent is working.";
  if (data.kind === "text") showText(event);
  if (data.kind === "tool_call") row("tool", data.id).textContent = `${data.tool} ${data.text}`;
  if (data.kind === "tool_result") row("tool", data.id).append(` → ${data.text}`);
  if (data.kind === "approval") showApproval(chat, data);
  if (data.kind === "decision") row("approval", data.id).textContent = data.approved ? "Approved." : "Denied.";
}

function follow() {
  const chat = encodeURIComponent(location.hash.slice(1));
  source?.close();
  rows.clear();
  list.replaceChildren();
  if (!chat) return;
  source = new EventSource(`chats/${chat}/events`);
  source.onmessage = ({ data }) => show(chat, JSON.parse(data));
  source.onopen = () => (state.textContent = list.querySelector("button") ? "The agent waits for a decision." : "The agent is working.");
  source.onerror = () => (state.textContent = source.readyState === EventSource.CLOSED ? "There is no such chat." : "Reconnecting…");
  source.addEventListener("end", ({ data }) => {
    source.close();
    state.textContent = data === "COMPLETED" ? "Done." : `The run ended ${data}.`;
  });
}

form.onsubmit = async (submitted) => {
  submitted.preventDefault();
  const chat = crypto.randomUUID();
  if (await send("PUT", `chats/${chat}`, { question: form.question.value })) location.hash = chat;
};
addEventListener("hashchange", follow);
follow();
