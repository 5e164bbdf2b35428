"use strict";
const getById = id => document.getElementById(id);
const { frames, layers, startX, endX } = JSON.parse(getById("replay").textContent);
const [stage, cursor, slider, button, speed, latest] =
  ["stage", "cursor", "scrub", "play", "speed", "latest"].map(getById);
const rows = [...document.querySelectorAll("tr[data-minute]")];
const lastIndex = frames.length - 1;
const FRAMES_PER_SECOND = 10;
let frameIndex = lastIndex, timer = null;

function showFrame(index) {
  frameIndex = Math.max(0, Math.min(lastIndex, Math.round(index)));
  const { minute, layerIndices } = frames[frameIndex];
  stage.innerHTML = layerIndices.map(layerIndex => layers[layerIndex]).join("");
  cursor.setAttribute("transform", `translate(${startX + (endX - startX) * frameIndex / lastIndex})`);
  slider.value = frameIndex;
  slider.setAttribute("aria-valuetext", `hour ${(minute / 60).toFixed(1)}`);
  const row = rows.findLast(each => +each.dataset.minute <= minute + 1e-6);
  const [hour, fire, text] = row ? [...row.cells].map(cell => cell.textContent) : [];
  latest.textContent = row ? `Hour ${hour}${fire && `, fire ${fire}`} – ${text}` : "";
  const cursorBounds = cursor.getBoundingClientRect(), box = cursor.closest(".scroll");
  const { left, right, width } = box.getBoundingClientRect();
  if (cursorBounds.left < left || cursorBounds.right > right) box.scrollLeft += cursorBounds.left - left - width / 3;
}

function pausePlayback() {
  clearInterval(timer);
  timer = null;
  button.textContent = "Play";
}

function startPlayback() {
  pausePlayback();
  if (frameIndex === lastIndex) showFrame(0);
  button.textContent = "Pause";
  timer = setInterval(() => {
    showFrame(frameIndex + 1);
    if (frameIndex === lastIndex) pausePlayback();
  }, 1000 / (FRAMES_PER_SECOND * speed.value));
}

const togglePlayback = () => (timer === null ? startPlayback() : pausePlayback());
const seekFrame = index => { pausePlayback(); showFrame(index); };

button.addEventListener("click", togglePlayback);
speed.addEventListener("change", () => timer !== null && startPlayback());
slider.addEventListener("input", () => seekFrame(+slider.value));
cursor.ownerSVGElement.addEventListener("click", ({ clientX, clientY, currentTarget }) => {
  const { x } = new DOMPoint(clientX, clientY).matrixTransform(currentTarget.getScreenCTM().inverse());
  seekFrame(lastIndex * (x - startX) / (endX - startX));
});
document.addEventListener("keydown", event => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target === speed) return;
  const step = event.shiftKey ? 10 : 1;
  const targetIndex = { ArrowLeft: frameIndex - step, ArrowRight: frameIndex + step, Home: 0, End: lastIndex }[event.key];
  if (targetIndex !== undefined) seekFrame(targetIndex);
  else if (event.key === " " && !event.target.matches("button, summary")) togglePlayback();
  else return;
  event.preventDefault();
});

getById("controls").hidden = false;
showFrame(lastIndex);
if (!matchMedia("(prefers-reduced-motion: reduce)").matches) startPlayback();
