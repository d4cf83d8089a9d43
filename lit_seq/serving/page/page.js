// Text from the user or the server is only ever set as `textContent` or as a value.
"use strict";

const DOUBTFUL = 0.5;
const PAUSE = 250; // milliseconds without typing, before a request
const LONGEST_EXAMINED = 1500; // characters: confidence and alternatives cost several searches
const $ = (id) => document.getElementById(id);
let languages = [];
let timer;
let asking;

const targetsOf = (code) => languages.find((each) => each.code === code)?.targets ?? [];

function offer(select, codes, chosen) {
  const names = new Map(languages.map((each) => [each.code, each.name]));
  select.replaceChildren(...codes.map((code) => new Option(names.get(code), code, false, code === chosen)));
}

function setDirection(source, target) {
  offer($("source"), languages.filter((each) => each.targets.length).map((each) => each.code), source);
  offer($("target"), targetsOf($("source").value), target);
  $("swap").disabled = !targetsOf($("target").value).includes($("source").value);
  $("text").lang = $("source").value;
  $("translation").lang = $("alternatives").lang = $("target").value;
  translate();
}

function shaded({ text, confidence }) {
  if (confidence >= DOUBTFUL) return text;
  const mark = document.createElement("mark");
  mark.textContent = text;
  mark.title = `confidence ${confidence.toFixed(2)}`;
  mark.style.setProperty("--doubt", 0.6 - confidence * 0.7);
  return mark;
}

// Show one of several versions, each a list of words, and offer the others.
function show(versions, chosen = 0) {
  $("translation").replaceChildren();
  for (const word of versions[chosen] ?? []) $("translation").append(shaded(word));
  $("legend").hidden = !$("translation").querySelector("mark");
  $("copy").disabled = !$("translation").textContent;
  $("copy").textContent = "Copy";
  $("others").hidden = versions.length < 2;
  $("alternatives").replaceChildren();
  versions.forEach((words, number) => {
    if (number === chosen) return;
    const button = $("alternatives").appendChild(document.createElement("li")).appendChild(document.createElement("button"));
    button.dir = "auto";
    button.textContent = words.map((word) => word.text).join("");
    button.onclick = () => {
      show(versions, number);
      $("translation").focus();
    };
  });
}

async function ask(q, signal) {
  const examined = q.length <= LONGEST_EXAMINED;
  const fields = { q, source: $("source").value, target: $("target").value, api_key: $("key").value };
  const body = JSON.stringify({ ...fields, alternatives: examined ? 3 : 0, confidence: examined });
  const response = await fetch("translate", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
  const answer = await response.json();
  if (response.status === 403) $("locked").hidden = false;
  if (response.status === 429) translateAfter(2000);
  return answer;
}

async function translate() {
  clearTimeout(timer);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  $("translation").setAttribute("aria-busy", true);
  const silent = { error: "The server does not answer. Is it still running?" };
  const answer = $("text").value.trim() ? await ask($("text").value, signal).catch(() => silent) : { translatedText: "" };
  if (signal.aborted) return;
  const plain = (text) => [{ text, confidence: 1 }];
  show(answer.error ? [] : [answer.words ?? plain(answer.translatedText), ...(answer.alternatives ?? []).map(plain)]);
  $("message").textContent = answer.error ?? "";
  $("translation").setAttribute("aria-busy", false);
}

function translateAfter(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(translate, milliseconds);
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

$("text").oninput = $("key").oninput = () => translateAfter(PAUSE);
$("source").onchange = $("target").onchange = () => setDirection($("source").value, $("target").value);
$("copy").onclick = copy;
$("swap").onclick = () => {
  $("text").value = $("translation").textContent || $("text").value;
  setDirection($("target").value, $("source").value);
};

fetch("languages")
  .then((response) => response.json())
  .then((found) => {
    languages = found;
    setDirection();
  })
  .catch(() => ($("message").textContent = "The server does not answer. Reload the page."));
