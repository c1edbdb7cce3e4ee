// Draws each study's best score against the training that it had spent.
const COLOURS = ["#14639e", "#d14e08", "#237a35", "#7b2cbf", "#946200", "#c2255c", "#36424e"];
const colourOf = (index) => COLOURS[index % COLOURS.length];

document.querySelectorAll("[data-study]").forEach((cell) => (cell.style.color = colourOf(cell.dataset.study)));

drawWhenSeen((chart) => {
  const { metric, lines } = charts[chart.dataset.index];
  const data = lines.map(({ name, index, points, spent }) => ({
    name: escaped(name),
    x: [...points.map(([x]) => x), spent],
    y: [...points.map(([, y]) => y), points.at(-1)[1]],
    text: [...points.map(([, y, trial]) => `${escaped(name)}, trial ${trial}: ${short(y)}`), "the end of the study"],
    hoverinfo: "text",
    mode: "lines+markers",
    line: { shape: "hv", width: 2.5, color: colourOf(index) },
    marker: { size: [...points.map(() => 8), 0], opacity: 1 },
  }));
  const xaxis = { ...titled("training spent, in full trials"), rangemode: "tozero" };
  return { data, layout: { showlegend: true, xaxis, yaxis: valueAxis(metric, data.flatMap((line) => line.y)) } };
});
