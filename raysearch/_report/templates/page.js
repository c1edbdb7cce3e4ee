// Connects the report's controls to its charts and pictures, and keeps the reader's place.
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const keyOf = (option) => option.dataset.key ?? option.text;
const slider = byId("picture-step");
const pictureSteps = slider?.dataset.steps.split(" ").map(Number);
const changed = new Set();

const SECTIONS = {
  pictures: "Pictures",
  answer: "Values",
  findings: "Advice",
  curves: "Curves",
  family: "Forks",
  parameters: "Parameters",
  paper: "For a paper",
  failures: "Failures",
  leaders: "All trials",
};
for (const [id, textContent] of Object.entries(SECTIONS).filter(([id]) => byId(id))) {
  document.querySelector("nav").append(Object.assign(document.createElement("a"), { href: `#${id}`, textContent }));
}

function choices() {
  return Object.fromEntries(["metric", "step", "across", "up"].map((id) => [id, Number(byId(id)?.value)]));
}

function showChoices() {
  const { metric, step } = choices();
  all("span.metric").forEach((span) => (span.textContent = study.metrics[metric].name));
  all("span.step").forEach((span) => (span.textContent = `step ${study.steps[step]}`));
}

function showPictures() {
  if (!slider) return;
  const step = pictureSteps[slider.value];
  slider.nextElementSibling.value = `step ${step}`;
  all(".reels").forEach((reels, index) => (reels.hidden = index !== byId("picture-name").selectedIndex));
  for (const figure of all(".reels figure")) {
    const images = all("img", figure);
    const latest = images.findLast((image) => Number(image.dataset.step) <= step);
    images.forEach((image) => (image.hidden = image !== (latest ?? images[0])));
    figure.classList.toggle("empty", !latest);
    const notes = [latest ? `${latest.dataset.score} at step ${latest.dataset.step}` : "none yet"];
    if (Number(figure.dataset.reached) < step) notes.push(`trained to ${figure.dataset.reached}`);
    figure.querySelector("figcaption span").textContent = notes.join(", ");
  }
}

// A renewed report may have more options and longer sections. So choices are kept by name, and the
// scroll position by the element at the top of the window.
function savePlace() {
  const distance = (element) => Math.abs(element.getBoundingClientRect().top);
  const [anchor] = all("header[id], section[id], .chart").sort((a, b) => distance(a) - distance(b));
  const zoomed = all(".chart").filter((chart) => chart.zoom);
  const place = {
    options: [...changed].map((select) => [select.id, keyOf(select.selectedOptions[0])]),
    pictureStep: slider && slider.value !== slider.max ? pictureSteps[slider.value] : null,
    open: all("details[id]").map((details) => [details.id, details.open]),
    sorts: all("th[aria-sort]").map((header) => [header.dataset.key, header.getAttribute("aria-sort")]),
    zooms: zoomed.map((chart) => [chart.getAttribute("aria-label"), chart.zoom]),
    anchor: scrollY ? [anchor.getAttribute("aria-label") ?? anchor.id, anchor.getBoundingClientRect().top] : null,
  };
  history.scrollRestoration = "manual";
  history.replaceState(place, "");
}

function restorePlace({ options, pictureStep, open, sorts = [], zooms, anchor }) {
  const named = (name) => all(".chart").find((chart) => chart.getAttribute("aria-label") === name) ?? byId(name);
  for (const [id, key] of options) {
    const option = all(`#${id} option`).find((each) => keyOf(each) === key);
    if (option) {
      option.selected = true;
      changed.add(byId(id));
    }
  }
  if (slider && pictureStep !== null) slider.value = pictureSteps.findLastIndex((step) => step <= pictureStep);
  open.filter(([id]) => byId(id)).forEach(([id, isOpen]) => (byId(id).open = isOpen));
  for (const [key, order] of sorts) all("th").filter((header) => header.dataset.key === key).forEach((header) => sortBy(header, order));
  zooms.filter(([name]) => named(name)).forEach(([name, zoom]) => (named(name).zoom = zoom));
  showPictures();
  showChoices();
  if (anchor && named(anchor[0])) scrollBy(0, named(anchor[0]).getBoundingClientRect().top - anchor[1]);
}

function figureOf(chart) {
  const drawn = FIGURES[chart.dataset.kind](Number(chart.dataset.index), choices());
  for (const [axis, range] of Object.entries(chart.zoom ?? {})) Object.assign(drawn.layout[axis] ?? {}, { range });
  return drawn;
}

// Plotly reports a zoom as {"xaxis.range[0]": ...}, and a double click without such keys.
function noteZoom(chart, change) {
  const axes = ["xaxis", "yaxis"].filter((axis) => `${axis}.range[0]` in change);
  if (change.autosize) return;
  chart.zoom = axes.length ? Object.fromEntries(axes.map((axis) => [axis, chart.layout[axis].range])) : null;
}

const redraw = drawWhenSeen(figureOf, noteZoom);
addEventListener("input", ({ target }) => {
  if (target.matches("select")) changed.add(target);
  if (target.closest("#pictures")) return showPictures();
  all(".chart").forEach((chart) => (chart.zoom = null));
  showChoices();
  redraw();
});
showPictures();
if (history.state) restorePlace(history.state);
showChoices();
addEventListener("beforeunload", savePlace);
