// The list of all images, and the buttons by which a warning opens the images that it concerns.
const ROWS_AT_ONCE = 100, collator = new Intl.Collator("en", {numeric: true});
const listed = images.map(image => {
  const counts = image.frames.map(each => each.count).filter(each => each !== null), {trust} = leastTrusted(image.frames);
  const flags = [...new Set(image.frames.flatMap(each => each.flags.split(";")))].filter(Boolean).join(", ");
  return {image, name: image.name, well: image.well_name, frames: image.n_frames, trust, flags,
          count: counts.length ? counts.reduce((sum, each) => sum + each) : null,
          words: [image.name, image.well_name, image.condition, flags].join("\n").toLowerCase()};
});
const hasTrust = listed.some(row => row.trust !== null), hasFrames = listed.some(row => row.frames > 1);
const HEADINGS = [
  ["name", "Image"], listed.some(row => row.well) && ["well", "Well"], hasFrames && ["frames", "Frames"],
  ["count", hasFrames ? "Objects in all frames" : "Objects"], hasTrust && ["trust", hasFrames ? "Lowest trust" : "Trust"], ["flags", "Flags"],
].filter(Boolean);
const isNumber = key => ["frames", "count", "trust"].includes(key);
const listing = {key: hasTrust ? "trust" : "name", way: 1, only: null, length: ROWS_AT_ONCE, rows: []};

function sortList() {
  const {key, way} = listing, isEmpty = row => row[key] === null || row[key] === "";
  const order = isNumber(key) ? (a, b) => a[key] - b[key] : (a, b) => collator.compare(a[key], b[key]);
  listed.sort((a, b) => isEmpty(a) - isEmpty(b) || way * order(a, b) || a.image.number - b.image.number);
  for (const heading of byId("list").tHead.rows[0].cells)
    heading.setAttribute("aria-sort", heading.dataset.key != key ? "none" : way > 0 ? "ascending" : "descending");
  filterList();
}

function filterList() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  listing.rows = listed.filter(row => (listing.only?.has(row.image.number) ?? true) && words.every(word => row.words.includes(word)));
  listing.length = ROWS_AT_ONCE;
  byId("list").parentNode.scrollTop = 0;
  drawList();
}

function drawList() {
  const {rows, length, only} = listing, body = byId("list").tBodies[0];
  const cell = (row, key) => key == "name" ? html("th", {scope: "row"}, button(row.name, null, {class: "link"}))
    : html("td", {class: isNumber(key) && "count"}, key == "trust" ? row.trust?.toFixed(2) ?? "" : row[key]?.toLocaleString("en") ?? "");
  fill(body, rows.slice(0, length).map(row => html("tr", {
    class: /doubtful|failed/.test(row.flags) && "doubtful", "data-image": row.image.number, title: row.image.condition ?? false,
    onclick: () => {
      show(row.image, {t: only?.get(row.image.number)});
      if (byId("viewer").getBoundingClientRect().top > innerHeight / 2) byId("viewer").scrollIntoView();
    },
  }, HEADINGS.map(([key]) => cell(row, key)))));
  rove(body, [...body.querySelectorAll("button")]);
  markCurrent();
  byId("more").hidden = rows.length <= length;
  fill(byId("list-note"), `${rows.length < listed.length ? rows.length.toLocaleString("en") + " of " : ""}${counted(listed.length, "image")}`,
    only ? [", those of a warning. ", button("List all", () => { listing.only = null; filterList(); })] : []);
}

function markCurrent() {
  for (const row of byId("list").tBodies[0].rows) row.setAttribute("aria-current", row.dataset.image == now.image?.number);
}

fill(byId("list").tHead.rows[0], HEADINGS.map(([key, words]) => html("th", {scope: "col", "data-key": key, class: isNumber(key) && "count"},
  button(words, () => { Object.assign(listing, {key, way: listing.key == key ? -listing.way : 1}); sortList(); }, {class: "link"}))));
byId("search").oninput = filterList;
byId("more").onclick = () => { listing.length *= 4; drawList(); };
viewerEvents.addEventListener("image", markCurrent);
sortList();
if (listed.length) show((listed.find(row => row.count !== null) ?? listed[0]).image);
else fill(byId("images"), html("h2", {}, "Images"), html("p", {class: "notice"}, `The list of images is ${MISSING}`));

// The images of a warning come in the order of the list, each with a time point at which the warning holds.
const warned = [];
for (const {image} of listed) for (const [number, t] of image.warnings) (warned[number] ??= []).push([image, t]);
document.querySelectorAll("#warnings li").forEach((item, number) => {
  const concerned = warned[number] ?? [];
  item.append(" ", html("span", {class: "buttons"},
    concerned.slice(0, 3).map(([image, t]) => button(`Show ${frameName(image, t)}`, () => open(image, {t}))),
    concerned.length <= 3 ? [] : button(`List all ${concerned.length.toLocaleString("en")}`, () => {
      listing.only = new Map(concerned.map(([image, t]) => [image.number, t]));
      byId("search").value = "";
      filterList();
      byId("images").scrollIntoView();
      byId("list").querySelector("tbody button").focus({preventScroll: true});
    })));
});
