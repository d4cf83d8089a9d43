// Text from the user or the server is only ever set as `textContent` or as a value.
"use strict";

const DOUBTFUL = 0.5;
const LONGEST_RATED = 1500; // characters: confidence and alternatives cost several searches
const FILE_FIELDS = ["column", "encoding"]; // each is shown once the server asks for it
// In milliseconds:
const PAUSE = 250; // without typing, before a request
const RETRY = 2000;
const TIMEOUT = 20_000;
const TIMEOUT_PER_CHARACTER = 5;
const FILE_TIMEOUT = 1_800_000;

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
let languages = [];
let settings = {};
let connected = false;
let timer;
let asking;
let uploading;

// Return the server's answer, or an `error` in plain words. `retry` says that waiting may help.
async function request(path, milliseconds, options = {}) {
  const timeout = AbortSignal.timeout(milliseconds);
  const signal = AbortSignal.any([timeout, options.signal ?? timeout]);
  try {
    const response = await fetch(path, { ...options, signal });
    const answer = await response.json();
    if (response.status === 403 && answer.error.includes("api_key")) {
      $("locked").hidden = false;
      return { error: $("key").value ? "This key is not right." : "This server needs a key." };
    }
    return response.status === 429 ? { ...answer, retry: true } : answer;
  } catch {
    if (timeout.aborted) return { error: `There was no answer in ${Math.round(milliseconds / 1000)} seconds.`, late: true };
    return { error: "The server does not answer. Is it still running?", retry: true, gone: true };
  }
}

// Directions, and what the browser's history keeps of them

const targetsOf = (code) => languages.find((each) => each.code === code)?.targets ?? [];
const current = () => ({ source: $("source").value, target: $("target").value, text: $("text").value });

function offer(select, codes, chosen) {
  const names = new Map(languages.map((each) => [each.code, each.name]));
  select.replaceChildren(...codes.map((code) => new Option(names.get(code), code, false, code === chosen)));
}

function setDirection({ source, target }) {
  offer($("source"), languages.filter((each) => each.targets.length).map((each) => each.code), source);
  offer($("target"), targetsOf($("source").value), target);
  $("swap").disabled = !targetsOf($("target").value).includes($("source").value);
  $("text").lang = $("source").value;
  $("translation").lang = $("alternatives").lang = $("target").value;
}

function remember() {
  const now = languages.length ? current() : { text: $("text").value };
  try {
    history.replaceState({ ...history.state, ...now }, "");
  } catch {
    // Safari allows only so many in a row. The next request repeats it.
  }
}

function restore() {
  $("text").value = history.state?.text ?? $("text").value;
  setDirection(history.state ?? {});
  translateAfter(0);
}

// Only a translation of the present text takes its place. Swapping again, or Back, brings that text back.
function swap() {
  remember();
  const { source, target, text } = current();
  const { swapped } = history.state;
  const translation = $("copy").disabled ? text : $("translation").textContent;
  const next = swapped?.to === text ? swapped.from : translation;
  history.pushState({ source: target, target: source, text: next, swapped: { from: text, to: next } }, "");
  restore();
}

// Text

function shaded({ text, confidence = 1, origin }) {
  if (confidence >= DOUBTFUL && !origin) return text;
  const word = document.createElement(origin ? "span" : "mark");
  word.textContent = text;
  word.title = origin ? "from the memory" : `confidence ${confidence.toFixed(2)}`;
  word.classList.toggle("memory", origin === "memory");
  word.style.setProperty("--doubt", 0.6 - confidence * 0.7);
  return word;
}

// Show one of several versions, each a list of words, and offer the others.
function show(versions, chosen = 0) {
  const words = versions[chosen] ?? [];
  $("translation").replaceChildren();
  for (const word of words) $("translation").append(shaded(word));
  $("legend").hidden = !$("translation").querySelector("mark");
  $("remembered").hidden = !$("translation").querySelector(".memory");
  $("unrated").hidden = !words.some((word) => word.text.trim() && word.confidence === undefined && !word.origin);
  $("copy").disabled = !$("translation").textContent;
  $("copy").textContent = "Copy";
  $("others").hidden = versions.length < 2;
  $("alternatives").replaceChildren();
  versions.forEach((version, number) => {
    if (number === chosen) return;
    const button = $("alternatives").appendChild(document.createElement("li")).appendChild(document.createElement("button"));
    button.dir = "auto";
    button.textContent = version.map((word) => word.text).join("");
    button.onclick = () => {
      show(versions, number);
      $("translation").focus();
    };
  });
}

// Learn what the server offers. It may have been started again, with other models.
async function connect(signal) {
  const [offered, found] = await Promise.all(["languages", "frontend/settings"].map((path) => request(path, TIMEOUT, { signal })));
  if (offered.error || found.error) return offered.error ? offered : found;
  languages = offered;
  settings = found;
  connected = true;
  setDirection(history.state ?? {});
  $("file").accept = settings.supportedFilesFormat.join();
  $("formats").textContent = `${settings.supportedFilesFormat.join(" ")}, up to ${count(settings.fileSizeLimit / 1e6)} MB`;
  $("locked").hidden = !settings.keyRequired;
  if (settings.keyRequired && !$("key").value) $("key").focus();
  return {};
}

async function ask(signal) {
  const connection = connected ? {} : await connect(signal);
  if (connection.error) return connection;
  remember();
  const { source, target, text: q } = current();
  const size = [...q].length;
  if (settings.keyRequired && !$("key").value) return { error: "This server needs a key." };
  if (size > settings.charLimit) {
    return { error: `The text has ${count(size)} characters, and the limit is ${count(settings.charLimit)}. Shorten it, or send it as a file.` };
  }
  if (!q.trim() && !settings.keyRequired) return { translatedText: "" };
  const rated = size <= LONGEST_RATED;
  const body = JSON.stringify({ q, source, target, api_key: $("key").value, alternatives: rated ? 3 : 0, confidence: rated });
  const headers = { "Content-Type": "application/json" };
  return request("translate", TIMEOUT + TIMEOUT_PER_CHARACTER * size, { method: "POST", headers, body, signal });
}

function setBusy(busy) {
  $("translation").setAttribute("aria-busy", busy);
  $("working").hidden = !busy;
  $("others").inert = busy;
}

async function translate() {
  const { signal } = (asking = new AbortController());
  const answer = await ask(signal);
  if (signal.aborted) return;
  setBusy(false);
  show(answer.error ? [] : [answer.words ?? [{ text: answer.translatedText }], ...(answer.alternativeWords ?? [])]);
  if ($("message").textContent !== (answer.error ?? "")) $("message").textContent = answer.error ?? "";
  $("again").hidden = !answer.late;
  if (answer.gone) connected = false;
  if (answer.retry) timer = setTimeout(translate, RETRY);
}

// From now until the answer comes, the translation that is shown belongs to an older text.
function translateAfter(milliseconds) {
  clearTimeout(timer);
  asking?.abort();
  setBusy(true);
  $("copy").disabled = true;
  $("copy").textContent = "Copy";
  timer = setTimeout(translate, milliseconds);
  remember();
}

async function copy() {
  try {
    await navigator.clipboard.writeText($("translation").textContent);
  } catch {
    // Browsers keep the clipboard from a page that another machine serves without HTTPS.
    getSelection().selectAllChildren($("translation"));
    document.execCommand("copy");
  }
  $("copy").textContent = "Copied";
}

// Files

function report(isFault, ...content) {
  $("result").classList.toggle("fault", isFault);
  $("result").replaceChildren(...content);
}

function chooseFile() {
  uploading?.abort();
  $("send").disabled = !$("file").value;
  for (const name of FILE_FIELDS) $(name).hidden = true;
  report(false);
}

async function sendFile() {
  const [file] = $("file").files;
  if (file.size > settings.fileSizeLimit) return report(true, `This file is over the limit of ${count(settings.fileSizeLimit / 1e6)} MB.`);
  const { source, target } = current();
  const body = new FormData();
  for (const [name, value] of Object.entries({ source, target, api_key: $("key").value, file })) body.append(name, value);
  for (const name of FILE_FIELDS) body.append(name, $(name).hidden ? "" : $(name).value);
  const { signal } = (uploading = new AbortController());
  $("send").disabled = true;
  report(false, document.createElement("progress"), ` Translating ${file.name}…`);
  const answer = await request("translate_file", FILE_TIMEOUT, { method: "POST", body, signal });
  if (signal.aborted) return;
  $("send").disabled = false;
  for (const name of FILE_FIELDS) $(name).hidden &&= !answer.error?.includes(`the field '${name}'`);
  if (answer.error) return report(true, answer.error);
  const link = document.createElement("a");
  link.href = `download_file/${answer.translatedFileUrl.split("/").pop()}`; // a proxy may serve the page under another address
  link.download = "";
  link.textContent = `Download ${answer.translatedFileName}`;
  report(false, link, ` (kept for ${Math.round(settings.fileLifetime / 60)} minutes)`);
}

$("text").oninput = $("key").oninput = () => translateAfter(PAUSE);
$("source").onchange = $("target").onchange = () => {
  setDirection(current());
  translateAfter(0);
};
$("again").onclick = () => translateAfter(0);
$("swap").onclick = swap;
$("copy").onclick = copy;
$("file").onchange = chooseFile;
$("send").onclick = sendFile;
onpopstate = restore;
restore();
