// Draws what answers/plate_view.py gives. Users' text enters the page only as text nodes.
(() => {
  const byId = id => document.getElementById(id), view = JSON.parse(byId("plate-view").textContent);
  const columns = new Map(view.columns), choice = byId("plate-column"), time = byId("plate-time");
  // Lightness falls steadily, so the order shows in grey and to the colour-blind.
  const RAMP = [[236, 244, 250], [116, 178, 216], [22, 115, 168], [10, 48, 84]];
  const COLOURS = [[22, 115, 168], [213, 94, 0], [0, 140, 100], [190, 100, 155], [200, 145, 0], [86, 170, 225],
                   [110, 70, 160], [70, 70, 70]];
  const MOST_CONDITIONS = 96, MOST_CHARTS = 12, GREY = "#5b6773", FAINT = "#dde3e9";

  const filled = (node, attributes, children) => {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children.flat(Infinity));
    return node;
  };
  const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
  const svg = (tag, attributes, ...children) =>
    filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  const line = (x1, y1, x2, y2, stroke, width = 1) => svg("line", {x1, y1, x2, y2, stroke, "stroke-width": width});
  const text = (x, y, words, anchor = "middle") => svg("text", {x, y, "text-anchor": anchor},
    words.length > 36 ? [words.slice(0, 35) + "…", svg("title", {}, words)] : words);
  const chart = (width, height, name, parts) =>
    svg("svg", {width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": name}, parts);
  const rgb = colour => `rgb(${colour})`;
  const short = (value, digits = 3) => {
    const size = Math.abs(value);
    if (size >= 1e6 || (size && size < 1e-3)) return Number(value.toPrecision(digits)).toExponential();
    return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
  };
  const extent = values => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)],
    [Infinity, -Infinity]);
  const at = name => columns.get(name)[time.selectedIndex];
  const wellName = well => view.wells[well] + (plateOf[well] ? ` of plate ${plateOf[well]}` : "");
  const plateOf = [], wellsOf = view.conditions.map(() => []);
  for (const plate of view.plates) for (const well of [...plate.rows.flat(), ...plate.odd]) plateOf[well] = plate.name;
  view.condition_of.forEach((condition, well) => wellsOf[condition].push(well));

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
    const images = at("n_images"), failed = at("n_failed");
    const shown = (well, digits) => typeof values[well] == "number" ? short(values[well], digits) : values[well];
    const summary = well => [
      values[well] !== null && shown(well, 5), view.conditions[view.condition_of[well]]?.[0],
      `${images[well] ?? 0} image${images[well] == 1 ? "" : "s"}`, failed[well] && `${failed[well]} failed`,
    ].filter(Boolean).join("; ");
    const cell = well => {
      if (well === null) return html("td", {});
      const isLost = failed[well] && !images[well], isEmpty = isLost || values[well] === null;
      const colour = isLost ? [253, 222, 218] : isEmpty ? [255, 255, 255] : colourOf(values[well]);
      return html("td", {
        class: failed[well] ? "lost" : "", title: `${view.wells[well]}: ${summary(well)}`,
        style: `background: ${rgb(colour)}; color: ${textOn(colour)}`,
      }, isLost ? "×" : isEmpty ? "–" : shown(well));
    };
    byId("plates").replaceChildren(...view.plates.map(({name, rows, odd}) => html("div", {class: "plate"},
      name ? html("h3", {}, `Plate ${name}`) : [],
      rows.length ? html("table", {class: rows.length > 8 ? "dense" : ""},
        html("tr", {}, html("th", {}), rows[0].map((_, column) => html("th", {scope: "col"}, column + 1))),
        rows.map((row, number) => html("tr", {}, html("th", {scope: "row"}, view.letters[number]), row.map(cell))),
      ) : [],
      odd.length ? html("p", {}, "Not on a standard plate:",
        odd.map(well => [" ", html("strong", {}, view.wells[well]), ` (${summary(well)})`])) : [])));
    byId("plate-key").replaceChildren(...key,
      ...failed.some(Boolean) ? ["\u2003", html("span", {class: "lost"}), "has failed images (×: all failed)"] : []);
  }

  function statistics(condition, values) {
    const wells = (wellsOf[condition] ?? []).filter(well => values[well] !== null), n = wells.length;
    const mean = wells.reduce((sum, well) => sum + values[well], 0) / n;
    const sd = n > 1 ? Math.sqrt(wells.reduce((sum, well) => sum + (values[well] - mean) ** 2, 0) / (n - 1)) : 0;
    return {condition, wells, mean, sd};
  }

  // Gives a function from a value to a place between `from` and `to`, and round values for ticks.
  function axisFor(groups, values, from, to) {
    let [low, high] = extent(groups.flatMap(({wells, mean, sd}) => [mean - sd, mean + sd, ...wells.map(w => values[w])]));
    const margin = 0.05 * (high - low || Math.abs(high) || 1);
    [low, high] = [low - margin, high + margin];
    const power = 10 ** Math.floor(Math.log10((high - low) / 6)), ticks = [];
    const step = power * [1, 2, 5, 10].find(factor => (high - low) / (power * factor) <= 6);
    for (let tick = Math.ceil(low / step); tick * step <= high; tick++) ticks.push(tick * step);
    return [value => from + (to - from) * (value - low) / (high - low), ticks];
  }

  // `point` turns a value and a step sideways into x and y.
  function marks({wells, mean, sd}, values, point, colour, width) {
    const dots = wells.map((well, number) => {
      const [cx, cy] = point(values[well], wells.length > 1 ? width * (2 * number / (wells.length - 1) - 1) : 0);
      const title = svg("title", {}, `${wellName(well)}: ${short(values[well], 5)}`);
      return svg("circle", {cx, cy, r: 3, fill: colour, opacity: 0.5}, title);
    });
    return svg("g", {}, dots, line(...point(mean - sd, 0), ...point(mean + sd, 0), colour, 1.5),
      line(...point(mean, -width - 3), ...point(mean, width + 3), colour, 2.5),
      svg("title", {}, `${short(mean, 4)}${wells.length > 1 ? " ± " + short(sd) : ""}, n = ${wells.length}`));
  }

  const omitted = (shown, all, noun) =>
    shown < all ? [html("p", {class: "muted"}, `These are the first ${shown} of ${all} ${noun}; conditions.csv has all.`)] : [];

  function drawConditions(name, values) {
    const order = [...new Set([...view.controls, ...view.conditions.keys()])];
    const all = order.map(each => statistics(each, values)).filter(each => each.wells.length);
    const groups = all.slice(0, MOST_CONDITIONS), charts = [];
    for (let start = 0; start < groups.length; start += 24) {
      const some = groups.slice(start, start + 24), bottom = 26 * some.length + 4;
      const [x, ticks] = axisFor(groups, values, 250, 660);
      charts.push(chart(680, bottom + 42, `${name} by condition`, [
        ticks.map(tick => [line(x(tick), 0, x(tick), bottom, FAINT), text(x(tick), bottom + 16, short(tick, 5))]),
        text(455, bottom + 36, name),
        some.map((group, row) => {
          const y = 26 * row + 15, control = view.controls.indexOf(group.condition);
          return [text(242, y + 4, (["(−) ", "(+) "][control] ?? "") + view.conditions[group.condition][0], "end"),
            marks(group, values, (value, aside) => [x(value), y + aside], rgb(COLOURS[control < 0 ? 0 : 1]), 6)];
        }),
      ]));
    }
    byId("conditions").replaceChildren(...charts, ...omitted(groups.length, all.length, "conditions"));
  }

  function doseChart(axis, curves, name, values) {
    const points = curves.flatMap(([, each]) => each), doses = points.map(each => each.dose).filter(Boolean);
    const [least, most] = doses.length ? extent(doses.map(Math.log10)) : [0, 0];
    const low = Math.floor(least + 1e-9), high = Math.max(Math.ceil(most - 1e-9), low + 1);
    const hasZero = doses.length < points.length, left = hasZero ? 145 : 90, decades = [];
    const x = dose => dose ? left + (450 - left) * (Math.log10(dose) - low) / (high - low) : 92;
    const [y, ticks] = axisFor(points, values, 270, 10);
    for (let power = low; power <= high; power += Math.ceil((high - low) / 7)) decades.push(10 ** power);
    return chart(680, 315, `${name} by dose`, [
      ticks.map(tick => [line(72, y(tick), 465, y(tick), FAINT), text(66, y(tick) + 4, short(tick, 5), "end")]),
      line(left - 15, 270, 465, 270, GREY), hasZero ? line(72, 270, 112, 270, GREY) : [],
      [...hasZero ? [0] : [], ...decades].map(dose => [line(x(dose), 270, x(dose), 275, GREY), text(x(dose), 288, short(dose))]),
      text(270, 308, axis), svg("g", {transform: "rotate(-90)"}, text(-140, 12, name)),
      curves.map(([treatment, groups], number) => {
        const colour = rgb(COLOURS[number]), means = groups.filter(each => each.dose).map(each => [x(each.dose), y(each.mean)]);
        return [svg("polyline", {points: means.join(" "), fill: "none", stroke: colour, "stroke-width": 1.5}),
          groups.map(group => marks(group, values, (value, aside) => [x(group.dose) + aside, y(value)], colour, 3)),
          treatment ? [line(478, 20 * number + 16, 492, 20 * number + 16, colour, 3), text(497, 20 * number + 20, treatment, "start")] : []];
      }),
    ]);
  }

  function drawDoses(name, values) {
    const charts = [];
    for (const {axis, curves} of view.doses) {
      const measured = curves.map(([treatment, points]) => [treatment,
        points.map(([dose, condition]) => ({dose, ...statistics(condition, values)})).filter(each => each.wells.length),
      ]).filter(([, points]) => points.length);
      while (measured.length) charts.push([axis, measured.splice(0, COLOURS.length)]);
    }
    const some = charts.slice(0, MOST_CHARTS).map(([axis, curves]) => doseChart(axis, curves, name, values));
    byId("doses").replaceChildren(...some, ...omitted(some.length, charts.length, "charts"));
  }

  function draw() {
    const factor = choice.selectedIndex - columns.size, name = factor < 0 ? choice.value : view.first, values = at(name);
    if (factor < 0) {
      // One scale serves all plates and time points, so that their colours compare.
      const [low, high] = extent(columns.get(name).flat().filter(each => each !== null));
      const ramp = html("span", {class: "ramp", style: `background: linear-gradient(to right, ${RAMP.map(rgb)})`});
      drawPlates(values, value => shade((value - low) / (high - low || 1)),
        low <= high ? [`${name}: ${short(low)}`, ramp, short(high)] : [`No well has a value of ${name}.`]);
    } else {
      const cells = view.condition_of.map(condition => view.conditions[condition][1][factor] || null);
      const numbers = new Map([...new Set(cells)].map((each, number) => [each, number]));
      drawPlates(cells, value => COLOURS[numbers.get(value) % COLOURS.length], []);
    }
    if (view.conditions.length) drawConditions(name, values);
    if (view.doses.length) drawDoses(name, values);
  }

  for (const name of columns.keys()) choice.add(new Option(name, name, false, name == view.first));
  for (const name of view.factors) choice.add(new Option(`plate map: ${name}`));
  for (const t of view.times) time.add(new Option(t, t, false, true));
  choice.onchange = time.onchange = draw;
  draw();
})();
