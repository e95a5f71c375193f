// Tracks in the viewer: tails, divisions, the lineage of the chosen cell, and the doubtful links one by one.
const TAIL = 12, MOST_BRANCHES = 256;
let movie = null;  // the tracks of the image on show

function readTracks(rows) {
  const tracks = new Map(rows.map(([id, mother, sightings]) => [id, {id, mother, daughters: [],
    sightings: sightings.map(([t, label, x, y, z, confidence]) => ({t, label, x, y, z, confidence}))}]));
  const byFrame = [], doubts = [];
  for (const track of tracks.values()) {
    (track.mother = tracks.get(track.mother))?.daughters.push(track);
    track.sightings.forEach((sighting, at) => {
      Object.assign(sighting, {track, before: at ? track.sightings[at - 1] : track.mother?.sightings.at(-1)});
      (byFrame[sighting.t] ??= []).push(sighting);
      if (sighting.before && (sighting.confidence ?? 1) < report.doubtful_link) doubts.push(sighting);
    });
  }
  return {tracks, byFrame, doubts: doubts.sort((a, b) => a.confidence - b.confidence), at: -1};
}

function drawTracks(place) {
  const context = canvas.getContext("2d"), unit = density();
  const stroke = (colour, width, trace, dashes = []) => {
    Object.assign(context, {strokeStyle: colour, lineWidth: width * unit}).setLineDash(dashes.map(each => each * unit));
    context.beginPath();
    trace();
    context.stroke();
    context.setLineDash([]);
  };
  const through = points => () => points.forEach(({x, y}) => context.lineTo(...place(x, y)));
  const ring = ({x, y}, radius) => () => context.arc(...place(x, y), radius * unit, 0, 7);
  for (const sighting of movie.byFrame[now.t] ?? []) {
    const {track} = sighting, tail = [sighting];
    if (nSlices(now.image) > 1 && !rowOf(sighting.label)) continue;
    while (tail.length < TAIL && tail.at(-1).before?.track == track) tail.push(tail.at(-1).before);
    stroke(rgb(trackColour(track.id)), 1, through(tail));
    if (track.daughters.length && sighting == track.sightings.at(-1)) stroke("#fff", 2, ring(sighting, 5));
    if (track.mother && sighting == track.sightings[0]) stroke("#fff", 2, through([sighting, sighting.before]));
  }
  const doubt = movie.doubts[movie.at];
  if (doubt && now.t >= doubt.before.t && now.t <= doubt.t) {
    stroke("#ffeb00", 2.5, through([doubt.before, doubt]), [5, 3]);
    stroke("#ffeb00", 2, ring(now.t == doubt.t ? doubt : doubt.before, 9));
  }
}

// Time runs to the right. Each track without daughters has a row, and a mother lies between her daughters.
function drawLineage(chosen) {
  let founder = chosen, nRows = 0, isCut = false;
  while (founder.mother) founder = founder.mother;
  const rows = new Map(), line = new Set();
  for (let track = chosen; track; track = track.mother) line.add(track);
  const lay = track => {
    const goesOn = nRows < MOST_BRANCHES || line.has(track);
    isCut ||= !goesOn && track.daughters.length > 0;
    const below = goesOn ? track.daughters.map(lay) : [];
    return rows.set(track, below.length ? (below[0] + below.at(-1)) / 2 : nRows++).get(track);
  };
  lay(founder);
  const width = Math.max(byId("lineage").clientWidth, 280), gap = clamp(320 / nRows, 4, 22), bottom = gap * nRows + 12, last = now.image.n_frames - 1;
  const x = t => 12 + (width - 24) * t / last, y = track => 6 + gap * (rows.get(track) + 0.5);
  const dark = track => rgb(trackColour(track.id).map(each => Math.round(0.75 * each))), power = 10 ** Math.floor(Math.log10(Math.max(last / 5, 1)));
  const step = power * [1, 2, 5, 10].find(factor => last / (power * factor) <= 6);
  const branches = [...rows.keys()].sort((a, b) => y(a) - y(b)).map(track => {
    const [first, end] = [track.sightings[0], track.sightings.at(-1)], words = `Track ${track.id}, frames ${first.t} to ${end.t}`;
    const start = track.mother ? `M${x(first.before.t)} ${y(track.mother)}V${y(track)}` : `M${x(first.t) - 2} ${y(track)}`;
    return svg("g", {role: "button", "aria-label": words, onclick: event => {
      const t = event.detail ? (event.clientX - tree.getBoundingClientRect().left - 12) / (width - 24) * last : first.t;
      show(now.image, track.sightings.reduce((best, each) => Math.abs(each.t - t) < Math.abs(best.t - t) ? each : best));
    }}, svg("title", {}, words), svg("path", {d: `${start}H${x(end.t)}`, fill: "none", stroke: "#fff", "stroke-opacity": 0, "stroke-width": gap}),
      svg("path", {d: `${start}H${x(end.t)}`, fill: "none", stroke: dark(track), "stroke-width": track == chosen ? 4.5 : 1.8}),
      movie.doubts.filter(each => each.track == track).map(each => svg("circle", {cx: x(each.t), cy: y(track), r: 3.5, fill: "#fff", stroke: "#c7362b", "stroke-width": 1.5})));
  });
  const tree = svg("svg", {width, height: bottom + 38, viewBox: `0 0 ${width} ${bottom + 38}`, "font-size": 13, "font-family": "Arial, sans-serif", "text-anchor": "middle"},
    svg("path", {d: `M12 ${bottom}H${width - 12}`, stroke: "#5b6773"}), svg("text", {x: width / 2, y: bottom + 34}, "Frame"),
    Array.from({length: Math.floor(last / step) + 1}, (_, at) => svg("text", {x: x(at * step), y: bottom + 16}, at * step)),
    svg("path", {id: "lineage-now", d: `M0 0V${bottom}`, stroke: "#5b6773", "stroke-dasharray": "3 3"}), branches);
  const hadFocus = byId("lineage").contains(document.activeElement);
  rove(tree, branches);
  fill(byId("lineage"), html("h3", {}, `Lineage of track ${chosen.id}`), tree, html("p", {class: "muted"},
    `Click a branch to go to that cell. Red circles are doubtful links. ${isCut ? "Some far branches are left out. " : ""}`,
    button("Save as SVG", () => saveSvg(new XMLSerializer().serializeToString(tree), `lineage_of_track_${chosen.id}.svg`))));
  if (hadFocus) branches.find(each => each.getAttribute("aria-label").startsWith(`Track ${chosen.id},`)).focus({preventScroll: true});
  return x;
}

function tellDoubts() {
  const {doubts, at} = movie, doubt = doubts[at];
  byId("doubt-back").disabled = byId("doubt-on").disabled = !doubts.length;
  byId("doubt").textContent = !doubt ? counted(doubts.length, "doubtful link") :
    `${at + 1} of ${doubts.length}: track ${doubt.track.id}${doubt.before.track == doubt.track ? "" : `, born of ${doubt.before.track.id}`}, ` +
    `from frame ${doubt.before.t} to ${doubt.t}, confidence ${doubt.confidence.toFixed(2)}`;
}

for (const [id, way] of [["doubt-back", -1], ["doubt-on", 1]]) byId(id).onclick = () => {
  movie.at = (Math.max(movie.at, way < 0 ? 0 : -1) + way + movie.doubts.length) % movie.doubts.length;
  const doubt = movie.doubts[movie.at], size = 8 * Number([...now.sheets[0]?.rows.values() ?? []][0]?.[column.diameter_px] ?? 20);
  show(now.image, {...doubt, size: Math.max(size, 3 * Math.hypot(doubt.x - doubt.before.x, doubt.y - doubt.before.y))});
  tellDoubts();
};

async function loadTracks() {
  const {image} = now;
  movie = null;
  byId("track-tools").hidden = !image.tracked;
  byId("doubt-back").disabled = byId("doubt-on").disabled = true;
  fill(byId("lineage"));
  const rows = image.tracked && await loadPart(`tracks-${image.number}`);
  if (image != now.image || !image.tracked) return;
  if (!rows) return fill(byId("doubt"), `The tracks are ${MISSING}`);
  movie = readTracks(rows);
  tellDoubts();
  redraw();
}
viewerEvents.addEventListener("image", loadTracks);
if (now.image) loadTracks();

viewerEvents.addEventListener("drawn", ({detail: {place}}) => {
  if (!movie) return;
  if (look.layers.has("tracks")) drawTracks(place);
  const track = movie.tracks.get(Number(now.chosen?.track)), width = byId("lineage").clientWidth;
  if (!track) fill(byId("lineage"));
  else if (track != movie.drawn?.track || width != movie.drawn.width) movie.drawn = {track, width, x: drawLineage(track)};
  if (track) byId("lineage-now").setAttribute("transform", `translate(${movie.drawn.x(now.t)})`);
  else movie.drawn = null;
});

const showTrackPlots = plotsIn(byId("track-plots"), {
  frame: (_, [number, t]) => open(images[number], {t}),
  object: (_, object) => openObject(object),
});
byId("time-lapse").onchange = ({target}) => showTrackPlots([...report.track_plots[target.value] ?? [], ...report.pooled_track_plots]);
byId("time-lapse").dispatchEvent(new Event("change"));
for (const link of document.querySelectorAll("#tracks [data-image]")) link.onclick = () => open(images[link.dataset.image], {t: 0});
