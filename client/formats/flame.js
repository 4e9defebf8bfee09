// Draws only what is in view and at least half a pixel wide, so the cost of a frame depends on
// the size of the window and not of the profile. Names reach the page as text, never as markup.
"use strict";

const ROW = 18;
const NARROWEST = 0.5;
const KINDS = {
  user: { label: "program", hue: 12, spread: 36, saturation: 88 },
  kernel: { label: "kernel", hue: 200, spread: 22, saturation: 72 },
  jit: { label: "JIT", hue: 100, spread: 36, saturation: 52 },
  inlined: { label: "inlined", hue: 168, spread: 12, saturation: 48 },
  unnamed: { label: "unnamed", hue: 30, spread: 10, saturation: 26 },
  marker: { hue: 0, spread: 0, saturation: 0 },
  group: { hue: 250, spread: 10, saturation: 22 },
};
const SUFFIXES = { kernel: "_[k]", jit: "_[j]", inlined: "_[i]" };
const MATCH = "#ee7bff";

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const view = element("view");
const canvas = element("canvas");
const context = canvas.getContext("2d");

const functions = data.functions.map(([name, binary, kind]) => {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) >>> 0;
  const { hue, spread, saturation } = KINDS[kind];
  const color = `hsl(${hue + (hash % 97) / 97 * spread} ${saturation}% ${68 + (hash % 7) * 1.5}%)`;
  return { name, binary, kind, color, label: name + (SUFFIXES[kind] || ""), matches: false };
});

function newNode(parent, fn) {
  const depth = parent ? parent.depth + 1 : 0;
  const node = { fn, parent, depth, children: [], count: 0, weight: 0, base: 0, self: 0, selfCount: 0,
                 selfBase: 0, hasMatch: false };
  if (parent) parent.children.push(node);
  return node;
}

// A parent comes before its children. The base is scaled to the length of the main window.
function readNodes() {
  const stride = data.base ? 5 : 4;
  const scale = data.base ? data.window.seconds / data.base.seconds : 0;
  const all = [], path = [];
  for (let i = 0; i < data.nodes.length; i += stride) {
    const depth = data.nodes[i];
    const node = newNode(depth ? path[depth - 1] : null, functions[data.nodes[i + 1]]);
    node.count = node.selfCount = data.nodes[i + 2];
    node.weight = node.self = data.nodes[i + 3];
    node.base = node.selfBase = data.base ? data.nodes[i + 4] * scale : 0;
    all.push(path[depth] = node);
  }
  for (let i = all.length - 1; i > 0; i--) {
    const { parent, count, weight, base } = all[i];
    parent.count += count;
    parent.weight += weight;
    parent.base += base;
  }
  return all;
}

const nodes = readNodes();
const upright = nodes[0];
let inverted = null, root = upright, zoomed = root, pointed = null;
let width = "weight", searching = false, boxes = [], pending = false;

// The inverted tree can be far larger than the upright one, so it grows only where it is drawn.
// Each of its nodes keeps pairs of a stack's innermost node and how far up that stack it has come.
function childrenOf(node) {
  if (!node.pairs) return node.children;
  const byFunction = new Map();
  for (let i = 0; i < node.pairs.length; i += 2) {
    const leaf = node.pairs[i], at = node.pairs[i + 1];
    if (at === upright) continue;
    let child = byFunction.get(at.fn);
    if (!child) {
      byFunction.set(at.fn, child = newNode(node, at.fn));
      child.pairs = [];
    }
    child.count += leaf.selfCount;
    child.weight += leaf.self;
    child.base += leaf.selfBase;
    child.pairs.push(leaf, at.parent);
  }
  node.pairs = null;
  return node.children.sort((a, b) => b.weight - a.weight);
}

function invertedRoot() {
  if (!inverted) {
    inverted = { ...upright, children: [], pairs: [] };
    for (const node of nodes) if (node.self || node.selfBase) inverted.pairs.push(node, node);
  }
  return inverted;
}

const number = (value) => Math.round(value).toLocaleString("en-US");
const percent = (part, whole) => (whole ? 100 * part / whole : 0).toFixed(2) + "%";
const countName = data.window.unit === "blocked-nanoseconds" ? "waits" : "samples";

function amount(weight) {
  if (data.window.unit === "events") return `${number(weight)} events`;
  const [scale, unit] = weight >= 1e9 ? [1e9, "s"] : weight >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  const what = data.window.unit === "cpu-nanoseconds" ? "of CPU time" : "off the CPU";
  return `${(weight / scale).toFixed(2)} ${unit} ${what}`;
}

function rate(weight) {
  const perSecond = weight / data.window.seconds;
  if (data.window.unit === "events") return `${number(perSecond)} events/s`;
  if (data.window.unit === "cpu-nanoseconds") return `${(perSecond / 1e7).toFixed(1)}% of a CPU`;
  return `${(perSecond / 1e9).toFixed(3)} threads waiting`;
}

function describe(node) {
  const { label, binary, kind } = node.fn;
  const lines = [label.length > 600 ? label.slice(0, 600) + "…" : label];
  if (KINDS[kind].label) lines.push([binary, KINDS[kind].label].filter(Boolean).join(", "));
  if (data.base) {
    const change = node.weight - node.base;
    const ratio = !node.base ? "new" : !node.weight ? "gone" : `×${(node.weight / node.base).toFixed(2)}`;
    lines.push(`${change < 0 ? "−" : "+"}${rate(Math.abs(change))} (${ratio})`,
               `base ${rate(node.base)}, now ${rate(node.weight)}`);
  } else {
    lines.push(`${percent(node.weight, root.weight)}: ${amount(node.weight)}, ${number(node.count)} ${countName}`);
    if (node.self) lines.push(`self ${percent(node.self, root.weight)}: ${amount(node.self)}`);
  }
  return lines.join("\n");
}

function colorOf(node) {
  if (node.fn.matches) return MATCH;
  if (!data.base) return node.fn.color;
  const change = Math.round(20 * (node.weight - node.base) / (Math.max(node.weight, node.base) || 1)) / 20;
  const strength = Math.abs(change);
  return `hsl(${change > 0 ? 4 : 215} ${Math.min(strength * 200, 88)}% ${88 - strength * 22}%)`;
}

function layOut() {
  const full = view.clientWidth;
  boxes = [];
  for (let node = zoomed.parent; node; node = node.parent) boxes.push({ node, x: 0, w: full });
  const scale = full / (zoomed[width] || 1);
  let depth = 0;
  for (const todo = zoomed[width] ? [{ node: zoomed, x: 0, w: full }] : []; todo.length;) {
    const box = todo.pop();
    let x = box.x;
    boxes.push(box);
    depth = Math.max(depth, box.node.depth);
    for (const node of childrenOf(box.node)) {
      const w = node[width] * scale;
      if (w >= NARROWEST) todo.push({ node, x, w });
      x += w;
    }
  }
  element("extent").style.height = `${Math.max((depth + 1) * ROW, view.clientHeight)}px`;
  element("reset").disabled = zoomed === root;
  outline();
  draw();
}

// "void a::b::Cart<int>::total(int) const" as "Cart::total const".
function briefOf(fn) {
  if (fn.brief === undefined) {
    let depth = 0, bare = "";
    for (const letter of fn.label.includes("::") ? fn.label : "") {
      if (letter === "<" || letter === "(") depth++;
      else if (!depth) bare += letter;
      else if (letter === ">" || letter === ")") depth--;
    }
    fn.brief = (!depth && bare.split("::").filter(Boolean).slice(-2).join("::")) || fn.label;
  }
  return fn.brief;
}

function draw() {
  const ratio = window.devicePixelRatio, w = view.clientWidth, h = view.clientHeight;
  const scrolled = view.scrollTop;
  canvas.width = Math.round(w * ratio);
  canvas.height = Math.round(h * ratio);
  canvas.style.width = `${w}px`;
  canvas.style.height = `${h}px`;
  context.scale(ratio, ratio);
  context.font = "12px ui-monospace, 'DejaVu Sans Mono', Menlo, Consolas, monospace";
  const letter = context.measureText("m").width;
  for (const box of boxes) {
    const { node } = box, y = node.depth * ROW - scrolled;
    if (y < -ROW || y > h) continue;
    const faded = node.depth < zoomed.depth || (searching && !node.fn.matches && !node.hasMatch);
    // Edges on whole pixels need no blending, which is most of the cost of thin boxes.
    const left = Math.round(box.x * ratio) / ratio;
    const inner = Math.round((box.x + box.w) * ratio) / ratio - left - (box.w > 3 ? 1 : 0);
    if (inner <= 0) continue;
    context.globalAlpha = faded ? 0.6 : 1;
    context.fillStyle = colorOf(node);
    context.fillRect(left, y, inner, ROW - 1);
    context.globalAlpha = 1;
    const room = Math.floor((box.w - 6) / letter);
    if (room >= 3) {
      const label = node.fn.label.length > room ? briefOf(node.fn) : node.fn.label;
      context.fillStyle = "#111";
      context.fillText(label.length > room ? label.slice(0, room - 1) + "…" : label,
                       box.x + 3, y + 13, box.w - 6);
    }
  }
}

function drawSoon() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    draw();
  });
}

// An element of its own, so that moving the mouse repaints nothing.
function outline() {
  const box = boxes.find(({ node }) => node === pointed), ring = element("ring");
  ring.hidden = !box;
  if (box) {
    ring.style.transform = `translate(${box.x}px, ${box.node.depth * ROW}px)`;
    ring.style.width = `${Math.max(box.w - 1, 2)}px`;
  }
}

function point(node, x, y) {
  const tip = element("tip");
  pointed = node;
  outline();
  tip.hidden = !node;
  canvas.style.cursor = node ? "pointer" : "";
  if (!node) return;
  tip.textContent = describe(node);
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${y + 18 + tip.offsetHeight > innerHeight ? y - tip.offsetHeight - 8 : y + 18}px`;
}

function nodeAt(event) {
  const bounds = canvas.getBoundingClientRect(), x = event.clientX - bounds.left;
  const depth = Math.floor((event.clientY - bounds.top + view.scrollTop) / ROW);
  return boxes.find((box) => box.node.depth === depth && x >= box.x && x < box.x + box.w)?.node;
}

function zoom(node) {
  zoomed = node;
  layOut();
}

function search() {
  const text = element("search").value;
  let pattern = null;
  try {
    pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
  } catch {
    // "operator(" is not a regular expression, and is found as text.
  }
  searching = text !== "";
  for (const fn of functions) {
    fn.matches = searching && fn !== upright.fn && (fn.label.includes(text) || !!pattern?.test(fn.label));
  }
  let matched = 0;
  for (const node of nodes) {
    node.hasMatch = node.fn.matches || (node.parent?.hasMatch ?? false);
    if (node.hasMatch) matched += width === "base" ? node.selfBase : node.self;
  }
  element("matched").textContent = searching ? `${percent(matched, upright[width])} matched` : "";
  draw();
}

function step(key) {
  const here = boxes.find((box) => box.node === pointed) || boxes.find((box) => box.node === zoomed);
  if (!here) return;
  const row = boxes.filter((box) => box.node.depth === here.node.depth).sort((a, b) => a.x - b.x);
  const next = {
    ArrowUp: () => boxes.find((box) => box.node === here.node.parent),
    ArrowDown: () => boxes.filter((box) => box.node.parent === here.node).sort((a, b) => b.w - a.w)[0],
    ArrowLeft: () => row[row.indexOf(here) - 1],
    ArrowRight: () => row[row.indexOf(here) + 1],
  }[key]() || here;
  const y = next.node.depth * ROW, bounds = view.getBoundingClientRect();
  view.scrollTop = Math.min(Math.max(view.scrollTop, y + ROW - view.clientHeight), y);
  point(next.node, bounds.left + next.x, bounds.top + y - view.scrollTop + 4);
}

function onKey(event) {
  const { key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") {
    element("search").value = "";
    search();
    point(null);
    zoom(root);
    view.focus();
  } else if (event.target === element("search")) {
    if (key === "Enter") view.focus();
    return;
  } else if (key === "/") {
    element("search").select();
    element("search").focus();
  } else if (key === "i") {
    element("inverted").click();
  } else if (key === "Enter" && pointed) {
    zoom(pointed);
  } else if (key.startsWith("Arrow")) {
    step(key);
  } else {
    return;
  }
  event.preventDefault();
}

function showText() {
  const present = new Set(functions.map((fn) => fn.kind));
  const legend = data.base
    ? [["grew", "hsl(4 88% 66%)"], ["the same", "hsl(0 0% 88%)"], ["shrank", "hsl(215 88% 66%)"]]
    : Object.entries(KINDS).filter(([kind, { label }]) => label && present.has(kind)).map(
      ([, { label, hue, spread, saturation }]) => [label, `hsl(${hue + spread / 2} ${saturation}% 72%)`]);
  for (const [label, color] of legend) {
    const entry = element("legend").appendChild(document.createElement("span"));
    entry.textContent = label;
    entry.style.setProperty("--swatch", color);
  }
  document.title = element("heading").textContent = data.window.heading;
  element("base").textContent = data.base?.heading ?? "";
  element("caveat").textContent = [data.window.caveat, data.base?.caveat && `Base: ${data.base.caveat}`]
    .filter(Boolean).join(" ");
  element("swap").hidden = !data.base;
  element("summary").textContent = !upright.weight && !upright.base ? "No samples in this window."
    : `${number(upright.count)} ${countName}, ${amount(upright.weight)}: ${rate(upright.weight)}` +
      (data.base ? `, from ${rate(upright.base)}` : "");
}

function readSwitches() {
  root = element("inverted").checked ? invertedRoot() : upright;
  width = element("swapped").checked ? "base" : "weight";
  view.scrollTop = 0;
  point(null);
  zoom(root);
  search();
}

canvas.addEventListener("mousemove", (event) => point(nodeAt(event), event.clientX, event.clientY));
canvas.addEventListener("mouseleave", () => point(null));
canvas.addEventListener("click", (event) => zoom(nodeAt(event) || zoomed));
view.addEventListener("scroll", drawSoon);
element("search").addEventListener("input", search);
element("inverted").addEventListener("change", readSwitches);
element("swapped").addEventListener("change", readSwitches);
element("reset").addEventListener("click", () => zoom(root));
document.addEventListener("keydown", onKey);
showText();
readSwitches();
new ResizeObserver(layOut).observe(view);
