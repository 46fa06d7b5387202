
// Charts that share an axis of time, a cursor and a selection.
{
  const charts = byId("charts");
  const percent = (ms) => `${(100 * ms) / duration}%`;
  const lastColumn = Math.max(0, timeline.ms.length - 1);
  /** Each shows its figures for a column. */
  const readouts = [];
  const overlays = [];
  const caption = (...children) => charts.appendChild(element("div", { class: "caption" }, ...children));
  const key = (name, colour, ...rest) => element("span", { class: "key", style: `--colour:${colour}` }, name, " ", ...rest);

  function readout(words) {
    const shown = element("b");
    readouts.push((column) => (shown.textContent = words(column)));
    return shown;
  }

  function plot(height, ...children) {
    const teardown = element("div", { class: "teardown", style: `left:${percent(timeline.ms[timeline.end])}` });
    const overlay = element("div", { class: "overlay" }, element("div", { class: "selection" }), element("div", { class: "cursor" }), teardown);
    overlays.push(overlay);
    return charts.appendChild(element("div", { class: "plot", style: `height:${height}px` }, ...children, overlay));
  }

  /** A round step, of which at most `most` fit in `span`. */
  function stepFor(span, most, unit) {
    const rough = span / most / unit;
    const power = 10 ** Math.floor(Math.log10(rough));
    return [1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit;
  }

  function chart(title, curves, height, show = size) {
    const totals = timeline.ms.map((_, at) => curves.reduce((sum, { values }) => sum + values[at], 0));
    const top = Math.max(1, ...totals) * 1.04;
    const unit = show === size ? 1024 ** Math.floor(Math.log2(top) / 10) : 1;
    const [step, levels] = [stepFor(top, Math.max(2, height / 36), unit), []];
    for (let level = step; level < top; level += step) {
      const words = element("span", {}, show(level).replace(".0 ", " "));
      levels.push(element("div", { class: "level", style: `bottom:${(100 * level) / top}%` }, words));
    }
    const keys = curves.filter(({ values }) => curves.length > 1 && values.some((value) => value > top / 300));
    caption(
      element("strong", {}, title, " ", readout((column) => show(totals[column]))),
      ...keys.map(({ name, colour, values }) => key(name, colour, readout((column) => size(values[column])))),
    );
    plot(height, ...levels, areas(curves, top));
  }

  function times() {
    const unit = duration > 18e6 ? 36e5 : duration > 3e5 ? 6e4 : 1e3;
    const [step, axis] = [stepFor(duration, 10, unit), element("div", { class: "times" })];
    for (let ms = 0; ms < duration * 0.985; ms += step) axis.append(element("span", { style: `left:${percent(ms)}` }, time(ms)));
    charts.append(axis);
  }

  function stepMarks() {
    const { steps, labels, ms } = timeline;
    const every = Math.max(1, stepFor(steps.at(-1), 200, 1));
    const marks = [];
    for (let step = every; step <= steps.at(-1); step += every) {
      const before = Math.min(lastUpTo(steps, step - 1), lastColumn - 1);
      const share = Math.max(0, step - steps[before]) / Math.max(1, steps[before + 1] - steps[before]);
      marks.push(`M${(1000 * (ms[before] + share * (ms[before + 1] - ms[before]))) / duration} 10V6`);
    }
    const named = labels.flatMap(([column, label], at) => {
      const length = (ms[labels[at + 1]?.[0]] ?? duration) - ms[column];
      const style = `left:${percent(ms[column])};width:${percent(length)}`;
      return label && length > duration / 40 ? [element("span", { class: "step-label", style }, label)] : [];
    });
    const labelAt = (column) => labels.findLast(([from]) => from <= column)?.[1] ?? "";
    const heading = element("strong", {}, "Step ", readout((column) => `${steps[column]} ${labelAt(column)}`));
    caption(heading, element("span", { class: "quiet" }, every > 1 ? `a mark for each ${every}` : "")).classList.add("one-line");
    const path = element("path", { d: marks.join(""), stroke: "var(--quiet)" });
    plot(22, element("svg", { viewBox: "0 0 1000 10", preserveAspectRatio: "none" }, path), ...named);
  }

  function addresses({ rows, columns, until_ms, pinners }) {
    const canvas = element("canvas", { width: 1200, height: 3 * rows.length, role: "img", "aria-label": "Addresses against time" });
    const about = element("span", { class: "quiet" }, "Orange stripes that last are fragmentation.");
    const colours = { live: "var(--part0)", "freed, still resident": "var(--part1)", "survivor above a hole": "var(--pin)" };
    const keys = Object.entries(colours).map(([name, colour]) => key(name, colour, ""));
    caption(element("strong", {}, "Addresses"), ...keys, about).classList.add("one-line");
    const ends = [["low", 3], ["high", 97]].map(([words, at]) =>
      element("div", { class: "level", style: `bottom:${at}%;border:0` }, element("span", {}, words)),
    );
    const starts = columns.map(({ ms }) => ms);
    plot(220, ...ends, canvas).onpointermove = ({ clientX, clientY }) => {
      const box = canvas.getBoundingClientRect();
      const column = columns[lastUpTo(starts, ((clientX - box.left) / box.width) * duration)];
      const row = Math.floor(((box.bottom - clientY) / box.height) * rows.length);
      const pinner = pinners[[row, row + 1, row - 1].map((near) => column.pins[near]).find((at) => at >= 0)];
      if (row in rows) {
        const shares = `${column.live[row]}% live, ${column.resident[row]}% resident`;
        about.textContent = pinner ? `pinned by ${pinner}` : `${rows[row]}: ${shares}`;
      }
    };

    function paint() {
      const [live, freed, pin] = keys.map((one) => getComputedStyle(one, "::before").backgroundColor);
      const brush = canvas.getContext("2d");
      const x = (ms) => Math.round((canvas.width * ms) / duration);
      brush.clearRect(0, 0, canvas.width, canvas.height);
      columns.forEach((column, at) => {
        const [left, right] = [x(column.ms), x(starts[at + 1] ?? until_ms)];
        const fill = (row, colour, share, height = 3) => {
          [brush.fillStyle, brush.globalAlpha] = [colour, Math.min(1, share)];
          if (share > 0 && right > left) brush.fillRect(left, 3 * (rows.length - 1 - row), right - left, height);
        };
        column.resident.forEach((resident, row) => {
          const isLive = column.live[row] * 2 >= resident;
          const purity = Math.abs((2 * column.live[row]) / resident - 1);
          fill(row, isLive ? live : freed, Math.sqrt(resident / 100) * (0.6 + 0.4 * purity));
        });
        for (const row of Object.keys(column.pins)) fill(row, pin, 1, 1);
      });
    }
    paint();
    addEventListener("theme", paint);
  }

  let [cursor, anchor] = [timeline.fullest, null];
  const now = element("strong", { class: "quiet" });
  function moveTo(column) {
    cursor = Math.max(0, Math.min(lastColumn, column));
    const [from, to] = anchor === null ? range : [anchor, cursor].sort((a, b) => a - b);
    for (const { children: [selection, line] } of overlays) {
      selection.hidden = anchor === null && range === timeline.growth;
      selection.style.cssText = `left:${percent(timeline.ms[from])};width:${percent(timeline.ms[to] - timeline.ms[from])}`;
      line.style.left = percent(timeline.ms[cursor]);
    }
    readouts.forEach((show) => show(cursor));
    now.textContent = `At ${time(timeline.ms[cursor])}${cursor > timeline.end ? ", in teardown" : ""}`;
    charts.ariaValueNow = cursor;
    charts.ariaValueText = `${now.textContent}: ${charts.querySelector("b").textContent}`;
    return [from, to];
  }

  function select(columns) {
    setRange(columns[0] === columns[1] ? timeline.growth : columns);
    moveTo(cursor);
  }

  function listen() {
    const columnAt = ({ clientX }) => {
      const { left, width } = overlays[0].getBoundingClientRect();
      const ms = ((clientX - left) / width) * duration;
      const before = lastUpTo(timeline.ms, ms);
      return before + (timeline.ms[before + 1] - ms < ms - timeline.ms[before]);
    };
    charts.onpointerdown = (event) => {
      anchor = columnAt(event);
      charts.setPointerCapture(event.pointerId);
    };
    charts.onpointermove = (event) => {
      if (!event.buttons) anchor = null;
      moveTo(columnAt(event));
    };
    charts.onpointerup = (event) => {
      const columns = moveTo(columnAt(event));
      anchor = null;
      select(columns);
    };
    charts.onkeydown = (event) => {
      const near = (share) => lastUpTo(timeline.ms, timeline.ms[cursor] + share * duration);
      const to = { ArrowLeft: Math.min(cursor - 1, near(-0.02)), ArrowRight: Math.max(cursor + 1, near(0.02)), Home: 0, End: timeline.end };
      if (event.key in to) {
        event.preventDefault();
        anchor = event.shiftKey ? (anchor ?? cursor) : null;
        const columns = moveTo(to[event.key]);
        if (event.shiftKey) select(columns);
      } else if (event.key === "Escape") {
        anchor = null;
        select(timeline.growth);
      }
    };
  }

  function describeRange() {
    const [from, to] = range;
    const change = (values) => values[to] - values[from];
    const row = (name, figure) => element("div", { class: "row" }, name, element("span", { class: "figure" }, figure));
    const plain = (name, figure) => row(element("span", {}, name), figure);
    const parts = timeline.parts.filter(({ values }) => Math.abs(change(values)) >= 64);
    const total = timeline.parts.reduce((sum, { values }) => sum + change(values), 0);
    const steps = change(timeline.steps);
    const ranked = (sign) => lines.filter(({ grew }) => sign * grew >= 32).sort((a, b) => sign * (b.grew - a.grew));
    const link = (line) => {
      const onclick = () => dispatchEvent(new CustomEvent("line", { detail: line }));
      return row(element("button", { class: "place", title: frameName(line.frame, true), onclick }, frameName(line.frame)), signedSize(line.grew));
    };
    const [grew, shrank] = [ranked(1).slice(0, 7), ranked(-1).slice(0, 3)];
    byId("range").replaceChildren(
      element("h3", {}, `From ${rangeWords()}`),
      plain("resident", signedSize(total)),
      ...parts.map(({ name, colour, values }) => row(key(name, colour), signedSize(change(values)))),
      plain("page faults", count(change(timeline.faults))),
      ...(steps > 0 ? [plain(`in each of ${count(steps)} steps`, Math.abs(total) < 10 * steps ? `${Math.round((1024 * total) / steps)} B` : signedSize(total / steps))] : []),
      element("h3", {}, grew.length ? "What grew" : "No line grew"),
      ...grew.map(link),
      ...(shrank.length ? [element("h3", {}, "What shrank"), ...shrank.map(link)] : []),
    );
  }

  if (timeline.ms.length > 1) {
    const colour = (curves, parts) => curves.forEach((curve, at) => (curve.colour = `var(--part${parts[at]})`));
    colour(timeline.parts, [0, 1, 2, 3, 4, 5, 6]);
    caption(now);
    chart("Resident", timeline.parts, 230);
    times();
    if (timeline.steps.at(-1) > 0) stepMarks();
    for (const [name, curves] of timeline.pools) {
      colour(curves, [0, 1, 4]);
      chart(`Pool on ${name}`, curves, 90);
    }
    // Over a few columns, since two may be a millisecond apart.
    const faultRates = timeline.ms.map((ms, at) => {
      const before = lastUpTo(timeline.ms, ms - Math.max(50, duration / 300));
      return Math.max(0, (1000 * (timeline.faults[at] - timeline.faults[before])) / Math.max(1, ms - timeline.ms[before]));
    });
    chart("Page faults a second", [{ values: faultRates, colour: "var(--part3)" }], 50, count);
    if (data.addresses?.rows.length) {
      addresses(data.addresses);
      times();
    }
    charts.ariaValueMax = lastColumn;
    listen();
    moveTo(cursor);
    describeRange();
    addEventListener("range", describeRange);
  } else {
    byId("time").hidden = true;
  }
}
