// The reader's session: where they are, and what each key does.

import { ask, film, logIn, Refusal } from "./api.js";
import { $, element, showTexts } from "./draft.js";
import { Viewer } from "./viewer.js";

const QUEUE = "picked";
// A title, a purpose, and what follows once the pile is done.
const PILES = {
  calibration: [
    "Calibration sample",
    "Drawn at random to calibrate. Its score and decision are hidden.",
    "The next run of calibrant calibrates on them.",
  ],
  audit: ["Audit sample", "Drawn at random for the audit. Its score is hidden."],
  picked: ["Queue", "Verdicts here are kept, but never count as a random sample."],
};
const MINUTE = 60_000;
const IDLE = 15 * MINUTE; // after which the open study may go to another reader

const viewer = new Viewer($("film"), $("readout"));
const unsent = new Map(); // corrections, by pile and study, that were left without a verdict
let jobs = [];
let job = null;
let reader = sessionStorage.getItem("reader");
let trail = []; // the studies that Back and Next walk through
const seen = new Set(); // since this pile was entered
let view = null; // the one on the screen
let owner = null; // the key in `unsent` of the correction on the screen
let busy = false;
let lastActive = Date.now();

const here = (more) => ({ reader, job, ...more });
const place = () => (view ? trail.indexOf(view.study) : trail.length);

function say(message, failed = false) {
  $("status").textContent = message;
  $("status").classList.toggle("failed", failed);
}

// One action at a time: a verdict must never land on a study that is still on its way.
async function act(action) {
  if (busy) return;
  busy = $("correction").readOnly = true;
  $("desk").ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    say(error.message, true);
    if (error.status === 401) $("door").showModal();
    if (!(error instanceof Refusal)) throw error;
  } finally {
    busy = $("correction").readOnly = false;
    $("desk").ariaBusy = "false";
  }
}

async function show(next) {
  const image = next?.film ? await film(next.film) : null;
  keepCorrection();
  [view, owner] = [next, null];
  $("case").hidden = $("verdict").hidden = !view;
  $("empty").hidden = Boolean(view);
  $("viewer").hidden = !image;
  $("notice").textContent = image?.notice ?? "";
  $("notice").hidden = !image?.notice;
  viewer.show(image);
  $("correction").value = "";
  if (view) fill();
  $("reading").scrollTop = 0;
  if (!document.activeElement.matches("#correction, #wanted")) $("reading").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function fill() {
  owner = JSON.stringify([reader, job, view.study]);
  seen.add(view.study);
  showTexts(view);
  $("desk").classList.toggle("texts", !view.film);
  $("purpose").textContent = PILES[job][1];
  $("skipping").hidden = job === QUEUE;
  $("correction").value = unsent.get(owner) ?? view.said?.correction ?? "";
}

function keepCorrection() {
  const written = $("correction").value;
  if (view && written !== (view.said?.correction ?? "")) unsent.set(owner, written);
  else unsent.delete(owner);
}

async function deal() {
  const passed_over = job === QUEUE ? [...seen] : [];
  const { case: dealt, upcoming, waiting, total } = await ask("deal", here({ passed_over }));
  Object.assign($("bar"), { max: total || 1, value: total - waiting });
  $("count").textContent = `${(total - waiting).toLocaleString()} of ${total.toLocaleString()} done`;
  $("empty").textContent = waiting
    ? `${waiting} still open, with another reader${job === QUEUE ? " or passed over by you" : ""}. Press N to look again.`
    : `Nothing waits in this pile. Every verdict is saved. ${PILES[job][2] ?? ""}`;
  if (dealt && dealt.study === view?.study) {
    return say("A sample is read in order. Give a verdict, or skip.");
  }
  if (dealt) trail = [...trail.filter((study) => study !== dealt.study), dealt.study];
  await show(dealt);
  upcoming.forEach(film);
  if (!dealt) seen.clear();
}

// A study whose draft has changed since an earlier sitting drops out of the trail.
async function move(step) {
  const study = trail[place() + step];
  if (study === undefined) return step > 0 ? deal() : say("This is your first study in this pile.");
  try {
    await show(await ask("open", here({ study })));
  } catch (error) {
    if (error.status !== 409) throw error;
    trail = trail.filter((other) => other !== study);
    await move(step);
  }
}

async function enter(pile) {
  const answered = await ask("answered", { reader, job: pile });
  await show(null);
  [job, trail] = [pile, answered];
  seen.clear();
  sessionStorage.setItem("job", job);
  for (const button of $("piles").children) button.ariaCurrent = String(button.value === job);
  $("who").textContent = reader;
  $("empty").textContent = "";
  say("");
  await deal();
}

async function judge(verdict) {
  if (!view) return;
  const { study, draft } = view;
  const said = { verdict, correction: $("correction").value };
  await ask("verdict", here({ study, draft, ...said })).catch((error) => {
    error.message = `Not saved. ${error.message}`;
    throw error;
  });
  view.said = said;
  say(`Saved: ${study} is ${verdict}.`);
  await move(1);
}

async function find(text) {
  if (job !== QUEUE) await enter(QUEUE);
  const { studies, count } = await ask("find", here({ text }));
  if (!count) return say("No study or patient has this id.", true);
  const first = await ask("open", here({ study: studies[0] }));
  const others = (part) => part.filter((study) => !studies.includes(study));
  trail = [...others(trail.slice(0, place() + 1)), ...studies, ...others(trail.slice(place() + 1))];
  await show(first);
  $("wanted").value = "";
  $("reading").focus();
  say(count > 1 ? `Found ${count} studies. N goes to the next.` : "Found.");
}

function correct(fromDraft) {
  if (!view) return;
  if (fromDraft) $("correction").value ||= view.sentences.map(({ text }) => text).join("");
  $("correction").focus();
}

function askName(suggested) {
  $("name").value = suggested;
  $("desk-name").showModal();
  $("name").select();
}

async function start(secret) {
  const session = await logIn(secret);
  $("door").close();
  jobs = session.jobs;
  $("search").hidden = !jobs.includes(QUEUE);
  const buttons = jobs.map((value) => Object.assign(element("button", PILES[value][0]), { value }));
  for (const button of buttons) button.onclick = () => act(() => enter(button.value));
  $("piles").replaceChildren(...buttons, ...(jobs.length > 1 ? [element("kbd", "P")] : []));
  if (!reader) return askName(session.reader);
  await enter(jobs.find((one) => one === sessionStorage.getItem("job")) ?? jobs[0]);
}

async function knock(secret) {
  try {
    await start(secret);
  } catch (error) {
    if (error.status !== 401 && error.status !== 0) throw error;
    $("denied").textContent = error.message;
    $("door").showModal();
  }
}

const walk = (step) => act(() => (say(""), move(step)));
// Held down, these must not repeat.
const ACTIONS = {
  a: () => act(() => judge("aligned")),
  m: () => act(() => judge("misaligned")),
  s: () => act(() => judge("skipped")),
  n: () => walk(1),
  b: () => walk(-1),
  c: () => correct(false),
  e: () => correct(true),
  o: () => ($("others").open = !$("others").open) && $("others").scrollIntoView({ block: "nearest" }),
  p: () => jobs.length > 1 && act(() => enter(jobs[(jobs.indexOf(job) + 1) % jobs.length])),
  u: () => askName(reader),
  // Without a queue, the list of keys swallows the id that follows, whose letters might be verdicts.
  "/": () => (jobs.includes(QUEUE) ? $("wanted").focus() : $("keys").showModal()),
  "?": () => $("keys").showModal(),
};
const VIEWING = {
  "+": () => viewer.zoomBy(1.25),
  "=": () => viewer.zoomBy(1.25),
  "-": () => viewer.zoomBy(0.8),
  1: () => viewer.fullResolution(),
  0: () => viewer.reset(),
  i: () => viewer.invert(),
  "]": () => viewer.window(0.05, 1),
  "[": () => viewer.window(-0.05, 1),
  ".": () => viewer.window(0, 1.15),
  ",": () => viewer.window(0, 1 / 1.15),
  arrowleft: () => viewer.pan(-60, 0),
  arrowright: () => viewer.pan(60, 0),
  arrowup: () => viewer.pan(0, -60),
  arrowdown: () => viewer.pan(0, 60),
};

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea")) {
    if (key === "escape") $("reading").focus();
    return;
  }
  // Many keyboards need AltGr or Option for a bracket.
  if (event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && !/^[[\]]$/.test(key))) return;
  const action = ACTIONS[key] ?? ($("viewer").hidden ? null : VIEWING[key]);
  if (!action) return;
  event.preventDefault();
  if (!(event.repeat && key in ACTIONS)) action();
});

for (const button of document.querySelectorAll("[data-key]")) {
  const { key } = button.dataset;
  // The second click of a double click would judge the next study unseen.
  button.onclick = ({ detail }) => (detail > 1 && "ams".includes(key)) || (ACTIONS[key] ?? VIEWING[key])();
}

function onSubmit(id, action) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act(action);
  });
}

onSubmit("search", () => find($("wanted").value));
onSubmit("log-in", () => knock($("secret").value).finally(() => ($("secret").value = "")));
onSubmit("naming", async () => {
  if (reader) await ask("leave", { reader });
  await show(null);
  reader = $("name").value.trim();
  sessionStorage.setItem("reader", reader);
  $("desk-name").close();
  await enter(job ?? jobs[0]);
});
$("desk-name").addEventListener("close", () => reader || askName(""));

const tell = (name) => job && ask(name, { reader }, { keepalive: true }).catch(() => {});
for (const type of ["keydown", "pointermove"]) addEventListener(type, () => (lastActive = Date.now()));
setInterval(() => Date.now() - lastActive < IDLE && tell("keep"), MINUTE);
addEventListener("pagehide", () => tell("leave"));
addEventListener("beforeunload", (event) => {
  keepCorrection();
  if (unsent.size) event.preventDefault();
});

function arrive() {
  const given = location.hash.slice(1) || sessionStorage.getItem("secret");
  history.replaceState(null, "", location.pathname);
  if (given) act(() => knock(given));
  else $("door").showModal();
}

addEventListener("hashchange", arrive);
arrive();
