// A table whose headings are sort buttons. A click sends the column index to Python, which sorts.
// A click on a job's row, or Enter on it, sends the job's id.
function render({ model, el }) {
  el.classList.add("cronloop-table");
  const title = el.appendChild(document.createElement("strong"));
  const scrollContainer = el.appendChild(document.createElement("div"));
  const table = scrollContainer.appendChild(document.createElement("table"));

  function drawTable() {
    const view = model.get("view");
    const focusedIndex = [...table.querySelectorAll("button")].indexOf(document.activeElement);
    title.textContent = view.title;
    table.replaceChildren();
    const headerRow = table.createTHead().insertRow();
    const body = table.createTBody();
    view.columns.forEach(([name, cells], columnIndex) => {
      const heading = headerRow.appendChild(document.createElement("th"));
      const button = heading.appendChild(document.createElement("button"));
      heading.ariaSort = name === view.sortColumn ? view.sortOrder : null;
      button.textContent = name;
      button.onclick = () => model.send(columnIndex);
      cells.forEach((text, rowIndex) => {
        const cell = (body.rows[rowIndex] ?? body.insertRow()).insertCell();
        cell.textContent = text;
        cell.className = ["message", "merged"].includes(name) ? "long-text" : "";
      });
    });
    view.jobIds.forEach((jobId, rowIndex) => {
      const row = body.rows[rowIndex];
      row.tabIndex = 0;
      row.onclick = () => model.send(jobId);
      row.onkeydown = ({ key }) => key === "Enter" && row.click();
    });
    table.querySelectorAll("button")[focusedIndex]?.focus();
  }

  model.on("change:view", drawTable);
  drawTable();
}

export default { render };
