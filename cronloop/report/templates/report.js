// Each job is a tbody with a summary row and a details row. A click or a link expands the details.
function setExpanded(jobBody, isExpanded) {
  jobBody.classList.remove("extra-job");
  jobBody.rows[1].hidden = !isExpanded;
  jobBody.querySelector("button").ariaExpanded = isExpanded;
}

for (const jobBody of document.querySelectorAll(".jobs > tbody")) {
  jobBody.rows[0].onclick = () => setExpanded(jobBody, jobBody.rows[1].hidden);
}

function navigateToJob(hash) {
  const jobBody = document.getElementById(hash.slice(1));
  if (!jobBody?.matches(".jobs > tbody")) return;
  setExpanded(jobBody, true);
  jobBody.scrollIntoView();
  jobBody.querySelector("button").focus();
}

for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = () => setTimeout(navigateToJob, 0, link.hash);
}
navigateToJob(location.hash);

document.querySelector(".show-more")?.addEventListener("click", ({ target }) => {
  const extraJobs = document.querySelectorAll(".extra-job");
  for (const jobBody of extraJobs) jobBody.classList.remove("extra-job");
  extraJobs[0]?.querySelector("button").focus();
  target.remove();
});

// Numeric cells sort by value. Non-numeric cells follow them in both sort directions.
const isNumber = (text) => /^[-+]?[\d,]*\.?\d+(e[-+]\d+)?%?$/.test(text);

function parseCellNumber(cell) {
  const text = cell.dataset.order ?? cell.textContent.trim();
  return isNumber(text) ? parseFloat(text.replaceAll(",", "")) : NaN;
}

function compareCells(left, right, direction) {
  const leftNumber = parseCellNumber(left);
  const rightNumber = parseCellNumber(right);
  if (!isNaN(leftNumber) || !isNaN(rightNumber)) {
    return isNaN(leftNumber) - isNaN(rightNumber) || direction * (leftNumber - rightNumber);
  }
  return direction * left.textContent.localeCompare(right.textContent, "en", { numeric: true });
}

function classifyColumn(cells) {
  const texts = cells.map((cell) => cell?.textContent.trim() ?? "");
  const isMissing = (text) => text === "–" || text === "unknown";
  if (texts.some(isNumber) && texts.every((text) => isNumber(text) || isMissing(text))) {
    return "number";
  }
  return texts.some((text) => text.length > 40) ? "long-text" : "short-text";
}

for (const table of document.querySelectorAll("table")) {
  const isJobsTable = table.matches(".jobs");
  const rows = isJobsTable ? [...table.tBodies] : [...(table.tBodies[0]?.rows ?? [])];
  for (const heading of table.tHead?.rows[0]?.cells ?? []) {
    const getCell = (row) => (isJobsTable ? row.rows[0] : row).cells[heading.cellIndex];
    const columnClass = classifyColumn(rows.map(getCell));
    for (const cell of [heading, ...rows.map(getCell)]) cell?.classList.add(columnClass);

    heading.tabIndex = 0;
    heading.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      heading.click();
    };
    heading.onclick = () => {
      const direction = heading.ariaSort === "ascending" ? -1 : 1;
      for (const sibling of heading.parentNode.cells) sibling.ariaSort = null;
      heading.ariaSort = direction > 0 ? "ascending" : "descending";
      rows.sort((left, right) => compareCells(getCell(left), getCell(right), direction));
      rows[0]?.parentNode.append(...rows);
    };
  }
}

// On a phone, a figure is scaled to the viewport width, and a tap toggles a legible size.
for (const chart of document.querySelectorAll("div.chart")) {
  chart.addEventListener("click", () => chart.classList.toggle("zoomed"));
}

// Expand the plan's collapsed commands, so that they are printed.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll(".actions details")) details.open = true;
});
