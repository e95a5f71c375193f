// From the sheets of report/pictures.py to pixels on a canvas, for the viewer and for the galleries.
const PLAIN = [[0, 229, 255], [80, 255, 130], [150, 190, 255], [210, 165, 255]];
const FLAGGED = [255, 160, 0], POSITIVE = [255, 70, 70], NEGATIVE = [0, 229, 255], UNKNOWN = [170, 170, 170];
const GRADES = [NEGATIVE, [255, 240, 90], FLAGGED, POSITIVE];
const SPOT_COLOURS = ["#ffeb00", "#ffffff"], MOST_KEPT_PIXELS = 6e7;
const TINTS = {blue: [50, 100, 255], green: [0, 255, 0], magenta: [255, 0, 255], red: [255, 0, 0], yellow: [255, 220, 0],
               cyan: [0, 255, 255], grey: [255, 255, 255]};
const column = Object.fromEntries(report.columns.map((name, at) => [name, at]));
const bytesOf = text => {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
};

async function decodeJpeg(text, nChannels) {
  const bitmap = await createImageBitmap(new Blob([bytesOf(text)], {type: "image/jpeg"})), {width, height} = bitmap;
  const context = html("canvas", {width, height}).getContext("2d", {willReadFrequently: true});
  context.drawImage(bitmap, 0, 0);
  const {data} = context.getImageData(0, 0, width, height);
  return Array.from({length: nChannels}, (_, channel) => {
    const greys = new Uint8Array(width * height);
    for (let at = 0; at < greys.length; at++) greys[at] = data[4 * at + channel];
    return greys;
  });
}

async function decodeLabels(text, size) {
  const stream = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const runs = new Uint32Array(await new Response(stream).arrayBuffer()), labels = new Uint32Array(size), count = runs.length / 2;
  for (let run = 0, at = 0; run < count; at += runs[run++]) labels.fill(runs[count + run], at, at + runs[run]);
  return labels;
}

async function decodeSheet(sheet) {
  if (!sheet) return null;
  const values = toValue => Float64Array.from({length: 256}, (_, grey) => toValue(grey));
  sheet.channels = sheet.colour
    ? (await decodeJpeg(sheet.colour, 3)).map(greys => ({greys, values: values(grey => grey)}))
    : await Promise.all(sheet.channels.map(async ({jpeg, low, high}) =>
      ({greys: (await decodeJpeg(jpeg, 1))[0], values: values(grey => low + (high - low) * (grey / 255) ** 2)})));
  for (const kind in sheet.layers) sheet.layers[kind] = await decodeLabels(sheet.layers[kind], sheet.width * sheet.height);
  sheet.rows = new Map(sheet.rows.map(line => line.split("\t")).map(row => [Number(row[column.label]), row]));
  return sheet;
}

// The sheets that were used last stay decoded.
const kept = new Map();
function loadSheet(name) {
  const entry = kept.get(name) ?? {size: 1e4, sheet: loadPart(name).then(decodeSheet).then(sheet => {
    if (sheet) entry.size = sheet.width * sheet.height;
    else kept.delete(name);  // The folder may yet be put in its place.
    return sheet;
  })};
  kept.delete(name);
  kept.set(name, entry);
  let total = [...kept.values()].reduce((sum, each) => sum + each.size, 0);
  for (const [oldest, {size}] of kept) if (total > MOST_KEPT_PIXELS / 3) { kept.delete(oldest); total -= size; }
  return entry.sheet;
}

// Names the sheets of full resolution that a view shows. A view has a centre, and canvas pixels for each of the image's.
function sheetNames(image, t, z, view, {width, height}) {
  const [step, side] = image.grid, base = `${image.number}-${t}-${z}`;
  if (step == 1) return [base];
  const range = (centre, length, end) => {
    const [first, last] = [-1, 1].map(way => Math.floor(clamp(centre + way * length / view.scale / 2, 0, end - 1) / side));
    return Array.from({length: last - first + 1}, (_, at) => first + at);
  };
  return range(view.y, height, image.shape.at(-2)).flatMap(row => range(view.x, width, image.shape.at(-1)).map(at => `${base}-${row}-${at}`));
}

// How the user wants channels and outlines shown. Images whose channels have the same names share their choices.
const look = {layers: new Set(["labels", "cells", "nuclei", "rings", "spots", "tracks"]), colourBy: report.colour_by[0], isShared: false};
const channelLooks = new Map();
function channelsOf(image) {
  const key = JSON.stringify(image.channels);
  if (channelLooks.has(key)) return channelLooks.get(key);
  const peers = spread(images.filter(each => each.levels.length && JSON.stringify(each.channels) == key), 500);
  channelLooks.set(key, image.channels.map(([name, tint, isOn], at) => {
    const ranked = (end, share) => peers.map(each => each.levels[at][end]).sort((a, b) => a - b)[Math.floor(share * peers.length)];
    return {name, tint, isOn, shared: [ranked(0, 0.5), ranked(1, 0.75)], black: 0, white: 1};
  }));
  return channelLooks.get(key);
}

// Gives each channel's colour, or null if it is off, and the values that it shows as black and as white.
function mixOf(image, isShared = look.isShared) {
  const channels = channelsOf(image), isAlone = channels.filter(each => each.isOn).length == 1;
  return channels.map(({tint, isOn, shared, black, white}, at) => {
    const [low, high] = isShared ? shared : image.levels[at];
    return {colour: isOn ? TINTS[isAlone ? "grey" : tint] : null, low: low + black * (high - low), high: low + white * (high - low)};
  });
}

function composite(sheet, mix) {
  const key = JSON.stringify(mix), {width, height} = sheet;
  if (sheet.key == key) return sheet.canvas;
  const picture = new ImageData(width, height), {data} = picture;
  new Uint32Array(data.buffer).fill(0xff000000);
  sheet.channels.forEach(({greys, values}, at) => mix[at]?.colour?.forEach((strength, part) => {
    if (!strength) return;
    const {low, high} = mix[at], shades = Uint8Array.from(values, value => strength * clamp((value - low) / (high - low || 1e-30), 0, 1));
    for (let pixel = 0; pixel < greys.length; pixel++) data[4 * pixel + part] += shades[greys[pixel]];
  }));
  (sheet.canvas ??= html("canvas", {width, height})).getContext("2d").putImageData(picture, 0, 0);
  sheet.key = key;
  const greens = spread(new Uint32Array(data.buffer), 999).map(pixel => pixel >> 8 & 255);
  sheet.isLight = greens.filter(green => green > 150).length > greens.length / 2;
  return sheet.canvas;
}

function trackColour(track) {
  const hue = track * 137.508 / 30;  // The golden angle sets consecutive tracks, such as sisters, far apart.
  return [0, 8, 4].map(start => (turn => Math.round(160 - 95 * clamp(Math.min(turn - 3, 9 - turn), -1, 1)))((start + hue) % 12));
}

function colourOf(row, label) {
  const cell = row?.[column[look.colourBy]];
  if (look.colourBy == "flags") return cell ? FLAGGED : PLAIN[label % PLAIN.length];
  if (!cell) return UNKNOWN;
  if (look.colourBy.startsWith("grade")) return GRADES[Number(cell)];
  return look.colourBy == "track" ? trackColour(Number(cell)) : Number(cell) ? POSITIVE : NEGATIVE;
}

// Gives the label under each pixel of the canvas.
function labelsOnScreen(sheets, kind, view, width, height) {
  const screen = new Uint32Array(width * height);
  for (const sheet of sheets) {
    const places = (length, centre, start, end) => Int32Array.from({length}, (_, at) => {
      const place = Math.floor((centre + (at + 0.5 - length / 2) / view.scale - start) / sheet.step);
      return place < end ? place : -1;
    });
    const labels = sheet.layers[kind], xs = places(width, view.x, sheet.x, sheet.width), ys = places(height, view.y, sheet.y, sheet.height);
    for (let y = 0; y < height; y++) if (ys[y] >= 0)
      for (let x = 0; x < width; x++) if (xs[x] >= 0) screen[y * width + x] = labels[ys[y] * sheet.width + xs[x]];
  }
  return screen;
}

// Lines are drawn inside their object, so two that touch each keep their own, and they stay thin at any zoom.
function drawOutlines(context, sheets, view, {chosen, others, density}) {
  const {width, height} = context.canvas, picture = new ImageData(width, height), pixels = new Uint32Array(picture.data.buffer);
  const colours = new Map(), thin = Math.max(1, Math.round(density * (view.scale > 3 * density ? 1.5 : 1) - 0.01));
  const tint = look.colourBy == "track" && others == 1 ? 0.3 : 0;  // The eye follows a patch of colour better than a line.
  const shade = sheets.some(sheet => sheet.isLight) ? 0.65 : 1;  // Pale lines would vanish on a bright field.
  const colour = label => colours.get(label) ?? colours.set(label, (([red, green, blue]) => shade * red | shade * green << 8 | shade * blue << 16)(
    colourOf(sheets.find(sheet => sheet.rows.has(label))?.rows.get(label), label))).get(label);
  for (const kind of ["rings", "cells", "nuclei", "labels"]) {
    if (!look.layers.has(kind) || !sheets[0].layers[kind]) continue;
    const screen = labelsOnScreen(sheets, kind, view, width, height);
    for (let y = 0, at = 0; y < height; y++) for (let x = 0; x < width; x++, at++) {
      const label = screen[at];
      if (!label) continue;
      const isChosen = label == chosen, by = isChosen && kind == "labels" && others == 1 ? 2 * thin + 1 : thin, down = by * width;
      const isEdge = (x >= by && screen[at - by] != label) || (x + by < width && screen[at + by] != label)
        || (y >= by && screen[at - down] != label) || (y + by < height && screen[at + down] != label);
      const strength = kind == "rings" ? (isEdge ? 0.55 : 0.16) : kind == "labels" ? (isEdge ? 1 : tint) : isEdge ? 0.7 : 0;
      if (strength) pixels[at] = colour(label) | 255 * strength * (isChosen ? 1 : others) << 24;
    }
  }
  const layer = html("canvas", {width, height});
  layer.getContext("2d").putImageData(picture, 0, 0);
  context.drawImage(layer, 0, 0);
}

// Paints the sheets over any overview, and gives the function from a place in the image to one on the canvas.
// `others` is the opacity of all outlines but the chosen one, and `density` the canvas's pixels in one of the page.
function paint(canvas, sheets, view, {mix, overview = null, chosen = 0, others = 1, density = 1}) {
  const context = canvas.getContext("2d"), all = [overview, ...sheets].filter(Boolean);
  const place = (x, y) => [canvas.width / 2 + (x - view.x) * view.scale, canvas.height / 2 + (y - view.y) * view.scale];
  context.fillStyle = "#14181c";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  for (const sheet of all) {
    const size = sheet.step * view.scale, [left, top] = place(sheet.x, sheet.y);
    context.imageSmoothingEnabled = size < 2 * density;
    context.drawImage(composite(sheet, mix), left, top, size * sheet.width, size * sheet.height);
  }
  const finest = sheets.length ? sheets : all;
  if (finest.length) drawOutlines(context, finest, view, {chosen, others, density});
  context.lineWidth = density;
  if (look.layers.has("spots")) for (const [x, y, , diameter, channel] of finest.flatMap(sheet => sheet.spots)) {
    const rank = Math.max(report.spot_channels.indexOf(channel), 0);  // The second's rings are wider, so a pair shows both.
    context.strokeStyle = SPOT_COLOURS[rank];
    context.beginPath();
    context.arc(...place(x, y), Math.max((diameter / 2 + 1.5) * view.scale, 2 * density) + 2.5 * density * rank, 0, 7);
    context.stroke();
  }
  return place;
}
