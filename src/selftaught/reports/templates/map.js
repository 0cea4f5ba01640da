const MOST_THUMBNAILS = 700, STEPS = 20;
const PALETTE = ["#3b7ddd", "#ee7f1b", "#2ba55b", "#e0454b", "#9a63d8", "#14a9b8", "#e064b4", "#b8a400", "#9c6644", "#6f8296",
  "#8fbaff", "#ffb877", "#86d98a", "#ff9896", "#c7a8f0", "#1d6f78", "#a3246e", "#6b7f1f", "#d9b38c", "#4640b5"];
const points = new Float32Array(await unpack(data.points)), groups = new Uint8Array(await unpack(data.groups));
const count = groups.length, canvas = $("points"), thumbnails = data.thumbnails;
const sheets = (thumbnails?.sheets ?? []).map((src) => make("img", { src }));
const searchable = data.captions.map((text, n) => `${text}\n${data.labels[n]}`.normalize().toLowerCase());
const members = Array.from({ length: STEPS + 1 }, () => []), lit = new Uint8Array(count).fill(1);
groups.forEach((group, n) => members[group].push(n));
let scale, left, top, whole, only = -1, waiting = false, dragging = false;

const step = (n) => `oklch(${0.48 + (0.32 * n) / STEPS} 0.16 ${285 - (200 * n) / STEPS})`;
const tint = (group) => (group === STEPS ? "#8b939c" : data.scale ? step(group) : PALETTE[group]);
const x = (n) => left + scale * points[2 * n], y = (n) => top - scale * points[2 * n + 1];

function thumbnail(context, n, ...where) {
  const { across, width, height, gutter } = thumbnails, place = n % across ** 2;
  const from = [(place % across) * (width + gutter), Math.floor(place / across) * (height + gutter), width, height];
  context.drawImage(sheets[Math.floor(n / across ** 2)], ...from, ...where);
}

function draw() {
  waiting = false;
  const width = canvas.clientWidth, height = canvas.clientHeight, context = surface(canvas, width, height);
  const inside = (n) => x(n) > -20 && x(n) < width + 20 && y(n) > -20 && y(n) < height + 20;
  const shown = members.map((own) => own.filter(inside)), visible = shown.reduce((sum, own) => sum + own.length, 0);
  const radius = Math.min(Math.max(170 / Math.sqrt(visible + 1), 1), 5);
  for (const on of [0, 1]) {
    context.globalAlpha = on ? 0.8 : 0.07;
    shown.forEach((own, group) => {
      context.fillStyle = tint(group);
      for (const n of own) {
        if (lit[n] !== on) continue;
        if (thumbnails && on && visible <= MOST_THUMBNAILS) {
          const [w, h] = [32, (32 * thumbnails.height) / thumbnails.width];
          context.globalAlpha = 1;
          context.fillRect(x(n) - w / 2 - 2, y(n) - h / 2 - 2, w + 4, h + 4);
          thumbnail(context, n, x(n) - w / 2, y(n) - h / 2, w, h);
        } else if (visible > 8000) {
          context.fillRect(x(n) - radius, y(n) - radius, 2 * radius, 2 * radius); // several times as fast as a circle
        } else {
          context.beginPath();
          context.arc(x(n), y(n), radius, 0, 7);
          context.fill();
        }
      }
    });
  }
  document.body.dataset.ready = visible;
}

function redraw() {
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function fit() {
  const [[west, east], [south, north]] = [0, 1].map((axis) => {
    const sorted = points.filter((_, at) => at % 2 === axis).sort();
    return [sorted[0], sorted[count - 1]];
  });
  const width = canvas.clientWidth, height = canvas.clientHeight;
  whole = scale = 0.9 * Math.min(width / (east - west || 1), height / (north - south || 1));
  [left, top] = [(width - scale * (west + east)) / 2, (height + scale * (south + north)) / 2];
  redraw();
}

function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
  factor = Math.min(Math.max(scale * factor, whole / 2), whole * 500) / scale;
  [scale, left, top] = [scale * factor, atX + (left - atX) * factor, atY + (top - atY) * factor];
  redraw();
}

function filter() {
  const words = $("search").value.normalize().toLowerCase().split(" ").filter(Boolean);
  let found = 0;
  for (let n = 0; n < count; n++)
    found += lit[n] = +((only < 0 || groups[n] === only) && words.every((word) => searchable[n].includes(word)));
  $("count").textContent = words.length || only >= 0 ? `${found.toLocaleString("en")} of ${count.toLocaleString("en")}` : "";
  redraw();
}

function hover(event) {
  let nearest = -1, least = 18 ** 2;
  const [atX, atY] = [event.offsetX, event.offsetY];
  for (let n = 0; n < count; n++) {
    const distance = (x(n) - atX) ** 2 + (y(n) - atY) ** 2;
    if (lit[n] && distance < least) [nearest, least] = [n, distance];
  }
  if (nearest < 0) return showTip(event);
  const parts = [make("b", {}, data.labels[nearest]), make("span", {}, data.captions[nearest])];
  if (thumbnails) {
    parts.unshift(make("canvas", { width: 112, height: (112 * thumbnails.height) / thumbnails.width }));
    thumbnail(parts[0].getContext("2d"), nearest, 0, 0, parts[0].width, parts[0].height);
  }
  showTip(event, ...parts);
}

function legendEntry(label, rows, group) {
  const dot = make("i", { style: `background:${tint(group)}` });
  const button = make("button", { title: label }, dot, make("span", {}, label), make("span", { className: "muted" }, rows.toLocaleString("en")));
  button.onclick = () => {
    only = only === group ? -1 : group;
    for (const other of $("legend").children) other.setAttribute("aria-pressed", other === button && only >= 0);
    filter();
  };
  return button;
}

$("legend").append(...data.legend.map(([label, rows], group) => legendEntry(label, rows, group)));
if (data.scale) {
  const bar = make("div", { style: `height:12px;border-radius:6px;background:linear-gradient(90deg,${[0, 5, 10, 15, 19].map(step)})` });
  $("legend").append(bar, make("p", { className: "muted" }, data.scale.join(" to ")));
}
if (members[STEPS].length) $("legend").append(legendEntry("other or blank", members[STEPS].length, STEPS));
$("legend").hidden = !$("legend").children.length;

canvas.onpointerdown = (event) => (canvas.setPointerCapture(event.pointerId), (dragging = true), hover(event));
canvas.onpointerup = canvas.onpointercancel = () => (dragging = false);
canvas.onpointerleave = (event) => showTip(event);
canvas.onpointermove = (event) => {
  if (!dragging) return hover(event);
  [left, top] = [left + event.movementX, top + event.movementY];
  showTip(event);
  redraw();
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), event.offsetX, event.offsetY);
}, { passive: false });
$("closer").onclick = () => zoom(2);
$("further").onclick = () => zoom(0.5);
$("reset").onclick = fit;
$("search").oninput = filter;
await Promise.all(sheets.map((sheet) => sheet.complete || new Promise((loaded) => (sheet.onload = loaded))));
new ResizeObserver(fit).observe(canvas);
