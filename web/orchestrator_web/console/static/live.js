// Keeps the page current. <main data-stream> names a stream that says when it has changed, and <main data-every>
// gives the most seconds between two refreshes. A hidden tab closes its stream and does not refresh.
import { morph } from "./morph.js";

const main = document.getElementById("main");
const connection = document.getElementById("connection");
const LEAST_REST_MS = 150;
const REST_PER_WORK = 3; // A page that is slow to load is refreshed less often.
const IDLE_REST_PER_WORK = 50;
const RETRY_MS = 3000;

let stream = null;
let timer = null;
let request = null;
let stale = false;
let restUntil = 0;
let work = 0;
let shownAt = performance.now();

export function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function show(page) {
  morph(main, page.getElementById("main"));
  document.title = page.title;
  shownAt = performance.now();
  watch();
}

/** Shows another view of this page. */
export async function visit(address, remember = true) {
  if (remember && address !== location.href) history.pushState(null, "", address);
  await load(true);
}

async function load(asked) {
  request?.abort();
  const own = (request = new AbortController());
  const began = performance.now();
  clearTimeout(timer);
  stale = false;
  try {
    const response = await fetch(location.href, { signal: own.signal });
    const page = parse(await response.text());
    request = null;
    work = performance.now() - began;
    restUntil = performance.now() + Math.max(LEAST_REST_MS, REST_PER_WORK * work);
    if (response.ok && !response.redirected) show(page);
    else if (asked) location.reload();
    else if (response.redirected) report("lost", "Signed out. Reload to sign in.");
    else retry(page.querySelector("[role=alert]")?.textContent);
  } catch {
    if (own.signal.aborted) return;
    request = null;
    retry();
  }
}

function retry(cause = "") {
  report("lost", "Out of date. Reconnecting…", cause);
  timer = setTimeout(changed, RETRY_MS);
}

function changed() {
  stale = true;
  if (request || document.hidden) return;
  clearTimeout(timer);
  timer = setTimeout(() => load(false), restUntil - performance.now());
}

function watch() {
  const { stream: address, every } = main.dataset;
  const source = document.hidden ? undefined : address?.replace(/&seen=\d+/, "");
  if (stream && (stream.source !== source || stream.readyState === EventSource.CLOSED)) {
    stream.close();
    stream = null;
  }
  if (source && !stream) {
    stream = Object.assign(new EventSource(address), { source, onmessage: changed });
    stream.onopen = () => connection.className === "lost" && changed();
    stream.addEventListener("again", () => {
      stream.close();
      stream = null;
      watch();
    });
    stream.onerror = () => request || retry();
  }
  report(address ? "on" : "", address ? "Live" : "");
  clearTimeout(timer);
  if (stale) changed();
  else if (every && !document.hidden) timer = setTimeout(changed, Math.max(every * 1000, IDLE_REST_PER_WORK * work));
}

function report(look, text, cause = "") {
  Object.assign(connection, { className: look, title: cause });
  if (connection.textContent !== text) connection.textContent = text;
}

function count() {
  if (document.hidden) return;
  for (const element of main.querySelectorAll("[data-passed]")) {
    const then = element.dataset.passed / 1e6;
    const passed = then + (performance.now() - shownAt) / 1000;
    const text = duration(Math.max(1, Math.floor(then < 0 ? -passed : passed)));
    if (element.textContent !== text) element.firstChild.nodeValue = text;
  }
}

function duration(seconds) {
  const counts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = counts.findIndex(Boolean);
  const parts = counts.map((n, i) => n && `${n.toLocaleString("en")} ${["d", "h", "min", "s"][i]}`);
  return parts.slice(first, first + 2).filter(Boolean).join(" ");
}

document.addEventListener("visibilitychange", () => {
  stale ||= !document.hidden && "every" in main.dataset;
  watch();
});
setInterval(count, 1000);
watch();
