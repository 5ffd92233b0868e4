// Every page works without this. It keeps a page up to date, and loads a long run's steps in place.
"use strict";

const EVERY_MS = 4000;
const live = document.getElementById("live");
const main = document.querySelector("main");
let paused = false;
let edited = false;
let waiting = null;

async function fetchPage(address, stamp = "") {
  const answer = await fetch(address, { headers: { "x-stamp": stamp } });
  if (answer.status === 204) return null;
  if (!answer.ok) throw new Error(answer.status === 401 ? "signed out" : `error ${answer.status}`);
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

function say(text, state) {
  if (live.textContent !== text) live.textContent = text;
  live.className = state;
  live.hidden = false;
}

// Whether a new page would take something from under the person's hands.
function inUse() {
  const typing = main.contains(document.activeElement) && document.activeElement.matches("input, select");
  return edited || typing || !getSelection().isCollapsed || main.querySelector("details[open] form");
}

function show(page) {
  const focusable = () => [...main.querySelectorAll("a, button, summary, [tabindex]")];
  const name = (element) => element.tagName + element.getAttribute("href") + element.getAttribute("aria-label") + element.textContent;
  const focused = main.contains(document.activeElement) && name(document.activeElement);
  const opened = [...main.querySelectorAll("details[id]")].map((each) => [each.id, each.open]);
  const scrolled = [...main.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  const fresh = page.querySelector("main");
  main.dataset.stamp = fresh.dataset.stamp;
  main.replaceChildren(...fresh.childNodes);
  document.title = page.title;
  for (const [id, open] of opened) document.getElementById(id)?.toggleAttribute("open", open);
  main.querySelectorAll(".scroll").forEach((each, index) => scrolled[index] && each.scrollTo(scrolled[index], 0));
  focusable().find((each) => name(each) === focused)?.focus({ preventScroll: true });
  edited = false;
  waiting = null;
  loadPromised();
}

async function refresh() {
  if (paused || document.hidden) return;
  try {
    const stamp = (waiting ?? document).querySelector("main").dataset.stamp;
    waiting = (await fetchPage(location.href, stamp)) ?? waiting;
    if (paused) return;
    if (waiting && !inUse()) show(waiting);
    waiting ? say("Show new data", "news") : say("Live", "on");
  } catch (error) {
    say(`Not updating: ${error instanceof TypeError ? "no connection" : error.message}`, "off");
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, EVERY_MS);
}

async function loadPromised() {
  const part = main.querySelector("[data-load]");
  if (!part) return;
  // If this fails, the part's own link is still there.
  const page = await fetchPage(part.dataset.load).catch(() => null);
  if (page && !part.dataset.grown) part.replaceWith(page.getElementById(part.id));
}

async function loadMore(link) {
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  link.textContent = "Loading…";
  const page = await fetchPage(link.href).catch(() => null);
  if (!page) return location.assign(link.href);
  if (!link.isConnected) return;
  const steps = [...page.querySelectorAll(".steps > li")];
  link.closest("section").dataset.grown = edited = true;
  main.querySelector(".steps").append(...steps);
  document.getElementById("more").replaceWith(page.getElementById("more"));
  steps[0]?.querySelector("a").focus({ preventScroll: true });
}

main.addEventListener("input", () => (edited = true));

main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-more]");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    loadMore(link);
  }
});

// A form that acts is sent once, and a search leaves its empty fields out of the address.
main.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "get") {
    event.preventDefault();
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
    location.assign(form.getAttribute("action") + (query.size ? `?${query}` : ""));
  } else if (form.ariaBusy) {
    event.preventDefault();
  } else {
    form.ariaBusy = "true";
    event.submitter?.toggleAttribute("data-sent", true);
  }
});

addEventListener("pageshow", () => {
  for (const form of main.querySelectorAll("form[aria-busy]")) form.ariaBusy = null;
  for (const button of main.querySelectorAll("[data-sent]")) button.removeAttribute("data-sent");
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  [...main.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key)?.click();
});

// What was just done is said once, and not again after a refresh.
const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
  const said = main.querySelector(".banner.good");
  if (said) main.before(said);
}

if (live) {
  live.title = "The page follows new data. Press to pause or go on.";
  live.addEventListener("click", () => {
    if (waiting) show(waiting);
    else paused = !paused;
    paused ? say("Paused", "") : say("Live", "on");
  });
  document.addEventListener("visibilitychange", refresh);
  say("Live", "on");
  setTimeout(keepRefreshing, EVERY_MS / 4);
}
loadPromised();
