// Sorts a table of trials by a column. Its headers are buttons, so the keyboard works too.
function sortBy(header, order) {
  const body = header.closest("table").tBodies[0];
  const cell = (row) => row.cells[header.cellIndex];
  const isEmpty = (row) => cell(row).textContent === "-";
  const compare = (a, b) => {
    const [x, y] = [a, b].map((row) => Number(cell(row).dataset.key));
    if (!Number.isNaN(x) && !Number.isNaN(y)) return x - y;
    return Number.isNaN(x) - Number.isNaN(y) || cell(a).textContent.localeCompare(cell(b).textContent);
  };
  const sign = order === "ascending" ? 1 : -1;
  body.append(...[...body.rows].sort((a, b) => isEmpty(a) - isEmpty(b) || sign * compare(a, b)));
  for (const each of header.parentElement.cells) each.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
}

addEventListener("click", ({ target }) => {
  const header = target.closest(".trials th");
  if (header) sortBy(header, header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending");
});
