// A chart is drawn when it comes near the window, so that a large study opens at once.
const axis = { gridcolor: "#e9edf1", zeroline: false, automargin: true, title: { standoff: 8 } };
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#36424e" },
    margin: { l: 10, r: 14, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    hovermode: "closest",
    xaxis: axis,
    yaxis: axis,
  },
};
const waiting = new Set(document.querySelectorAll(".chart"));

async function draw(chart) {
  if (!waiting.delete(chart)) return;
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
  await Plotly.newPlot(chart, data, { template, ...layout }, { responsive: true, displayModeBar: false });
  chart.classList.add("drawn");
}

const observer = new IntersectionObserver(
  (seen) => seen.filter((each) => each.isIntersecting).forEach((each) => setTimeout(draw, 0, each.target)),
  { rootMargin: "300px" },
);
waiting.forEach((chart) => observer.observe(chart));
addEventListener("beforeprint", () => waiting.forEach(draw));
