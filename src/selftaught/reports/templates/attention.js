const ROW = 22, MOST_LINES = 1500, THUMBNAIL = 64;
const NAMES = { cross: "Translation to source", encoder: "Encoder", decoder: "Decoder" };
let view, layer = 0, head = 0, focus = {}, frame, picture;

const size = () => view.queries.length * view.keys.length;
const roots = (l, h) => view.bytes[l].subarray(h * size(), (h + 1) * size());
const weight = (query, key) => (roots(layer, head)[query * view.keys.length + key] / 255) ** 2;
const channels = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));

// A pixel for each pair of tokens or, past `most` of them, for the strongest in each square of pairs.
function paint(canvas, values, most, accent, masked) {
  const rows = view.queries.length, columns = view.keys.length, step = Math.ceil(Math.max(rows, columns) / most);
  const image = new ImageData((canvas.width = Math.ceil(columns / step)), (canvas.height = Math.ceil(rows / step)));
  for (let y = 0, at = 0; y < image.height; y++) {
    for (let x = 0; x < image.width; x++, at += 4) {
      let top = 0;
      for (let row = y * step; row < Math.min((y + 1) * step, rows); row++)
        for (let column = x * step; column < Math.min((x + 1) * step, columns); column++)
          top = Math.max(top, values[row * columns + column]);
      const hidden = view.causal && x > y;
      image.data.set(hidden ? masked : accent, at);
      image.data[at + 3] = hidden ? 60 : top;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawOverview() {
  const heads = view.bytes[0].length / size(), number = (n) => make("span", { className: "muted" }, String(n + 1));
  const cells = [make("span"), ...Array.from({ length: heads }, (_, h) => number(h))];
  const colours = [channels("accent"), channels("muted")];
  view.bytes.forEach((_, l) => {
    cells.push(number(l));
    for (let h = 0; h < heads; h++) {
      const title = `Layer ${l + 1}, head ${h + 1}`;
      const thumbnail = paint(make("canvas"), roots(l, h), THUMBNAIL, ...colours);
      cells.push(make("button", { title, id: `head-${l}-${h}`, onclick: () => choose(l, h) }, thumbnail));
    }
  });
  $("heads").style.gridTemplateColumns = `20px repeat(${heads}, minmax(0, 110px))`;
  $("heads").replaceChildren(...cells);
}

function drawHeat() {
  const canvas = $("heat"), width = canvas.clientWidth, rows = view.queries.length, columns = view.keys.length;
  const labelled = Math.max(rows, columns) <= (width - 84) / 10, margin = labelled ? 84 : 0;
  const cell = Math.min((width - margin) / Math.max(rows, columns), 44), height = margin + cell * rows;
  const context = surface(canvas, width, height);
  frame = { margin, cell };
  context.imageSmoothingEnabled = cell < 1;
  context.drawImage(picture, margin, margin, cell * columns, cell * rows);
  context.strokeStyle = colour("line");
  context.strokeRect(margin + 0.5, margin + 0.5, cell * columns - 1, cell * rows - 1);
  context.strokeStyle = colour("warm");
  if (focus.query >= 0) context.strokeRect(margin, margin + focus.query * cell, cell * columns, cell);
  if (focus.key >= 0) context.strokeRect(margin + focus.key * cell, margin, cell, cell * rows);
  if (!labelled) return;
  context.font = `${Math.min(cell, 13)}px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  const write = (tokens, chosen, x) => tokens.forEach((token, n) => {
    context.fillStyle = colour(n === chosen ? "warm" : "ink");
    context.fillText(token, x, margin + (n + 0.5) * cell, margin - 8);
  });
  context.textAlign = "right";
  write(view.queries, focus.query, margin - 6);
  context.rotate(-Math.PI / 2);
  context.textAlign = "left";
  write(view.keys, focus.key, 6 - margin);
}

function drawLines() {
  const canvas = $("lines"), width = canvas.clientWidth, columns = view.keys.length, values = roots(layer, head);
  const height = ROW * Math.max(view.queries.length, columns), context = surface(canvas, width, height);
  canvas.style.height = height + "px";
  const wanted = (query, key) => (focus.query >= 0 ? query === focus.query : !(focus.key >= 0) || key === focus.key);
  const links = [];
  for (let at = 0; at < values.length; at++)
    if (values[at] > 25 && wanted(Math.floor(at / columns), at % columns)) links.push(at);
  links.sort((a, b) => values[b] - values[a]);
  context.strokeStyle = colour("accent");
  for (const at of links.slice(0, MOST_LINES)) {
    context.globalAlpha = (values[at] / 255) ** 1.6;
    context.lineWidth = 1 + 2 * (values[at] / 255) ** 2;
    context.beginPath();
    context.moveTo(0, (Math.floor(at / columns) + 0.5) * ROW);
    context.lineTo(width, ((at % columns) + 0.5) * ROW);
    context.stroke();
  }
  [...$("queries").children].forEach((token, n) => token.classList.toggle("on", n === focus.query));
  [...$("keys").children].forEach((token, n) => {
    const share = focus.query >= 0 ? Math.round(60 * Math.sqrt(weight(focus.query, n))) : 0;
    token.classList.toggle("on", n === focus.key);
    token.style.background = share ? `color-mix(in srgb, var(--accent) ${share}%, transparent)` : "";
  });
}

function point(at, event) {
  if (at.query !== focus.query || at.key !== focus.key) {
    focus = at;
    drawHeat();
    drawLines();
  }
  const line = (key) => {
    const value = view.causal && key > at.query ? "masked" : weight(at.query, key).toFixed(2);
    return make("span", {}, `${view.queries[at.query]} → ${view.keys[key]}  `, make("b", {}, value));
  };
  if (!(at.query >= 0)) return showTip(event);
  const strongest = () => [...view.keys.keys()].sort((a, b) => weight(at.query, b) - weight(at.query, a)).slice(0, 3);
  showTip(event, ...(at.key >= 0 ? [at.key] : strongest()).map(line));
}

function choose(l, h) {
  $(`head-${layer}-${head}`)?.setAttribute("aria-pressed", false);
  [layer, head] = [l, h];
  $(`head-${l}-${h}`).setAttribute("aria-pressed", true);
  $("chosen").textContent = `Layer ${l + 1}, head ${h + 1}`;
  picture = paint(make("canvas"), roots(l, h), size(), channels("accent"), channels("muted"));
  drawHeat();
  drawLines();
}

async function open(next) {
  next.bytes ??= await Promise.all(next.layers.map(async (text) => new Uint8Array(await unpack(text))));
  [view, focus] = [next, {}];
  data.forEach((one) => one.button.setAttribute("aria-pressed", one === view));
  $("remark").textContent = "each row sums to 1" + (view.causal ? "; grey is the causal mask" : "");
  for (const [id, side] of [["queries", "query"], ["keys", "key"]])
    $(id).replaceChildren(...view[id].map((token, n) => make("span", { onpointermove: (event) => point({ [side]: n }, event) }, token)));
  drawOverview();
  choose(0, 0);
  document.body.dataset.ready = view.name;
}

$("heat").onpointermove = (event) => {
  const [key, query] = [event.offsetX, event.offsetY].map((at) => Math.floor((at - frame.margin) / frame.cell));
  if (view) point(query < view.queries.length && key < view.keys.length ? { query, key } : {}, event);
};
for (const id of ["heat", "queries", "keys"]) $(id).onpointerleave = (event) => view && point({}, event);
for (const one of data) $("views").append((one.button = make("button", { onclick: () => open(one) }, NAMES[one.name] ?? "")));
$("views").hidden = data.length < 2;
await open(data[0]);
addEventListener("resize", () => choose(layer, head));
darkness.onchange = () => (drawOverview(), choose(layer, head));
