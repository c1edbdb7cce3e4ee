// What both pages need to draw with Plotly. It reads a little HTML in labels, so text is escaped.
const grid = { gridcolor: "#e9edf1", zeroline: false, automargin: true, title: { standoff: 8 } };
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#36424e" },
    margin: { l: 10, r: 14, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    hovermode: "closest",
    xaxis: grid,
    yaxis: grid,
  },
};

const clipped = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const escaped = (text, most = 40) =>
  clipped(text, most).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const short = (value) => String(Number(value.toPrecision(4)));
const titled = (title) => ({ title: { text: escaped(title) } });

function logAxis(title, decades) {
  const dtick = decades < 3 ? "D2" : Math.ceil(decades / 6); // D2 is 1, 2 and 5 in each decade
  return { ...titled(title), type: "log", tickformat: ".3~g", dtick, minorloglabels: "complete" };
}

// The axis is logarithmic if values span decades. With a mode, the few far worse ones are left off.
function valueAxis(title, values, mode, keep = []) {
  const sorted = values.filter((value) => value !== null).sort((a, b) => (mode === "max" ? b - a : a - b));
  if (!sorted.length) return titled(title);
  const quartile = Math.floor(sorted.length * 0.75);
  const log = mode !== "max" && sorted[0] > 0 && sorted[quartile] > 10 * sorted[0];
  const scale = (value) => (log ? Math.log10(value) : value);
  const distance = (value) => Math.abs(scale(value) - scale(sorted[0]));
  const axis = log ? logAxis(title, distance(sorted.at(-1))) : titled(title);
  const reach = Math.max(4 * distance(sorted[quartile]), ...keep.map(distance));
  if (mode && reach && distance(sorted.at(-1)) > reach) {
    const ends = [sorted[0], sorted.findLast((value) => distance(value) <= reach)].map(scale);
    const margin = 0.06 * Math.abs(ends[1] - ends[0]);
    axis.range = [Math.min(...ends) - margin, Math.max(...ends) + margin];
  }
  return axis;
}

// A chart is drawn when it comes near the window, so that a large study opens at once.
// Returns a function that has every chart drawn afresh.
function drawWhenSeen(figureOf, onRelayout = () => {}) {
  const charts = document.querySelectorAll(".chart");
  const stale = new Set();

  async function draw(chart) {
    if (!stale.delete(chart)) return;
    const { data, layout } = figureOf(chart);
    // Under a finger, a drag must scroll the page, and not zoom the chart.
    const dragmode = matchMedia("(pointer: coarse), (max-width: 600px)").matches ? false : "zoom";
    await Plotly.react(chart, data, { template, dragmode, ...layout }, { responsive: true, displayModeBar: false });
    chart.removeAllListeners("plotly_relayout");
    chart.on("plotly_relayout", (change) => onRelayout(chart, change));
    if (!stale.has(chart)) chart.classList.add("drawn");
  }

  const observer = new IntersectionObserver(
    (seen) => seen.filter((each) => each.isIntersecting).forEach((each) => setTimeout(draw, 0, each.target)),
    { rootMargin: "300px" },
  );

  function redraw() {
    observer.disconnect();
    for (const chart of charts) {
      stale.add(chart);
      chart.classList.remove("drawn");
      observer.observe(chart);
    }
  }

  addEventListener("click", async ({ target }) => {
    if (!target.matches("button.save")) return;
    const chart = target.previousElementSibling;
    await draw(chart);
    const filename = chart.getAttribute("aria-label").replace(/[^\p{L}\p{N}.]+/gu, "-").toLowerCase();
    Plotly.downloadImage(chart, { format: "svg", filename, width: Math.max(480, chart.clientWidth), height: 340 });
  });
  addEventListener("beforeprint", () => stale.forEach(draw));
  redraw();
  return redraw;
}
