// The plates, and the tables of conditions and curves, from report/plate_view.py.
async function showExperiment() {
  const view = await loadPart("plates");
  if (!view) return fill(byId("plates"), html("p", {class: "notice"}, `The plates are ${MISSING}`));
  const columns = new Map(view.columns), choice = byId("plate-column"), time = byId("plate-time");
  // Lightness falls steadily, so the order shows in grey and to the colour-blind.
  const RAMP = [[236, 244, 250], [116, 178, 216], [22, 115, 168], [10, 48, 84]];
  const COLOURS = [[22, 115, 168], [213, 94, 0], [0, 140, 100], [190, 100, 155], [200, 145, 0], [86, 170, 225], [110, 70, 160], [70, 70, 70]];
  const MOST_ROWS = 1000, plateOf = [], wellsOf = view.conditions.map(() => []), imagesOf = view.wells.map(() => []);
  for (const plate of view.plates) for (const well of [...plate.rows.flat(), ...plate.odd]) plateOf[well] = plate.name;
  view.condition_of.forEach((condition, well) => wellsOf[condition].push(well));
  for (const image of images) imagesOf[image.well]?.push(image);
  const at = name => columns.get(name)[time.selectedIndex];
  const measurement = () => choice.selectedIndex < columns.size ? choice.value : view.first;
  const wellName = well => view.wells[well] + (plateOf[well] ? ` of plate ${plateOf[well]}` : "");

  function openWell(well, t) {
    const having = imagesOf[well].filter(image => t < image.n_frames);
    if (imagesOf[well].length) open(having[0] ?? imagesOf[well][0], {t: having.length ? t : undefined}, having);
  }

  function shade(share) {
    const place = share * (RAMP.length - 1), stop = Math.min(Math.floor(place), RAMP.length - 2);
    return RAMP[stop].map((from, channel) => Math.round(from + (place - stop) * (RAMP[stop + 1][channel] - from)));
  }

  // The better of black and white always has a contrast ratio above 4.5.
  function textOn(colour) {
    const [red, green, blue] = colour.map(v => v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4);
    const shifted = 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    return shifted / 0.05 > 1.05 / shifted ? "#000" : "#fff";
  }

  function drawPlates(values, colourOf, key) {
    const nImages = at("n_images"), failed = at("n_failed");
    const shown = (well, digits) => typeof values[well] == "number" ? short(values[well], digits) : values[well];
    const summary = well => [
      values[well] !== null && shown(well, 5), view.conditions[view.condition_of[well]]?.[0],
      counted(nImages[well] ?? 0, "image"), failed[well] && `${failed[well]} failed`,
    ].filter(Boolean).join("; ");
    const cell = well => {
      if (well === null) return html("td");
      const isLost = failed[well] && !nImages[well], isEmpty = isLost || values[well] === null;
      const colour = isLost ? [253, 222, 218] : isEmpty ? [255, 255, 255] : colourOf(values[well]);
      return html("td", {
        class: failed[well] ? "well lost" : "well", title: `${view.wells[well]}: ${summary(well)}`, role: "button",
        style: `background: ${rgb(colour)}; color: ${textOn(colour)}`, onclick: () => openWell(well, Number(time.value)),
      }, isLost ? "×" : isEmpty ? "–" : shown(well));
    };
    const grid = rows => {
      const table = html("table", {class: rows.length > 8 && "dense"},
        html("tr", {}, html("td", {class: "corner"}), rows[0].map((_, number) => html("th", {scope: "col"}, number + 1))),
        rows.map((row, number) => html("tr", {}, html("th", {scope: "row"}, view.letters[number]), row.map(cell))));
      rove(table, [...table.querySelectorAll("td:not(.corner)")].map(each => each.title ? each : null), rows[0].length);
      return table;
    };
    const plate = ({name, rows, odd}) => html("div", {class: "plate"}, name ? html("h3", {}, `Plate ${name}`) : [],
      rows.length ? grid(rows) : [], odd.length ? html("p", {}, "Not on a standard plate:", odd.map(well =>
        [" ", button(view.wells[well], () => openWell(well, Number(time.value)), {class: "link"}), ` (${summary(well)})`])) : []);
    fill(byId("plates"), (byId("plate-name").hidden ? view.plates : [view.plates[byId("plate-name").selectedIndex]]).map(plate));
    fill(byId("plate-key"), key, failed.some(Boolean) ? ["\u2003", html("span", {class: "lost"}), "has failed images (×: all failed)"] : []);
  }

  // Shows some objects of some wells, spread evenly over the range of the measurement.
  const startSampling = newest(), gallery = byId("well-gallery") && galleryIn(byId("well-gallery"));
  async function showObjects(title, wells, t) {
    const isNewest = startSampling(), objects = [], bare = measurement().replace(/^(median_|mean_|n_(?=positive))|_frac$/g, "");
    const name = [report.tested[bare], bare, "diameter_px"].find(each => each in column), sheetName = image => `${image.number}-${t}-${image.slice}`;
    const fields = wells.flatMap(well => imagesOf[well]).filter(image => image.frames.some(each => each.t == t && each.count));
    byId("well-gallery").setAttribute("aria-busy", true);
    const parts = await Promise.all(spread(fields, 8).map(async image => [image, await loadPart(sheetName(image))]));
    for (const [image, sheet] of parts) for (const line of sheet?.rows ?? []) {
      const row = line.split("\t"), [label, x, y, z, size] = ["label", "x_px", "y_px", "z_px", "major_px"].map(each => Number(row[column[each]]));
      if (row[column[name]]) objects.push([image.number, t, label, x, y, Math.floor(z), size || Number(row[column.diameter_px]), Number(row[column[name]])]);
    }
    if (isNewest()) gallery(`${title}: objects from low to high ${name}`, spread(objects.sort((a, b) => a[7] - b[7]), N_THUMBNAILS), {
      measurement: name, after: [parts.some(([, sheet]) => !sheet) ? ` Some pictures are ${MISSING} ` : " ",
        wells.slice(0, 12).map(well => [button(`Open ${wellName(well)}`, () => openWell(well, t)), " "])],
    });
  }

  const showPlots = gallery && plotsIn(byId("condition-plots"), {
    well: (_, [well, t]) => showObjects(`Well ${wellName(well)}`, [well], t),
    condition: (_, [condition, t]) => showObjects(view.conditions[condition][0], wellsOf[condition], t),
  });
  const table = (headings, rows) => html("table", {},
    html("tr", {}, headings.map((words, place) => html("th", {scope: "col", class: place > 0 && "count"}, words))),
    rows.slice(0, MOST_ROWS).map(([first, ...cells]) => html("tr", {}, html("th", {scope: "row"}, first), cells.map(each => html("td", {class: "count"}, each)))),
    rows.length > MOST_ROWS ? html("caption", {}, `These are the first ${MOST_ROWS} of ${rows.length} rows.`) : []);
  const interval = (low, high) => low === null || high === null ? "" : `${short(low)} to ${short(high)}`;

  // Both give the mean and the standard deviation. For an axis, 90 and -90 degrees are one direction.
  const sumOf = values => values.reduce((sum, each) => sum + each, 0);
  function meanOf(values) {
    const mean = sumOf(values) / values.length;
    return [mean, Math.sqrt(sumOf(values.map(each => (each - mean) ** 2)) / (values.length - 1))];
  }
  function meanOfAxes(degrees) {
    const [up, across] = [Math.sin, Math.cos].map(part => sumOf(degrees.map(each => part(each * Math.PI / 90))));
    const mean = degrees.length ? Math.atan2(up, across) * 90 / Math.PI : NaN;
    return [mean, meanOf(degrees.map(each => (each - mean + 450) % 180 - 90))[1]];
  }

  function drawConditions(name) {
    const key = `${name} ${time.value}`, values = at(name), compared = new Map((view.comparisons[key] ?? []).map(([own, ...cells]) => [own, cells]));
    const controls = new Set([...compared.values()].map(([control]) => control));
    showPlots([...report.plate_plots[key] ?? [], ...report.plate_plots[name] ?? []]);
    byId("no-plot").hidden = key in report.plate_plots;
    fill(byId("well-gallery"));
    const rows = [...new Set([...view.controls, ...view.conditions.keys()])].map(condition => {
      const own = wellsOf[condition].map(well => values[well]).filter(each => each !== null), n = own.length;
      const [mean, sd] = (view.angles.includes(name) ? meanOfAxes : meanOf)(own);
      const words = (["(−) ", "(+) "][view.controls.indexOf(condition)] ?? "") + view.conditions[condition][0];
      const [control, difference, low, high, effect, p] = compared.get(condition) ?? Array(6).fill(null);
      const against = [short(difference), interval(low, high), short(effect), short(p, 2), ...controls.size > 1 ? [view.conditions[control]?.[0] ?? ""] : []];
      return [button(words, () => showObjects(words, wellsOf[condition], Number(time.value)), {class: "link"}),
        short(mean, 4), n > 1 ? short(sd) : "", n, ...compared.size ? against : []];
    });
    const headings = [controls.size > 1 ? "Difference" : `Difference from ${view.conditions[[...controls][0]]?.[0]}`,
      "95% interval", "Hedges’ g", "p, adjusted", ...controls.size > 1 ? ["Control"] : []];
    fill(byId("conditions"), table([name, "Mean", "SD", "n (wells)", ...compared.size ? headings : []], rows));
    rove(byId("conditions"), [...byId("conditions").querySelectorAll("button")]);
    const curves = (view.curves[key] ?? []).map(([chart, curve, unit, note, ec50, low, high, hill, bottom, top, r2]) =>
      [[view.series[chart][curve], note ? html("div", {class: "muted"}, note) : []], ec50 === null ? "" : `${short(ec50)} ${unit ?? ""}`,
        interval(low, high), short(hill), short(bottom), short(top), short(r2)]);
    fill(byId("curve-table"), curves.length ? table(["Fitted curve", "EC50", "95% interval", "Hill slope", "Bottom", "Top", "R²"], curves) : []);
  }

  function draw() {
    const factor = choice.selectedIndex - columns.size, name = measurement();
    if (factor < 0) {
      // One scale serves all plates and time points, so that their colours compare.
      const [low, high] = extent(columns.get(name).flat().filter(each => each !== null));
      const ramp = html("span", {class: "ramp", style: `background: linear-gradient(to right, ${RAMP.map(rgb)})`});
      drawPlates(at(name), value => shade((value - low) / (high - low || 1)),
        low <= high ? [`${name}: `, html("output", {class: "key"}, short(low), ramp, short(high))] : [`No well has a value of ${name}.`]);
    } else {
      const cells = view.condition_of.map(condition => view.conditions[condition][1][factor] || null);
      const numbers = new Map([...new Set(cells)].map((each, number) => [each, number]));
      drawPlates(cells, value => COLOURS[numbers.get(value) % COLOURS.length], []);
    }
    if (view.conditions.length) drawConditions(name);
  }

  for (const name of columns.keys()) choice.add(new Option(name, name, false, name == view.first));
  for (const name of view.factors) choice.add(new Option(`plate map: ${name}`));
  for (const t of view.times) time.add(new Option(t, t, false, t == view.opening));
  // The cells of many plates would make the page slow.
  byId("plate-name").hidden = view.plates.length < 2 || view.plates.flatMap(each => each.rows.flat()).length <= 1536;
  for (const {name} of view.plates) byId("plate-name").add(new Option(`Plate ${name}`));
  choice.onchange = time.onchange = byId("plate-name").onchange = draw;
  draw();
}
showExperiment();
