const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const darkness = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.body).getPropertyValue("--" + name).trim();

// Users' text only ever goes in as textContent.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

async function unpack(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

function showTip(event, ...children) {
  const tip = $("tip");
  tip.hidden = !children.length;
  tip.replaceChildren(...children);
  if (tip.hidden) return;
  const beside = (at, size, room) => Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0) + "px";
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
}

// A cleared canvas that is as sharp as the screen, and is drawn on in CSS pixels.
function surface(canvas, width, height) {
  const ratio = Math.min(devicePixelRatio, 30000 / height);
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  return context;
}
