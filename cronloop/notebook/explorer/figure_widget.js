// Pointer and keyboard handling for a figure.
// Positions are fractions of the figure's width and height, measured from its top left.
const HIT_RADIUS_PX = 16;
const NARROW_BREAKPOINT_PX = 600;
const MIN_DRAG_PX = 6;

function appendElement(parent, tagName, className) {
  return parent.appendChild(Object.assign(document.createElement(tagName), { className }));
}

function formatIsoDate(dayNumber) {
  return new Date(Math.floor(dayNumber) * 86_400_000).toISOString().slice(0, 10);
}

function findNearest(marks, getDistance) {
  return marks.reduce(
    (nearest, mark) => (!nearest || getDistance(mark) < getDistance(nearest) ? mark : nearest),
    null,
  );
}

// Suppress JupyterLab's shortcuts inside the explorer, where m would convert the cell to Markdown.
function suppressShortcuts({ target, ctrlKey, metaKey }) {
  if (!target.closest?.(".cronloop-explorer")) return;
  target.toggleAttribute("data-lm-suppress-shortcuts", !ctrlKey && !metaKey);
}

function render({ model, el }) {
  const container = appendElement(el, "div", "cronloop-figure");
  const image = appendElement(container, "img", "");
  const selection = appendElement(container, "div", "drag-selection");
  const highlight = appendElement(container, "div", "mark-highlight");
  const tooltip = appendElement(container, "div", "mark-tooltip");
  container.tabIndex = 0;
  container.role = "application";
  tooltip.role = "status";
  image.draggable = false;

  let view, marks, activeMark, dragStart, isUsingKeyboard;
  const sendAction = (action, value) => model.send({ action, value });

  function drawFigure() {
    const previousJob = view?.job;
    const cursor = isUsingKeyboard && {
      day: toDayNumber(activeMark?.x ?? 1),
      job: activeMark?.job || previousJob,
    };
    const isFirstDraw = !view;
    view = model.get("view");
    const isNewJob = !isFirstDraw && view.job && view.job !== previousJob;
    image.onload = () =>
      isNewJob ? container.scrollIntoView({ block: "nearest" }) : scrollToActiveMark();
    const { x, y, row, job, text } = view.marks;
    marks = x.map((_, i) => ({ x: x[i], y: y[i], row: row[i], job: job[i], text: text[i] }));
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(new Blob([view.svg], { type: "image/svg+xml" }));
    image.alt = container.ariaLabel = view.alt;
    setActiveMark(cursor && findMarkAtCursor(cursor));
  }

  function scrollToActiveMark() {
    if (isUsingKeyboard && activeMark && document.activeElement === container) {
      highlight.scrollIntoView({ block: "nearest" });
    }
  }

  // Preserves the keyboard cursor's day and job when the figure is replaced.
  function findMarkAtCursor({ day, job }) {
    const jobMarks = marks.filter((mark) => mark.job === job);
    const candidates = jobMarks.length ? jobMarks : marks;
    return findNearest(candidates, (mark) => Math.abs(toDayNumber(mark.x) - day));
  }

  function setActiveMark(mark) {
    activeMark = mark;
    highlight.hidden = tooltip.hidden = !mark;
    if (!mark) return;
    highlight.style.left = tooltip.style.left = `${100 * mark.x}%`;
    highlight.style.top = tooltip.style.top = `${100 * mark.y}%`;
    tooltip.style.translate = `${-100 * mark.x}% -150%`;
    tooltip.textContent = mark.text;
  }

  function toDayNumber(x) {
    const [left, right] = view.axesBounds;
    const [start, stop] = view.dayRange;
    return start + (stop - start) * Math.min(Math.max((x - left) / (right - left), 0), 0.9999);
  }

  function zoomToDays(...days) {
    sendAction("zoom", [Math.min(...days), Math.max(...days)].map(formatIsoDate).join(" to "));
  }

  // Return the pointer's x, and functions that give its distance from a mark in pixels.
  function locatePointer(event) {
    const box = image.getBoundingClientRect();
    const x = (event.clientX - box.left) / box.width;
    const y = (event.clientY - box.top) / box.height;
    return {
      x,
      getDistanceX: (mark) => Math.abs(mark.x - x) * box.width,
      getDistanceY: (mark) => Math.abs(mark.y - y) * box.height,
    };
  }

  container.onpointerdown = (event) => {
    if (event.button !== 0) return;
    dragStart = locatePointer(event);
    container.setPointerCapture(event.pointerId);
  };

  container.onpointermove = (event) => {
    isUsingKeyboard = false;
    const { x, getDistanceX, getDistanceY } = locatePointer(event);
    const getDistance = (mark) => Math.hypot(getDistanceX(mark), getDistanceY(mark));
    const mark = findNearest(marks, getDistance);
    setActiveMark(mark && getDistance(mark) < HIT_RADIUS_PX && !dragStart ? mark : null);
    selection.style.left = dragStart ? `${100 * Math.min(dragStart.x, x)}%` : 0;
    selection.style.width = dragStart ? `${100 * Math.abs(dragStart.x - x)}%` : 0;
  };

  container.onpointerup = (event) => {
    const { x, getDistanceX, getDistanceY } = locatePointer(event);
    const start = dragStart;
    dragStart = null;
    selection.style.width = 0;
    if (!start) return;
    if (getDistanceX(start) > MIN_DRAG_PX) return zoomToDays(toDayNumber(start.x), toDayNumber(x));
    const rowMark = findNearest(marks.filter((mark) => mark.job), getDistanceY);
    if (!rowMark || getDistanceY(rowMark) > HIT_RADIUS_PX) return;
    sendAction("open", findNearest(listRowMarks(rowMark.row), getDistanceX).job);
  };

  container.onpointerleave = () => setActiveMark(null);

  function listRowMarks(row) {
    return marks.filter((mark) => mark.row === row);
  }

  function findHorizontalNeighbor(step) {
    const rowMarks = listRowMarks(activeMark.row);
    return rowMarks[rowMarks.indexOf(activeMark) + step];
  }

  function findVerticalNeighbor(step) {
    const rowMarks = listRowMarks(activeMark.row + step);
    return findNearest(rowMarks, (mark) => Math.abs(mark.x - activeMark.x));
  }

  function moveCursor(findNeighbor, step) {
    setActiveMark(activeMark ? (findNeighbor(step) ?? activeMark) : marks[0]);
  }

  const keyHandlers = {
    ArrowLeft: () => moveCursor(findHorizontalNeighbor, -1),
    ArrowRight: () => moveCursor(findHorizontalNeighbor, 1),
    ArrowUp: () => moveCursor(findVerticalNeighbor, -1),
    ArrowDown: () => moveCursor(findVerticalNeighbor, 1),
    Enter: () => activeMark?.job && sendAction("open", activeMark.job),
    Escape: () => sendAction("open", null),
    "-": () => sendAction("zoom", ""),
    "+": () => {
      const centerDay = toDayNumber(activeMark?.x ?? 0.5);
      const radiusDays = (view.dayRange[1] - view.dayRange[0] - 1) / 4;
      zoomToDays(centerDay - radiusDays, centerDay + radiusDays);
    },
  };

  container.onkeydown = (event) => {
    if (!(event.key in keyHandlers) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    isUsingKeyboard = true;
    keyHandlers[event.key]();
    scrollToActiveMark();
  };

  addEventListener("keydown", suppressShortcuts, true);
  new ResizeObserver(() => {
    if (!container.clientWidth) return;
    model.set("is_narrow", container.clientWidth < NARROW_BREAKPOINT_PX);
    model.save_changes();
  }).observe(container);
  model.on("change:view", drawFigure);
  drawFigure();
}

export default { render };
