// The page's data, and what all its parts use. `src/html` says what each list holds. Text from the
// recording only ever becomes a text node or an attribute's value.

const data = JSON.parse(document.getElementById("data").textContent);
const { timeline } = data;
const byId = (id) => document.getElementById(id);

function element(tag, attributes = {}, ...children) {
  const isDrawn = tag === "svg" || tag === "path";
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

function size(kib) {
  const units = ["KiB", "MiB", "GiB", "TiB", "PiB"];
  const unit = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, kib)) / 10));
  return kib ? `${(kib / 1024 ** unit).toFixed(unit ? 1 : 0)} ${units[unit]}` : "0";
}
const signedSize = (kib) => (kib > 0 ? "+" : kib < 0 ? "−" : "") + size(Math.abs(kib));
const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

const duration = Math.max(1, timeline.ms.at(-1) ?? 0);
function time(ms) {
  const [unit, name] = duration > 18e6 ? [36e5, "h"] : duration > 3e5 ? [6e4, "min"] : [1e3, "s"];
  return `${Number((ms / unit).toFixed(2))} ${name}`;
}

/** The index of the last of the rising `values` that is at most `value`, or else 0. */
function lastUpTo(values, value) {
  let [low, high] = [0, values.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (values[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

const [USER, LIBRARY, RUNTIME] = [0, 1, 2];
const frameCount = data.frames.length / 5;
const ownerOf = (frame) => data.frames[5 * frame + 4];
const packageOf = (frame) => data.texts[data.frames[5 * frame + 2]];
function frameName(frame, withFolders = false) {
  const [name, file] = [0, 1].map((at) => data.texts[data.frames[5 * frame + at]]);
  const line = data.frames[5 * frame + 3];
  const place = (withFolders ? file : file.slice(file.lastIndexOf("/") + 1)) + (line ? `:${line}` : "");
  return name && place ? (line ? `${place} in ${name}` : `${name} (${place})`) : name || place || "(unknown)";
}

const nodeCount = data.nodes.length / 2 + 1;
const callerOf = (node) => node - data.nodes[2 * node - 2];
const frameOf = (node) => data.nodes[2 * node - 1];

const lines = Array.from({ length: data.lines.length / 4 }, (_, index) => {
  const [frame, most, allocated, calls] = data.lines.slice(4 * index, 4 * index + 4);
  return { index, frame, most, allocated, calls, stacks: [], end: 0, grew: 0 };
});
const stacks = data.stacks.map(([line, node, allocated, ...changes]) => {
  const stack = { node, allocated, columns: [-1], values: [0], grew: 0 };
  for (let at = 0, column = 0, value = 0; at < changes.length; at += 2) {
    stack.columns.push((column += changes[at]));
    stack.values.push((value += changes[at + 1]));
  }
  lines[line].stacks.push(stack);
  lines[line].end += heldBy(stack, timeline.end);
  return stack;
});
for (const line of lines) {
  const atFullest = line.stacks.reduce((sum, stack) => sum + heldBy(stack, timeline.fullest), 0);
  line.most = Math.max(line.most, line.end, atFullest);
}
function heldBy(stack, column) {
  return stack.values[lastUpTo(stack.columns, column)];
}

/** The columns between which growth is measured. The event `range` says that they have changed. */
let range = timeline.growth;
function setRange(columns) {
  range = columns;
  for (const line of lines) {
    line.grew = 0;
    for (const stack of line.stacks) line.grew += stack.grew = heldBy(stack, range[1]) - heldBy(stack, range[0]);
  }
  dispatchEvent(new Event("range"));
}
setRange(range);
const rangeWords = () => range.map((column) => time(timeline.ms[column] ?? 0)).join(" to ");

/** Areas on top of each other, each with its `values` by column and its `colour`. */
function areas(curves, top) {
  const picture = element("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", "aria-hidden": true });
  const xs = timeline.ms.map((ms) => ((1000 * ms) / duration).toFixed(1));
  const sums = xs.map(() => 0);
  for (const { values, colour } of xs.length ? curves : []) {
    const points = xs.map((x, at) => `L${x} ${(1000 - (1000 * (sums[at] += values[at])) / (top || 1)).toFixed(1)}`);
    picture.prepend(element("path", { d: `M${xs[0]} 1000${points.join("")}V1000Z`, fill: colour }));
  }
  return picture;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => dispatchEvent(new Event("theme"));
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches) ? "light" : "dark";
  dispatchEvent(new Event("theme"));
};
