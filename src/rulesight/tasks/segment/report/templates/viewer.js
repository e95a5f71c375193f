// The viewer: one image at a time, at any frame, slice, channel and zoom. It lies beside the list of images, and moves
// into a dialog when something elsewhere opens a picture, so that the reader keeps their place.
const canvas = byId("canvas"), MOST_ZOOM = 32, MOST_SHEETS = 12;
const now = {image: null, t: 0, z: 0, x: 0, y: 0, zoom: 0, chosen: null, sheets: []};  // A zoom of 0 fits the frame.
const viewerEvents = new EventTarget(), startDrawing = newest();
const density = () => Math.min(devicePixelRatio, 2);
const fitted = () => Math.min(canvas.clientWidth / now.image.shape.at(-1), canvas.clientHeight / now.image.shape.at(-2)) || 1;
const zoomNow = () => now.zoom || fitted();
const rowOf = label => now.sheets.find(sheet => sheet.rows.has(label))?.rows.get(label);
const nSlices = image => image.shape.length == 3 ? image.shape[0] : 1;

// The chosen object is a label in one frame, or with tracks a track in all.
function chosenLabel() {
  if (now.chosen?.t == now.t) return now.chosen.label;
  const isSame = row => now.chosen?.track && row[column.track] == now.chosen.track;
  return Number(now.sheets.flatMap(sheet => [...sheet.rows.values()]).find(isSame)?.[column.label] ?? 0);
}

async function redraw() {
  const isNewest = startDrawing(), {image, t, z} = now, [height, width] = image.shape.slice(-2);
  canvas.setAttribute("aria-busy", true);
  await new Promise(requestAnimationFrame);
  if (!isNewest()) return;
  [now.x, now.y] = now.zoom ? [clamp(now.x, 0, width), clamp(now.y, 0, height)] : [width / 2, height / 2];
  const size = {width: Math.round(canvas.clientWidth * density()) || 1, height: Math.round(canvas.clientHeight * density()) || 1};
  const view = {x: now.x, y: now.y, scale: zoomNow() * density()}, frame = image.frames.find(each => each.t == t);
  const hasResult = frame && frame.count !== null, isTiled = image.grid[0] > 1;
  const overview = hasResult && isTiled ? await loadSheet(`${image.number}-${t}-${z}`) : null;
  const names = hasResult && !(isTiled && view.scale * image.grid[0] < 1.2) ? sheetNames(image, t, z, view, size) : [];
  const loaded = await Promise.all((names.length > MOST_SHEETS ? [] : names).map(loadSheet));
  if (!isNewest()) return;
  const sheets = loaded.includes(null) ? [] : loaded;
  now.sheets = [...sheets, overview].filter(Boolean);
  Object.assign(canvas, size);
  const chosen = chosenLabel(), place = paint(canvas, sheets, view, {mix: mixOf(image), overview, chosen, density: density()});
  if (chosen && rowOf(chosen)) now.chosen.track ??= rowOf(chosen)[column.track];
  byId("picture-note").textContent = !hasResult ? image.notes[t] ?? "It has no result."
    : !now.sheets.length ? `This picture is ${MISSING}`
    : loaded.includes(null) ? `This is a reduced picture. The full one is ${MISSING}`
    : !now.sheets[0].channels.length ? "Outlines only, because its files have been moved or changed." : "";
  describe(frame, chosen);
  viewerEvents.dispatchEvent(new CustomEvent("drawn", {detail: {place, chosen}}));
  canvas.setAttribute("aria-busy", false);
}

function describe(frame, chosen) {
  const {image, t, z} = now, unit = image.pixel || 1;
  const room = canvas.clientWidth / 4 / zoomNow() * unit, power = 10 ** Math.floor(Math.log10(room));
  const length = Number((power * [5, 2, 1].find(step => step * power <= room * 1.001)).toPrecision(1));
  byId("scale").style.width = `${length / unit * zoomNow()}px`;
  byId("scale").textContent = `${length} ${image.pixel ? "µm" : "px"}`;
  canvas.style.touchAction = now.zoom ? "none" : "pan-y";
  const hasResult = frame && frame.count !== null, here = nSlices(image) > 1 && image.grid[0] == 1 && now.sheets[0];
  fill(byId("caption"), html("strong", {}, frameName(image, t)), html("span", {class: "muted"}, [
    "", hasResult && counted(frame.count, "object") + (here ? ` in the stack, ${here.rows.size} in this slice` : ""),
    frame?.trust != null && `trust ${frame.trust.toFixed(2)}`, frame?.flags.replaceAll(";", ", ") || false,
    hasResult && (image.notes[t] ?? false),
  ].filter(each => each !== false && each !== undefined).join(" · ")));
  for (const [id, value, words] of [["frame", t, `t = ${t}`], ["slice", z, `${z + 1} of ${nSlices(image)}`]]) {
    byId(id).value = value;
    byId(id).nextElementSibling.value = words;
  }
  mixOf(image).forEach(({low, high}, at) => { byId("channels").children[at].querySelector("output").value = `${short(low)} to ${short(high)}`; });
  const row = rowOf(chosen) ?? [], has = name => row[column[name]];
  // A length is told once, in micrometres if it can be.
  const isRepeat = name => /_(px|vox)$/.test(name) && ["_um", "_um2", "_um3"].some(end => has(name.replace(/_(px|vox)$/, end)));
  if (byId("row").dataset.shown == row) return;
  byId("row").dataset.shown = row;
  fill(byId("row"), report.columns.filter(name => has(name) && !isRepeat(name)).map(name =>
    html("div", {}, html("dt", {}, name), html("dd", {}, has(name)))));
}

function channelControls(image) {
  const change = (channel, name, read) => ({target}) => { channel[name] = read(target); redraw(); };
  // The slider for white is logarithmic, so that it reaches both dim and very bright things.
  fill(byId("channels"), channelsOf(image).map(channel => html("div", {class: "channel"},
    html("label", {}, html("input", {type: "checkbox", checked: channel.isOn, onchange: change(channel, "isOn", box => box.checked)}), channel.name),
    html("select", {"aria-label": `Colour of ${channel.name}`, hidden: image.channels.length == 1, onchange: change(channel, "tint", menu => menu.value)},
      Object.keys(TINTS).map(name => new Option(name, name, false, name == channel.tint))),
    html("label", {class: "muted"}, "Black", html("input", {type: "range", min: -0.5, max: 1, step: 0.01, value: channel.black,
      "aria-label": `Black of ${channel.name}`, oninput: change(channel, "black", slider => Number(slider.value))})),
    html("label", {class: "muted"}, "White", html("input", {type: "range", min: -5, max: 3, step: 0.05, value: Math.log2(channel.white),
      "aria-label": `White of ${channel.name}`, oninput: change(channel, "white", slider => 2 ** slider.value)})),
    html("output", {class: "muted"}))));
}

const leastTrusted = frames => frames.reduce((worst, each) => (each.trust ?? 2) < (worst.trust ?? 2) ? each : worst);

// Shows an image, or with a label that object of it. `size` is how many of the image's pixels to show across.
function show(image, {t, z, label, x, y, size} = {}) {
  if (image != now.image) {
    Object.assign(now, {image, zoom: 0, chosen: null, z: image.slice, t: leastTrusted(image.frames).t});
    canvas.style.aspectRatio = clamp(image.shape.at(-1) / image.shape.at(-2), 0.8, 2.2);
    for (const [id, count] of [["frame", image.n_frames], ["slice", nSlices(image)]]) {
      byId(id).max = count - 1;
      byId(id).closest(".slider").hidden = count < 2;
    }
    channelControls(image);
    viewerEvents.dispatchEvent(new Event("image"));
  }
  [now.t, now.z] = [t ?? now.t, Math.floor(z ?? now.z)];
  if (label || size) {
    const zoom = size ? Math.min(canvas.clientWidth, canvas.clientHeight) / size : now.zoom;
    Object.assign(now, {x, y, chosen: {t: now.t, label}, zoom: zoom > fitted() ? Math.min(zoom, MOST_ZOOM) : 0});
  }
  return redraw();
}

// Shows an image in the dialog, with a choice among `peers`, such as the other images of its well.
function open(image, where = {}, peers = []) {
  if (!byId("dialog").open) {
    byId("viewer-home").style.minHeight = `${byId("viewer").offsetHeight}px`;
    byId("dialog").append(byId("viewer"));
    byId("dialog").showModal();
  }
  byId("peers").hidden = peers.length < 2;
  fill(byId("peers"), peers.map(each => new Option(each.name, each.number)));
  byId("peers").onchange = ({target}) => show(images[target.value], {t: where.t});
  now.zoom = 0;
  show(image, where);
}
byId("dialog").onclose = () => {
  if (byId("dialog").open) return;
  byId("viewer-home").append(byId("viewer"));
  byId("viewer-home").style.minHeight = "";
};
byId("dialog").onclick = ({target}) => { if (target == byId("dialog")) target.close(); };

function inImage({clientX, clientY}) {
  const {left, top, width, height} = canvas.getBoundingClientRect();
  return [now.x + (clientX - left - width / 2) / zoomNow(), now.y + (clientY - top - height / 2) / zoomNow()];
}

// The place under the pointer stays where it is.
function zoomBy(factor, pointer) {
  const [x, y] = pointer ? inImage(pointer) : [now.x, now.y], before = zoomNow();
  now.zoom = before * factor > 1.001 * fitted() ? Math.min(before * factor, Math.max(MOST_ZOOM, fitted())) : 0;
  [now.x, now.y] = [x + (now.x - x) * before / zoomNow(), y + (now.y - y) * before / zoomNow()];
  redraw();
}

function panBy(right, down) {
  [now.x, now.y] = [now.x + right / zoomNow(), now.y + down / zoomNow()];
  redraw();
}

async function chooseAt(pointer) {
  canvas.setAttribute("aria-busy", true);
  const [x, y] = inImage(pointer), {image, t, z} = now, [height, width] = image.shape.slice(-2);
  const isInside = x >= 0 && y >= 0 && x < width && y < height && now.sheets.length;
  const sheet = isInside && (await loadSheet(sheetNames(image, t, z, {x, y, scale: 1}, {width: 0, height: 0})[0]) ?? now.sheets[0]);
  const at = sheet && Math.floor((y - sheet.y) / sheet.step) * sheet.width + Math.floor((x - sheet.x) / sheet.step);
  const label = sheet && Object.values(sheet.layers).map(labels => labels[at]).find(Boolean);
  now.chosen = label ? {t, label} : null;
  if (label && !rowOf(label)) Object.assign(now, {x, y, zoom: 1});  // The overview of a crowded image has no rows.
  redraw();
}

function chooseNext(way) {
  const labels = [...new Set(now.sheets.flatMap(sheet => [...sheet.rows.keys()]))].sort((a, b) => way * (a - b));
  const label = labels[(labels.indexOf(chosenLabel()) + 1) % labels.length], row = rowOf(label);
  if (row) show(now.image, {label, x: Number(row[column.x_px]), y: Number(row[column.y_px])});
}

const pointers = new Map();
let travelled = 0;
canvas.onpointerdown = event => {
  canvas.setPointerCapture(event.pointerId);
  travelled = pointers.set(event.pointerId, event).size > 1 ? Infinity : 0;
};
canvas.onpointermove = event => {
  const before = pointers.get(event.pointerId), other = [...pointers.values()].find(each => each != before);
  if (!before) return;
  const apart = (one, two) => Math.hypot(one.clientX - two.clientX, one.clientY - two.clientY);
  pointers.set(event.pointerId, event);
  travelled += apart(event, before);
  if (other) zoomBy(apart(event, other) / (apart(before, other) || 1), other);
  else panBy(before.clientX - event.clientX, before.clientY - event.clientY);
};
canvas.onpointerup = canvas.onpointercancel = event => pointers.delete(event.pointerId);
canvas.onclick = event => { if (travelled < 6) chooseAt(event); };
canvas.ondblclick = event => zoomBy(2, event);
canvas.addEventListener("wheel", event => {
  if (!event.ctrlKey && document.activeElement != canvas) return;  // Else the page could not be scrolled past it.
  event.preventDefault();
  zoomBy(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 0.01 : 0.002), -0.3, 0.3)), event);
}, {passive: false});

const stepSlider = (id, by) => () => { byId(id).stepUp(by); byId(id).dispatchEvent(new Event("input")); };
const KEYS = {
  ArrowLeft: () => panBy(-60, 0), ArrowRight: () => panBy(60, 0), ArrowUp: () => panBy(0, -60), ArrowDown: () => panBy(0, 60),
  "+": () => zoomBy(2), "=": () => zoomBy(2), "-": () => zoomBy(0.5), 0: () => zoomBy(0),
  n: () => chooseNext(1), p: () => chooseNext(-1), o: () => document.querySelector("[data-layer=labels]").click(),
  ".": stepSlider("frame", 1), ",": stepSlider("frame", -1), PageUp: stepSlider("slice", 1), PageDown: stepSlider("slice", -1),
};
canvas.onkeydown = event => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
};

function colourKey() {
  const entries = {flags: [[PLAIN, "no flag"], [[FLAGGED], "flagged"]], track: [],
                   grade: GRADES.map((colour, grade) => [[colour], `grade ${grade}`])}[look.colourBy.split("_")[0]]
    ?? [[[POSITIVE], "positive"], [[NEGATIVE], "negative"], [[UNKNOWN], "not classed"]];
  return entries.map(([colours, words]) =>
    html("span", {class: "key"}, colours.map(each => html("span", {class: "swatch", style: `background: ${rgb(each)}`})), ` ${words}`));
}

for (const [id, factor] of [["zoom-in", 2], ["zoom-out", 0.5], ["zoom-fit", 0]]) byId(id).onclick = () => zoomBy(factor);
byId("frame").oninput = ({target}) => show(now.image, {t: Number(target.value)});
byId("slice").oninput = ({target}) => show(now.image, {z: Number(target.value)});
byId("shared").onchange = ({target}) => { look.isShared = target.checked; redraw(); };
for (const box of document.querySelectorAll("[data-layer]"))
  box.onchange = () => { look.layers[box.checked ? "add" : "delete"](box.dataset.layer); redraw(); };
byId("colour-by").onchange = ({target}) => { look.colourBy = target.value; fill(byId("colour-key"), colourKey()); redraw(); };
fill(byId("colour-key"), colourKey());
if (report.spot_channels.length > 1) document.querySelector("[data-layer=spots]").parentNode.append(
  ` (c${report.spot_channels[0]} yellow, c${report.spot_channels[1]} white)`);
byId("save-picture").onclick = () => {
  const copy = html("canvas", {width: canvas.width, height: canvas.height}), context = copy.getContext("2d");
  context.drawImage(canvas, 0, 0);
  context.scale(density(), density());
  Object.assign(context, {fillStyle: "#fff", shadowColor: "#000", shadowBlur: 4, font: "14px sans-serif"});
  context.fillRect(12, canvas.clientHeight - 16, parseFloat(byId("scale").style.width), 4);
  context.fillText(byId("scale").textContent, 12, canvas.clientHeight - 22);
  copy.toBlob(blob => save(blob, `${frameName(now.image, now.t)}.png`));
};
new ResizeObserver(() => now.image && redraw()).observe(canvas);
