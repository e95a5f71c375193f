// Puts the plots that Python drew into the page, and shows the objects behind a mark as a gallery of small pictures.
// An object is given as [image, t, label, x, y, z, extent, value].
const N_THUMBNAILS = 24, THUMBNAIL = 112;
const openObject = ([number, t, label, x, y, z, size]) => open(images[number], {t, label, x, y, z, size: Math.max(6 * (size || 25), 60)});

// `actions` has, for each kind of mark, a function of the plot's part, the mark's numbers and the mark itself.
async function plotFigure(name, actions) {
  const plot = await loadPart(name);
  if (!plot) return html("p", {class: "notice"}, `A plot is ${MISSING}`);
  const drawing = document.importNode(new DOMParser().parseFromString(plot.svg, "image/svg+xml").documentElement, true);
  const kindOf = mark => Object.keys(mark.dataset).find(kind => kind in actions);
  const marks = [...drawing.querySelectorAll("rect, circle")].filter(kindOf);
  for (const mark of marks) filled(mark, {role: "button", "aria-label": mark.textContent}, []);
  rove(filled(drawing, {role: "group"}, []), marks);
  drawing.onclick = ({target}) => {
    if (!marks.includes(target)) return;
    for (const other of figure.parentNode.querySelectorAll(".chosen")) other.classList.remove("chosen");
    target.classList.add("chosen");
    actions[kindOf(target)](plot, target.dataset[kindOf(target)].split(",").map(Number), target);
  };
  const figure = html("figure", {class: "plot"}, drawing, html("div", {class: "buttons"},
    (plot.ends ?? []).map(group => button(group.button, () => actions.end(plot, group))),
    button("Save as SVG", () => saveSvg(plot.svg, plot.file))));
  return figure;
}

// Gives a function that fills the container with plots.
function plotsIn(container, actions) {
  const start = newest();
  return async names => {
    const isNewest = start(), figures = await Promise.all(names.map(name => plotFigure(name, actions)));
    if (isNewest()) fill(container, figures);
  };
}

// Gives a function that fills the container with a gallery.
function galleryIn(container) {
  const start = newest();
  return async (title, objects, {count = objects.length, measurement = "", after = []} = {}) => {
    // Brightness can be compared only at one contrast, and size only at one scale.
    const isNewest = start(), isShared = look.isShared || /(^|_)c\d+_|_od$/.test(measurement), note = html("p", {class: "muted"});
    const sizes = objects.map(each => each[6]).sort((a, b) => a - b), reach = report.has_surroundings ? 2.2 : 1.35;
    const side = Math.max(reach * Math.min(sizes.at(-1), 3 * sizes[sizes.length >> 1]), 16), width = THUMBNAIL * density();
    const tiles = objects.map(object => button([html("canvas", {width, height: width}), short(object[7], 4)], () => openObject(object),
      {class: "thumbnail", title: `${object[2] ? `Object ${object[2]}` : "Outside the objects"} of ${frameName(images[object[0]], object[1])}`}));
    const grid = html("div", {class: "thumbnails"}, tiles);
    fill(container, html("h3", {}, title), html("p", {class: "muted"},
      count > objects.length ? `${objects.length} of them. ` : "", objects.length ? `Each picture is ${Math.round(side)} pixels wide` +
      `${isShared ? ", and all have the same contrast" : ""}. Click one to see it in its image. ` : "", colourKey(), after), note, grid);
    container.setAttribute("aria-busy", true);
    container.scrollIntoView({block: "nearest"});
    let nMissing = 0;
    for (const [at, [number, t, label, x, y, z]] of objects.entries()) {
      const image = images[number], small = tiles[at].firstChild, view = {x, y, scale: width / side};
      let sheets = await Promise.all(sheetNames(image, t, z, view, small).map(loadSheet));
      if (sheets.includes(null) && image.grid[0] > 1) sheets = [await loadSheet(`${number}-${t}-${z}`)];
      if (!isNewest()) return;
      if (sheets.includes(null)) {
        tiles[at].remove();
        note.textContent = `${counted(++nMissing, "picture")} ${nMissing == 1 ? "is" : "are"} ${MISSING}`;
      } else paint(small, sheets, view, {mix: mixOf(image, isShared), chosen: label, others: 0.25, density: density()});
    }
    rove(grid, [...grid.children]);
    container.setAttribute("aria-busy", false);
  };
}

if (byId("measurement")) {
  const gallery = galleryIn(byId("object-gallery"));
  const showGroup = (plot, {title, objects, count}) => gallery(title, objects, {count, measurement: plot.column});
  const showPlots = plotsIn(byId("object-plots"), {
    group: (plot, [number]) => showGroup(plot, plot.groups[number]),
    end: showGroup,
    dot(plot, _, mark) {
      const apart = other => Math.hypot(other.cx.baseVal.value - mark.cx.baseVal.value, other.cy.baseVal.value - mark.cy.baseVal.value);
      const near = [...mark.parentNode.querySelectorAll("[data-dot]")].map(other => [other == mark ? -1 : apart(other), other.dataset.dot]);
      const objects = near.filter(([distance]) => distance < 10).sort((a, b) => a[0] - b[0]).slice(0, N_THUMBNAILS / 2).map(([, at]) => plot.dots[at]);
      showGroup(plot, {title: `The object of that dot${objects.length > 1 ? ", then those beside it" : ""}: ${plot.column}`, objects});
    },
  });
  byId("measurement").onchange = () => {
    fill(byId("object-gallery"));
    showPlots([byId("measurement").value, report.scatter].filter(Boolean));
  };
  byId("measurement").onchange();
}
byId("copy-methods").onclick = () => {
  getSelection().selectAllChildren(byId("methods"));
  navigator.clipboard?.writeText(byId("methods").textContent).catch(() => {});  // If that is refused, it stays selected.
};
