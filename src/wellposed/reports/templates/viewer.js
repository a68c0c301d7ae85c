// The report's pictures: decoding, the window, the slider, slices, and one zoom for all.
// reports/layers.py says how values become codes.
"use strict";
const { views, palettes } = JSON.parse(document.getElementById("pictures").textContent);
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const short = (value, digits = 3) => Number(value.toPrecision(digits));
const MISSING = [0, 170, 70];

let view; // the slice on show
let levels = null; // the values of black and white, once the reader has set them
// Each space has a magnification, and the corner on show as a share of the picture.
const zooms = {};

async function decode(layer) {
  const packed = Uint8Array.from(atob(layer.codes), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = layer.rows * layer.columns * layer.channels;
  if (bytes.length === count) return bytes;
  return Uint16Array.from({ length: count }, (_, k) => bytes[k] + 256 * bytes[count + k]);
}

function valueOf(layer, code) {
  if (code > layer.levels) return NaN;
  if (layer.palette) return layer.low + ((layer.high - layer.low) * code) / layer.levels;
  return layer.center + layer.spread * Math.sinh(layer.first + layer.step * code);
}

function codeOf(layer, value) {
  return (Math.asinh((value - layer.center) / layer.spread) - layer.first) / layer.step;
}

function colorsOf(name) {
  const layer = view.layers[name];
  if (layer.palette) return [...palettes[layer.palette], MISSING];
  const [black, white] = (name !== "data" && levels) || layer.window;
  const grays = Array.from({ length: layer.levels + 1 }, (_, code) =>
    Array(3).fill((255 * (valueOf(layer, code) - black)) / (white - black)),
  );
  return [...grays, MISSING];
}

function paint(name) {
  const { rows, columns, channels, decoded } = view.layers[name];
  const colors = colorsOf(name);
  const image = new ImageData(columns, rows);
  const pixels = image.data.fill(255);
  for (let k = 0; k < rows * columns; k++) {
    for (let c = 0; c < 3; c++) {
      pixels[4 * k + c] = colors[decoded[channels * k + (c % channels)]][c];
    }
  }
  for (const canvas of all(`[data-layer=${name}]`)) {
    [canvas.width, canvas.height] = [columns, rows];
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
}

function paintLegend(legend) {
  const layer = view.layers[legend.dataset.legend];
  if (!layer?.palette) return;
  const bar = document.createElement("i");
  const stops = palettes[layer.palette].map((color) => `rgb(${color})`);
  bar.style.background = `linear-gradient(to right, ${stops})`;
  legend.replaceChildren(`${short(layer.low)}`, bar, `${short(layer.high)}`);
}

function setWindow(chosen) {
  levels = chosen;
  const result = view.layers.result;
  ["black", "white"].forEach((name, k) => {
    const value = (levels ?? result.window)[k];
    byId(name).value = short(value, 7);
    byId(`${name}-code`).value = codeOf(result, value);
  });
  paint("input");
  paint("result");
}

function place() {
  for (const frame of all(".frame")) {
    const { scale, x, y } = (zooms[frame.dataset.space] ??= { scale: 1, x: 0, y: 0 });
    const canvases = [...frame.querySelectorAll("canvas")];
    const shape = canvases[0].width / canvases[0].height;
    // A sinogram may be stretched, but an image keeps its shape.
    const aspect = frame.dataset.space === "data" ? clamp(shape, 0.8, 2) : shape;
    frame.style.aspectRatio = aspect;
    frame.style.maxWidth = `${(frame.id ? 78 : 60) * aspect}vh`;
    for (const canvas of canvases) {
      canvas.style.transform = `scale(${scale}) translate(${-100 * x}%, ${-100 * y}%)`;
      canvas.style.imageRendering = scale * frame.clientWidth >= canvas.width ? "pixelated" : "auto";
    }
  }
  byId("split").style.width = `${byId("comparison").clientWidth}px`;
}

// Magnify around the point (across, down) of the frame, and then move by (right, below).
function zoom(space, factor, across = 0.5, down = 0.5, right = 0, below = 0) {
  const { scale, x, y } = zooms[space];
  const next = clamp(scale * factor, 1, 256);
  const moved = (corner, at, by) => clamp(corner + at / scale - (at + by) / next, 0, 1 - 1 / next);
  zooms[space] = { scale: next, x: moved(x, across, right), y: moved(y, down, below) };
  place();
}

function follow(frame) {
  const space = frame.dataset.space;
  const pointOf = (event) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height];
  };
  frame.addEventListener("dblclick", (event) => zoom(space, 2, ...pointOf(event)));
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(space, Math.exp(-clamp(event.deltaY, -40, 40) / 150), ...pointOf(event));
  });
  frame.addEventListener("pointerdown", (event) => frame.setPointerCapture(event.pointerId));
  frame.addEventListener("pointermove", (event) => {
    const [right, below] = [event.movementX / frame.clientWidth, event.movementY / frame.clientHeight];
    if (event.buttons) zoom(space, 1, 0, 0, right, below);
    readOut(frame, ...pointOf(event));
  });
}

function readOut(frame, across, down) {
  const { scale, x, y } = zooms[frame.dataset.space];
  const texts = [...frame.querySelectorAll("canvas")].map(({ dataset }, index) => {
    const layer = view.layers[dataset.layer];
    const row = clamp(Math.floor((y + down / scale) * layer.rows), 0, layer.rows - 1);
    const column = clamp(Math.floor((x + across / scale) * layer.columns), 0, layer.columns - 1);
    const start = (row * layer.columns + column) * layer.channels;
    const codes = [...layer.decoded.subarray(start, start + layer.channels)];
    const values = codes.map((code) => short(valueOf(layer, code), layer.palette ? 3 : 6)).join(" ");
    return `${index ? "" : `row ${row}, column ${column}: `}${dataset.layer} ${values}`;
  });
  byId("readout").textContent = texts.join(", ");
}

async function show() {
  const wanted = views[byId("slice").value];
  for (const layer of Object.values(wanted.layers)) layer.decoded ??= await decode(layer);
  if (wanted !== views[byId("slice").value]) return; // the slider has moved on
  view = wanted;
  for (const each of all("[data-figure]")) each.hidden = !(each.dataset.figure in view.layers);
  for (const each of all("[data-figure-of]")) each.textContent = view.figures[each.dataset.figureOf];
  Object.keys(view.layers).forEach(paint);
  all("[data-legend]").forEach(paintLegend);
  setWindow(levels);
  place();
  document.body.dataset.shown = byId("slice").value;
}

function split() {
  byId("before").style.clipPath = `inset(0 ${100 - byId("split").value}% 0 0)`;
  byId("divider").style.left = `${byId("split").value}%`;
}

const typedWindow = () => [byId("black").valueAsNumber, byId("white").valueAsNumber];
["black", "white"].forEach((name, k) => {
  byId(name).onchange = () => typedWindow().every(Number.isFinite) && setWindow(typedWindow());
  byId(`${name}-code`).oninput = ({ target }) =>
    setWindow(typedWindow().with(k, valueOf(view.layers.result, target.valueAsNumber)));
});
byId("in").onclick = () => Object.keys(zooms).forEach((space) => zoom(space, 2));
byId("out").onclick = () => Object.keys(zooms).forEach((space) => zoom(space, 0.5));
byId("actual").onclick = () =>
  zoom("image", view.layers.result.columns / byId("comparison").clientWidth / zooms.image.scale);
byId("reset").onclick = () => {
  Object.keys(zooms).forEach((space) => zoom(space, 0));
  setWindow(null);
};
byId("slice").oninput = show;
byId("split").oninput = split;
addEventListener("resize", place);
all(".frame").forEach(follow);
split();
show();
