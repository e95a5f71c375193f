// Zooming, the scale bar, and the row of the object that is clicked.
for (const field of document.querySelectorAll(".field")) {
  const [viewport, svg, scale, row] = [".viewport", "svg", ".scale", ".row"].map(name => field.querySelector(name));
  const {width, height} = svg.viewBox.baseVal, pixel = Number(field.dataset.pixel);
  const fitted = () => Math.min(viewport.offsetWidth / width, viewport.offsetHeight / height);
  const MOST_ZOOM = 32;
  let zoom = 0;  // screen pixels for each of the image's; 0 fits the picture into its frame

  function draw() {
    const shown = Math.max(zoom, fitted());
    svg.style.width = `${Math.floor(width * shown)}px`;
    svg.style.height = `${Math.floor(height * shown)}px`;
    viewport.classList.toggle("enlarged", shown >= 2);
    field.querySelector(".full").hidden = fitted() >= 1;
    const room = viewport.offsetWidth / 4 / shown * (pixel || 1), power = 10 ** Math.floor(Math.log10(room));
    const length = Number((power * [5, 2, 1].find(step => step * power <= room * 1.001)).toPrecision(1));
    scale.style.width = `${length / (pixel || 1) * shown}px`;
    scale.textContent = `${length} ${pixel ? "µm" : "px"}`;
  }

  function zoomTo(wanted, event) {
    const frame = viewport.getBoundingClientRect(), before = svg.getBoundingClientRect();
    const x = event?.clientX ?? frame.left + frame.width / 2, y = event?.clientY ?? frame.top + frame.height / 2;
    zoom = wanted > fitted() ? Math.min(wanted, MOST_ZOOM) : 0;
    draw();
    const after = svg.getBoundingClientRect(), growth = after.width / before.width;
    viewport.scrollBy(after.left + (x - before.left) * growth - x, after.top + (y - before.top) * growth - y);
  }

  function showRow(path) {
    const [names, ...rows] = JSON.parse(field.querySelector("script").textContent);
    const values = rows[[...path.parentNode.children].indexOf(path)];
    svg.querySelector(".chosen")?.classList.remove("chosen");
    path.classList.add("chosen");
    row.replaceChildren(...names.map((name, index) => {
      const [pair, term, value] = ["div", "dt", "dd"].map(tag => document.createElement(tag));
      [term.textContent, value.textContent] = [name, values[index]];
      pair.append(term, value);
      return pair;
    }));
  }

  const now = () => zoom || fitted();
  let dragged = 0;
  field.querySelector(".in").onclick = () => zoomTo(2 * now());
  field.querySelector(".out").onclick = () => zoomTo(now() / 2);
  field.querySelector(".full").onclick = () => zoomTo(1);
  svg.ondblclick = event => zoomTo(2 * now(), event);
  svg.onpointerdown = () => { dragged = 0; };
  svg.onpointermove = event => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;  // Fingers scroll by themselves.
    dragged += Math.hypot(event.movementX, event.movementY);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  svg.onclick = ({target}) => { if (dragged < 5 && target.matches("g path")) showRow(target); };
  addEventListener("resize", draw);
  draw();
}
