// The report's figures. Each takes its chart's index and the reader's choices, as in `page.js`.
const study = JSON.parse(document.getElementById("data").textContent);
study.trials.forEach((trial, row) => (trial.row = row));

const SHADES = ["#0b3c6f", "#14639e", "#2b8cbe", "#55afc9", "#7fc4c6", "#a3d0b8", "#c0cfb8"]; // best first
const COLOUR_SCALE = SHADES.map((shade, index) => [index / (SHADES.length - 1), shade]);
const ROLES = {
  defaults: { color: "#7b2cbf", symbol: "diamond", size: 12 },
  nearest: { color: "#e8590c", symbol: "star", size: 15 },
  winner: { color: "#e8590c", symbol: "star", size: 15 },
};
const FULL_LENGTH = study.steps.length - 1;
const DOT = study.trials.length < 300 ? 8 : 5;
const MOST_AXES = 10;

const scoreOf = (trial, metric, step) => trial.scores[step]?.[metric] ?? null;
const scored = (metric, step) => study.trials.filter((trial) => scoreOf(trial, metric, step) !== null);
const markOf = (trial, parameter, step) =>
  study.parameters[parameter].forks[trial.number]?.[step] ?? study.parameters[parameter].marks[trial.row];
const placeOf = (trial, parameter, step) => markOf(trial, parameter, step)?.[0] ?? null;
const labelOf = (trial, parameter, step) => escaped(markOf(trial, parameter, step)[1], 60);
const figure = (data, xaxis, yaxis, more) => ({ data, layout: { xaxis, yaxis, ...more } });

function metricAxis(metric, trials, valuesOf) {
  const { name, mode } = study.metrics[metric];
  const keep = trials.filter((trial) => trial.role || trial.front).map((trial) => valuesOf(trial).at(-1));
  return valueAxis(name, trials.flatMap(valuesOf), mode, keep.filter(Number.isFinite));
}

function parameterAxis(parameter) {
  const { name, ticks, options, marks, forks } = study.parameters[parameter];
  const places = [...marks, ...Object.values(forks).flat()].map((mark) => mark?.[0] ?? 0);
  const [low, high] = [Math.min(0, ...places), Math.max(1, ...places)];
  const margin = (high - low) * (options ? 0.15 : 0.07);
  return {
    range: [low - margin, high + margin],
    ...titled(name),
    tickvals: ticks.map(([place]) => place),
    ticktext: ticks.map(([, text]) => escaped(text, 16)),
    ticklabeloverflow: "allow",
  };
}

// Trials of one option are spread out, so that their marks do not hide each other.
function spreadOut(trial, parameter, step, pace = 0.618) {
  const { ticks, options } = study.parameters[parameter];
  return placeOf(trial, parameter, step) + (options ? ((((trial.number * pace) % 1) - 0.5) * 0.4) / ticks.length : 0);
}

function limitLines(metric, axis) {
  const [along, across] = axis === "x" ? ["x", "y"] : ["y", "x"];
  return study.metrics[metric].limits.filter(Number.isFinite).map((limit) => ({
    type: "line",
    line: { color: "#946200", dash: "dash", width: 1.5 },
    [`${along}0`]: limit,
    [`${along}1`]: limit,
    [`${across}ref`]: "paper",
    [`${across}0`]: 0,
    [`${across}1`]: 1,
  }));
}

function dots(trials, x, y, { label = () => "", showlegend = false } = {}) {
  const styles = {
    "misses a constraint": { color: SHADES[3], symbol: "circle-open", size: DOT },
    trial: { color: SHADES[1], size: DOT },
    fork: { color: SHADES[2], symbol: "triangle-right", size: DOT + 1 },
    "broke later": { color: "#c92a2a", symbol: "x-thin-open", size: DOT },
    ...ROLES,
  };
  const kindOf = (trial) =>
    trial.role ?? (trial.broken ? "broke later" : !trial.feasible ? "misses a constraint" : trial.from ? "fork" : "trial");
  return Object.entries(styles).flatMap(([name, marker]) => {
    const group = trials.filter((trial) => kindOf(trial) === name);
    const text = group.map((trial) => `trial ${trial.number}: ${short(y(trial))}${label(trial)}`);
    const trace = { mode: "markers", name, showlegend, marker, text, hoverinfo: "text" };
    return group.length ? [{ ...trace, x: group.map(x), y: group.map(y) }] : [];
  });
}

// There is one trace for each shade, not for each trial, so that thousands draw at once.
function shadedLines(trials, pointsOf, { markers = false, showlegend = true } = {}) {
  const keyOf = (trial) => trial.role ?? Math.min(Math.floor(trial.place * SHADES.length), SHADES.length - 1);
  return [...[...SHADES.keys()].reverse(), ...Object.keys(ROLES)].flatMap((key) => {
    const group = trials.filter((trial) => keyOf(trial) === key && pointsOf(trial)[0].length);
    const joined = (valuesOf) => group.flatMap((trial) => [...valuesOf(trial), null]);
    const trace = {
      name: String(key),
      showlegend: showlegend && key in ROLES,
      mode: markers && trials.length < 300 ? "lines+markers" : "lines", // one report makes no line
      marker: { size: 4 },
      line: key in ROLES ? { color: ROLES[key].color, width: 2.5 } : { color: SHADES[key], width: 1.3 },
      x: joined((trial) => pointsOf(trial)[0]),
      y: joined((trial) => pointsOf(trial)[1]),
      customdata: joined((trial) => pointsOf(trial)[0].map(() => trial.number)),
      hovertemplate: "trial %{customdata}, step %{x}: %{y:.4g}<extra></extra>",
    };
    return group.length ? [trace] : [];
  });
}

// The winner keeps its whole curve. Any other fork's begins where it left its parent's.
function ownCurve(trial, metric) {
  const start = trial.role ? 0 : Math.max(0, trial.curves[metric][0].findLastIndex((step) => step <= trial.from));
  return trial.curves[metric].map((column) => column.slice(start));
}

function forkMarks(trials, metric) {
  const forks = trials.filter((trial) => trial.from && !trial.role && trial.curves[metric][0].length);
  const [x, y] = [0, 1].map((column) => forks.map((trial) => ownCurve(trial, metric)[column][0]));
  const marker = { color: SHADES[0], symbol: "triangle-right", size: 10 };
  return forks.length ? [{ name: "fork", mode: "markers", marker, x, y, hoverinfo: "skip" }] : [];
}

function winnersForks() {
  const line = { color: ROLES.winner.color, dash: "dot", width: 1 };
  const steps = study.trials.flatMap((trial) => trial.forks);
  return steps.map((step) => ({ type: "line", line, x0: step, x1: step, yref: "paper", y0: 0, y1: 1 }));
}

function against(parameter, metric, step) {
  const y = (trial) => scoreOf(trial, metric, step);
  const trials = scored(metric, step).filter((trial) => placeOf(trial, parameter, step) !== null);
  const label = (trial) => `<br>at ${labelOf(trial, parameter, step)}`;
  const data = dots(trials, (trial) => spreadOut(trial, parameter, step), y, { label });
  return figure(data, parameterAxis(parameter), metricAxis(metric, scored(metric, step), (trial) => [y(trial)]));
}

const FIGURES = {
  against: (parameter, { metric, step }) => against(parameter, metric, step),

  weight: (index, { step }) => against(...study.weights[index], step),

  progress(_, { metric }) {
    const y = (trial) => scoreOf(trial, metric, FULL_LENGTH);
    const trials = scored(metric, FULL_LENGTH);
    const leaders = study.leaders.map((number) => study.trials.find((trial) => trial.number === number));
    const line = {
      name: `best in ${escaped(study.metrics[0].name, 20)} so far`,
      mode: "lines",
      hoverinfo: "skip",
      line: { shape: "hv", color: SHADES[0], width: 2 },
      x: [...leaders.map((trial) => trial.spent), study.spent],
      y: [...leaders, leaders.at(-1)].map(y),
    };
    const stopped = study.trials.filter((trial) => !trial.complete && trial.step);
    const ticks = {
      mode: "markers",
      yaxis: "y2",
      showlegend: false,
      marker: { symbol: "line-ns-open", color: SHADES[3], size: 9 },
      x: stopped.map((trial) => trial.spent),
      y: stopped.map(() => 0),
      text: stopped.map((trial) => `trial ${trial.number}, at step ${trial.step}`),
      hoverinfo: "text",
    };
    return figure(
      [line, ticks, ...dots(trials, (trial) => trial.spent, y, { showlegend: true })],
      { ...titled("training spent, in full trials"), rangemode: "tozero", anchor: "y2" },
      { ...valueAxis(study.metrics[metric].name, trials.map(y)), domain: [0.08, 1] },
      { yaxis2: { domain: [0, 0.06], visible: false, fixedrange: true } },
    );
  },

  curves(_, { metric }) {
    const data = shadedLines(study.trials, (trial) => ownCurve(trial, metric), { markers: true });
    const yaxis = metricAxis(metric, study.trials, (trial) => trial.curves[metric][1]);
    return figure([...data, ...forkMarks(study.trials, metric)], titled("step"), yaxis, { shapes: [...limitLines(metric, "y"), ...winnersForks()] });
  },

  family() {
    const { members, winners } = study.family;
    const rows = new Map(members.map((member, row) => [member.number, row]));
    const path = ({ number, parent, start, end }) => [[start, start, end], [rows.get(parent) ?? rows.get(number), rows.get(number), rows.get(number)]];
    const lines = shadedLines(study.trials.filter((trial) => rows.has(trial.number)), (trial) => path(members[rows.get(trial.number)]));
    // The winner's line leads back through its ancestors, to step 0.
    const ancestors = winners.filter((number) => rows.has(number)).map((number) => members[rows.get(number)]);
    const lineage = {
      mode: "lines",
      showlegend: false,
      line: { color: ROLES.winner.color, width: 2.5, shape: "hv" },
      x: ancestors.map((member) => member.start),
      y: ancestors.map((member) => rows.get(member.number)),
    };
    const about = ({ number, changes }) =>
      [`trial ${number}`, ...changes.map(([name, value]) => escaped(`${name}: ${Number.isFinite(value) ? short(value) : value}`, 60))].join("<br>");
    const ends = {
      mode: members.length < 30 ? "markers+text" : "markers",
      showlegend: false,
      marker: { color: SHADES[0], size: 5 },
      x: members.map((member) => member.end),
      y: members.map((_, row) => row),
      text: members.map((member) => String(member.number)),
      textposition: "middle right",
      cliponaxis: false,
      hovertext: members.map(about),
      hoverinfo: "text",
    };
    const quiet = [...lines, lineage].map((trace) => ({ ...trace, hovertemplate: undefined, hoverinfo: "skip" }));
    return figure([...quiet, ends], titled("step"), { ...titled("trial"), showticklabels: false, showgrid: false, autorange: "reversed" });
  },

  course(index) {
    const members = new Map(study.family.members.map((member) => [member.number, member]));
    const trials = study.trials.filter((trial) => members.has(trial.number));
    const lines = shadedLines(trials, (trial) => members.get(trial.number).values[index], { showlegend: false });
    const values = [...members.values()].flatMap((member) => member.values[index][1]).filter((value) => value > 0);
    const { name, log } = study.family.values[index];
    const decades = Math.log10(Math.max(...values) / Math.min(...values));
    const yaxis = log && decades > 1 ? logAxis(name, decades) : titled(name);
    return figure(lines.map((trace) => ({ ...trace, line: { ...trace.line, shape: "hv" } })), titled("step"), yaxis);
  },

  term(metric) {
    const named = study.trials.filter((trial) => trial.role);
    const trials = named.length ? named : study.trials.slice(0, 1);
    const data = shadedLines(trials, (trial) => trial.curves[metric], { showlegend: false });
    const yaxis = valueAxis(study.metrics[metric].name, trials.flatMap((trial) => trial.curves[metric][1]));
    return figure(data, titled("step"), yaxis, { shapes: winnersForks() });
  },

  front(metric) {
    const [x, y] = [metric, 0].map((each) => (trial) => scoreOf(trial, each, FULL_LENGTH));
    const trials = scored(0, FULL_LENGTH).filter((trial) => x(trial) !== null);
    const front = trials.filter((trial) => trial.front).sort((a, b) => x(a) - x(b));
    const isStaircase = study.metrics[metric].mode && study.metrics.filter((each) => each.mode).length === 2;
    const line = {
      name: "front",
      mode: isStaircase ? "lines+markers+text" : "markers+text",
      line: { color: "#237a35", width: 1.5, shape: study.metrics[metric].mode === "min" ? "hv" : "vh" },
      marker: { symbol: "circle-open", size: 19 },
      x: front.map(x),
      y: front.map(y),
      text: front.map((trial) => String(trial.number)),
      textposition: "top left",
      cliponaxis: false,
      hoverinfo: "skip",
    };
    const label = (trial) => `<br>${escaped(study.metrics[metric].name)}: ${short(x(trial))}`;
    const [xaxis, yaxis] = [[metric, x], [0, y]].map(([each, value]) => valueAxis(study.metrics[each].name, trials.map(value)));
    const shapes = [...limitLines(metric, "x"), ...limitLines(0, "y")];
    return figure([line, ...dots(trials, x, y, { label, showlegend: true })], xaxis, yaxis, { shapes });
  },

  together(_, { metric, step, across, up }) {
    const value = (trial) => scoreOf(trial, metric, step);
    const sign = study.metrics[metric].mode === "max" ? -1 : 1;
    const trials = scored(metric, step)
      .filter((trial) => placeOf(trial, across, step) !== null && placeOf(trial, up, step) !== null)
      .sort((a, b) => sign * (value(b) - value(a)));
    // Colours follow the rank, so that an outlier does not give all other trials one colour.
    const ranks = [...new Set(trials.map(value))].reverse();
    trials.sort((a, b) => Boolean(a.role) - Boolean(b.role)); // the last is drawn on top
    const marked = [...new Set([0, 0.25, 0.5, 0.75, 1].map((share) => Math.round(share * (ranks.length - 1))))];
    const marker = {
      color: trials.map((trial) => ranks.indexOf(value(trial))),
      colorscale: COLOUR_SCALE,
      colorbar: { thickness: 10, outlinewidth: 0, tickvals: marked, ticktext: marked.map((rank) => short(ranks[rank] ?? 0)) },
      size: trials.map((trial) => (trial.role ? 20 : 1.6 * DOT)),
      symbol: trials.map((trial) => ROLES[trial.role]?.symbol ?? (trial.from ? "triangle-right" : "circle")),
      line: { width: trials.map((trial) => (trial.role ? 2 : 0.5)), color: trials.map((trial) => ROLES[trial.role]?.color ?? "white") },
      opacity: 1,
    };
    const trace = {
      mode: "markers",
      marker,
      x: trials.map((trial) => spreadOut(trial, across, step)),
      y: trials.map((trial) => spreadOut(trial, up, step, 0.414)),
      text: trials.map((trial) => `trial ${trial.number}: ${short(value(trial))}<br>at ${labelOf(trial, across, step)} and ${labelOf(trial, up, step)}`),
      hoverinfo: "text",
    };
    const [xaxis, yaxis] = [across, up].map((each) => parameterAxis(each));
    return figure([trace], xaxis, yaxis);
  },

  schedules() {
    const trials = study.trials.filter((trial) => trial.rate[1].some((rate) => rate > 0));
    const made = (trial) => trial.rate[0].filter((step) => step <= trial.step).length;
    const planned = shadedLines(trials, (trial) => trial.rate.map((each) => each.slice(Math.max(0, made(trial) - 1))))
      .map((trace) => ({ ...trace, showlegend: false, opacity: 0.55, line: { ...trace.line, dash: "dot", width: 1 } }));
    const applied = shadedLines(trials, (trial) => trial.rate.map((each) => each.slice(0, made(trial))));
    // Schedules that end at 0 would stretch the axis over many empty decades.
    const rates = trials.map((trial) => trial.rate[1].filter((rate) => rate > 0));
    const [peaks, floors] = [Math.max, Math.min].map((pick) => rates.map((each) => pick(...each)));
    const floor = Math.max(Math.min(...floors), Math.min(...peaks) / 30);
    const range = [Math.log10(floor) - 0.1, Math.log10(Math.max(...peaks)) + 0.1];
    return figure([...planned, ...applied], titled("step"), { ...logAxis("learning rate", range[1] - range[0]), range });
  },

  parallel(_, { metric, step }) {
    const isTwin = (trial) => study.parameters.every((_, each) => placeOf(trial, each, step) === null);
    const trials = scored(metric, step).filter((trial) => !isTwin(trial)).reverse();
    // A parameter that only some branches have would bend the other trials' lines.
    const shared = [...study.parameters.keys()].filter((each) => trials.every((trial) => placeOf(trial, each, step) !== null));
    const dimensions = shared.slice(0, MOST_AXES).map((parameter) => {
      const { name, ticks } = study.parameters[parameter];
      const [values, tickvals] = [trials.map((trial) => placeOf(trial, parameter, step)), ticks.map(([place]) => place)];
      const range = [Math.min, Math.max].map((pick) => pick(...values, ...tickvals));
      // Plotly draws these ticks as they are, unlike all other text.
      return { label: escaped(name, 22), values, range, tickvals, ticktext: ticks.map(([, text]) => clipped(text, 16)) };
    });
    const values = trials.map((trial) => scoreOf(trial, metric, step));
    dimensions.push({ label: escaped(study.metrics[metric].name, 22), values, tickformat: ".3~g" });
    // Plotly draws the highest colour value last, and the best lines belong on top.
    // The last tenth of the scale is the winner's colour.
    const shades = SHADES.toReversed().map((shade, index) => [(0.9 * index) / (SHADES.length - 1), shade]);
    const color = trials.map((trial) => (trial.role === "winner" ? 1 : 0.9 * (1 - trial.place)));
    const line = { color, colorscale: [...shades, [1, ROLES.winner.color]], cmin: 0, cmax: 1 };
    return { data: [{ type: "parcoords", dimensions, line, labelangle: -15 }], layout: { margin: { l: 70, r: 50, t: 70, b: 20 } } };
  },
};
