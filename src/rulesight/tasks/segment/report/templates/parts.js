// What all the scripts share: making elements, writing numbers, and loading the parts that report/parts.py wrote.
// Users' text enters the page only as text nodes and attributes.
const byId = id => document.getElementById(id), report = JSON.parse(byId("report").textContent);
const MISSING = `not in this file. Put the folder ${report.folder}, from the same results, beside it.`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (words, onclick, attributes = {}) => html("button", {type: "button", onclick, ...attributes}, words);
const fill = (node, ...children) => node.replaceChildren(...children.flat(Infinity));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rgb = colour => `rgb(${colour})`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count == 1 ? "" : "s"}`;
const extent = values => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);
const spread = (items, count) =>
  items.length <= count ? items : Array.from({length: count}, (_, at) => items[Math.floor((at + 0.5) * items.length / count)]);

function short(value, digits = 3) {
  if (value === null || !Number.isFinite(value)) return "";
  const size = Math.abs(value);
  if (size >= 1e6 || (size && size < 1e-3)) return Number(value.toPrecision(digits)).toExponential().replace("+", "");
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

// Gives a function that starts a task, and returns a test of whether that task is still the newest.
function newest() {
  let count = 0;
  return () => (own => () => own == count)(++count);
}

const arrived = new Map(), loading = new Map();
window.rulesightPart = (batch, name, content) => { if (batch == report.batch) arrived.set(name, content); };
const isInPage = name => byId(`part-${name}`) !== null;

// Resolves to null if the part is neither in the page nor in its folder.
function loadPart(name) {
  if (isInPage(name)) return Promise.resolve(JSON.parse(byId(`part-${name}`).textContent));
  if (!loading.has(name)) loading.set(name, new Promise(resolve => {
    const script = html("script", {src: `${report.folder}/${name}.js`});
    script.onload = script.onerror = () => {
      resolve(arrived.get(name) ?? null);
      arrived.delete(name);
      loading.delete(name);
      script.remove();
    };
    document.head.append(script);
  }));
  return loading.get(name);
}

function save(blob, name) {
  const link = html("a", {href: URL.createObjectURL(blob), download: name});
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
const saveSvg = (text, name) => save(new Blob([text], {type: "image/svg+xml"}), name);

// Makes many marks one stop of the Tab key. The arrow keys move among them, and Enter or Space clicks one.
function rove(container, marks, rowLength = 1) {
  let current = marks.find(Boolean);
  for (const mark of marks) mark?.setAttribute("tabindex", mark == current ? 0 : -1);
  container.onkeydown = event => {
    let at = marks.indexOf(event.target);
    const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -rowLength, ArrowDown: rowLength}[event.key];
    if (at < 0 || !(step || ["Enter", " ", "Home", "End"].includes(event.key))) return;
    event.preventDefault();
    if (event.key == "Enter" || event.key == " ") return event.target.dispatchEvent(new MouseEvent("click", {bubbles: true}));
    if (step) do at += step; while (marks[at] === null);
    const next = step ? marks[at] : event.key == "Home" ? marks.find(Boolean) : marks.findLast(Boolean);
    if (!next) return;
    current.setAttribute("tabindex", -1);
    (current = next).setAttribute("tabindex", 0);
    next.focus();
  };
}

const images = await loadPart("images") ?? [];
images.forEach((image, number) => {
  image.number = number;
  image.frames = image.frames.map(([t, count, trust, flags]) => ({t, count, trust, flags}));
});
const frameName = (image, t) => image.name + (image.n_frames > 1 ? `, t = ${t}` : "");
